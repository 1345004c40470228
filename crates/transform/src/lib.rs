//! Passes: the registry, the pipeline, a rewriter to write them with, and the built-in ones.
//!
//! Every pass leaves a graph of ordinary operators that gives the same answer, up to rounding. This crate knows
//! nothing of files or of the CPU.
//!
//! ```
//! # use {porcini_ir::Graph, porcini_ops::{OpRegistry, infer_graph}, porcini_transform::PassRegistry};
//! let mut graph: Graph = "graph(%x: f32[N]) { %unread = Exp(%x) %y = Relu(%x) return %y }".parse()?;
//! let ops = OpRegistry::builtin();
//! infer_graph(&mut graph, &ops)?;
//! PassRegistry::builtin().run(&mut graph, &ops, &mut |_, _, _| Ok(()))?;
//! assert_eq!(graph.node_count(), 1);
//! # Ok::<(), porcini_tensor::Error>(())
//! ```

mod editor;
mod lower;
mod passes;
mod pattern;
mod pipeline;
mod registry;
mod rewriter;

pub use editor::{Editor, editing};
pub use lower::{Backend, lower};
pub use pattern::{Match, Pattern};
pub use pipeline::Observer;
pub use registry::{Pass, PassDef, PassRegistry, Position, Step};
pub use rewriter::{Rewriter, Rule};
