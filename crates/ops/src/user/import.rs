//! A user's reading of one of a file format's operators.

use std::sync::Arc;

use porcini_ir::Attrs;
use porcini_tensor::Result;

use crate::{Builder, Exprs};

/// A node as its file has it.
pub struct SourceNode<'b> {
    /// Where its translation is built.
    pub builder: &'b Builder<'b>,
    /// Its operator, in the file's own words.
    pub op: String,
    /// The version of its operator set.
    pub version: i64,
    /// Its operands. One that it leaves out is absent.
    pub inputs: Exprs<'b>,
    /// Its attributes.
    pub attrs: Attrs,
    /// How many results it has.
    pub output_count: usize,
}

/// Builds a source node's results from Porcini's operators.
pub type ImportRule = Arc<dyn for<'b> Fn(&SourceNode<'b>) -> Result<Exprs<'b>> + Send + Sync>;
