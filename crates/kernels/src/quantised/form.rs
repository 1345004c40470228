//! The ways to multiply bytes exactly, and the choice between them.
//!
//! With VNNI or Arm's dot products there is one. AVX2's byte product adds pairs in 16 bits and saturates, so it has
//! several ways around that, and which is quickest depends on the weights.

use super::Quantised;
use crate::simd::has_fused_products;
use crate::{ConvUse, Isa};

/// How a product's operands are laid out and multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// Four bytes to a word, summed in 32 bits by one instruction.
    Quads,
    /// The same with signed bytes, which is what Arm has.
    SignedQuads,
    /// Two `i16` to a word.
    Pairs,
    /// Four bytes to a word, whose top bits are multiplied apart from the rest. It reads each weight as one byte and
    /// has no branches, which suits a single row.
    Halves,
    /// Four bytes to a word, summed in 16 bits for as long as the weights are small enough for any input. Those that
    /// are too large even for one step are split over several.
    Runs,
    /// Runs over bytes that are capped at [`CAP`], so that no weight is split and runs are twice as long. What the cap
    /// took off is multiplied apart, which suits inputs that are seldom large, as those after a ReLU are.
    CappedRuns,
}

/// The largest byte whose products with two weights always fit an `i16`.
pub(super) const CAP: u8 = 128;

/// What is known, when weights are packed, of the inputs that they will meet.
#[derive(Clone, Copy, Debug)]
pub struct IntegerUse {
    /// The windows, whose promises must be kept. The rest only guides the choice of kernel.
    pub conv: ConvUse,
    /// Whether the zero point is about the lowest byte.
    pub is_rectified: bool,
    /// Whether the result has a single row.
    pub is_one_row: bool,
}

impl Form {
    /// The forms that an instruction set has.
    pub(super) fn all(isa: Isa) -> &'static [Self] {
        match isa {
            Isa::Portable if cfg!(target_arch = "aarch64") && has_fused_products() => &[Self::SignedQuads, Self::Pairs],
            Isa::Portable => &[Self::Pairs],
            Isa::Avx2 if !has_fused_products() => &[Self::Pairs, Self::Halves, Self::Runs, Self::CappedRuns],
            _ => &[Self::Quads],
        }
    }

    /// Whether an instruction set multiplies bytes not much faster than it does `i16`s.
    pub(super) fn lacks_quads(isa: Isa) -> bool {
        !matches!(Self::all(isa)[0], Self::Quads | Self::SignedQuads)
    }

    /// The bits to flip in an input to give the bytes that this form reads, and their zero point.
    pub(super) fn reading(self, x: &Quantised) -> (u8, i32) {
        let (flip, zero) = x.unsigned();
        if self == Self::SignedQuads { (flip ^ 0x80, i32::from(zero) - 128) } else { (flip, zero.into()) }
    }

    /// The inputs in a word.
    pub(super) fn per_word(self) -> usize {
        if self == Self::Pairs { 2 } else { 4 }
    }

    /// The largest byte that a run must allow for.
    pub(super) fn largest_in_run(self) -> Option<u8> {
        match self {
            Self::Runs => Some(u8::MAX),
            Self::CappedRuns => Some(CAP),
            _ => None,
        }
    }

    /// The time that one of `panels` takes, if it has so many steps and runs, in tenths of a step of bytes.
    pub(super) fn cost(self, usage: IntegerUse, panels: usize, steps: usize, runs: usize) -> usize {
        match self {
            Self::Halves if usage.is_one_row => steps,
            Self::Halves => usize::MAX,
            Self::CappedRuns if !usage.is_rectified => usize::MAX,
            // The panels share the cost of capping the rows.
            Self::CappedRuns => 11 * steps + 14 * runs + 16 * steps / panels,
            Self::Quads | Self::SignedQuads | Self::Pairs | Self::Runs => 10 * steps + 14 * runs,
        }
    }
}
