//! Matrix products, all on one register tile.
//!
//! From the inside out: [`tile`] multiplies rows that it reads in place by one panel of the packed right operand;
//! [`product`] blocks a whole product for the caches and the threads; [`Dense`], [`MatMul`] and convolution describe
//! their operands to it.

mod dense;
mod epilogue;
mod matmul;
mod narrow;
mod pack;
mod product;
mod row;
mod tile;
mod vector;

pub use dense::Dense;
pub(crate) use epilogue::Finisher;
pub use epilogue::{Epilogue, Tail, TailInput};
pub use matmul::MatMul;
pub(crate) use narrow::{Magnitude, narrow_columns, narrow_row, pair_up, scale_into};
pub(crate) use pack::{Panels, Unpacked, Weights};
pub(crate) use product::{BLOCK_ROWS, Batches, Left, Product, Words};
pub(crate) use tile::{Addend, Destination, Pairs, Scales, Strip, TILE_ROWS, tile_heights};
pub(crate) use vector::{add_weighted_rows, dot_rows};
