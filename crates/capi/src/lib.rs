//! Porcini's C API. `include/porcini.h` is generated from this crate, and `docs/c.md` is its manual.
//!
//! Every `unsafe` block here rests on that header's contract: a pointer that is not null is valid. All else is checked.

#![expect(clippy::missing_safety_doc, reason = "the header states one contract for all of its functions")]

mod arguments;
mod describe;
mod load;
mod run;
mod status;
#[cfg(feature = "train")]
mod train;

pub use describe::*;
pub use load::*;
pub use run::*;
pub use status::*;
#[cfg(feature = "train")]
pub use train::*;
