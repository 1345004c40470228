//! Kernels that read or write narrow integers.

pub(super) mod blocks;
pub(super) mod bytewise;
pub(super) mod pool;
pub(super) mod product;
pub(super) mod requantise;

use porcini_kernels::Quantised;
use porcini_ops::Grid;

use super::prelude::*;

/// Whether a quantised composite has a kernel of its own.
pub(super) fn has_kernel(graph: &Graph, node: &Node) -> bool {
    product::has_kernel(graph, node)
        || bytewise::is_quantiser(graph, node)
        || requantise::has_kernel(graph, node)
        || blocks::are_only_multiplied(graph, node)
}

fn quantised(bytes: &[u8], grid: Grid) -> Quantised<'_> {
    Quantised { bytes, is_signed: grid.dtype == DType::I8, zero: grid.zero as i16 }
}
