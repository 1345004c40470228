//! Porcini's own model file: an optimised graph, and its weights as one CPU's kernels read them.
//!
//! `frame` is the header, the sections and the checksum; `schema` is the manifest that describes the sections; `write`
//! and `read` translate between a manifest and a model. `docs/file-format.md` is the specification.

mod frame;
mod read;
mod schema;
mod write;

pub use self::frame::has_signature;
pub use self::read::{read, read_through};
pub use self::write::{encode, write};
