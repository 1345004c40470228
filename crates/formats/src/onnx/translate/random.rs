//! The random operators, as formulas of uniform numbers.

use std::f64::consts::TAU;

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("Bernoulli", bernoulli),
    ("Dropout", dropout),
    ("Multinomial", multinomial),
    ("RandomNormal", |n| normal(n, n.b.ints(&n.attr::<Vec<i64>>("shape")?), DType::F32)),
    ("RandomNormalLike", |n| normal(n, n.input(0).shape(), n.input(0).dtype())),
    ("RandomUniform", |n| uniform(n, n.b.ints(&n.attr::<Vec<i64>>("shape")?), DType::F32)),
    ("RandomUniformLike", |n| uniform(n, n.input(0).shape(), n.input(0).dtype())),
];

/// Numbers from 0 up to 1, at least as fine as `dtype`.
fn draw<'b>(n: &OnnxNode<'b>, shape: Expr<'b>, dtype: DType) -> Result<Expr<'b>> {
    let seed = n.attr::<Option<f64>>("seed")?.map(|seed| seed.to_bits() as i64);
    Ok(shape.apply(Random { dtype: if dtype == DType::F64 { dtype } else { DType::F32 }, seed }))
}

fn uniform<'b>(n: &OnnxNode<'b>, shape: Expr<'b>, default: DType) -> Result<Exprs<'b>> {
    let dtype = n.dtype_attr("dtype")?.unwrap_or(default);
    let (low, high) = (n.attr_or("low", 0.0)?, n.attr_or("high", 1.0)?);
    one((draw(n, shape, dtype)? * (high - low) + low).cast(dtype))
}

/// The Box-Muller transform.
fn normal<'b>(n: &OnnxNode<'b>, shape: Expr<'b>, default: DType) -> Result<Exprs<'b>> {
    let dtype = n.dtype_attr("dtype")?.unwrap_or(default);
    let pairs = draw(n, Expr::concat(n.b, 0, &[n.b.ints(&[2]), shape]), dtype)?;
    let standard = ((1.0 - pairs.at(0, 0)).log() * -2.0).sqrt() * (pairs.at(0, 1) * TAU).cos();
    one((standard * n.attr_or("scale", 1.0)? + n.attr_or("mean", 0.0)?).cast(dtype))
}

fn bernoulli<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (dtype, chance) = (n.dtype_attr("dtype")?.unwrap_or(n.input(0).dtype()), n.input(0).widened());
    one(draw(n, chance.shape(), chance.dtype())?.less(chance).cast(dtype))
}

/// A sample is the number of classes whose running total does not exceed the draw.
fn multinomial<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (logits, samples) = (with_rank(n.input(0), 2)?.cast(DType::F64), n.attr_or("sample_size", 1)?);
    let totals = (logits - logits.largest(&[1])).exp().running_sum(1).unsqueeze(&[1]);
    let draws = draw(n, Expr::concat(n.b, 0, &[logits.size(0), n.b.ints(&[samples, 1])]), DType::F64)?;
    let is_passed = totals.less_or_equal(draws * totals.slice(2, -1, END));
    one(is_passed.cast(n.dtype_attr("dtype")?.unwrap_or(DType::I32)).sum(&[2]).squeeze(&[2]))
}

fn dropout<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [x, ratio, training] = n.first();
    if training.is_absent() || training.known_int() == Some(0) {
        n.ignore(&["ratio", "seed"]);
        let kept = n.b.scalar(if n.opset >= 10 { DType::Bool } else { x.dtype() }, 1.0);
        return Ok(std::iter::once(x).chain(n.wants_output(1).then(|| kept.expand(x.shape()))).collect());
    }
    let wide = x.widened();
    let ratio = ratio.given().map_or(wide.like(0.5), |ratio| ratio.cast(wide.dtype()));
    let ratio = training.select(ratio, wide.like(0.0)).only();
    let [y, is_kept] = drop_out(wide, ratio, draw(n, x.shape(), wide.dtype())?);
    all([y.cast(x.dtype()), is_kept])
}
