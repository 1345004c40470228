//! Exact convolutions and dense layers of 8-bit integers, and dense layers whose weights alone are narrow.
//!
//! From the inside out: [`steps`] packs weights so that no instruction can saturate, [`tile`] multiplies bytes by them,
//! [`product`] shares the tiles out, and [`output`] finishes the sums, which are the same on every CPU.

mod blocks;
mod depthwise;
mod output;
mod product;
mod steps;
mod tile;

pub use self::blocks::{BlockDense, BlockShape};
use self::depthwise::IntegerDepthwise;
use self::output::Sink;
pub use self::output::{IntegerOutput, Requantise, Rescaling};
use self::product::IntegerProduct;
use crate::{Context, ConvShape, Window};

/// Bytes that stand for themselves less a zero point.
#[derive(Clone, Copy, Debug)]
pub struct Quantised<'a> {
    /// The elements.
    pub bytes: &'a [u8],
    /// Whether they are `i8` and not `u8`.
    pub is_signed: bool,
    /// The zero point, which is a value of their type.
    pub zero: i16,
}

impl Quantised<'_> {
    /// The bits to flip to make the bytes unsigned, which adds 128 to signed ones, and the zero point after that.
    pub(crate) fn unsigned(&self) -> (u8, u8) {
        let flip = if self.is_signed { 0x80 } else { 0 };
        (flip, self.zero as u8 ^ flip)
    }
}

/// Integer weights, packed once on one instruction set. A dense layer is a [`Window::dense`].
#[derive(Debug)]
pub struct IntegerConv {
    in_channels: usize,
    out_channels: usize,
    method: Method,
}

#[derive(Debug)]
enum Method {
    Product(IntegerProduct),
    Depthwise(IntegerDepthwise),
}

impl IntegerConv {
    /// Packs `weight(output, input within the group, tap)`, which has had its zero point taken off and so lies within
    /// 255 of zero. `is_dilated` says whether the windows may be dilated along their last axis.
    pub fn new(
        cx: &Context,
        shape: ConvShape,
        is_dilated: bool,
        weight: impl Fn(usize, usize, usize) -> i16 + Sync,
    ) -> Self {
        let method = match IntegerDepthwise::suits(shape) {
            true => Method::Depthwise(IntegerDepthwise::new(cx, shape, weight)),
            false => Method::Product(IntegerProduct::new(cx, shape, is_dilated, weight)),
        };
        Self { in_channels: shape.in_channels, out_channels: shape.out_channels, method }
    }

    /// The kernel that was chosen, for profiles.
    pub fn method(&self) -> &'static str {
        if matches!(self.method, Method::Product(_)) { "product i8" } else { "depthwise i8" }
    }

    /// The memory that the packed weights take.
    pub fn bytes(&self) -> usize {
        match &self.method {
            Method::Product(product) => product.bytes(),
            Method::Depthwise(depthwise) => depthwise.bytes(),
        }
    }

    /// The scratch that [`run`](Self::run) needs on a pool of `threads`, for signed input or unsigned.
    pub fn scratch_bytes(&self, window: &Window, is_signed: bool, threads: usize) -> usize {
        match &self.method {
            Method::Product(product) => product.scratch_bytes(window, is_signed),
            Method::Depthwise(depthwise) => depthwise.scratch_bytes(window, threads),
        }
    }

    /// Convolves `x`, of shape `[batch, input.., in_channels]`, padded with its zero point.
    pub fn run(&self, cx: &mut Context, window: &Window, x: Quantised, out: IntegerOutput) {
        window.check_input(x.bytes, self.in_channels);
        let shape = [window.output_pixels(), self.out_channels];
        let sink = Sink::new(out, shape);
        match &self.method {
            _ if shape.contains(&0) => {}
            Method::Product(product) => product.run(cx, window, x, &sink),
            Method::Depthwise(depthwise) => depthwise.run(cx, window, x, &sink),
        }
    }
}
