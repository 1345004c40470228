//! Element-wise operators.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("ABS", |n| one(n.real(0).abs())),
    ("ADD", |n| add(n, |a, b| a + b)),
    ("ADD_N", |n| one((1..n.inputs.len()).fold(n.real(0), |sum, index| sum + n.real(index)))),
    ("ATAN2", |n| one(atan2(n.input(0), n.input(1)))),
    ("BITCAST", bit_cast),
    ("BITWISE_XOR", |n| one(n.b.apply(BitXor {}, &n.inputs))),
    ("CAST", cast),
    ("CEIL", |n| one(n.real(0).ceil())),
    ("COS", |n| one(n.real(0).cos())),
    ("DENSIFY", |n| one(n.input(0))),
    ("DEQUANTIZE", |n| one(n.real(0))),
    ("DIV", |n| one(bounded(n.real(0) / n.real(1), Activation::bounds(n, 0)?))),
    ("ELU", |n| one(elu(n.real(0), 1.0))),
    ("EQUAL", |n| one(equal(n))),
    ("EXP", |n| one(n.real(0).exp())),
    ("FAKE_QUANT", fake_quant),
    ("FLOOR", |n| one(n.real(0).floor())),
    ("FLOOR_DIV", |n| one(floor_div(n.real(0), n.real(1)))),
    ("FLOOR_MOD", |n| one(n.real(0) % n.real(1))),
    ("GELU", |n| one(n.real(0).apply(Gelu { approximate: n.flag(0)? }))),
    ("GREATER", |n| one(n.real(1).less(n.real(0)))),
    ("GREATER_EQUAL", |n| one(n.real(1).less_or_equal(n.real(0)))),
    ("HARD_SWISH", hard_swish),
    ("LEAKY_RELU", leaky_relu),
    ("LESS", |n| one(n.real(0).less(n.real(1)))),
    ("LESS_EQUAL", |n| one(n.real(0).less_or_equal(n.real(1)))),
    ("LOG", |n| one(n.real(0).log())),
    ("LOGICAL_AND", |n| one(n.input(0).and(n.input(1)))),
    ("LOGICAL_NOT", |n| one(!n.input(0))),
    ("LOGICAL_OR", |n| one(n.input(0).or(n.input(1)))),
    ("LOGISTIC", |n| one(n.real(0).sigmoid())),
    ("MAXIMUM", |n| one(n.input(0).max(n.input(1)))),
    ("MINIMUM", |n| one(n.input(0).min(n.input(1)))),
    ("MUL", multiply),
    ("NEG", |n| one(-n.real(0))),
    ("NOT_EQUAL", |n| one(!equal(n))),
    ("POW", |n| one(n.real(0).pow(n.real(1)))),
    ("PRELU", parametric_relu),
    ("QUANTIZE", |n| rectify(n, UNBOUNDED)),
    ("RELU", |n| rectify(n, [0.0, f64::INFINITY])),
    ("RELU6", |n| rectify(n, [0.0, 6.0])),
    ("RELU_0_TO_1", |n| rectify(n, [0.0, 1.0])),
    ("RELU_N1_TO_1", |n| rectify(n, [-1.0, 1.0])),
    ("RIGHT_SHIFT", |n| one(n.b.apply(ShiftRight {}, &n.inputs))),
    ("ROUND", |n| one(n.real(0).round())),
    ("RSQRT", |n| one(1.0 / n.real(0).sqrt())),
    ("SELECT", select_rows),
    ("SELECT_V2", |n| one(n.input(0).select(n.input(1), n.input(2)))),
    ("SIGN", |n| one(n.real(0).apply(Sign {}))),
    ("SIN", |n| one(n.real(0).apply(Sin {}))),
    ("SQRT", |n| one(n.real(0).sqrt())),
    ("SQUARE", |n| one(square(n.real(0)))),
    ("SQUARED_DIFFERENCE", squared_difference),
    ("SUB", |n| add(n, |a, b| a - b)),
    ("TANH", |n| one(n.real(0).tanh())),
];

/// Two 8-bit operands on one grid that is `bits` finer than the coarser of theirs, and that grid's scale.
fn aligned<'b>(n: &Node<'b>, grids: [Grid; 2], bits: i32) -> Result<([Expr<'b>; 2], f64)> {
    let (common, finer) = (2.0 * f64::from(grids[0].scale.max(grids[1].scale)), 2f64.powi(bits));
    let operand = |index: usize| {
        let scaling = Scaling::by(f64::from(grids[index].scale) / common);
        grids[index].tabulate(n.input(index), |steps| Ok(scaling.of(n.b.ints(steps) * finer).cast(DType::I32)))
    };
    Ok(([operand(0)?, operand(1)?], common / finer))
}

fn add<'b>(n: &Node<'b>, combine: fn(Expr<'b>, Expr<'b>) -> Expr<'b>) -> Result<Exprs<'b>> {
    let bounds = Activation::bounds(n, 0)?;
    let Some((grids, to)) = n.grids() else { return one(bounded(combine(n.real(0), n.real(1)), bounds)) };
    let ([a, b], scale) = aligned(n, grids, 20)?;
    one(to.rescaled(combine(a, b), Expr::absent(n.b), &Scaling::by(scale / f64::from(to.scale)), bounds))
}

fn squared_difference<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let Some((grids, to)) = n.grids() else { return one(square(n.real(0) - n.real(1))) };
    let ([a, b], scale) = aligned(n, grids, 7)?;
    one(to.rescaled(square(a - b), Expr::absent(n.b), &Scaling::by(scale * scale / f64::from(to.scale)), UNBOUNDED))
}

