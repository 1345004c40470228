//! The operations of a [`Program`](super::Program), and their loops over one chunk.

use crate::math::{self, EXP_COST};
use crate::simd::*;

/// An operation on one value. NaN stays NaN, except in the logical ones.
///
/// Those that multiply `x` by a gate give NaN at minus infinity, as their formulas do.
#[derive(Clone, Copy, Debug)]
pub enum UnaryOp {
    /// `-x`
    Neg,
    /// `|x|`
    Abs,
    /// The square root.
    Sqrt,
    /// `1 / x`
    Reciprocal,
    /// `e^x`
    Exp,
    /// The natural logarithm.
    Log,
    /// The hyperbolic tangent.
    Tanh,
    /// `1 / (1 + e^-x)`
    Sigmoid,
    /// The error function.
    Erf,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Rounds to the nearest integer, and halves to the even one.
    Round,
    /// -1, 0 or 1.
    Sign,
    /// `x (1 + erf(x / sqrt 2)) / 2`
    Gelu,
    /// The same to within about 1e-5, which is enough beside 16-bit products.
    GeluRough,
    /// GELU's approximation by tanh.
    GeluTanh,
    /// `x sigmoid(x)`
    Silu,
    /// `ln(1 + e^x)`
    Softplus,
    /// `clamp(alpha x + beta, 0, 1)`
    HardSigmoid {
        /// The slope.
        alpha: f32,
        /// The value at zero.
        beta: f32,
    },
    /// `x clamp(x / 6 + 1 / 2, 0, 1)`
    HardSwish,
    /// `alpha x` below zero, and `x` elsewhere.
    LeakyRelu {
        /// The slope below zero.
        alpha: f32,
    },
    /// Limits `x` to a range. ReLU is the range from zero to infinity.
    Clamp {
        /// The lower bound.
        min: f32,
        /// The upper bound, which wins if they cross.
        max: f32,
    },
    /// `(x - zero) * scale`
    Dequantise {
        /// The size of a step.
        scale: f32,
        /// The integer that stands for zero.
        zero: f32,
    },
    /// `round(x / scale) + zero` with halves to even, held within a range of small integers.
    Quantise {
        /// The size of a step.
        scale: f32,
        /// The integer that stands for zero.
        zero: f32,
        /// The lowest and the highest integer.
        bounds: [f32; 2],
    },
    /// Whether `x` is NaN.
    IsNan,
    /// Whether `x` is zero.
    Not,
    /// A function that models use too little to vectorise.
    Each(fn(f32) -> f32),
}

/// An operation on two values.
#[derive(Clone, Copy, Debug)]
pub enum BinaryOp {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
    /// `a / b`
    Div,
    /// The smaller, or NaN if either is.
    Min,
    /// The larger, or NaN if either is.
    Max,
    /// `a^b`. Small whole powers and square roots are vectorised.
    Pow,
    /// `a == b`
    Equal,
    /// `a < b`
    Less,
    /// `a <= b`
    LessOrEqual,
    /// Whether neither is zero.
    And,
    /// Whether either is not zero.
    Or,
    /// A function that models use too little to vectorise.
    Each(fn(f32, f32) -> f32),
}

/// An operation on three values. All but the first stand for several others, and round exactly as those do.
#[derive(Clone, Copy, Debug)]
pub(super) enum TernaryOp {
    /// `b` where `a` is not zero, and `c` elsewhere.
    Select,
    /// `a * b + c`
    MulAdd,
    /// `a * c` where `a < b`, and `a` elsewhere.
    ScaleBelow,
}

/// An operand as a loop sees it: a chunk of values, or one vector that stands for them all.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    start: *const f32,
    /// Masks the position, so that one loop serves both kinds.
    advance: usize,
}

impl Stream {
    pub(super) fn chunk(start: *const f32) -> Self {
        Self { start, advance: usize::MAX }
    }

    pub(super) fn as_chunk(self) -> Option<*const f32> {
        (self.advance != 0).then_some(self.start)
    }

    /// `start` points to [`MAX_LANES`] copies of the value.
    pub(super) fn constant(start: *const f32) -> Self {
        Self { start, advance: 0 }
    }
}

/// One instruction's pass over a chunk.
#[derive(Clone, Copy)]
pub(super) struct Pass<const N: usize> {
    operands: [Stream; N],
    target: *mut f32,
    len: usize,
}

impl<const N: usize> Pass<N> {
    /// # Safety
    /// While the pass lives, each chunk must be readable and `target` writable for `len` values, a multiple of
    /// [`MAX_LANES`]. The target may be an operand, but may not overlap one otherwise.
    pub(super) unsafe fn new(operands: [Stream; N], target: *mut f32, len: usize) -> Self {
        Self { operands, target, len }
    }

