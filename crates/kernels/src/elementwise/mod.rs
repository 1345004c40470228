//! Fused element-wise chains, as small register programs that are interpreted over chunks that stay in L1.

mod builder;
mod machine;
mod ops;
mod source;

use half::f16;
use smallvec::SmallVec;

pub use builder::{ProgramBuilder, TooManyRegisters, Value};
pub(crate) use machine::Sink;
pub use ops::{BinaryOp, UnaryOp};
pub(crate) use source::Source;

use self::ops::TernaryOp;
use crate::context::SharedMut;
use crate::layout::{Axes, broadcast, broadcast_at, check_fits, check_len, volume};
use crate::simd::MAX_LANES;
use crate::{Context, IntegerType};

/// The sources of one run. Only a program with more inputs than this allocates.
pub(crate) type Sources<'a> = SmallVec<[Source<'a>; 8]>;

/// A chain of element-wise operations on f32, made by a [`ProgramBuilder`]. Truth is 1, and falsehood 0.
#[derive(Clone, Debug)]
pub struct Program {
    /// Never empty. The last one computes the result.
    instructions: Vec<Instruction>,
    /// Each fills a vector.
    constants: Vec<[f32; MAX_LANES]>,
    registers: usize,
    inputs: usize,
    /// The work for each element, in the unit of [`MIN_TASK_COST`](crate::context::MIN_TASK_COST).
    cost: usize,
}

#[derive(Clone, Copy, Debug)]
struct Instruction {
    step: Step<Operand>,
    target: usize,
}

/// One operation, on values while a program is built and on registers once it is finished.
#[derive(Clone, Copy, Debug)]
enum Step<T> {
    Load(usize),
    Copy(T),
    Unary(UnaryOp, T),
    Binary(BinaryOp, [T; 2]),
    Ternary(TernaryOp, [T; 3]),
}

#[derive(Clone, Copy, Debug)]
enum Operand {
    Register(usize),
    Constant(usize),
}

/// The elements of a program's input, which are converted to f32 as they are read.
#[derive(Clone, Copy, Debug)]
pub enum Data<'a> {
    /// Floats.
    F32(&'a [f32]),
    /// Unsigned bytes, or booleans that are each 0 or 1.
    U8(&'a [u8]),
    /// Half-precision floats.
    F16(&'a [f16]),
    /// Signed bytes.
    I8(&'a [i8]),
    /// Unsigned integers, each in the low half of a byte.
    U4(&'a [u8]),
    /// Signed ones.
    I4(&'a [i8]),
    /// Unsigned 16-bit integers.
    U16(&'a [u16]),
    /// Signed ones.
    I16(&'a [i16]),
    /// 32-bit integers.
    I32(&'a [i32]),
    /// 64-bit integers.
    I64(&'a [i64]),
    /// What the f32 output holds before the run, for working in place.
    Output,
}

/// A tensor that is broadcast to the output's shape, as NumPy would.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// The elements.
    pub data: Data<'a>,
    /// The tensor's own shape.
    pub shape: &'a [usize],
    /// The steps along its axes, if it is not contiguous. The last must be one, on an axis of several elements.
    pub strides: Option<&'a [usize]>,
}

/// Where a program's result goes.
#[derive(Debug)]
pub enum Output<'a> {
    /// Floats.
    F32(&'a mut [f32]),
    /// Half-precision floats.
    F16(&'a mut [f16]),
    /// Integers, by truncation, or booleans.
    Integers(IntegerType, &'a mut [u8]),
}

impl Program {
    /// The number of inputs that a run needs.
    pub fn inputs(&self) -> usize {
        self.inputs
    }

    pub(crate) fn cost(&self) -> usize {
        self.cost
    }

    /// Computes every element of `out`, a contiguous tensor of `shape`.
    pub fn run(&self, cx: &Context, inputs: &[Input], shape: &[usize], out: Output) {
        assert!(inputs.len() >= self.inputs, "the program reads {} inputs, not {}", self.inputs, inputs.len());
        let len = volume(shape);
        let (out_len, sink) = match out {
            Output::F32(out) => (out.len(), Sink::F32(SharedMut::new(out))),
            Output::F16(out) => (out.len(), Sink::F16(SharedMut::new(out))),
            Output::Integers(ty, out) => (out.len() / ty.size(), Sink::Integers(ty, SharedMut::new(out))),
        };
        check_len("the output", out_len, shape);
        if len == 0 {
            return;
        }
        let mut sources = Sources::new();
        for &Input { data, shape: own, strides } in inputs {
            let own_len = match data {
                Data::F32(data) => data.len(),
                Data::F16(data) => data.len(),
                Data::U8(data) | Data::U4(data) => data.len(),
                Data::I8(data) | Data::I4(data) => data.len(),
                Data::U16(data) => data.len(),
                Data::I16(data) => data.len(),
                Data::I32(data) => data.len(),
                Data::I64(data) => data.len(),
                Data::Output => len,
            };
            let is_whole = own_len == len && own.len() == shape.len() && own.iter().zip(shape).all(|(a, b)| a == b);
            let axes = if let Some(strides) = strides {
                assert!(strides.last() == Some(&1) && own.last() > Some(&1), "an input's rows must be contiguous");
                check_fits("an input", own_len, own.iter().copied().zip(strides.iter().copied()));
                broadcast_at(own, strides.iter().copied(), shape)
            } else if is_whole {
                Axes::from_slice(&[(len, 1)])
            } else {
                check_len("an input", own_len, own);
                broadcast(own, shape)
            };
            sources.push(Source { data, axes });
        }
        cx.for_each_range(len.div_ceil(MAX_LANES), MAX_LANES * self.cost, |lines, _| {
            let range = lines.start * MAX_LANES..len.min(lines.end * MAX_LANES);
            // SAFETY: the range lies inside the output, and no other task has any of it.
            unsafe { self.evaluate(cx.isa(), &sources, range.clone(), &sink, range.start) };
        });
    }
}
