//! Scaled dot-product attention.

use super::prelude::*;
use super::{MatMul, Softmax};

family!(composite: [Attention]);

op! {
    /// `softmax(query · keyᵀ * scale + mask) · value`, over the last two axes. The others broadcast.
    Attention(query, key, value, mask: optional) -> (y) {
        /// What the scores are multiplied by.
        scale: f64,
        /// Whether a query whose scores are all minus infinity gives zeros, and not NaN.
        zero_masked_rows: bool = false,
    }
}

/// The softmax of masked scores, as [`Attention`] takes it.
pub fn attention_weights(scores: Expr<'_>, zero_masked_rows: bool) -> Expr<'_> {
    let weights = scores.apply(Softmax { axis: -1 });
    if !zero_masked_rows {
        return weights;
    }
    scores.largest(&[-1]).equal(scores.like(f64::NEG_INFINITY)).select(scores.like(0.0), weights)
}

impl Composite for Attention {
    fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let [query, key, value, mask] = [0, 1, 2, 3].map(|i| args[i].widened());
        let scores = query.apply_with(MatMul { transpose_a: false, transpose_b: true }, &[key]) * self.scale;
        let scores = mask.given().map_or(scores, |mask| scores + mask);
        one(attention_weights(scores, self.zero_masked_rows).matmul(value).cast(args[0].dtype()))
    }
}

gradients! {
    // The weights are computed again, since they are the largest of a transformer's activations.
    Attention: |op, g| {
        let ([query, key, value, mask], dy) = ([0, 1, 2, 3].map(|i| g.x(i)), g.dy());
        let product = |a: Expr<'_>, transpose_a, b: Expr<'_>, transpose_b| {
            g.b.expr(a.value()).apply_with(MatMul { transpose_a, transpose_b }, &[g.b.expr(b.value())])
        };
        let scores = product(query, false, key, true) * op.scale;
        let weights = attention_weights(mask.given().map_or(scores, |mask| scores + mask), op.zero_masked_rows);
        let dv = g.if_needed(2, || product(weights, true, dy, false).sum_to(value));
        let by_scores = (weights * (product(dy, false, value, true) - (dy * g.y()).sum(&[-1]))).sum_to(weights);
        let scaled = by_scores * op.scale;
        [
            g.if_needed(0, || product(scaled, false, key, false).sum_to(query)),
            g.if_needed(1, || product(scaled, true, query, false).sum_to(key)),
            dv,
            g.if_needed(3, || by_scores.sum_to(mask)),
        ]
    };
}
