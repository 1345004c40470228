//! Activation functions.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("Celu", |n| n.attr_or("alpha", 1.0).and_then(|alpha| formula(n, |x| celu(x, alpha)))),
    ("Clip", clip),
    ("Elu", |n| n.attr_or("alpha", 1.0).and_then(|alpha| formula(n, |x| elu(x, alpha)))),
    ("GeGLU", |n| gelu(n).and_then(|gelu| gated(n, |x| x.apply(gelu)))),
    ("Gelu", |n| n.apply(gelu(n)?)),
    ("HardSigmoid", |n| n.apply(HardSigmoid { alpha: n.attr_or("alpha", 0.2)?, beta: n.attr_or("beta", 0.5)? })),
    ("HardSwish", |n| n.apply(HardSwish {})),
    ("LeakyRelu", |n| n.apply(LeakyRelu { alpha: n.attr_or("alpha", 0.01)? })),
    ("Mish", |n| formula(n, mish)),
    ("PRelu", |n| formula(n, |x| idioms::prelu(x, n.input(1).widened()))),
    ("Relu", |n| n.apply(Relu {})),
    ("Selu", selu),
    ("Shrink", |n| {
        one(shrink(as_float(n.input(0)), n.attr_or("lambd", 0.5)?, n.attr_or("bias", 0.0)?).cast(n.input(0).dtype()))
    }),
    ("Sigmoid", |n| n.apply(Sigmoid {})),
    ("Softplus", |n| n.apply(Softplus {})),
    ("Softsign", |n| formula(n, softsign)),
    ("SwiGLU", |n| n.attr_or("alpha", 1.0).and_then(|alpha| gated(n, |x| swish(x, alpha)))),
    ("Swish", |n| n.attr_or("alpha", 1.0).and_then(|alpha| formula(n, |x| swish(x, alpha)))),
    ("ThresholdedRelu", |n| n.attr_or("alpha", 1.0).and_then(|alpha| formula(n, |x| thresholded(x, alpha)))),
];

fn gated<'b>(n: &OnnxNode<'b>, activation: impl FnOnce(Expr<'b>) -> Expr<'b>) -> Result<Exprs<'b>> {
    let [gate, value] = n.first();
    require_same_shape(gate, value)?;
    formula(n, |gate| activation(gate) * value.widened())
}

fn clip<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    if n.opset >= 11 {
        return n.apply(Clip {});
    }
    let x = n.input(0);
    let bound = |name| n.attr::<Option<f64>>(name).map(|bound| bound.map_or(Expr::absent(n.b), |bound| x.like(bound)));
    one(x.apply_with(Clip {}, &[bound("min")?, bound("max")?]))
}

fn gelu(n: &OnnxNode) -> Result<Gelu> {
    Ok(Gelu { approximate: n.choice("approximate", &[("none", false), ("tanh", true)])? })
}

fn selu<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (alpha, gamma) = (n.attr_or("alpha", SELU[0])?, n.attr_or("gamma", SELU[1])?);
    formula(n, |x| elu(x, alpha) * gamma)
}