fn multiply<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let bounds = Activation::bounds(n, 0)?;
    let Some(([a, b], to)) = n.grids() else { return one(bounded(n.real(0) * n.real(1), bounds)) };
    let product = a.centred(n.input(0), DType::F32) * b.centred(n.input(1), DType::F32);
    one(to.rescaled(product, Expr::absent(n.b), &Scaling::by(a.scale * b.scale / to.scale), bounds))
}

fn rectify<'b>(n: &Node<'b>, bounds: [f64; 2]) -> Result<Exprs<'b>> {
    let Some(([from], to)) = n.grids() else { return one(bounded(n.real(0), bounds)) };
    if from.scale == to.scale {
        return one(to.at_steps(from.centred(n.input(0), DType::F32), bounds));
    }
    let scaling = Scaling::by(f64::from(from.scale) / f64::from(to.scale));
    one(from.tabulate(n.input(0), |steps| Ok(to.at_steps(scaling.of(n.b.ints(steps)), bounds)))?)
}

/// `x` on another grid, with what lies below zero first multiplied by `slope`, whose steps have this scale.
fn sloped<'b>(x: Expr<'b>, slope: Expr<'b>, slope_scale: f32, from: Grid, to: Grid) -> Expr<'b> {
    let below = Scaling::by(from.scale * slope_scale / to.scale).of(x * slope);
    to.at_steps(x.less(x.like(0.0)).select(below, Scaling::by(from.scale / to.scale).of(x)), UNBOUNDED)
}

fn leaky_relu<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let alpha = n.number(0)?;
    let Some(([from], to)) = n.grids() else { return one(n.real(0).apply(LeakyRelu { alpha })) };
    one(from.tabulate(n.input(0), |steps| Ok(sloped(n.b.ints(steps), n.b.ints(&[1]), alpha as f32, from, to)))?)
}

fn parametric_relu<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let Some(([from, slope], to)) = n.grids() else { return one(prelu(n.real(0), n.weight(1))) };
    one(sloped(from.centred(n.input(0), DType::I64), slope.centred(n.input(1), DType::I64), slope.scale, from, to))
}

fn hard_swish<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let Some(([from], to)) = n.grids() else { return one(n.real(0).apply(HardSwish {})) };
    one(from.hard_swish(n.input(0), to)?)
}

fn equal<'b>(n: &Node<'b>) -> Expr<'b> {
    if n.input(0).dtype() == DType::String { n.b.apply(StringEqual {}, &n.inputs) } else { n.real(0).equal(n.real(1)) }
}

/// A list of conditions picks along the first axis.
fn select_rows<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let [condition, then, otherwise] = n.first();
    let condition = if condition.rank()? == 1 { along(condition, 0, then.rank()? as i64) } else { condition };
    one(condition.select(then, otherwise))
}

fn cast<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let (x, to) = (n.input(0), n.output()?);
    one(match (n.info(0).is_some_and(|from| from.is_complex()), to.is_complex()) {
        (true, false) => x.at(-1, 0),
        (false, true) => stack([x, x.like(0.0).expand(x.shape())], -1),
        _ => x,
    }
    .cast(to.dtype()?))
}

fn bit_cast<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    one(n.input(0).apply(BitCast { to: n.output()?.dtype()? }))
}

/// Rounds to a grid that spans a range, moved so that zero lies on it.
fn fake_quant<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let (low, high, bits) = (n.number(0)? as f32, n.number(1)? as f32, n.option(2)?);
    ensure!(
        (2..=16).contains(&bits) && low < high && (high - low).is_finite(),
        "cannot span {low} to {high} in {bits} bits"
    );
    ensure!(!n.flag(3)?, Unsupported: "a narrow range is not supported");
    let steps = ((1 << bits) - 1) as f32;
    let scale = (high - low) / steps;
    let zero = (-low / scale).round().clamp(0.0, steps);
    let [low, high, scale] = [-zero * scale, (steps - zero) * scale, scale].map(f64::from);
    one(round_away((clamp(n.input(0), low, high) - low) / scale) * scale + low)
}
