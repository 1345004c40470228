//! How far a kernel may stray from plain f32 arithmetic.

/// What the kernels for constant weights, and attention, may do for speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Exactness {
    /// Each result is its own sum of f32 products. NaN and infinity go just where they should.
    Direct,
    /// f32 throughout, but Winograd's transforms may share work between neighbouring results.
    Transformed,
    /// Operands may also be scaled to 16-bit integers, where that is faster and accurate enough.
    Narrow,
}

/// A kernel that is not [`Exactness::Direct`] met NaN or infinity, and its output means nothing. Only a direct one can
/// give the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a value is not finite")]
pub struct NotFinite;

impl Exactness {
    /// What suits weights that serve only so many rows, too few of which would not repay narrowing them.
    pub(crate) fn for_one_call(self, rows: usize) -> Self {
        if self == Self::Narrow && rows < 256 { Self::Transformed } else { self }
    }

    /// Runs a kernel this way, and again the direct way if it met a value that is not finite.
    pub(crate) fn or_direct(self, mut run: impl FnMut(Self) -> Result<(), NotFinite>) {
        run(self).or_else(|_| run(Self::Direct)).expect("a direct kernel takes any value");
    }

    /// Whether a product that sums `depth` terms for each of `columns` results of a row is done in 16 bits.
    ///
    /// Narrowing a row must be repaid by its products, and the error grows with the root of the depth.
    pub(crate) fn narrows(self, depth: usize, columns: usize) -> bool {
        self == Self::Narrow && (32..=1 << 15).contains(&depth) && columns >= 32 && depth * columns > 64 * 64
    }
}
