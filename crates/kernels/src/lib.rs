//! Porcini's CPU kernels. They know slices, not graphs, and depend on nothing else of ours.
//!
//! Every kernel takes a [`Context`] (instruction set, thread pool and scratch memory), gets its shapes on each call,
//! writes into the caller's output and does not allocate. Those that need scratch memory say how much
//! beforehand. Weights are packed once, whatever shapes they will meet.
//! Weights that change from run to run are packed for each call, in memory that the pool lends again and again.
//! (Only bookkeeping for over eight inputs, or over six axes that do not merge, spills to the heap.)
//!
//! Lengths are checked. A slice that does not fit its shape is the caller's bug, and panics.
//!
//! ```
//! use porcini_kernels::{Context, Dense, Epilogue, Exactness, Isa, Rows, RowsMut, ThreadPool};
//!
//! let pool = ThreadPool::default();
//! let mut cx = Context::new(Isa::detect(), &pool, &mut []);
//! let weights = bytemuck::cast_slice(&[1.0f32, 2.0, 3.0, -4.0]);
//! let layer = Dense::new(&cx, weights, [2, 2], [2, 1], Exactness::Direct);
//! let relu = Epilogue { clamp: Some((0.0, f32::INFINITY)), ..Epilogue::default() };
//! let mut y = [0.0; 2];
//! layer.run(&mut cx, 1, Rows::new(&[1.0, 1.0], 2), &relu, RowsMut::new(&mut y, 2)).unwrap();
//! assert_eq!(y, [4.0, 0.0]);
//! ```
//!
//! Inside, each kernel is an ordinary function that checks lengths and shares out the work, over a leaf that is
//! written once for any `simd::Vector` and compiled for each instruction set by `dispatch!`.

#![allow(clippy::needless_range_loop, reason = "a tile's registers are indexed in step with the memory they mirror")]

#[cfg(target_endian = "big")]
compile_error!("weights are read in place as little-endian numbers");

mod arg_max;
mod attention;
mod buffer;
mod context;
mod conv;
mod elementwise;
mod exactness;
mod fold;
mod gemm;
mod gradient;
mod integer;
mod isa;
mod join;
mod layout;
mod math;
mod movement;
mod norm;
mod peak;
mod pooling;
mod quantised;
mod reduce;
mod resample;
mod scan;
mod simd;
mod softmax;
mod spare;
mod store;
#[cfg(test)]
mod tests;
mod threads;
mod top_k;
mod window;

pub use arg_max::ArgMax;
pub use attention::{Attention, AttentionMask, Heads};
pub use buffer::AlignedBuffer;
pub use context::Context;
pub use conv::{Conv, ConvShape, ConvUse, Filters, Separable};
pub use elementwise::{BinaryOp, Data, Input, Output, Program, ProgramBuilder, TooManyRegisters, UnaryOp, Value};
pub use exactness::{Exactness, NotFinite};
pub use gemm::{Dense, Epilogue, MatMul, Tail, TailInput};
pub use gradient::{conv_input_gradient, conv_weight_gradient, max_pool_gradient};
pub use integer::{DivisionByZero, IntegerInput, IntegerOp, IntegerType};
pub use isa::{Isa, UnknownIsa};
pub use join::{Columns, join};
pub use layout::{Rows, RowsMut};
pub use movement::{Addressing, IndexOutOfRange, Indices, StridedCopy, fill, gather};
pub use norm::{Norm, NormKind};
pub use peak::peak_gflops;
pub use pooling::{BytePool, Pooling, pool};
pub use quantised::{
    BlockDense, BlockShape, ByteSum, IntegerConv, IntegerOutput, IntegerUse, Quantised, Requantise, Rescaling, look_up,
    quantise,
};
pub use reduce::{Reduction, reduce};
pub use resample::{resample, sample};
pub use scan::{fold_lines, scan};
pub use softmax::{log_softmax, softmax};
pub use store::WeightStore;
pub use threads::ThreadPool;
pub use top_k::TopK;
pub use window::{Window, WindowAxis};
