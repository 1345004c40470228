//! Kernels that read or write narrow integers.

pub(super) mod blocks;
pub(super) mod pool;
pub(super) mod product;
pub(super) mod requantise;

use super::prelude::*;

/// Whether a quantised composite has a kernel of its own.
pub(super) fn has_kernel(graph: &Graph, node: &Node) -> bool {
    product::has_kernel(graph, node) || requantise::has_kernel(graph, node) || blocks::are_only_multiplied(graph, node)
}
