//! Element types, dense tensors and the error type that the rest of Porcini shares.
//!
//! This crate knows nothing of graphs, operators or file formats.

mod buffer;
mod dtype;
mod error;
mod file;
mod joined;
mod layout;
mod minifloat;
mod number;
mod object;
mod saved;
mod tensor;
mod writer;

pub use buffer::{Buffer, Recycler};
pub use dtype::{DType, Element};
pub use error::{Context, Error, ErrorKind, Result};
pub use file::FileBytes;
pub use half::{bf16, f16};
pub use layout::{MAX_RANK, MAX_TENSOR_BYTES, Offsets, Shape, Strides, broadcast_strides, checked_len, strides_of};
pub use number::Number;
pub use saved::{Fingerprint, PackedWeights, Panels, Saved};
pub use tensor::{Tensor, TensorRef};
pub use writer::TensorWriter;
