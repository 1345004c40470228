//! Moving blocks of an image into its depth or its batch, and back.

use super::prelude::*;
use super::slicing::sides;

/// Square blocks of an image, and how they lie in its depth.
#[derive(Clone, Copy, Debug)]
pub struct Blocks {
    /// The side of one.
    pub side: i64,
    /// Whether a channel's block lies together in the depth. TensorFlow's does not.
    pub by_channel: bool,
    /// Whether images are NHWC, and not NCHW.
    pub channels_last: bool,
}

impl Blocks {
    /// Spreads the depth over blocks.
    pub fn depth_to_space(self, x: Expr<'_>) -> Result<Expr<'_>> {
        let [deep, wide] = self.layouts();
        self.rearrange(x, deep, wide)
    }

    /// Gathers each block into the depth.
    pub fn space_to_depth(self, x: Expr<'_>) -> Result<Expr<'_>> {
        let [deep, wide] = self.layouts();
        self.rearrange(x, wide, deep)
    }

    /// The factors of each axis of the deep image and of the wide one. `i` and `j` are the place in a block.
    fn layouts(self) -> [[&'static str; 4]; 2] {
        let depth = if self.by_channel { "cij" } else { "ijc" };
        match self.channels_last {
            true => [["n", "h", "w", depth], ["n", "hi", "wj", "c"]],
            false => [["n", depth, "h", "w"], ["n", "c", "hi", "wj"]],
        }
    }

    fn rearrange<'b>(self, x: Expr<'b>, from: [&str; 4], to: [&str; 4]) -> Result<Expr<'b>> {
        ensure!(self.side > 0, "`blocksize` must be positive, not {}", self.side);
        let (x, side, order) = (with_rank(x, 4)?, x.builder().ints(&[self.side]), from.concat());
        let mut sizes = Vec::new();
        for (factors, axis) in from.into_iter().zip(0..) {
            let own = (1..factors.len()).fold(x.size(axis), |size, _| size / side);
            sizes.extend(factors.chars().map(|factor| if "ij".contains(factor) { side } else { own }));
        }
        let places = |factors: &str| Vec::from_iter(factors.chars().filter_map(|factor| order.find(factor)));
        let product = |factors| places(factors).into_iter().map(|place| sizes[place]).reduce(|a, b| a * b);
        Ok(x.reshape(&sizes)
            .transpose(places(&to.concat()))
            .reshape(&Vec::from_iter(to.into_iter().filter_map(product))))
    }
}

/// The number of elements in a block.
fn block_len(x: Expr, block: &[i64]) -> Result<i64> {
    let len = block.iter().try_fold(1i64, |len, &side| len.checked_mul(side).filter(|_| side > 0));
    let fits = !block.is_empty() && block.len() < x.rank()?;
    len.filter(|_| fits).ok_or_else(|| error!("blocks of {block:?} do not fit {}", x.ty()))
}

/// Pads the axes after the batch by a table, then makes a sample of each place in a block.
pub fn space_to_batch<'b>(x: Expr<'b>, block: &[i64], pads: Expr<'b>) -> Result<Expr<'b>> {
    let (b, len, count, rank) = (x.builder(), block_len(x, block)?, block.len(), x.rank()?);
    let [before, after] = sides(pads).map(|side| [b.ints(&[0]), side, b.ints(&vec![0; rank - 1 - count])]);
    let x = x.apply_with(Pad { mode: PadMode::Constant }, &[Expr::concat(b, 0, &[before, after].concat())]);
    let (steps, rest) = (x.sizes(1, count as i64 + 1) / b.ints(block), x.sizes(count as i64 + 1, END));
    let split = x.reshape(&[x.size(0), stack([steps, b.ints(block)], 1).flat(), rest]);
    let order = (1..=count).map(|i| 2 * i).chain([0]).chain((0..count).map(|i| 2 * i + 1));
    Ok(split.transpose(order.chain(2 * count + 1..rank + count)).reshape(&[x.size(0) * b.ints(&[len]), steps, rest]))
}

/// The inverse of [`space_to_batch`], which crops by a table.
pub fn batch_to_space<'b>(x: Expr<'b>, block: &[i64], crops: Expr<'b>) -> Result<Expr<'b>> {
    let (b, len, count, rank) = (x.builder(), block_len(x, block)?, block.len(), x.rank()?);
    let (batch, sizes) = (x.size(0) / b.ints(&[len]), x.sizes(1, count as i64 + 1) * b.ints(block));
    let order = [count].into_iter().chain((0..count).flat_map(|i| [count + 1 + i, i]));
    let woven = x.reshape(&[b.ints(block), batch, x.sizes(1, END)]).transpose(order.chain(2 * count + 1..rank + count));
    let ([before, after], axes) = (sides(crops), b.ints(&Vec::from_iter(1..=count as i64)));
    Ok(woven
        .reshape(&[batch, sizes, x.sizes(count as i64 + 1, END)])
        .apply_with(Slice {}, &[before, sizes - after, axes]))
}
