//! LiteRT's integer arithmetic, bit for bit.
//!
//! Scaling in `f32` would round about one element in 100,000 the other way. Each such element moves others in the
//! next layer, and a deep model would end several steps from the answer that its author tested.

use porcini_ops::Expr;
use porcini_ops::builtin::{Rescale, saturated};
use porcini_tensor::{DType, Result, Tensor};

use super::schema::TensorInfo;
use crate::idioms::{Resampling, along, clamp, round_away};

/// The real numbers that a tensor with one scale can hold.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Grid {
    pub(super) scale: f32,
    pub(super) zero: i64,
    pub(super) dtype: DType,
}

/// No bounds on a result.
pub(super) const UNBOUNDED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

impl Grid {
    /// The grid of an 8-bit tensor.
    pub(super) fn of(info: &TensorInfo) -> Option<Self> {
        Self::of_any_width(info).filter(|grid| grid.dtype.size() == 1)
    }

    pub(super) fn of_any_width(info: &TensorInfo) -> Option<Self> {
        let own = info.quantisation.as_ref().filter(|own| own.scales.len() == 1)?;
        Some(Self { scale: own.scales[0], zero: own.zero_points[0], dtype: info.dtype().ok()? })
    }

    /// How many steps each element lies from zero.
    pub(super) fn centred(self, x: Expr<'_>, dtype: DType) -> Expr<'_> {
        if self.zero == 0 { x.cast(dtype) } else { x.cast(dtype) - self.zero as f64 }
    }

    /// The elements nearest to real numbers.
    pub(super) fn nearest(self, x: Expr<'_>) -> Expr<'_> {
        saturated(round_away(x.widened() / f64::from(self.scale)) + self.zero as f64, self.dtype).cast(self.dtype)
    }

    /// Whole numbers as elements, held within real bounds.
    pub(super) fn held(self, x: Expr<'_>, bounds: [f64; 2]) -> Expr<'_> {
        let [low, high] = self.limits(bounds);
        clamp(x, low, high).cast(self.dtype)
    }

    fn limits(self, bounds: [f64; 2]) -> [f64; 2] {
        let (low, high) = self.dtype.int_range().map_or((0, 0), |range| range.into_inner());
        bounds.map(|bound| {
            (f64::from((bound as f32 / self.scale).round()) + self.zero as f64).clamp(low as f64, high as f64)
        })
    }

    /// `(sums + bias) * factors` steps from zero, held within real bounds. `bias` may be absent.
    pub(super) fn rescaled<'b>(self, sums: Expr<'b>, bias: Expr<'b>, scaling: &Scaling, bounds: [f64; 2]) -> Expr<'b> {
        let zero = sums.builder().scalar(self.dtype, i128::from(self.zero));
        scaling.apply(sums, bias, zero, self.limits(bounds).map(|limit| limit as i64).into())
    }

    /// The elements that lie these numbers of steps from zero, held within real bounds.
    pub(super) fn at_steps(self, steps: Expr<'_>, bounds: [f64; 2]) -> Expr<'_> {
        self.held(steps.cast(DType::F32) + self.zero as f64, bounds)
    }

    /// A function of an 8-bit tensor's steps from zero. It is worked out once for each of the 256, and looked up.
    pub(super) fn tabulate<'b>(
        self,
        x: Expr<'b>,
        function: impl FnOnce(&[i64]) -> Result<Expr<'b>>,
    ) -> Result<Expr<'b>> {
        // A negative index counts from the end, so the table is in the order of the bytes.
        let element = |byte: u8| if self.dtype == DType::I8 { i64::from(byte as i8) } else { byte.into() };
        Ok(function(&Vec::from_iter((0..=255).map(|byte| element(byte) - self.zero)))?.gather(0, x.cast(DType::I32)))
    }

    /// `x * relu6(x + 3) / 6` on the grid `to`, in the 16-bit arithmetic that LiteRT has for it.
    pub(super) fn hard_swish(self, x: Expr<'_>, to: Self) -> Result<Expr<'_>> {
        let narrow = |factor: f32| {
            let Factor { fraction, exponent } = Factor::new(factor.into());
            (((fraction + (1 << 15)) >> 16).min(i16::MAX.into()), exponent)
        };
        let ((gain, gain_exponent), (ramp, ramp_exponent)) =
            (narrow(self.scale / 128.0 / to.scale), narrow(self.scale / 128.0 / (3.0 / 32768.0)));
        let times = |a: i64, b: i64| (a * b + (1 << 14)) >> 15;
        let shifted = |a: i64, exponent: i32| match exponent {
            0.. => (a << exponent).clamp(i16::MIN.into(), i16::MAX.into()),
            _ => (a + (1 << (-exponent - 1)) - i64::from(a < 0)) >> -exponent,
        };
        let swish = |steps: &i64| {
            let gate = shifted(times(shifted(steps * 128, (ramp_exponent - 1).max(0)), ramp), ramp_exponent.min(1));
            shifted(((gate + (1 << 15)) >> 1) * times(steps * 128, gain) / (1 << 15), gain_exponent)
        };
        self.tabulate(x, |steps| {
            let table = Tensor::new(&[steps.len()], &Vec::from_iter(steps.iter().map(swish)))?;
            Ok(to.at_steps(x.builder().constant(table), UNBOUNDED))
        })
    }
}

/// `fraction / 2^31 * 2^exponent`.
#[derive(Clone, Copy)]
pub(super) struct Factor {
    fraction: i64,
    exponent: i32,
}

impl Factor {
    pub(super) fn new(real: f64) -> Self {
        const ONE: i64 = 1 << 31;
        let exponent = (real.abs().to_bits() >> 52) as i32 - 1022;
        if !(-31..=30).contains(&exponent) {
            return if exponent < 0 {
                Self { fraction: 0, exponent: 0 }
            } else {
                Self { fraction: ONE - 1, exponent: 30 }
            };
        }
        match (real * 2f64.powi(31 - exponent)).round() as i64 {
            ONE if exponent < 30 => Self { fraction: ONE / 2, exponent: exponent + 1 },
            fraction => Self { fraction, exponent },
        }
    }

    /// This over a count, as a mean takes it.
    pub(super) fn over(self, count: i64) -> Self {
        let shift = (count.max(1).ilog2() as i32).min(31).min(31 + self.exponent);
        Self { fraction: (self.fraction << shift) / count.max(1), exponent: self.exponent - shift }
    }
}

/// Multiplies integers by one factor, or by one for each entry of their last axis.
pub(super) struct Scaling {
    pub(super) factors: Vec<Factor>,
    /// Most operators round the product to 31 bits, and then round again as they shift it.
    pub(super) rounds_twice: bool,
}

impl Scaling {
    pub(super) fn by(factor: impl Into<f64>) -> Self {
        Self { factors: vec![Factor::new(factor.into())], rounds_twice: true }
    }

    /// The products, in `i64`.
    pub(super) fn of<'b>(&self, x: Expr<'b>) -> Expr<'b> {
        self.apply(x, Expr::absent(x.builder()), x.builder().scalar(DType::I64, 0i128), Vec::new())
    }

    fn apply<'b>(&self, x: Expr<'b>, bias: Expr<'b>, zero: Expr<'b>, bounds: Vec<i64>) -> Expr<'b> {
        let b = x.builder();
        let each = |value: &dyn Fn(&Factor) -> i64| match &self.factors[..] {
            [only] => b.scalar(DType::I64, i128::from(value(only))),
            all => b.ints(&Vec::from_iter(all.iter().map(value))),
        };
        let (fraction, divisor) = (each(&|factor| factor.fraction), each(&|factor| 1 << (31 - factor.exponent)));
        // Sums of bytes that were computed in floats.
        let x = if x.dtype() == DType::F32 { x.cast(DType::I32) } else { x };
        x.apply_with(Rescale { bounds, rounds_twice: self.rounds_twice }, &[fraction, divisor, zero, bias])
    }
}

