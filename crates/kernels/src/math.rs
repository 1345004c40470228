//! Transcendental functions on vectors, each within a few ulp over the whole range unless it is called rough.
//!
//! Polynomials list their coefficients from the constant term up. Those that are not Taylor series are minimax fits
//! of the stated function, for the least relative error in the result.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LOG2_E, PI};

use crate::simd::*;

/// The cost of one transcendental, in the unit of [`MIN_TASK_COST`](crate::context::MIN_TASK_COST).
pub(crate) const EXP_COST: usize = 8;

const MANTISSA_BITS: u32 = 23;
/// ln 2 in two parts, the first so short that its product with an exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];

#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::of(coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, V::of(coefficients[power])).in_step();
    }
    sum
}

/// `x - n * c`, where `c` is the sum of `parts`.
#[inline(always)]
fn remainder<V: Vector, const N: usize>(mut x: V, n: V, parts: [f32; N]) -> V {
    for part in parts {
        x = n.mul_add(V::of(-part), x).in_step();
    }
    x
}

/// Splits `e^x` into `m * 2^n`, and returns `m` and `n + ROUNDER`.
#[inline(always)]
fn exp_parts<V: Vector>(x: V) -> (V, V) {
    let rounded = x.mul_add(V::of(LOG2_E), V::of(ROUNDER)).in_step();
    let r = remainder(x, rounded - ROUNDER, LN_2);
    // e^r for |r| <= ln(2) / 2.
    (polynomial(r, [1.0, 0.999_999_7, 0.499_991_48, 0.166_676_37, 0.041_898_098, 0.008_290_281_5]), rounded)
}

/// `2^n`, given `n + ROUNDER`. It is zero for `n = -127`.
#[inline(always)]
fn power_of_two<V: Vector>(rounded: V) -> V {
    V::from_bits((rounded.to_bits() + 127) << MANTISSA_BITS)
}

#[inline(always)]
pub(crate) fn exp<V: Vector>(x: V) -> V {
    let (mantissa, rounded) = exp_parts(x.clip(-104.0, 89.0));
    // Scaling in two steps reaches the subnormals and infinity.
    let n = rounded - ROUNDER;
    let half = n.mul_add(V::of(0.5), V::of(ROUNDER));
    mantissa * power_of_two(half) * power_of_two(n - (half - ROUNDER) + ROUNDER)
}

/// A quicker [`exp`] for `x <= 0`, which flushes results below about 1e-38 to zero.
#[inline(always)]
pub(crate) fn exp_nonpositive<V: Vector>(x: V) -> V {
    let (mantissa, rounded) = exp_parts(x.at_least(V::of(-88.0)));
    mantissa * power_of_two(rounded)
}

/// [`exp_nonpositive`] to within 1e-4 of the result, which is never above 1.
#[inline(always)]
pub(crate) fn exp_rough<V: Vector>(x: V) -> V {
    let x = x.at_least(V::of(-88.0));
    let rounded = x.mul_add(V::of(LOG2_E), V::of(ROUNDER)).in_step();
    // 2^r for |r| <= 1 / 2.
    let r = x.mul_sub(V::of(LOG2_E), rounded - ROUNDER);
    polynomial(r, [0.999_928_1, 0.693_261, 0.242_611_1, 0.055_171_7]) * power_of_two(rounded)
}

