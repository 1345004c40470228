//! Integers that stand for real numbers.

use super::prelude::*;

/// `real = (integer - zero_point) * scale`, for a whole tensor or for each entry along one axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantisation {
    /// One, or one for each entry.
    pub scales: Vec<f32>,
    /// As many as there are scales.
    pub zero_points: Vec<i64>,
    /// The axis, if there are several scales.
    pub axis: i64,
}

impl Quantisation {
    /// The real numbers, in `f32`.
    pub fn dequantise<'b>(&self, x: Expr<'b>) -> Result<Expr<'b>> {
        Ok(x.apply_with(
            DequantizeLinear { to: DType::F32, axis: self.axis, block_size: 0 },
            &self.operands(x, x.dtype())?,
        ))
    }

    /// The nearest integers, with a tie going to the even one.
    pub fn quantise<'b>(&self, x: Expr<'b>, to: DType) -> Result<Expr<'b>> {
        Ok(x.apply_with(QuantizeLinear { to, axis: self.axis, block_size: 0, saturate: true }, &self.operands(x, to)?))
    }

    /// The scales and the zero points, as literals beside `x`.
    pub fn operands<'b>(&self, x: Expr<'b>, dtype: DType) -> Result<[Expr<'b>; 2]> {
        let (b, count) = (x.builder(), [self.scales.len()]);
        let shape = if count == [1] { &[][..] } else { &count };
        let zero_points = Tensor::new(shape, &self.zero_points)?.cast(dtype)?;
        Ok([b.constant(Tensor::new(shape, &self.scales)?), b.constant(zero_points)])
    }
}
