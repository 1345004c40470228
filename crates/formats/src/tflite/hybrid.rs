//! Dynamic-range layers, which have 8-bit weights and round their float input to 8 bits as they run.

use porcini_ops::Expr;
use porcini_ops::builtin::ReduceMin;

use crate::idioms::{clamp, round_away};

/// An input as whole numbers that fit `i8`.
pub(super) struct Rounded<'b> {
    pub(super) elements: Expr<'b>,
    pub(super) scale: Expr<'b>,
    /// It is `None` if the range is symmetric.
    pub(super) zero: Option<Expr<'b>>,
}

impl<'b> Rounded<'b> {
    /// The elements along `axes` share a range.
    pub(super) fn new(x: Expr<'b>, axes: &[i64], is_asymmetric: bool) -> Self {
        // Zeros have no range, and any scale suits them.
        let or_one = |range: Expr<'b>| range.equal(x.like(0.0)).select(x.like(1.0), range);
        if !is_asymmetric {
            let range = or_one(x.abs().largest(axes));
            return Self {
                elements: clamp(round_away(x * (127.0 / range)), -127.0, 127.0),
                scale: range / 127.0,
                zero: None,
            };
        }
        let low = x.apply_with(ReduceMin { keep_dims: true }, &[x.builder().ints(axes)]).min(x.like(0.0));
        let scale = or_one(x.largest(axes).relu() - low) / 255.0;
        let zero = round_away(-128.0 - low / scale);
        Self { elements: clamp(round_away(zero + x * (1.0 / scale)), -128.0, 127.0), scale, zero: Some(zero) }
    }

    /// The numbers that it stands for.
    pub(super) fn real(&self) -> Expr<'b> {
        self.zero.map_or(self.elements, |zero| self.elements - zero) * self.scale
    }
}