/// Resizes an image of signed integers. Its positions are multiples of a step with ten bits of fraction, and drift
/// from the true ones by more than rounding would.
pub(super) fn bilinear<'b>(x: Expr<'b>, sizes: Expr<'b>, how: Resampling) -> Expr<'b> {
    const ONE: f64 = 1024.0;
    let wide = if x.dtype() == DType::I8 { DType::I32 } else { DType::I64 };
    let scaled = [2, 1].into_iter().fold(x.cast(wide), |y, axis| {
        let (from, to) = (x.size(axis), sizes.slice(0, axis - 1, axis));
        let ends = f64::from(u8::from(how.align_corners));
        let intervals = (to - ends).max(to.like(1.0));
        let step = ((from - ends) * ONE + intervals / 2.0) / intervals;
        let positions = to.count_up() * step;
        let positions = if how.half_pixel { positions + step / 2.0 - ONE / 2.0 } else { positions };
        let [below, above] = [0.0, ONE - 1.0].map(|up| ((positions + up) / ONE).min(from - 1.0));
        let (share, low) = (along(positions - below * ONE, axis, 4).cast(wide), y.gather(axis, below));
        low * (ONE - share) + y.gather(axis, above) * share
    });
    Scaling { factors: vec![Factor::new(1.0 / (ONE * ONE))], rounds_twice: false }.of(scaled).cast(x.dtype())
}