#[inline(always)]
pub(crate) fn log<V: Vector>(x: V) -> V {
    let subnormal = x.simd_lt(V::of(f32::MIN_POSITIVE));
    let normal = subnormal.select(x * (1 << MANTISSA_BITS) as f32, x);
    // x = m * 2^n with m in [1 / sqrt 2, sqrt 2).
    let shifted = normal.to_bits() + (1f32.to_bits() - FRAC_1_SQRT_2.to_bits());
    let m = V::from_bits((shifted & ((1 << MANTISSA_BITS) - 1)) + FRAC_1_SQRT_2.to_bits());
    let bias = subnormal.select(V::of(ROUNDER + 127.0 + MANTISSA_BITS as f32), V::of(ROUNDER + 127.0));
    let n = V::from_bits((shifted >> MANTISSA_BITS) | ROUNDER.to_bits()) - bias;
    // ln m = 2 atanh s, arranged so that the leading term, m - 1, is exact.
    let (f, s) = (m - 1.0, (m - 1.0) / (m + 1.0));
    let series = polynomial(s * s, [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let log_m = s.mul_add((s * s).mul_sub(series, f), f);
    let y = n.mul_add(V::of(LN_2[0]), n.mul_add(V::of(LN_2[1]), log_m));
    let y = x.simd_lt(V::of(f32::INFINITY)).select(y, x);
    let y = x.simd_lt(V::of(0.0)).select(V::of(f32::NAN), y);
    x.simd_eq(V::of(0.0)).select(V::of(f32::NEG_INFINITY), y)
}

/// As `g / (g + 2)`, where `g = e^(2x) - 1` is found without cancelling.
#[inline(always)]
pub(crate) fn tanh<V: Vector>(x: V) -> V {
    let x = x.clip(-10.0, 10.0);
    let rounded = x.mul_add(V::of(2.0 * LOG2_E), V::of(ROUNDER)).in_step();
    let r = remainder(x, rounded - ROUNDER, [0.5 * std::f32::consts::LN_2]);
    // e^(2r) - 1 for |r| <= ln(2) / 4.
    let small = r * polynomial(r, [2.0, 1.999_999_9, 1.333_323_5, 0.666_675_2, 0.267_731_16, 0.088_848_08]);
    let scale = power_of_two(rounded);
    let growth = scale.mul_sub(small, V::of(1.0) - scale);
    growth / (growth + 2.0)
}

#[inline(always)]
pub(crate) fn sigmoid<V: Vector>(x: V) -> V {
    gate(V::of(1.0), x)
}

/// `value * sigmoid(x)`. Below about -88 the divisor is infinite, which flushes the result to zero.
#[inline(always)]
pub(crate) fn gate<V: Vector>(value: V, x: V) -> V {
    let (mantissa, rounded) = exp_parts((-x).clip(-88.0, 89.0));
    value / mantissa.mul_add(power_of_two(rounded), V::of(1.0))
}

/// `ln(1 + x)` for a finite `x >= 0`.
#[inline(always)]
pub(crate) fn log1p<V: Vector>(x: V) -> V {
    // The last term puts back what rounding 1 + x lost.
    let u = x + 1.0;
    log(u) + (x - (u - 1.0)) / u
}

#[inline(always)]
pub(crate) fn softplus<V: Vector>(x: V) -> V {
    x.at_least(V::of(0.0)) + log1p(exp_nonpositive(-x.abs()))
}

/// The chance that a standard normal variable exceeds `a >= 0`.
#[inline(always)]
fn normal_tail<V: Vector>(a: V) -> V {
    // The tail, over t e^(-a^2 / 2), as a function of t.
    const RATIO: [f32; 9] = [
        0.113_960_31,
        0.114_427_92,
        0.101_191_4,
        0.100_397_97,
        0.028_524_52,
        0.064_356_25,
        0.016_021_455,
        -0.057_329_8,
        0.018_450_02,
    ];
    let a = a.at_most(V::of(14.5));
    let t = V::of(3.5) / (a + 3.5);
    // The exponential magnifies the rounding of its argument, which a fused multiply-add recovers.
    let exponent = a * (a * -0.5);
    let lost = a.mul_sub(a * -0.5, exponent);
    polynomial(t, RATIO) * t.mul_add(lost, t) * exp_nonpositive(exponent)
}

#[inline(always)]
pub(crate) fn erf<V: Vector>(x: V) -> V {
    // erf(x) / x, in x squared, for |x| <= 1.
    const RATIO: [f32; 7] = [
        std::f32::consts::FRAC_2_SQRT_PI,
        -0.376_126_26,
        0.112_835_854,
        -0.026_853_811,
        0.005_188_327_7,
        -8.010_192_5e-4,
        7.853_858e-5,
    ];
    // ln(1 - erf x), in x - 1, for x from 1 to 4, beyond which erf rounds to one.
    const LOG_TAIL: [f32; 6] = [-1.849_605_7, -2.638_956_3, -0.843_251_47, -0.040_941, 0.008_916_753, -0.001_105_062_7];
    let (mantissa, rounded) = exp_parts(polynomial(x.abs().at_most(V::of(4.0)) - 1.0, LOG_TAIL));
    let far = (V::of(1.0) - mantissa * power_of_two(rounded)).copysign(x);
    x.abs().simd_lt(V::of(1.0)).select(x * polynomial(x * x, RATIO), far)
}

#[inline(always)]
pub(crate) fn gelu<V: Vector>(x: V) -> V {
    let tail = normal_tail(x.abs());
    x * x.simd_lt(V::of(0.0)).select(tail, V::of(1.0) - tail)
}

/// [`gelu`] to within 1e-5, or 2e-6 of `x` if that is more, in half the time.
#[inline(always)]
pub(crate) fn gelu_rough<V: Vector>(x: V) -> V {
    // The normal distribution less a half, over x, for |x| <= 4.6. Further out it overshoots, and is clipped.
    let square = (x * x).at_most(V::of(64.0));
    let above = polynomial(square, [0.398_940_8, 0.027_287_826, 0.003_822_425, 3.319_611e-5]);
    let below = polynomial(square, [1.0, 0.235_075_15, 0.023_731_237, 0.001_163_337_4]);
    x * x.mul_add(above / below, V::of(0.5)).clip(0.0, 1.0)
}

/// GELU's tanh form, through `(1 + tanh u) / 2 = sigmoid 2u`, which does not cancel.
#[inline(always)]
pub(crate) fn gelu_tanh<V: Vector>(x: V) -> V {
    let slope = (8.0 / PI).sqrt();
    gate(x, x * polynomial(x * x, [slope, slope * 0.044_715]))
}

#[inline(always)]
pub(crate) fn sin<V: Vector>(x: V) -> V {
    shifted_sine(x, 0, f32::sin)
}

#[inline(always)]
pub(crate) fn cos<V: Vector>(x: V) -> V {
    shifted_sine(x, 1, f32::cos)
}

/// `sin(x + quarter_turns * pi / 2)`. Arguments too large to reduce here go to `scalar`.
#[inline(always)]
fn shifted_sine<V: Vector>(x: V, quarter_turns: u32, scalar: fn(f32) -> f32) -> V {
    // All but the last part have 12 bits, so their products with a quotient below 2^12 are exact.
    const HALF_PI: [f32; 4] = [1.570_800_8, -4.453_584_6e-6, -8.706_138e-10, 6.223_372e-14];
    const LIMIT: f32 = 6000.0;
    let rounded = x.mul_add(V::of(FRAC_2_PI), V::of(ROUNDER));
    let r = remainder(x, rounded - ROUNDER, HALF_PI);
    let sine = r * polynomial(r * r, [1.0, -1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0]);
    let cosine = polynomial(r * r, [1.0, -0.5, 1.0 / 24.0, -1.0 / 720.0, 1.0 / 40_320.0, -1.0 / 3_628_800.0]);
    let quadrant = rounded.to_bits() + quarter_turns;
    let is_odd = V::from_bits((quadrant & 1) << 30).simd_gt(V::of(0.0));
    let mut y = V::from_bits(is_odd.select(cosine, sine).to_bits() ^ ((quadrant & 2) << 30));
    if x.abs().simd_gt(V::of(LIMIT)).any_true() {
        for lane in (0..V::LANES).filter(|&lane| x[lane].abs() > LIMIT) {
            y[lane] = scalar(x[lane]);
        }
    }
    y
}

#[inline(always)]
pub(crate) fn pow<V: Vector>(mut base: V, exponent: V) -> V {
    if exponent.simd_eq(V::of(exponent[0])).all_true() {
        match exponent[0] {
            2.0 => return base * base,
            3.0 => return base * base * base,
            4.0 => return (base * base) * (base * base),
            -1.0 => return V::of(1.0) / base,
            // Roots and powers differ at zero and below.
            0.5 if base.simd_gt(V::of(0.0)).all_true() => return base.sqrt(),
            -0.5 if base.simd_gt(V::of(0.0)).all_true() => return V::of(1.0) / base.sqrt(),
            _ => {}
        }
    }
    for lane in 0..V::LANES {
        base[lane] = base[lane].powf(exponent[lane]);
    }
    base
}
