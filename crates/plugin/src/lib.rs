//! Native plug-ins: shared libraries that add operators, rules and passes through `include/porcini_plugin.h`.
//!
//! A plug-in is trusted to keep that header's contract, and every `unsafe` block here rests on it. What can be checked,
//! such as ids, kinds and null pointers, is. This crate knows nothing of model files, so no model can load a plug-in.

#[allow(missing_docs, reason = "the headers document what `shared` has of it")]
mod abi;
mod api;
mod context;
#[allow(missing_docs, reason = "the headers document what `shared` has of it")]
mod convert;
mod gradient;
mod graph;
#[cfg(all(test, unix))]
mod layout;
mod library;
mod operator;
mod register;

/// What the C API has in common with plug-ins: the forms of `include/porcini_tensor.h`, and the reading of pointers.
#[doc(hidden)]
pub mod shared {
    pub use crate::abi::{Tensor, Text, Type, slice};
    pub use crate::convert::{Loans, borrow_tensor};
}

pub use library::load;
pub use register::Host;
