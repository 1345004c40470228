//! Exact convolutions and dense layers of 8-bit integers, and dense layers whose weights alone are narrow.
//!
//! From the inside out: [`steps`] packs weights and [`patches`] gathers bytes, both in some [`form`]; [`tile`] multiplies
//! them; [`product`] shares the tiles out; and [`output`] finishes the sums, which are the same on every CPU.
//! [`depthwise`] and [`winograd`] reach those sums in other ways.

mod blocks;
mod bytewise;
mod depthwise;
mod form;
mod output;
mod patches;
mod product;
mod steps;
mod tile;
mod winograd;

pub use self::blocks::{BlockDense, BlockShape};
pub use self::bytewise::{ByteSum, look_up, quantise};
use self::depthwise::IntegerDepthwise;
use self::form::Form;
pub use self::form::IntegerUse;
use self::output::Sink;
pub use self::output::{IntegerOutput, Requantise, Rescaling};
use self::product::IntegerProduct;
use self::winograd::IntegerWinograd;
use crate::simd::*;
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

    /// How far each of at most a vector of them lies from the zero point.
    #[inline(always)]
    pub(crate) fn centred<V: Vector>(&self, span: std::ops::Range<usize>) -> V {
        let (flip, zero) = self.unsigned();
        V::from_bits(V::load_bytes(&self.bytes[span]).to_bits() ^ u32::from(flip)).ints_to_floats() - f32::from(zero)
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
    Winograd(IntegerWinograd),
}

impl Method {
    fn direct(
        cx: &Context,
        shape: ConvShape,
        choice: (&[Form], IntegerUse),
        weight: impl Fn(usize, usize, usize) -> i16 + Sync,
    ) -> Self {
        match IntegerDepthwise::suits(shape) {
            true => Self::Depthwise(IntegerDepthwise::new(shape, weight)),
            false => Self::Product(IntegerProduct::new(cx, shape, choice, weight)),
        }
    }
}

impl IntegerConv {
    /// Packs `weight(output, input within the group, tap)`, which has had its zero point taken off and so lies within
    /// 255 of zero.
    pub fn new(
        cx: &Context,
        shape: ConvShape,
        usage: IntegerUse,
        weight: impl Fn(usize, usize, usize) -> i16 + Sync,
    ) -> Self {
        let transforms = Form::lacks_quads(cx.isa()) && IntegerWinograd::repays(shape, usage);
        let method = match transforms.then(|| IntegerWinograd::new(cx, shape, usage, &weight)).flatten() {
            Some(winograd) => Method::Winograd(winograd),
            None => Method::direct(cx, shape, (Form::all(cx.isa()), usage), weight),
        };
        Self { in_channels: shape.in_channels, out_channels: shape.out_channels, method }
    }

    /// The weights in each form that can take them.
    #[cfg(test)]
    pub(crate) fn in_each_form(
        cx: &Context,
        shape: ConvShape,
        has_unit_strides: bool,
        weight: impl Fn(usize, usize, usize) -> i16 + Sync,
    ) -> Vec<Self> {
        let conv = crate::ConvUse { has_unit_strides, ..crate::ConvUse::DIRECT };
        let usage = IntegerUse { conv, is_rectified: true, is_one_row: false };
        // The second choice is dearer than any other, and takes any weights.
        let forms =
            Form::all(cx.isa()).iter().map(|&form| [form, if form == Form::CappedRuns { Form::Halves } else { form }]);
        let direct = forms.map(|forms| Method::direct(cx, shape, (&forms, usage), &weight));
        let methods = direct.chain(IntegerWinograd::new(cx, shape, usage, &weight).map(Method::Winograd));
        methods
            .map(|method| Self { in_channels: shape.in_channels, out_channels: shape.out_channels, method })
            .collect()
    }

    /// The kernel that was chosen, for profiles.
    pub fn method(&self) -> &'static str {
        match self.method {
            Method::Product(_) => "product i8",
            Method::Depthwise(_) => "depthwise i8",
            Method::Winograd(_) => "winograd i8",
        }
    }

    /// The memory that the packed weights take.
    pub fn bytes(&self) -> usize {
        match &self.method {
            Method::Product(product) => product.bytes(),
            Method::Depthwise(depthwise) => depthwise.bytes(),
            Method::Winograd(winograd) => winograd.bytes(),
        }
    }

    /// The scratch that [`run`](Self::run) needs on a pool of `threads`.
    pub fn scratch_bytes(&self, window: &Window, threads: usize) -> usize {
        match &self.method {
            Method::Product(product) => product.scratch_bytes(window, threads),
            Method::Depthwise(depthwise) => depthwise.scratch_bytes(window, threads),
            Method::Winograd(winograd) => winograd.scratch_bytes(window, threads),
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
            Method::Winograd(winograd) => winograd.run(cx, window, x, &sink),
        }
    }
}
