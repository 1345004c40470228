//! The graph: SSA values, multi-output nodes, regions, symbolic shapes, a verifier and a text form.
//!
//! The graph is plain data. A node names its operator, and this crate does not know what any operator means.
//!
//! ```
//! # use porcini_ir::Graph;
//! let graph: Graph = "graph(%x: f32[N,3]) { %y = Relu(%x) return %y }".parse()?;
//! assert_eq!(graph.ty(graph.inputs()[0]).to_string(), "f32[N,3]");
//! assert!(graph.nodes().all(|(_, node)| &*node.op == "Relu"));
//! # Ok::<(), porcini_tensor::Error>(())
//! ```

mod attr;
mod dim;
mod graph;
mod node;
mod text;
mod types;
mod verify;
mod word;

pub use attr::{Attr, AttrValue, Attrs};
pub use dim::{Dim, DimOp, Dims, Symbol};
pub use graph::{Graph, Output, Source, Use};
pub use node::{Node, NodeId, Provenance, ValueId};
pub use text::{Detail, Text};
pub use types::{Known, Type};
pub use verify::MAX_NESTING;

/// A name that is cheap to clone.
pub type Name = std::sync::Arc<str>;
