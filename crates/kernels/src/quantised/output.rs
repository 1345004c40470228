//! What becomes of integer sums while they are still in the cache.

use std::ops::Range;

use crate::context::SharedMut;
use crate::gemm::{Destination, Finisher};
use crate::isa::dispatch;
use crate::layout::{check_len, pieces};
use crate::simd::*;
use crate::{Context, Epilogue, Isa, RowsMut};

/// Where the sums go.
pub enum IntegerOutput<'a> {
    /// As they are, in dense rows.
    Sums(&'a mut [i32]),
    /// Converted to `f32`, multiplied by one factor or by one for each column, and then through an epilogue.
    Floats(&'a [f32], &'a Epilogue<'a>, RowsMut<'a>),
    /// As bytes, in dense rows.
    Bytes(&'a Requantise, &'a mut [u8]),
}

/// Makes bytes of sums: `clamp(rescaled + zero)`.
#[derive(Clone, Debug)]
pub struct Requantise {
    /// How each column is scaled and rounded.
    pub rescaling: Rescaling,
    /// The zero point.
    pub zero: i32,
    /// The lowest and the highest result, within the range of `i8` or of `u8`.
    pub bounds: [i32; 2],
}

/// `(sum + bias) * factor`, rounded. Each list has an entry for each column.
#[derive(Clone, Debug)]
pub enum Rescaling {
    /// In `f32`, with ties to even.
    Float {
        /// In the sums' own units.
        biases: Vec<f32>,
        /// Finite numbers.
        factors: Vec<f32>,
    },
    /// In fixed point, with ties away from zero. The factor is `fraction / 2^(31 + shift)`.
    Fixed {
        /// In the sums' own units.
        biases: Vec<i32>,
        /// Below 2^31.
        fractions: Vec<u32>,
        /// Below 32.
        shifts: Vec<u32>,
        /// Whether the product is first rounded to 31 bits, with ties upward, and then again as it is shifted.
        rounds_twice: bool,
    },
}

impl Requantise {
    fn columns(&self) -> usize {
        match &self.rescaling {
            Rescaling::Float { factors, .. } => factors.len(),
            Rescaling::Fixed { fractions, .. } => fractions.len(),
        }
    }

    /// Finishes dense rows of sums that something else has computed.
    pub fn run(&self, cx: &Context, sums: &[i32], out: &mut [u8]) {
        const BATCH_SUMS: usize = 4096;
        let (rows, columns) = (sums.len() / self.columns(), self.columns());
        let sink = Sink::new(IntegerOutput::Bytes(self, out), [rows, columns]);
        cx.for_each_range(rows, columns * sink.cost(), |rows, _| {
            for rows in pieces(rows, BATCH_SUMS.div_ceil(columns)) {
                let start = sums[rows.start * columns..].as_ptr().cast();
                let sums = Sums { start, pitch: columns, corner: [rows.start, 0], shape: [rows.len(), columns] };
                // SAFETY: the rows lie within both slices, and each task has its own.
                unsafe { sink.store::<false>(cx.isa(), sums) };
            }
        });
    }
}

/// A block of sums, and where in the whole result it belongs.
#[derive(Clone, Copy)]
pub(super) struct Sums {
    pub(super) start: *const f32,
    pub(super) pitch: usize,
    pub(super) corner: [usize; 2],
    pub(super) shape: [usize; 2],
}

/// An output that is known to fit the result, with the length of its rows where they are dense.
#[allow(clippy::large_enum_variant, reason = "there is one, on the stack")]
pub(super) enum Sink<'a> {
    Sums(SharedMut<'a, f32>, usize),
    Floats(&'a [f32], Finisher<'a>),
    Bytes(&'a Requantise, SharedMut<'a, u8>, usize),
}

impl<'a> Sink<'a> {
    pub(super) fn new(out: IntegerOutput<'a>, shape: [usize; 2]) -> Self {
        match out {
            IntegerOutput::Sums(out) => {
                check_len("the output", out.len(), &shape);
                Self::Sums(SharedMut::new(bytemuck::cast_slice_mut(out)), shape[1])
            }
            IntegerOutput::Floats(factors, epilogue, out) => {
                assert!([1, shape[1]].contains(&factors.len()), "each column needs a factor");
                Self::Floats(factors, Finisher::new(epilogue, shape, out))
            }
            IntegerOutput::Bytes(requantise, out) => {
                check_len("the output", out.len(), &shape);
                assert_eq!(requantise.columns(), shape[1], "each column needs a factor");
                Self::Bytes(requantise, SharedMut::new(out), shape[1])
            }
        }
    }

    /// The work for each element, in the unit of [`MIN_TASK_COST`](crate::context::MIN_TASK_COST).
    pub(super) fn cost(&self) -> usize {
        if let Self::Floats(_, finisher) = self { finisher.cost() } else { 1 }
    }

