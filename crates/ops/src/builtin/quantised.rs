//! Quantising, and exact products of 8-bit integers.

use super::prelude::*;
use super::{AutoPad, Clip, Conv, ReduceMax, ReduceMin, Reshape, Round};

family!(composite: [QuantizeLinear, DequantizeLinear, DynamicQuantizeLinear, MatMulInteger, ConvInteger]);

op! {
    /// `x / scale + zero_point` in a narrow type. For integers the quotient is first rounded, with ties to even.
    QuantizeLinear(x, scale, zero_point: optional) -> (y) {
        /// The result's element type.
        to: DType,
        /// The axis along which the scale varies, if it has more than one element.
        axis: i64 = 1,
        /// If not zero, each scale serves this many neighbours along the axis, and has the rank of `x`.
        block_size: usize = 0,
        /// Whether what is too large for a float type becomes its largest value. Integers always saturate.
        saturate: bool = true,
    }

    /// `(x - zero_point) * scale`.
    DequantizeLinear(x, scale, zero_point: optional) -> (y) {
        /// The result's element type.
        to: DType = DType::F32,
        /// As for [`QuantizeLinear`].
        axis: i64 = 1,
        /// As for [`QuantizeLinear`].
        block_size: usize = 0,
    }

    /// Quantises to `u8`, over the range of `x` widened to hold zero.
    DynamicQuantizeLinear(x) -> (y, scale, zero_point) {}

    /// The matrix product, in `i32`, of operands less their zero points. A list of them is by row of `a`, or by column
    /// of `b`.
    MatMulInteger(a, b, a_zero_point: optional, b_zero_point: optional) -> (y) {}

    /// [`Conv`] in `i32`, of operands less their zero points. The weight's may be one for each filter.
    ConvInteger(x, weight, x_zero_point: optional, weight_zero_point: optional) -> (y) {
        /// As for [`Conv`].
        strides: Vec<usize> = Vec::new(),
        /// As for [`Conv`].
        dilations: Vec<usize> = Vec::new(),
        /// As for [`Conv`].
        pads: Vec<usize> = Vec::new(),
        /// As for [`Conv`].
        auto_pad: AutoPad = AutoPad::Explicit,
        /// As for [`Conv`].
        groups: usize = 1,
        /// As for [`Conv`].
        channels_last: bool = false,
    }
}

/// A scale or a zero point, shaped so that it broadcasts with `x`.
pub fn along_axis<'b>(parameter: Expr<'b>, x: Expr<'b>, axis: i64, block_size: usize) -> Result<Expr<'b>> {
    let b = x.builder();
    if parameter.ty().count().is(1) {
        return Ok(if parameter.rank()? == 0 {
            parameter
        } else {
            parameter.apply_with(Reshape { zero_copies: false }, &[b.ints(&[])])
        });
    }
    let (rank, axis) = (x.rank()? as i64, axis_index(axis, x.rank()?)? as i64);
    if block_size == 0 {
        ensure!(parameter.rank()? == 1, "expected one number or a list of them, got {}", parameter.ty());
        return Ok(parameter.unsqueeze(&Vec::from_iter(1..rank - axis)));
    }
    let blocks = parameter.unsqueeze(&[axis + 1]);
    let (before, after) = (blocks.sizes(0, axis), blocks.sizes(axis + 2, i64::MAX));
    let (count, block) = (blocks.size(axis), b.ints(&[block_size as i64]));
    let repeated =
        blocks.expand(Expr::concat(b, 0, &[before, count, block, after])).reshape(&[before, count * block, after]);
    Ok(repeated.slice_between(axis, b.ints(&[0]), x.size(axis)))
}

/// `x`, held within the finite values of `dtype`.
pub fn saturated(x: Expr<'_>, dtype: DType) -> Expr<'_> {
    let high = dtype.largest().unwrap_or(f64::INFINITY);
    x.apply_with(Clip {}, &[x.like(dtype.int_range().map_or(-high, |range| *range.start() as f64)), x.like(high)])
}

impl Composite for QuantizeLinear {
    fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let spread = |parameter| along_axis(parameter, args[0], self.axis, self.block_size);
        let scale =
            if args[1].dtype().size() < 2 || args[1].dtype().is_int() { args[1].cast(DType::F32) } else { args[1] };
        let mut y = (args[0].cast(scale.dtype()) / spread(scale)?).widened();
        if self.to.is_int() {
            y = y.apply(Round {});
        }
        if let Some(zero_point) = args[2].given() {
            y = y + spread(zero_point.cast(y.dtype()))?;
        }
        one(if self.saturate || self.to.is_int() { saturated(y, self.to) } else { y }.cast(self.to))
    }
}

impl Composite for DequantizeLinear {
    fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let wide = if args[1].dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let spread = |parameter: Expr<'b>| along_axis(parameter.cast(wide), args[0], self.axis, self.block_size);
        let x = args[0].cast(wide);
        let centred = if args[2].is_absent() { x } else { x - spread(args[2])? };
        one((centred * spread(args[1])?).cast(self.to))
    }
}

impl Composite for DynamicQuantizeLinear {
    fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let (x, zero) = (args[0], args[0].like(0.0));
        let (low, high) =
            (x.apply(ReduceMin { keep_dims: false }).min(zero), x.apply(ReduceMax { keep_dims: false }).max(zero));
        // A tensor of zeros has no range, and any scale suits it.
        let scale = high.equal(low).select(x.like(1.0), (high - low) / 255.0);
        let zero_point = saturated(-low / scale, DType::U8).apply(Round {}).cast(DType::U8);
        let op = QuantizeLinear { to: DType::U8, axis: 0, block_size: 0, saturate: true };
        Ok([x.apply_with(op, &[scale, zero_point]), scale, zero_point].into_iter().collect())
    }
}

fn centred<'b>(x: Expr<'b>, zero_point: Option<Expr<'b>>) -> Result<Expr<'b>> {
    ensure!(matches!(x.dtype(), DType::I8 | DType::U8), "needs 8-bit integers, got {}", x.ty());
    Ok(zero_point.map_or(x.cast(DType::I32), |zero_point| x.cast(DType::I32) - zero_point.cast(DType::I32)))
}

impl Composite for MatMulInteger {
    fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let is_list = args[2].ty().rank() == Some(1) && !args[2].ty().count().is(1);
        let by_row = if is_list { args[2].unsqueeze(&[1]) } else { args[2] };
        one(centred(args[0], by_row.given())?.matmul(centred(args[1], args[3].given())?))
    }
}

impl ConvInteger {
    /// The convolution that it applies to the centred operands.
    pub fn conv(&self) -> Conv {
        let Self { strides, dilations, pads, auto_pad, groups, channels_last } = self.clone();
        Conv { strides, dilations, pads, auto_pad, groups, channels_last }
    }
}

impl From<Conv> for ConvInteger {
    fn from(Conv { strides, dilations, pads, auto_pad, groups, channels_last }: Conv) -> Self {
        Self { strides, dilations, pads, auto_pad, groups, channels_last }
    }
}

impl Composite for ConvInteger {
    fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let by_filter = args[3].given().map(|zero_point| along_axis(zero_point, args[1], 0, 0)).transpose()?;
        one(centred(args[0], args[2].given())?.apply_with(self.conv(), &[centred(args[1], by_filter)?]))
    }
}
