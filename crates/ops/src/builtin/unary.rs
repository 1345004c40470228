//! Element-wise functions of one operand.

use std::f64::consts::FRAC_2_SQRT_PI;

use porcini_tensor::Buffer;

use super::prelude::*;

family!(primitive: [
    Neg, Abs, Sign, Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Tanh, Sigmoid, Erf, IsNaN, Not, Cast,
    Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh, BitCast,
]);

/// What a function does to each class of element type that it takes.
#[derive(Clone, Copy)]
struct Rule {
    accepts: (fn(DType) -> bool, &'static str),
    on_float: fn(f64) -> f64,
    on_int: fn(i128) -> i128,
    on_size: fn(&Dim) -> Dim,
    gives_bool: bool,
}

const fn floats(on_float: fn(f64) -> f64) -> Rule {
    Rule { accepts: (DType::is_float, "floats"), on_float, on_int: |x| x, on_size: |_| Dim::Unknown, gives_bool: false }
}

const fn numbers(on_float: fn(f64) -> f64, on_int: fn(i128) -> i128, on_size: fn(&Dim) -> Dim) -> Rule {
    Rule { accepts: (DType::is_number, "numbers"), on_float, on_int, on_size, gives_bool: false }
}

impl Rule {
    fn result_dtype(&self, operand: DType) -> DType {
        if self.gives_bool { DType::Bool } else { operand }
    }

