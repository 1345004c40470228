//! Native plug-ins: shared libraries that add operators, rules and passes through `include/porcini_plugin.h`.
//!
//! A plug-in is trusted to keep that header's contract, and every `unsafe` block here rests on it. What can be checked,
//! such as ids, kinds and null pointers, is. This crate knows nothing of model files, so no model can load a plug-in.

mod abi;
mod api;
mod context;
mod convert;
mod gradient;
mod graph;
#[cfg(all(test, unix))]
mod layout;
mod library;
mod operator;
mod register;

pub use library::load;
pub use register::Host;
