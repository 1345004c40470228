//! Activations, and products that are joined with them.

use super::super::math::gemm;
use super::super::nn::conv_op;
use super::super::prelude::*;
use super::plus;

pub(in super::super) const TABLE: Table = &[
    ("com.microsoft::BiasGelu", |n| one((n.input(0) + n.input(1)).apply(Gelu { approximate: false }))),
    ("com.microsoft::FastGelu", |n| one(plus(n.input(0), n.input(1)).apply(Gelu { approximate: true }))),
    ("com.microsoft::FusedConv", fused_conv),
    ("com.microsoft::FusedGemm", fused_gemm),
    ("com.microsoft::FusedMatMul", fused_matmul),
    ("com.microsoft::Gelu", |n| n.apply(Gelu { approximate: false })),
    ("com.microsoft::QuickGelu", |n| n.attr_or("alpha", 1.702).and_then(|alpha| formula(n, |x| swish(x, alpha)))),
];

fn activate<'b>(n: &OnnxNode<'b>, x: Expr<'b>, parameters: &[f64]) -> Result<Exprs<'b>> {
    one(match (&*n.attr_or("activation", String::new())?, parameters) {
        ("", []) => x,
        ("Clip", &[low, high]) => clamp(x, low, high),
        ("Elu", &[alpha]) => elu(x, alpha),
        ("HardSigmoid", &[alpha, beta]) => x.apply(HardSigmoid { alpha, beta }),
        ("HardSwish", []) => x.apply(HardSwish {}),
        ("LeakyRelu", &[alpha]) => x.apply(LeakyRelu { alpha }),
        ("Relu", []) => x.relu(),
        ("Selu", &[alpha, gamma]) => elu(x, alpha) * gamma,
        ("Sigmoid", []) => x.sigmoid(),
        ("Softplus", []) => x.apply(Softplus {}),
        ("Softsign", []) => softsign(x),
        ("Tanh", []) => x.tanh(),
        ("ThresholdedRelu", &[alpha]) => thresholded(x, alpha),
        (name, _) => bail!(Unsupported: "the activation {name:?} with the parameters {parameters:?} is not supported"),
    })
}

fn fused_conv<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [x, weight, bias, residual] = n.first();
    let y = plus(x.apply_with(conv_op(n, weight)?, &[weight, bias]), residual);
    activate(n, y, &n.attr_or("activation_params", Vec::<f64>::new())?)
}

fn fused_gemm<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let names = ["activation_alpha", "activation_beta", "activation_gamma"];
    let parameters = names.into_iter().filter_map(|name| n.attr::<Option<f64>>(name).transpose());
    activate(n, gemm(n)?[0], &parameters.collect::<Result<Vec<_>>>()?)
}

fn fused_matmul<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let operand = |index, side: &str| -> Result<(Expr<'b>, bool)> {
        let mut x = n.input(index);
        if n.flag(&format!("transBatch{side}"))? {
            let rank = x.rank()?;
            ensure!(rank >= 3, "`transBatch{side}` needs at least three axes, got {}", x.ty());
            x = x.apply(Transpose::moving(rank, 0, rank - 2));
        }
        Ok((x, n.flag(&format!("trans{side}"))? && x.ty().rank() != Some(1)))
    };
    let ((a, transpose_a), (b, transpose_b), alpha) = (operand(0, "A")?, operand(1, "B")?, n.attr_or("alpha", 1.0)?);
    let product = a.apply_with(MatMul { transpose_a, transpose_b }, &[b]);
    one(if alpha == 1.0 { product } else { product * alpha })
}
