//! The graph: SSA values, multi-output nodes, regions, symbolic shapes, a verifier and a text form.
//!
//! The graph is plain data. A node names its operator, and this crate does not know what any operator means.

mod attr;
mod dim;
mod graph;
mod node;
mod text;
mod types;
mod verify;

pub use attr::{Attr, AttrValue, Attrs};
pub use dim::{Dim, DimOp, Dims, Symbol};
pub use graph::{Graph, Output, Source, Use};
pub use node::{Node, NodeId, Provenance, ValueId};
pub use text::{Detail, Text};
pub use types::{Known, Type};
pub use verify::MAX_NESTING;

/// A name that is cheap to clone.
pub type Name = std::sync::Arc<str>;
