//! Products of 8-bit integers, and layers whose weights are such integers.

use super::super::prelude::*;
use super::super::quantised::{by_row, dequantize_linear, quantize_linear, requantise};
use super::super::recurrent::lstm;
use super::plus;

pub(in super::super) const TABLE: Table = &[
    ("com.microsoft::DequantizeLinear", dequantize_linear),
    ("com.microsoft::DynamicQuantizeLSTM", dynamic_lstm),
    ("com.microsoft::DynamicQuantizeMatMul", dynamic_matmul),
    ("com.microsoft::MatMulIntegerToFloat", matmul_to_float),
    ("com.microsoft::QGemm", gemm),
    ("com.microsoft::QuantizeLinear", quantize_linear),
];

/// The product of two operands that each come with a scale and a zero point, plus a bias.
pub(super) fn float_product<'b>(
    [a, a_scale, a_zero]: [Expr<'b>; 3],
    [b, b_scale, b_zero]: [Expr<'b>; 3],
    bias: Expr<'b>,
) -> Result<Expr<'b>> {
    let sums = a.apply_with(MatMulInteger {}, &[b, a_zero, b_zero]).cast(DType::F32);
    Ok(plus(sums * (by_row(a_scale, a)?.widened() * b_scale.widened()), bias).cast(a_scale.dtype()))
}

fn matmul_to_float<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [a, b, a_scale, b_scale, a_zero, b_zero, bias] = n.first();
    one(float_product([a, a_scale, a_zero], [b, b_scale, b_zero], bias)?)
}

fn dynamic_matmul<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [a, b, b_scale, b_zero, bias] = n.first();
    let [a, a_scale, a_zero] = n.b.apply_all(DynamicQuantizeLinear {}, &[a], Vec::new())[..] else {
        bail!("{} cannot be quantised", a.ty())
    };
    one(float_product([a, a_scale, a_zero], [b, b_scale, b_zero], bias)?)
}

fn gemm<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero_point] = n.first();
    ensure!(scale.is_absent() == zero_point.is_absent(), "`y_scale` and `y_zero_point` must be given together");
    let matrix = |x, name| with_rank(x, 2).and_then(|x| Ok(if n.flag(name)? { x.transpose([1, 0]) } else { x }));
    let sums = matrix(a, "transA")?.apply_with(MatMulInteger {}, &[matrix(b, "transB")?, a_zero, b_zero]);
    let factor = a_scale * n.attr_or("alpha", 1.0)? * b_scale;
    one(match scale.given() {
        Some(scale) => requantise(sums, bias, factor / scale, zero_point),
        None => plus(sums.cast(DType::F32), bias) * factor,
    })
}

/// Only the weights are narrow: the input and the state are not rounded to 8 bits, as the operator would allow.
fn dynamic_lstm<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let mut inputs: [Expr; 8] = n.first();
    for (weight, scale) in [(1, 8), (2, 10)] {
        // There is one for each direction, or for each direction and column.
        let [scale, zero] = [scale, scale + 1].map(|i| flatten(n.input(i).cast(DType::F32), 1).unsqueeze(&[1]));
        inputs[weight] = ((with_rank(inputs[weight], 3)?.cast(DType::F32) - zero) * scale).transpose([0, 2, 1]);
    }
    lstm(n, &inputs)
}