    /// Stores sums that are `i32`, or whole numbers in `f32`.
    ///
    /// # Safety
    /// They must be readable, and their block lie inside the output and be this thread's alone.
    #[inline(never)]
    pub(super) unsafe fn store<const ARE_FLOATS: bool>(&self, isa: Isa, sums: Sums) {
        dispatch!(isa, V => {
            let (mut first, count) = (0, sums.shape[1]);
            // SAFETY: each call takes columns of the block.
            unsafe {
                while let Some(rest @ 1..) = count.checked_sub(first) {
                    first += match rest {
                        _ if rest >= <V as Vector>::Paired::LANES => {
                            self.columns::<<V as Vector>::Paired, ARE_FLOATS>(sums, first, <V as Vector>::Paired::LANES)
                        }
                        _ if rest >= V::LANES => self.columns::<V, ARE_FLOATS>(sums, first, V::LANES),
                        _ => self.columns::<V, ARE_FLOATS>(sums, first, rest),
                    };
                }
            }
        });
    }

    /// Goes down `lanes` columns with their parameters in registers, and gives `lanes` back.
    ///
    /// # Safety
    /// As for [`store`](Self::store), and the columns must be the block's.
    #[inline(always)]
    unsafe fn columns<V: Vector, const ARE_FLOATS: bool>(&self, sums: Sums, first: usize, lanes: usize) -> usize {
        let ([top, column], rows) = ([sums.corner[0], sums.corner[1] + first], 0..sums.shape[0]);
        macro_rules! read {
            ($list:expr) => {
                V::load(&bytemuck::cast_slice($list)[column..][..lanes])
            };
            ($row:expr, as ints) => {{
                let sums = V::read_up_to(sums.start.add($row * sums.pitch + first), lanes);
                if ARE_FLOATS { sums.floats_to_ints() } else { sums }
            }};
            ($row:expr, as floats) => {{
                let sums = V::read_up_to(sums.start.add($row * sums.pitch + first), lanes);
                if ARE_FLOATS { sums } else { sums.ints_to_floats() }
            }};
        }
        // SAFETY: the caller vouches for these lanes of each row, in the sums and in the output.
        unsafe {
            match *self {
                Self::Sums(out, pitch) => {
                    for row in rows {
                        read!(row, as ints).write_up_to(out.at((top + row) * pitch + column), lanes);
                    }
                }
                Self::Floats(factors, ref finisher) => {
                    let factors = if let [only] = *factors { V::of(only) } else { read!(factors) };
                    let (out, addends) = (finisher.at(top, column), finisher.addends(top, column));
                    let to = Destination { out, pitch: finisher.pitch, addends: &addends, clamp: finisher.clamp() };
                    for row in rows {
                        to.store([[read!(row, as floats) * factors]], [row, 0], lanes);
                    }
                }
                Self::Bytes(&Requantise { ref rescaling, zero, bounds }, out, pitch) => {
                    let out = out.at(top * pitch + column);
                    match rescaling {
                        Rescaling::Float { biases, factors } => {
                            let (biases, factors) = (read!(biases), read!(factors));
                            for row in rows {
                                let steps = (read!(row, as floats) + biases) * factors;
                                steps.write_steps(zero, bounds, out.add(row * pitch), lanes);
                            }
                        }
                        Rescaling::Fixed { biases, fractions, shifts, rounds_twice } => {
                            let (biases, fractions, shifts) =
                                (read!(biases).to_bits(), read!(fractions), read!(shifts).to_bits());
                            let fixed = Fixed::<V>::new(fractions, shifts, *rounds_twice);
                            for row in rows {
                                let steps = fixed
                                    .times(read!(row, as ints).to_bits() + biases)
                                    .clip_ints(bounds[0] - zero, bounds[1] - zero);
                                V::from_bits(steps.to_bits() + zero as u32)
                                    .write_low_bytes(out.add(row * pitch), lanes);
                            }
                        }
                    }
                }
            }
        }
        lanes
    }

    /// # Safety
    /// As for [`Finisher::run_tail`].
    pub(super) unsafe fn run_tail(&self, isa: Isa, rows: Range<usize>, columns: Range<usize>) {
        if let Self::Floats(_, finisher) = self {
            // SAFETY: the caller vouches for the block.
            unsafe { finisher.run_tail(isa, rows, columns) };
        }
    }
}

/// A fixed-point factor in each lane. It scales magnitudes, so that ties go away from zero.
struct Fixed<V: Vector> {
    fractions: V,
    shifts: V::Words,
    /// What is added before the first shift, which is by 31, and before the second.
    nudges: [V::Words; 2],
    /// All ones where a negative tie of the first shift goes toward zero.
    ties: u32,
}

impl<V: Vector> Fixed<V> {
    #[inline(always)]
    fn new(fractions: V, shifts: V::Words, rounds_twice: bool) -> Self {
        let one = V::Words::splat(V::level(), 1);
        let (scale, half) = (one << shifts, (one << shifts) >> 1);
        // With no second shift, the first one rounds.
        let first = if rounds_twice { one } else { scale & 1 } << 30;
        Self { fractions, shifts, nudges: [first, half], ties: if rounds_twice { u32::MAX } else { 0 } }
    }

    #[inline(always)]
    fn times(&self, x: V::Words) -> V {
        let sign = V::Words::splat(V::level(), 0) - (x >> 31);
        let nudge = V::from_bits(self.nudges[0] + (sign & self.ties));
        let high = V::from_bits((x ^ sign) - sign).high_products(self.fractions, nudge).to_bits();
        V::from_bits((((high + self.nudges[1]) >> self.shifts) ^ sign) - sign)
    }
}
