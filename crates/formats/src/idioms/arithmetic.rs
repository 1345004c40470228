//! Element-wise formulas.

use std::f64::consts::PI;

use super::pad_axis;
use super::prelude::*;

/// `x * x`.
pub fn square(x: Expr<'_>) -> Expr<'_> {
    x * x
}

/// Below zero, `e^x - 1` is `2t / (1 + |t|)` with `t = tanh(x / 2)`. That stays accurate near zero, and finite above
/// it, where a gradient would otherwise be zero times infinity.
pub fn elu(x: Expr<'_>, alpha: f64) -> Expr<'_> {
    let t = (x * 0.5).tanh();
    x.less(x.like(0.0)).select(t * (2.0 * alpha) / (t.abs() + 1.0), x)
}

/// `x`, times `slope` where it is negative.
pub fn prelu<'b>(x: Expr<'b>, slope: Expr<'b>) -> Expr<'b> {
    x.less(x.like(0.0)).select(x * slope, x)
}

/// `x` held between two numbers.
pub fn clamp(x: Expr<'_>, low: f64, high: f64) -> Expr<'_> {
    x.apply_with(Clip {}, &[x.like(low), x.like(high)])
}

/// `a / b`, rounded down. Its remainder is `a % b`, which has the sign of `b`.
pub fn floor_div<'b>(a: Expr<'b>, b: Expr<'b>) -> Expr<'b> {
    if a.dtype().is_float() { (a / b).floor() } else { (a - a % b) / b }
}

/// The nearest whole number, with a tie going away from zero.
pub fn round_away(x: Expr<'_>) -> Expr<'_> {
    // Adding a whole half would round the float just below it up to one.
    let half = if x.dtype() == DType::F64 { 0.5f64.next_down() } else { 0.5f32.next_down().into() };
    (x.abs() + half).floor() * x.apply(Sign {})
}

/// The angle of the point `(x, y)`, from -π to π.
pub fn atan2<'b>(y: Expr<'b>, x: Expr<'b>) -> Expr<'b> {
    let zero = x.like(0.0);
    // The reciprocal shows the sign of a zero.
    let is_negative = |x: Expr<'b>| (x + 1.0 / x).less(zero);
    // Only the origin is kept from the division, so that the gradient is right all along the axis.
    let angle = (y / y.equal(zero).and(x.equal(zero)).select(x.like(1.0), x)).apply(Atan {});
    is_negative(x).select(angle + is_negative(y).select(y.like(-PI), y.like(PI)), angle)
}

/// For each element, the sum of the `size` around it along an axis, as a local response norm takes.
pub fn neighbour_sums(x: Expr<'_>, axis: i64, size: i64) -> Result<Expr<'_>> {
    /// Each neighbour is a term of the formula.
    const MAX_SIZE: i64 = 1024;
    ensure!((1..=MAX_SIZE).contains(&size), "`size` must be from 1 to {MAX_SIZE}, not {size}");
    let b = x.builder();
    let padded = pad_axis(x, axis, [(size - 1) / 2, size / 2].map(|count| b.ints(&[count])), x.like(0.0))?;
    let neighbour = |i: i64| padded.slice_between(axis, b.ints(&[i]), x.size(axis) + i as f64);
    Ok((1..size).fold(neighbour(0), |sum, i| sum + neighbour(i)))
}
