//! Activation functions.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("CeLU", |n| n.get_or(1, "alpha", 1.0).and_then(|alpha| n.formula(|x| celu(x, alpha)))),
    ("Elu EluExt InplaceElu", |n| n.get_or(1, "alpha", 1.0).and_then(|alpha| n.formula(|x| elu(x, alpha)))),
    ("FastGeLU FastGelu", |n| n.formula(|x| swish(x, 1.702))),
    ("GLU", |n| one(gated_linear(n.x(), n.get_or(1, "axis", -1)?)?)),
    ("GeLU Gelu", |n| n.unary(Gelu { approximate: true })),
    ("GeluExt", |n| n.unary(Gelu { approximate: n.choice(1, "approximate", &["none", "tanh"], "none")? == "tanh" })),
    ("HShrink", |n| n.get_or(1, "lambd", 0.5).and_then(|limit| n.formula(|x| shrink(x, limit, 0.0)))),
    ("HSigmoid", |n| n.unary(HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 })),
    ("HSwish", |n| n.unary(HardSwish {})),
    ("LeakyReLUExt", |n| n.unary(LeakyRelu { alpha: n.get(1, "negative_slope")? })),
    ("LogSigmoid", |n| n.tuple([-(-n.x()).apply(Softplus {})])),
    ("LogSoftmax", |n| n.unary(LogSoftmax { axis: n.get_or(1, "axis", -1)? })),
    ("LogSoftmaxExt", |n| n.dtype_option(2, "").and(n.unary(LogSoftmax { axis: n.get(1, "dim")? }))),
    ("Mish MishExt", |n| n.formula(mish)),
    ("PReLU", |n| one(prelu(n.x(), along(n.input(1), 1, n.x().rank()? as i64)))),
    ("ReLU InplaceReLU", |n| n.unary(Relu {})),
    ("ReLU6", |n| one(clamp(n.x(), 0.0, 6.0))),
    ("ReLUV2", |n| n.tuple([n.x().relu()])),
    ("SeLU SeLUExt", |n| n.formula(|x| elu(x, SELU[0]) * SELU[1])),
    ("SiLU InplaceSiLU", |n| n.unary(Silu {})),
    ("Sigmoid", |n| n.unary(Sigmoid {})),
    ("SoftShrink", |n| n.get_or(1, "lambd", 0.5).and_then(|limit| n.formula(|x| shrink(x, limit, limit)))),
    ("Softmax", softmax),
    ("Softplus", |n| n.unary(Softplus {})),
    ("SoftplusExt", softplus),
    ("Softsign", |n| n.formula(softsign)),
    ("Threshold", |n| one(n.x().less_or_equal(n.promoted(1, "")).select(n.promoted(2, ""), n.x()))),
];

fn softmax<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    match n.ints(1, "axis")?[..] {
        [] => n.unary(Softmax { axis: -1 }),
        [axis] => n.unary(Softmax { axis }),
        ref axes => bail!(Unsupported: "it takes one axis, not {axes:?}"),
    }
}

fn softplus<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let (beta, threshold) = (n.get_or(1, "beta", 1.0)?, n.get_or(2, "threshold", 20.0)?);
    n.formula(|x| x.like(threshold).less(x * beta).select(x, (x * beta).apply(Softplus {}) / beta))
}
