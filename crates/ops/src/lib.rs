//! What operators mean: the registry, inference, reference implementations, and a builder that uses them.
//!
//! An operator is told once, with [`op!`] and either a [`Primitive`] or a [`Composite`] implementation, or as an
//! [`Operator`]. This crate knows nothing of file formats, passes or fast kernels.
//!
//! ```
//! # use {porcini_ir::Graph, porcini_ops::{OpRegistry, infer_graph}};
//! let mut graph: Graph = "graph(%x: f32[N,3], %w: f32[3,5]) { %y = MatMul(%x, %w) return %y }".parse()?;
//! infer_graph(&mut graph, &OpRegistry::builtin())?;
//! assert_eq!(graph.ty(graph.outputs()[0].value).to_string(), "f32[N,5]");
//! # Ok::<(), porcini_tensor::Error>(())
//! ```

mod builder;
pub mod builtin;
mod define;
mod eval;
mod expr;
mod gradient;
mod infer;
mod interpret;
mod operation;
mod quantised;
mod registry;
mod user;

pub use builder::{Builder, Site};
pub use define::{Composite, Kind, Op, OpDef, Port, Primitive, Semantics, Signature};
pub use eval::{Eval, NoRegions, Regions, Tensors};
pub use expr::{Expr, Exprs};
pub use gradient::{Backward, Gradient, differentiate};
pub use infer::{Infer, Types, axis_index, broadcast_dims, infer_graph, infer_node, operand_type};
pub use interpret::Interpreter;
pub use operation::Operation;
pub use quantised::{Grid, NarrowWeights};
pub use registry::{IfTaken, OpRegistry};
pub use user::{
    Call, Implementation, ImportRule, Key, OpType, Operand, Operator, Output, PortId, Rule, SourceNode, UserCode,
};

/// What the macros of this crate expand to refer to.
#[doc(hidden)]
pub mod macro_support {
    pub use porcini_ir::{Attr, AttrValue, Attrs};
    pub use porcini_tensor::Result;
}

/// A list of one, for the many operators that have a single result.
pub fn one<T, L: FromIterator<T>>(item: T) -> porcini_tensor::Result<L> {
    Ok(std::iter::once(item).collect())
}