    #[inline(always)]
    fn map<V: Vector>(self, f: impl Fn([V; N]) -> V) {
        for index in 0..self.len / V::LANES {
            let (at, mut values) = (index * V::LANES, [V::of(0.0); N]);
            // SAFETY: the vector at `at` lies within `len`, which `new`'s caller vouched for.
            unsafe {
                for (value, operand) in values.iter_mut().zip(&self.operands) {
                    *value = V::read(operand.start.add(at & operand.advance));
                }
                f(values).write(self.target.add(at));
            }
        }
    }
}

/// Gives each operation a loop of its own, with the choice between them outside it.
macro_rules! loops {
    ($pass:ident, $op:ident, $operands:pat, { $($pattern:pat => $result:expr,)* }) => {
        match $op {
            $($pattern => $pass.map::<V>(#[inline(always)] |$operands| $result),)*
        }
    };
}

#[inline(always)]
fn truth<V: Vector>(mask: V::Mask) -> V {
    mask.select(V::of(1.0), V::of(0.0))
}

#[inline(always)]
fn is_zero<V: Vector>(x: V) -> V::Mask {
    x.simd_eq(V::of(0.0))
}

#[inline(always)]
fn hard_sigmoid<V: Vector>(x: V, alpha: f32, beta: f32) -> V {
    (x * alpha + beta).clip(0.0, 1.0)
}

#[inline(always)]
pub(super) fn unary<V: Vector>(op: UnaryOp, pass: Pass<1>) {
    use UnaryOp::*;
    loops!(pass, op, [x], {
        Neg => -x,
        Abs => x.abs(),
        Sqrt => x.sqrt(),
        Reciprocal => V::of(1.0) / x,
        Exp => math::exp(x),
        Log => math::log(x),
        Tanh => math::tanh(x),
        Sigmoid => math::sigmoid(x),
        Erf => math::erf(x),
        Sin => math::sin(x),
        Cos => math::cos(x),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Round => x.round_ties_even(),
        Sign => x.abs().simd_gt(V::of(0.0)).select(V::of(1.0).copysign(x), x.abs()),
        Gelu => math::gelu(x),
        GeluRough => math::gelu_rough(x),
        GeluTanh => math::gelu_tanh(x),
        Silu => math::gate(x, x),
        Softplus => math::softplus(x),
        HardSigmoid { alpha, beta } => hard_sigmoid(x, alpha, beta),
        HardSwish => x * hard_sigmoid(x, 1.0 / 6.0, 0.5),
        LeakyRelu { alpha } => x.simd_lt(V::of(0.0)).select(x * alpha, x),
        Clamp { min, max } => x.clip(min, max),
        Dequantise { scale, zero } => (x - zero) * scale,
        Quantise { scale, zero, bounds } => ((x / scale).round_ties_even() + zero).clip(bounds[0], bounds[1]),
        IsNan => truth(x.is_nan()),
        Not => truth(is_zero(x)),
        Each(function) => V::from_fn(V::level(), |lane| function(x[lane])),
    });
}

#[inline(always)]
pub(super) fn binary<V: Vector>(op: BinaryOp, pass: Pass<2>) {
    use BinaryOp::*;
    loops!(pass, op, [a, b], {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        Min => a.minimum(b),
        Max => a.maximum(b),
        Pow => math::pow(a, b),
        Equal => truth(a.simd_eq(b)),
        Less => truth(a.simd_lt(b)),
        LessOrEqual => truth(a.simd_le(b)),
        And => truth(!(is_zero(a) | is_zero(b))),
        Or => truth(!(is_zero(a) & is_zero(b))),
        Each(function) => V::from_fn(V::level(), |lane| function(a[lane], b[lane])),
    });
}

#[inline(always)]
pub(super) fn ternary<V: Vector>(op: TernaryOp, pass: Pass<3>) {
    use TernaryOp::*;
    loops!(pass, op, [a, b, c], {
        Select => is_zero(a).select(c, b),
        MulAdd => a * b + c,
        ScaleBelow => a.simd_lt(b).select(a * c, a),
    });
}

#[inline(always)]
pub(super) fn copy<V: Vector>(pass: Pass<1>) {
    pass.map::<V>(
        #[inline(always)]
        |[x]| x,
    );
}

impl UnaryOp {
    pub(super) fn cost(self) -> usize {
        use UnaryOp::*;
        match self {
            Exp | Log | Tanh | Sigmoid | Sin | Cos | GeluRough | GeluTanh | Silu => EXP_COST,
            Erf | Gelu | Softplus => 2 * EXP_COST,
            Quantise { .. } => 3,
            Each(_) => 8 * EXP_COST,
            _ => 1,
        }
    }
}

impl BinaryOp {
    pub(super) fn cost(self) -> usize {
        if matches!(self, Self::Pow | Self::Each(_)) { EXP_COST } else { 1 }
    }
}
