//! The quantised operators.

use super::nn::conv_op;
use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("ConvInteger", |n| n.apply(conv_integer(n, n.input(1))?)),
    ("DequantizeLinear", dequantize_linear),
    ("DynamicQuantizeLinear", |n| Ok(n.b.apply_all(DynamicQuantizeLinear {}, n.inputs(), Vec::new()))),
    ("MatMulInteger", |n| n.apply(MatMulInteger {})),
    ("QLinearConv", |n| one(linear_conv(n, n.input(0))?)),
    ("QLinearMatMul", linear_matmul),
    ("QuantizeLinear", quantize_linear),
];

/// An element type that is named by an attribute in which zero means none.
fn optional_dtype(n: &OnnxNode, name: &str) -> Result<Option<DType>> {
    if n.attr_or(name, 0i64)? == 0 { Ok(None) } else { n.dtype_attr(name) }
}

pub(super) fn quantize_linear<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [x, scale, zero_point] = n.first();
    let to = optional_dtype(n, "output_dtype")?.or(zero_point.given().map(Expr::dtype)).unwrap_or(DType::U8);
    let (axis, block_size, saturate) =
        (n.attr_or("axis", 1)?, n.attr_or("block_size", 0)?, n.attr_or("saturate", true)?);
    let scale = optional_dtype(n, "precision")?.map_or(scale, |precision| scale.cast(precision));
    one(x.apply_with(QuantizeLinear { to, axis, block_size, saturate }, &[scale, zero_point]))
}

pub(super) fn dequantize_linear<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let to = optional_dtype(n, "output_dtype")?.unwrap_or(n.input(1).dtype());
    n.apply(DequantizeLinear { to, axis: n.attr_or("axis", 1)?, block_size: n.attr_or("block_size", 0)? })
}

fn conv_integer(n: &OnnxNode, weight: Expr) -> Result<ConvInteger> {
    ConvInteger::from_attrs(&conv_op(n, weight)?.to_attrs())
}

/// Scales integer sums and a bias that may be absent, and rounds them to the type of the zero point.
pub(super) fn requantise<'b>(sums: Expr<'b>, bias: Expr<'b>, factor: Expr<'b>, zero_point: Expr<'b>) -> Expr<'b> {
    sums.apply_with(Requantize { bounds: Vec::new() }, &[factor, zero_point, bias])
}

pub(super) fn linear_conv<'b>(n: &OnnxNode<'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    let [_, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero_point, bias] = n.first();
    let sums = x.apply_with(conv_integer(n, weight)?, &[weight, x_zero, weight_zero]);
    let by_channel = |list| along_axis(list, sums, 1, 0);
    let bias = bias.given().map_or(Ok(bias), by_channel)?;
    Ok(requantise(sums, bias, by_channel(x_scale * weight_scale / scale)?, zero_point))
}

/// The scale of a product's left operand, in which a list has one element for each row.
pub(super) fn by_row<'b>(scale: Expr<'b>, a: Expr<'b>) -> Result<Expr<'b>> {
    if scale.ty().rank() == Some(1) { along_axis(scale, a, -2, 0) } else { Ok(scale) }
}

fn linear_matmul<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point] = n.first();
    let [a_scale, b_scale, scale] = [a_scale, b_scale, scale].map(Expr::widened);
    let a_scale = by_row(a_scale, a)?;
    one(requantise(
        a.apply_with(MatMulInteger {}, &[b, a_zero, b_zero]),
        Expr::absent(n.b),
        a_scale * b_scale / scale,
        zero_point,
    ))
}
