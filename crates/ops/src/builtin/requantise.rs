//! Making narrow integers of the sums of an integer product.

use super::prelude::*;
use super::{Clip, Round};

family!(composite: [Requantize, Rescale]);

op! {
    /// `(sums + bias) * factor` in `f32`, rounded with ties to even, plus a zero point whose type the result has.
    Requantize(sums, factor, zero_point, bias: optional) -> (y): Elementwise {
        /// The lowest and the highest result, if they are not the type's.
        bounds: Vec<i64> = Vec::new(),
    }

    /// `(sums + bias) * fraction / divisor` in `i64`, rounded with ties away from zero, plus a zero point whose type
    /// the result has.
    Rescale(sums, fraction, divisor, zero_point, bias: optional) -> (y): Elementwise {
        /// As for [`Requantize`].
        bounds: Vec<i64> = Vec::new(),
        /// Whether the product is first divided by 2^31 and rounded with ties upward, as LiteRT mostly does.
        rounds_twice: bool = false,
    }
}

/// The lowest and the highest result of an operator with these `bounds`, which gives a `dtype`.
pub fn integer_bounds(bounds: &[i64], dtype: DType) -> Result<[i64; 2]> {
    let Some(range) = dtype.int_range() else { bail!("the zero point must be an integer, not {dtype}") };
    let [low, high] = [*range.start(), *range.end()].map(|end| end.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
    match *bounds {
        [] => Ok([low, high]),
        [own_low, own_high] if [low, own_low, own_high, high].is_sorted() => Ok([own_low, own_high]),
        _ => bail!("{bounds:?} is not a range of {dtype}"),
    }
}

fn finished<'b>(steps: Expr<'b>, zero_point: Expr<'b>, bounds: &[i64]) -> Result<Exprs<'b>> {
    let (b, to) = (steps.builder(), zero_point.dtype());
    let bounds = integer_bounds(bounds, to)?.map(|bound| b.scalar(steps.dtype(), i128::from(bound)));
    one((steps + zero_point.cast(steps.dtype())).apply_with(Clip {}, &bounds).cast(to))
}

fn biased<'b>(sums: Expr<'b>, bias: Expr<'b>, dtype: DType) -> Expr<'b> {
    bias.given().map_or(sums.cast(dtype), |bias| sums.cast(dtype) + bias.cast(dtype))
}

impl Composite for Requantize {
    fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let scaled = biased(args[0], args[3], DType::F32) * args[1].cast(DType::F32);
        finished(scaled.apply(Round {}), args[2], &self.bounds)
    }
}

impl Composite for Rescale {
    /// Either rounding is one division, of the product moved away from zero.
    fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        const FIRST_DIVISOR: f64 = (1u64 << 31) as f64;
        let (product, divisor) = (biased(args[0], args[4], DType::I64) * args[1], args[2]);
        let (mut up, mut down) = (divisor / 2.0, -(divisor / 2.0));
        if self.rounds_twice {
            up = up + divisor.like(FIRST_DIVISOR).less(divisor).cast(DType::I64) * (FIRST_DIVISOR / 2.0);
            down = -up + 1.0;
        }
        finished((product + product.less(product.like(0.0)).select(down, up)) / divisor, args[3], &self.bounds)
    }
}
