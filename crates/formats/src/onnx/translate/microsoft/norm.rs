//! Layer normalisation, joined with the sums that come before it.

use super::super::nn::rms_norm;
use super::super::prelude::*;
use super::plus;

pub(in super::super) const TABLE: Table = &[
    ("SimplifiedLayerNormalization", simplified),
    ("com.microsoft::EmbedLayerNormalization", embed),
    ("com.microsoft::SkipLayerNormalization", skip),
    ("com.microsoft::SkipSimplifiedLayerNormalization", skip_simplified),
];

const EPSILON: f64 = 1e-12;

fn inverse_deviation(variance: Expr<'_>, epsilon: f64) -> Expr<'_> {
    (1.0 / (variance + epsilon).sqrt()).cast(DType::F32)
}

fn simplified<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let mut outputs = rms_norm(n)?;
    if n.wants_output(1) {
        let (x, axes) = (n.input(0).widened(), trailing_axes(n.input(0), n.attr_or("axis", -1)?)?);
        outputs.push(inverse_deviation(square(x).mean(&axes), n.attr_or("epsilon", 1e-5)?));
    }
    Ok(outputs)
}

fn skip<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let ([x, skip, scale, shift, bias], epsilon) = (n.first(), n.attr_or("epsilon", EPSILON)?);
    let sum = plus(x, bias) + skip;
    let [mean, variance] = moments(sum.widened(), &[-1]);
    let y = sum.apply_with(LayerNormalization { axis: -1, epsilon }, &[scale, shift]);
    all([y, mean.cast(DType::F32), inverse_deviation(variance, epsilon), sum])
}

fn skip_simplified<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let ([x, skip, scale, bias], epsilon) = (n.first(), n.attr_or("epsilon", EPSILON)?);
    let sum = plus(x, bias) + skip;
    let inverse = inverse_deviation(square(sum.widened()).mean(&[-1]), epsilon);
    let y = sum.apply_with(RMSNormalization { axis: -1, epsilon }, &[scale]);
    all([y, inverse.like(0.0).expand(inverse.shape()), inverse, sum])
}

fn embed<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [ids, segment_ids, words, positions, segments, scale, shift, mask, position_ids] = n.first();
    ensure!(segment_ids.is_absent() == segments.is_absent(), "`segment_ids` and their table must be given together");
    // This tells only whether the second output is there.
    n.ignore(&["mask_index_type"]);
    let ids = with_rank(ids, 2)?;
    let sum =
        words.gather(0, ids) + positions.gather(0, position_ids.given().unwrap_or_else(|| ids.size(1).count_up()));
    let sum = segments.given().map_or(sum, |segments| sum + segments.gather(0, segment_ids));
    let lengths = match mask.given() {
        Some(mask) => mask.equal(mask.like(1.0)).cast(DType::I32).sum(&[1]).squeeze(&[1]),
        None => n.b.scalar(DType::I32, 0.0).expand(ids.size(0)),
    };
    let op = LayerNormalization { axis: -1, epsilon: n.attr_or("epsilon", EPSILON)? };
    all([sum.apply_with(op, &[scale, shift]), lengths, sum])
}
