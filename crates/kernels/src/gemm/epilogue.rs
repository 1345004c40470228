//! What happens to a product's result before it leaves the cache.

use std::ops::Range;

use arrayvec::ArrayVec;
use smallvec::SmallVec;

use super::{Addend, Destination};
use crate::context::SharedMut;
use crate::elementwise::{Sink, Source, Sources};
use crate::isa::dispatch;
use crate::layout::{Axes, check_fits, check_len, coalesce};
use crate::simd::*;
use crate::{Data, Isa, Program, Rows, RowsMut};

/// The steps that follow a product or a convolution, in the order of the fields. The default does nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue<'a> {
    /// Added to every row.
    pub bias: Option<&'a [f32]>,
    /// A matrix of the result's shape, to add.
    pub residual: Option<Rows<'a>>,
    /// The lower and upper bound. NaN passes through.
    pub clamp: Option<(f32, f32)>,
    /// Anything else that is element-wise.
    pub tail: Option<Tail<'a>>,
}

/// A program that rewrites each finished block of the result.
#[derive(Clone, Copy, Debug)]
pub struct Tail<'a> {
    /// Its input 0 is the result.
    pub program: &'a Program,
    /// Its inputs from 1 on.
    pub inputs: &'a [TailInput<'a>],
}

/// A further input of a [`Tail`].
#[derive(Clone, Copy, Debug)]
pub enum TailInput<'a> {
    /// A matrix of the result's shape.
    Full(Rows<'a>),
    /// One value for each column.
    PerColumn(&'a [f32]),
    /// One value for each row.
    PerRow(&'a [f32]),
    /// One value for all.
    Single(&'a f32),
}

impl<'a> Epilogue<'a> {
    /// The epilogue of the result without its first `rows`. The tail's inputs are kept in `inputs`.
    pub(crate) fn skip_rows<'s>(&self, rows: usize, inputs: &'s mut SmallVec<[TailInput<'a>; 8]>) -> Epilogue<'s> {
        inputs.extend(self.tail.iter().flat_map(|tail| tail.inputs).map(|&input| match input {
            TailInput::Full(matrix) => TailInput::Full(matrix.skip(rows)),
            TailInput::PerRow(values) => TailInput::PerRow(&values[rows..]),
            TailInput::PerColumn(_) | TailInput::Single(_) => input,
        }));
        let (residual, inputs) = (self.residual.map(|residual| residual.skip(rows)), &inputs[..]);
        Epilogue { residual, tail: self.tail.map(|tail| Tail { inputs, ..tail }), ..*self }
    }
}

/// An output, with an epilogue whose operands are known to fit it.
pub(crate) struct Finisher<'a> {
    epilogue: &'a Epilogue<'a>,
    pub(crate) shape: [usize; 2],
    pub(crate) out: SharedMut<'a, f32>,
    pub(crate) pitch: usize,
    /// Whether a product of floats is added to what the output holds.
    pub(crate) accumulates: bool,
    tail_sources: Sources<'a>,
}

impl<'a> Finisher<'a> {
    #[inline]
    pub(crate) fn new(epilogue: &'a Epilogue, shape: [usize; 2], out: RowsMut<'a>) -> Self {
        let [rows, columns] = shape;
        out.check(rows, columns);
        if let Some(bias) = epilogue.bias {
            check_len("the bias", bias.len(), &[columns]);
        }
        if let Some(residual) = epilogue.residual {
            residual.check("the residual", rows, columns);
        }
        let mut tail_sources = Sources::new();
        if let Some(Tail { program, inputs }) = epilogue.tail {
            assert!(program.inputs() <= 1 + inputs.len(), "the tail reads {} inputs", program.inputs());
            tail_sources.push(Source { data: Data::Output, axes: Axes::new() });
            for &input in inputs {
                let (data, [row_step, column_step]) = match input {
                    TailInput::Full(matrix) => (matrix.data, [matrix.pitch, 1]),
                    TailInput::PerColumn(values) => (values, [0, 1]),
                    TailInput::PerRow(values) => (values, [1, 0]),
                    TailInput::Single(value) => (std::slice::from_ref(value), [0, 0]),
                };
                let axes = [(rows, row_step), (columns, column_step)];
                check_fits("a tail's input", data.len(), axes);
                tail_sources.push(Source { data: Data::F32(data), axes: coalesce(axes) });
            }
        }
        Self { epilogue, shape, out: SharedMut::new(out.data), pitch: out.pitch, accumulates: false, tail_sources }
    }

    /// The address of an element of the output.
    #[inline(always)]
    pub(crate) fn at(&self, row: usize, column: usize) -> *mut f32 {
        self.out.at(row * self.pitch + column)
    }

    /// The bias and the residual, from the given element on. There is room for one more.
    #[inline(always)]
    pub(crate) fn addends(&self, row: usize, column: usize) -> ArrayVec<Addend, 3> {
        let mut addends = ArrayVec::new();
        for Rows { data, pitch } in
            [self.epilogue.bias.map(|bias| Rows::new(bias, 0)), self.epilogue.residual].into_iter().flatten()
        {
            addends.push(Addend { start: data.as_ptr().wrapping_add(row * pitch + column), pitch });
        }
        addends
    }

    #[inline(always)]
    pub(crate) fn clamp(&self) -> Option<(f32, f32)> {
        self.epilogue.clamp
    }

    /// The work for each element, in the unit of [`MIN_TASK_COST`](crate::context::MIN_TASK_COST).
    pub(crate) fn cost(&self) -> usize {
        1 + self.epilogue.tail.map_or(0, |tail| tail.program.cost())
    }

    /// Applies the whole epilogue to rows that hold their sums already.
    ///
    /// # Safety
    /// The rows must lie inside the output, and nothing else may use them meanwhile.
    pub(crate) unsafe fn finish_in_place(&self, isa: Isa, rows: Range<usize>) {
        let (addends, columns) = (self.addends(0, 0), self.shape[1]);
        let to = Destination { out: self.at(0, 0), pitch: self.pitch, addends: &addends, clamp: self.clamp() };
        if !addends.is_empty() || to.clamp.is_some() {
            dispatch!(isa, V => for row in rows.clone() {
                for_each_vector!(V, span in columns => {
                    // SAFETY: the span is part of one of the rows.
                    unsafe { to.store([[V::read_up_to(self.at(row, span.start), span.len())]], [row, span.start], span.len()) }
                });
            });
        }
        // SAFETY: the caller vouches for the rows.
        unsafe { self.run_tail(isa, rows, 0..columns) }
    }

    /// Runs the tail, if there is one, on a finished block.
    ///
    /// # Safety
    /// The block must lie inside the output, and nothing else may use it meanwhile.
    pub(crate) unsafe fn run_tail(&self, isa: Isa, rows: Range<usize>, columns: Range<usize>) {
        let Some(Tail { program, .. }) = self.epilogue.tail else { return };
        let (sink, width) = (Sink::F32(self.out), self.shape[1]);
        let is_contiguous = columns.len() == width && self.pitch == width;
        let (runs, run_len) = if is_contiguous { (1, rows.len() * width) } else { (rows.len(), columns.len()) };
        for row in rows.take(runs) {
            let start = row * width + columns.start;
            // SAFETY: the run is part of the block.
            unsafe {
                program.evaluate(
                    isa,
                    &self.tail_sources,
                    start..start + run_len,
                    &sink,
                    row * self.pitch + columns.start,
                )
            };
        }
    }
}