    fn infer(&self, cx: &Infer) -> Result<Types> {
        cx.require(0, self.accepts.0, self.accepts.1)?;
        let x = cx.input(0);
        let elements = x.elements().map(|elements| elements.iter().map(self.on_size).collect());
        one(x.with_dtype(self.result_dtype(x.dtype)).with_elements(elements)?)
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let (x, dtype) = (cx.input(0), self.result_dtype(cx.input(0).dtype()));
        one(if x.dtype().is_float() { x.map(dtype, self.on_float) } else { x.map(dtype, self.on_int) }?)
    }
}

macro_rules! functions {
    ($($(#[doc = $doc:literal])+ $name:ident = $rule:expr;)+) => {$(
        op! { $(#[doc = $doc])+ $name(x) -> (y): Elementwise {} }

        impl Primitive for $name {
            fn infer(&self, cx: &mut Infer) -> Result<Types> {
                $rule.infer(cx)
            }

            fn eval(&self, cx: &Eval) -> Result<Tensors> {
                $rule.eval(cx)
            }
        }
    )+};
}

functions! {
    /// `-x`.
    Neg = numbers(|x| -x, |x| -x, |x| -x);
    /// The absolute value.
    Abs = numbers(f64::abs, i128::abs, |x| x.at_least(&-x));
    /// -1, 0 or 1. NaN stays NaN.
    Sign = numbers(|x| if x == 0.0 { 0.0 } else { x.signum() }, i128::signum, |_| Dim::Unknown);
    /// Rounds down.
    Floor = numbers(f64::floor, |x| x, Dim::clone);
    /// Rounds up.
    Ceil = numbers(f64::ceil, |x| x, Dim::clone);
    /// Rounds to the nearest integer, and a tie to the even one.
    Round = numbers(f64::round_ties_even, |x| x, Dim::clone);
    /// The square root.
    Sqrt = floats(f64::sqrt);
    /// `e^x`.
    Exp = floats(f64::exp);
    /// `e^x - 1`, accurate near zero.
    Expm1 = floats(f64::exp_m1);
    /// The natural logarithm.
    Log = floats(f64::ln);
    /// `ln(1 + x)`, accurate near zero.
    Log1p = floats(f64::ln_1p);
    /// The sine.
    Sin = floats(f64::sin);
    /// The cosine.
    Cos = floats(f64::cos);
    /// The tangent.
    Tan = floats(f64::tan);
    /// The inverse sine.
    Asin = floats(f64::asin);
    /// The inverse cosine.
    Acos = floats(f64::acos);
    /// The inverse tangent.
    Atan = floats(f64::atan);
    /// The hyperbolic sine.
    Sinh = floats(f64::sinh);
    /// The hyperbolic cosine.
    Cosh = floats(f64::cosh);
    /// The inverse hyperbolic sine.
    Asinh = floats(libm::asinh);
    /// The inverse hyperbolic cosine.
    Acosh = floats(libm::acosh);
    /// The inverse hyperbolic tangent.
    Atanh = floats(libm::atanh);
    /// The hyperbolic tangent.
    Tanh = floats(f64::tanh);
    /// `1 / (1 + e^-x)`.
    Sigmoid = floats(|x| 1.0 / (1.0 + (-x).exp()));
    /// The error function.
    Erf = floats(libm::erf);
    /// Whether `x` is NaN.
    IsNaN = Rule { gives_bool: true, ..floats(|x| x.is_nan().into()) };
    /// Logical negation.
    Not = Rule {
        accepts: (|dtype| dtype == DType::Bool, "booleans"),
        ..numbers(|x| x, |x| 1 - x, |x| &Dim::Known(1) - x)
    };
}

op! {
    /// Converts to another element type. Floats round to nearest, become integers by truncation, and integers wrap.
    Cast(x) -> (y): Elementwise {
        /// The result's element type.
        to: DType,
    }
}

impl Primitive for Cast {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        let x = cx.input(0);
        let convert = |element: Dim| match self.to {
            DType::Bool => element.equals(&Dim::Known(0)).map_or(Dim::Unknown, |zero| i64::from(!zero).into()),
            _ => element,
        };
        let elements = x.elements().map(|elements| elements.into_iter().map(convert).collect());
        one(x.with_dtype(self.to).with_elements(elements)?)
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        one(cx.input(0).cast(self.to)?)
    }
}

op! {
    /// The same bits, read as another element type of the same width.
    BitCast(x) -> (y): Elementwise {
        /// The result's element type.
        to: DType,
    }
}

impl Primitive for BitCast {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        let x = cx.input(0);
        let width = |dtype: DType| dtype.is_plain().then(|| if dtype == DType::Bool { 8 } else { dtype.bits() });
        ensure!(width(x.dtype).is_some() && width(x.dtype) == width(self.to), "cannot read {x} as {}", self.to);
        one(x.with_dtype(self.to))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        one(Tensor::from_buffer(self.to, cx.input(0).shape(), Buffer::copy_of(cx.input(0).bytes())?)?)
    }
}

fn is_sum_of_squares(x: Expr) -> bool {
    use super::{Mul, Pow, ReduceMean, ReduceSum, SumPool};
    use crate::Op;
    let squares = x.builder().lend(|graph, _| {
        let sum = &graph[graph.producer(x.value()?)?];
        let terms = &graph[graph.producer(sum.input(0)?)?];
        let is_two = |power| graph.constant(power).is_some_and(|power| power.item().ok() == Some(2.0));
        let is_square = match &*terms.op {
            Mul::NAME => terms.input(0) == terms.input(1),
            name => name == Pow::NAME && terms.input(1).is_some_and(is_two),
        };
        Some(is_square && [ReduceSum::NAME, ReduceMean::NAME, SumPool::NAME].contains(&&*sum.op))
    });
    squares == Some(true)
}

gradients! {
    Sign | Floor | Ceil | Round: |_, g| [g.none()];
    Neg: |_, g| [-g.dy()];
    Abs: |_, g| [g.dy() * g.x(0).apply(Sign {})];
    Sqrt: |_, g| [if is_sum_of_squares(g.x(0)) {
        // A norm has a kink at zero, and not the infinite slope of a root.
        let is_zero = g.y().equal(g.y().like(0.0));
        is_zero.select(g.y().like(0.0), g.dy() * 0.5) / is_zero.select(g.y().like(1.0), g.y())
    } else {
        g.dy() * 0.5 / g.y()
    }];
    Exp: |_, g| [g.dy() * g.y()];
    Expm1: |_, g| [g.dy() * g.x(0).exp()];
    Log: |_, g| [g.dy() / g.x(0)];
    Log1p: |_, g| [g.dy() / (g.x(0) + 1.0)];
    Sin: |_, g| [g.dy() * g.x(0).cos()];
    Cos: |_, g| [-(g.dy() * g.x(0).apply(Sin {}))];
    Tan: |_, g| [g.dy() * (g.y() * g.y() + 1.0)];
    Asin: |_, g| [g.dy() / (1.0 - g.x(0) * g.x(0)).sqrt()];
    Acos: |_, g| [-g.dy() / (1.0 - g.x(0) * g.x(0)).sqrt()];
    Atan: |_, g| [g.dy() / (g.x(0) * g.x(0) + 1.0)];
    Sinh: |_, g| [g.dy() * g.x(0).apply(Cosh {})];
    Cosh: |_, g| [g.dy() * g.x(0).apply(Sinh {})];
    Asinh: |_, g| [g.dy() / (g.x(0) * g.x(0) + 1.0).sqrt()];
    Acosh: |_, g| [g.dy() / (g.x(0) * g.x(0) - 1.0).sqrt()];
    Atanh: |_, g| [g.dy() / (1.0 - g.x(0) * g.x(0))];
    Tanh: |_, g| [g.dy() * (1.0 - g.y() * g.y())];
    Sigmoid: |_, g| [g.dy() * g.y() * (1.0 - g.y())];
    Erf: |_, g| [g.dy() * (-(g.x(0) * g.x(0))).exp() * FRAC_2_SQRT_PI];
    Cast: |_, g| [g.dy().cast(g.x(0).dtype())];
}
