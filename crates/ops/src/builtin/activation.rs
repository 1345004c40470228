//! Activation functions, each a formula of the element-wise primitives.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::Log1p;
use super::prelude::*;

family!(composite: [Relu, Clip, LeakyRelu, Gelu, Silu, HardSigmoid, HardSwish, Softplus]);

op! {
    /// `max(x, 0)`.
    Relu(x) -> (y): Elementwise {}

    /// `x` held between the bounds that are given. `max` wins if they cross.
    Clip(x, min: optional const_input, max: optional const_input) -> (y): Elementwise {}

    /// `x`, times `alpha` where it is negative.
    LeakyRelu(x) -> (y): Elementwise {
        /// The slope below zero.
        alpha: f64 = 0.01,
    }

    /// `x` times the normal distribution's probability of a value below `x`.
    Gelu(x) -> (y): Elementwise {
        /// Whether to use the approximation by `tanh`.
        approximate: bool = false,
    }

    /// `x * sigmoid(x)`.
    Silu(x) -> (y): Elementwise {}

    /// `alpha * x + beta`, held between 0 and 1.
    HardSigmoid(x) -> (y): Elementwise {
        /// The slope.
        alpha: f64 = 0.2,
        /// The value at zero.
        beta: f64 = 0.5,
    }

    /// `x * clip(x / 6 + 1/2, 0, 1)`.
    HardSwish(x) -> (y): Elementwise {}

    /// `ln(1 + e^x)`.
    Softplus(x) -> (y): Elementwise {}
}

impl Gelu {
    /// The coefficients of `x` and `x³` in what the approximation takes the `tanh` of.
    pub const TANH_COEFFICIENTS: [f64; 2] = {
        let scale = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        [scale, scale * 0.044715]
    };
}

/// Implements a composite of one operand from a formula, which narrow floats go through at `f32`.
macro_rules! formulas {
    ($($name:ident: |$op:pat_param, $x:ident| $formula:expr;)+) => {$(
        impl Composite for $name {
            fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
                let ($op, $x) = (self, args[0].widened());
                let y: Expr = $formula;
                one(y.cast(args[0].dtype()))
            }
        }
    )+};
}

formulas! {
    Relu: |_, x| x.max(x.like(0.0));
    LeakyRelu: |op, x| x.less(x.like(0.0)).select(x * op.alpha, x);
    Gelu: |op, x| {
        let [linear, cubic] = Gelu::TANH_COEFFICIENTS;
        let odd = if op.approximate { (x * (x * x * cubic + linear)).tanh() } else { (x * FRAC_1_SQRT_2).erf() };
        x * 0.5 * (odd + 1.0)
    };
    Silu: |_, x| x * x.sigmoid();
    HardSigmoid: |op, x| (x * op.alpha + op.beta).relu().min(x.like(1.0));
    HardSwish: |_, x| x * x.apply(HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 });
    // The textbook form overflows f32 near x = 89.
    Softplus: |_, x| x.relu() + (-x.abs()).exp().apply(Log1p {});
}

impl Composite for Clip {
    fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let raised = args[1].given().map_or(args[0], |min| args[0].max(min));
        one(args[2].given().map_or(raised, |max| raised.min(max)))
    }
}

// Where the result tells as much as the operand, it is the one that is read, so that the operand need not be kept.
gradients! {
    Relu: |_, g| [g.y().less_or_equal(g.y().like(0.0)).select(g.y().like(0.0), g.dy())];
    Clip: |_, g| {
        let (y, zero) = (g.y(), g.y().like(0.0));
        let is_high = g.x(2).given().map(|max| max.less_or_equal(y));
        let is_low = g.x(1).given().map(|min| y.less_or_equal(min));
        let unless = |is_held: Option<_>, dy| is_held.map_or(dy, |is_held| Expr::select(is_held, zero, dy));
        let only = |is_held: Option<_>, dy| is_held.map_or(g.none(), |is_held| Expr::select(is_held, dy, zero));
        let rest = unless(is_high, g.dy());
        [unless(is_low, rest), g.if_needed(1, || only(is_low, rest)), g.if_needed(2, || only(is_high, g.dy()))]
    };
    LeakyRelu: |op, g| [g.x(0).less_or_equal(g.y().like(0.0)).select(g.dy() * op.alpha, g.dy())];
    Gelu: |op, g| {
        let (x, [linear, cubic]) = (g.x(0), Gelu::TANH_COEFFICIENTS);
        let slope = if op.approximate {
            let odd = (x * (x * x * cubic + linear)).tanh();
            (odd + 1.0) * 0.5 + x * (1.0 - odd * odd) * (x * x * (1.5 * cubic) + 0.5 * linear)
        } else {
            ((x * FRAC_1_SQRT_2).erf() + x * linear * (x * x * -0.5).exp() + 1.0) * 0.5
        };
        [g.dy() * slope]
    };
    Silu: |_, g| {
        let gate = g.x(0).sigmoid();
        [g.dy() * gate * (g.x(0) * (1.0 - gate) + 1.0)]
    };
    HardSigmoid: |op, g| {
        let (y, zero) = (g.y(), g.y().like(0.0));
        [zero.less(y).and(y.less(y.like(1.0))).select(g.dy() * op.alpha, zero)]
    };
    HardSwish: |_, g| {
        let x = g.x(0);
        [x.less_or_equal(x.like(-3.0)).select(x.like(0.0), x.less(x.like(3.0)).select(g.dy() * (x / 3.0 + 0.5), g.dy()))]
    };
    // The formula has kinks at zero, where the true slope is a half.
    Softplus: |_, g| [g.dy() * g.x(0).sigmoid()];
}
