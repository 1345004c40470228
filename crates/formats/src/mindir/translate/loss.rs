//! Losses. Most of MindSpore's arrive as arithmetic, and these are the rest.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("BCEWithLogitsLoss", |n| reduced(n, 4, weighted(logistic(n.first(), n.input(3)), n.input(2)))),
    ("BinaryCrossEntropy", binary_cross_entropy),
    ("KLDivLoss", divergence),
    ("L1LossExt", |n| reduced(n, 2, (n.x() - n.input(1)).abs())),
    ("L2Loss", |n| one(total(square(n.x().widened())) * 0.5)),
    ("MSELossExt", |n| reduced(n, 2, square(n.x() - n.input(1)))),
    ("NLLLoss NLLLoss2d", likelihood),
    ("SigmoidCrossEntropyWithLogits", |n| one(logistic(n.first(), Expr::absent(n.b)))),
    ("SmoothL1Loss", smooth_l1),
    ("SoftMarginLoss", |n| reduced(n, 2, (-n.x() * n.input(1)).apply(Softplus {}))),
    ("SoftmaxCrossEntropyWithLogits", |n| {
        let (logs, targets) = (n.x().apply(LogSoftmax { axis: -1 }), n.input(1));
        n.tuple([-(logs * targets).sum(&[-1]).squeeze(&[-1]), logs.exp() - targets])
    }),
    ("SparseSoftmaxCrossEntropyWithLogits", |n| {
        ensure!(!n.flag(NO_INPUT, "is_grad")?, Unsupported: "it is part of a gradient; export the forward network");
        let [losses, _] = label_losses([n.x().apply(LogSoftmax { axis: -1 }), n.input(1), Expr::absent(n.b)], None);
        one(losses.apply(ReduceMean { keep_dims: false }))
    }),
];

fn total(x: Expr<'_>) -> Expr<'_> {
    x.apply(ReduceSum { keep_dims: false })
}

fn weighted<'b>(losses: Expr<'b>, weights: Expr<'b>) -> Expr<'b> {
    weights.given().map_or(losses, |weights| losses * weights)
}

fn reduction(n: &MindNode, index: usize) -> Result<&'static str> {
    n.choice(index, "reduction", &["sum", "mean", "none", "batchmean"], "none")
}

fn reduced<'b>(n: &MindNode<'b>, index: usize, losses: Expr<'b>) -> Result<Exprs<'b>> {
    one(match reduction(n, index)? {
        "sum" => total(losses),
        "mean" => losses.apply(ReduceMean { keep_dims: false }),
        "batchmean" => total(losses) / losses.size(0).only().cast(losses.dtype()),
        _ => losses,
    })
}

/// Cross-entropy on logits, with a weight for the positive class that may be absent.
fn logistic<'b>([x, target]: [Expr<'b>; 2], positive: Expr<'b>) -> Expr<'b> {
    weighted(target * (-x).apply(Softplus {}), positive) + (1.0 - target) * x.apply(Softplus {})
}

fn binary_cross_entropy<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    const MARGIN: f64 = 1e-12;
    let [p, target, weights] = n.first().map(Expr::widened);
    reduced(n, 3, weighted(-(target * (p + MARGIN).log() + (1.0 - target) * (1.0 - p + MARGIN).log()), weights))
}

fn divergence<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let [logs, target] = n.first();
    let is_possible = target.like(0.0).less(target);
    let own = is_possible.select(target, target.like(1.0)).log();
    reduced(n, 2, is_possible.select(target * (own - logs), target.like(0.0)))
}

fn likelihood<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let [losses, weights] = label_losses(n.first(), Some(n.get_or(4, "ignore_index", -100)?));
    let loss = if reduction(n, 3)? == "mean" { total(losses) / total(weights) } else { reduced(n, 3, losses)?[0] };
    n.tuple([loss, total(weights)])
}

fn smooth_l1<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let (gap, beta) = ((n.x() - n.input(1)).abs(), n.get_or(2, "beta sigma", 1.0)?);
    let near = if beta > 0.0 { square(gap) * (0.5 / beta) } else { gap };
    reduced(n, 3, gap.less(gap.like(beta)).select(near, gap - 0.5 * beta))
}
