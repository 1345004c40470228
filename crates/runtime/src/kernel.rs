//! The interface between a step and the code that computes it.

use porcini_kernels::Context;
use porcini_tensor::{DType, Result};
use smallvec::SmallVec;

use crate::Cpu;
use crate::sizes::{List, Size, Sizes};

/// Computes one step's only result. It is not called when that result is empty.
pub(crate) trait Kernel: Send + Sync {
    /// What a profile calls it.
    fn name(&self) -> &'static str;

    /// The bytes of scratch memory that it needs.
    fn scratch(&self, _shapes: &Shapes, _cpu: &Cpu) -> usize {
        0
    }

    /// The arithmetic that its operators call for, with a multiply-add as two.
    fn flops(&self, _shapes: &Shapes) -> usize {
        0
    }

    /// The bytes of packed weights that it reads.
    fn weight_bytes(&self) -> usize {
        0
    }

    /// Writes every byte of `out`.
    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()>;
}

/// A row-major tensor inside some value's memory, which `P` identifies.
#[derive(Clone, Debug)]
pub(crate) struct Operand<P> {
    pub(crate) place: P,
    pub(crate) dtype: DType,
    /// In elements.
    pub(crate) offset: Size,
    pub(crate) shape: List,
}

impl<P> Operand<P> {
    pub(crate) fn at<Q>(&self, place: Q) -> Operand<Q> {
        Operand { place, dtype: self.dtype, offset: self.offset, shape: self.shape }
    }

    pub(crate) fn byte_len(&self, sizes: &Sizes) -> usize {
        sizes.count(self.shape) * self.dtype.size()
    }

    /// Its part of the value's memory. An empty operand's offset means nothing.
    #[inline]
    pub(crate) fn window<'a>(&self, memory: &'a [u8], sizes: &Sizes) -> &'a [u8] {
        match self.byte_len(sizes) {
            0 => &[],
            len => &memory[sizes[self.offset] * self.dtype.size()..][..len],
        }
    }
}

/// Where a value lives during a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// Among the executable's constants.
    Literal(usize),
    /// In a tensor of its own, which the frame holds: it is an input or an output, or outlives its stage.
    Slot(usize),
    /// In the arena, as the result of this step of the stage.
    Arena(usize),
}

/// The shapes of one step, in one plan.
#[derive(Clone, Copy)]
pub(crate) struct Shapes<'a> {
    pub(crate) sizes: &'a Sizes,
    pub(crate) operands: &'a [Operand<Place>],
    pub(crate) result: &'a Operand<Place>,
}

impl<'a> Shapes<'a> {
    pub(crate) fn of(&self, index: usize) -> &'a [usize] {
        &self.sizes[self.operands[index].shape]
    }

    pub(crate) fn dtype(&self, index: usize) -> DType {
        self.operands[index].dtype
    }

    pub(crate) fn out(&self) -> &'a [usize] {
        &self.sizes[self.result.shape]
    }

    /// The rows of the result, whose last axis is one row. A part of a join has as many.
    pub(crate) fn out_rows(&self) -> usize {
        self.out().iter().rev().skip(1).product()
    }

    pub(crate) fn out_len(&self) -> usize {
        self.sizes.count(self.result.shape)
    }
}

/// A step's operands, in one run.
pub(crate) struct Call<'a> {
    pub(crate) shapes: Shapes<'a>,
    pub(crate) bytes: SmallVec<[&'a [u8]; 16]>,
}

impl<'a> Call<'a> {
    /// The elements of an operand. All memory that a run reads is aligned.
    pub(crate) fn get<T: bytemuck::Pod>(&self, index: usize) -> &'a [T] {
        if self.bytes[index].is_empty() { &[] } else { bytemuck::cast_slice(self.bytes[index]) }
    }
}

/// The product of the sizes before some axes, of their own, and of those after them.
pub(crate) fn around(shape: &[usize], axes: &std::ops::Range<usize>) -> [usize; 3] {
    [&shape[..axes.start], &shape[axes.clone()], &shape[axes.end..]].map(|sizes| sizes.iter().product())
}
