//! Element-wise functions of several operands, which broadcast by NumPy's rule.

use super::prelude::*;

family!(primitive: [
    Add, Sub, Mul, Div, Mod, FMod, Pow, Min, Max, Equal, Less, LessOrEqual, And, Or, Xor, Where,
    BitAnd, BitOr, BitXor, ShiftLeft, ShiftRight,
]);

/// What a function does to each class of element type that it takes. `on_int` gives `None` for a division by zero.
#[derive(Clone, Copy)]
struct Rule {
    accepts: (fn(DType) -> bool, &'static str),
    on_float: fn(f64, f64) -> f64,
    on_int: fn(i128, i128) -> Option<i128>,
    on_size: fn(&Dim, &Dim) -> Dim,
    gives_bool: bool,
}

const fn numbers(
    on_float: fn(f64, f64) -> f64,
    on_int: fn(i128, i128) -> Option<i128>,
    on_size: fn(&Dim, &Dim) -> Dim,
) -> Rule {
    Rule { accepts: (DType::is_number, "numbers"), on_float, on_int, on_size, gives_bool: false }
}

const fn comparison(rule: Rule) -> Rule {
    Rule { accepts: (|_| true, "anything"), gives_bool: true, ..rule }
}

const fn logic(on_int: fn(i128, i128) -> Option<i128>, on_size: fn(&Dim, &Dim) -> Dim) -> Rule {
    Rule { accepts: (|dtype| dtype == DType::Bool, "booleans"), ..numbers(|a, _| a, on_int, on_size) }
}

const fn bitwise(on_int: fn(i128, i128) -> Option<i128>) -> Rule {
    Rule { accepts: (DType::is_int, "integers"), ..numbers(|a, _| a, on_int, |_, _| Dim::Unknown) }
}

impl Rule {
    fn infer(&self, cx: &Infer) -> Result<Types> {
        cx.require(0, self.accepts.0, self.accepts.1)?;
        cx.require_same_dtype([0, 1])?;
        let (a, b) = (cx.input(0), cx.input(1));
        let result = broadcast_type(if self.gives_bool { DType::Bool } else { a.dtype }, [a, b])?;
        let on_size = |(a, b): (&Dim, &Dim)| match (a.known(), b.known()) {
            (Some(a), Some(b)) => {
                let exact = (self.on_int)(a.into(), b.into()).and_then(|x| i64::try_from(x).ok());
                exact.map_or(Dim::Unknown, Dim::Known)
            }
            _ => (self.on_size)(a, b),
        };
        let pairs = broadcast_elements(a, &result).zip(broadcast_elements(b, &result));
        one(result.with_elements(pairs.map(|(a, b)| a.iter().zip(&b).map(on_size).collect()))?)
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        if cx.input(0).dtype().is_float() { zip(cx, |a, b| Some((self.on_float)(a, b))) } else { zip(cx, self.on_int) }
    }
}

fn zip<N: Number>(cx: &Eval, function: impl Fn(N, N) -> Option<N>) -> Result<Tensors> {
    let shape = cx.shape()?;
    let (mut results, b) = (cx.input(0).broadcast_to(&shape)?.numbers::<N>()?, cx.input(1).numbers::<N>()?);
    for (a, at) in results.iter_mut().zip(Offsets::broadcast(cx.input(1).shape(), &shape)) {
        *a = function(*a, b[at]).ok_or_else(|| error!(Input: "integer division by zero"))?;
    }
    cx.result(&results)
}

macro_rules! functions {
    ($($(#[doc = $doc:literal])+ $name:ident = $rule:expr;)+) => {$(
        op! { $(#[doc = $doc])+ $name(a, b) -> (y): Elementwise {} }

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
    /// `a + b`. Integers wrap.
    Add = numbers(|a, b| a + b, |a, b| Some(a + b), |a, b| a + b);
    /// `a - b`. Integers wrap.
    Sub = numbers(|a, b| a - b, |a, b| Some(a - b), |a, b| a - b);
    /// `a * b`. Integers wrap.
    Mul = numbers(|a, b| a * b, |a, b| Some(a.wrapping_mul(b)), |a, b| a * b);
    /// `a / b`. Integers round toward zero.
    Div = numbers(|a, b| a / b, i128::checked_div, truncated_quotient);
    /// The remainder with the sign of `b`, as in Python.
    Mod = numbers(
        Mod::of_floats,
        |a, b| (a.checked_rem(b)? + b).checked_rem(b),
        |a, b| a - &(b * &a.div_floor(b)),
    );
    /// The remainder with the sign of `a`, as in C.
    FMod = numbers(|a, b| a % b, i128::checked_rem, |a, b| a - &(b * &truncated_quotient(a, b)));
    /// `a` to the power `b`.
    Pow = numbers(f64::powf, int_power, |_, _| Dim::Unknown);
    /// The smaller, or NaN if either is.
    Min = numbers(|a, b| if a < b || a.is_nan() { a } else { b }, |a, b| Some(a.min(b)), Dim::at_most);
    /// The larger, or NaN if either is.
    Max = numbers(|a, b| if a > b || a.is_nan() { a } else { b }, |a, b| Some(a.max(b)), Dim::at_least);
    /// `a == b`.
    Equal = comparison(numbers(|a, b| (a == b).into(), |a, b| Some((a == b).into()), |a, b| truth(a.equals(b))));
    /// `a < b`.
    Less = comparison(numbers(
        |a, b| (a < b).into(),
        |a, b| Some((a < b).into()),
        |a, b| truth(b.is_at_most(a).map(|at_most| !at_most)),
    ));
    /// `a <= b`.
    LessOrEqual = comparison(numbers(|a, b| (a <= b).into(), |a, b| Some((a <= b).into()), |a, b| truth(a.is_at_most(b))));
    /// Logical and.
    And = logic(|a, b| Some(a & b), |a, b| a * b);
    /// Logical or.
    Or = logic(|a, b| Some(a | b), Dim::at_least);
    /// Logical exclusive or.
    Xor = logic(|a, b| Some(a ^ b), |_, _| Dim::Unknown);
    /// The bits that are set in both.
    BitAnd = bitwise(|a, b| Some(a & b));
    /// The bits that are set in either.
    BitOr = bitwise(|a, b| Some(a | b));
    /// The bits that are set in just one.
    BitXor = bitwise(|a, b| Some(a ^ b));
    /// `a` shifted left by `b` bits. A negative count shifts every bit out.
    ShiftLeft = bitwise(|a, b| Some(if (0..64).contains(&b) { a << b } else { 0 }));
    /// `a` shifted right by `b` bits, keeping its sign. A negative count shifts every bit out.
    ShiftRight = bitwise(|a, b| Some(a >> if (0..64).contains(&b) { b } else { 64 }));
}

impl Mod {
    /// The remainder of two floats.
    pub fn of_floats(a: f64, b: f64) -> f64 {
        match a % b {
            rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
            rest => rest.copysign(b),
        }
    }
}

fn truth(answer: Option<bool>) -> Dim {
    answer.map_or(Dim::Unknown, |answer| i64::from(answer).into())
}

fn truncated_quotient(a: &Dim, b: &Dim) -> Dim {
    let zero = Dim::Known(0);
    match a.div_exact(b) {
        Some(quotient) => quotient,
        None if zero.is_at_most(b) == Some(true) => {
            &a.at_least(&zero).div_floor(b) - &(-a).at_least(&zero).div_floor(b)
        }
        None => Dim::Unknown,
    }
}

fn int_power(base: i128, exponent: i128) -> Option<i128> {
    // A negative power is a fraction, which rounds toward zero.
    if exponent < 0 && base.abs() != 1 {
        return (base != 0).then_some(0);
    }
    let square_and_multiply = |power: i128, bit: u32| match exponent.unsigned_abs() >> bit & 1 {
        0 => power.wrapping_mul(power),
        _ => power.wrapping_mul(power).wrapping_mul(base),
    };
    Some((0..64).rev().fold(1, square_and_multiply))
}

op! {
    /// `then` where `condition` is true, and `otherwise` elsewhere.
    Where(condition, then, otherwise) -> (y): Elementwise {}
}

impl Primitive for Where {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require(0, |dtype| dtype == DType::Bool, "booleans")?;
        cx.require_same_dtype([1, 2])?;
        let result = broadcast_type(cx.input(1).dtype, cx.inputs_from(0))?;
        let operands: Option<Vec<_>> = cx.inputs_from(0).map(|ty| broadcast_elements(ty, &result)).collect();
        let choose = |operands: &[Vec<Dim>], i: usize| match operands[0][i].known() {
            Some(0) => operands[2][i].clone(),
            Some(_) => operands[1][i].clone(),
            None => Dim::Unknown,
        };
        one(result.with_elements(operands.map(|all| (0..all[0].len()).map(|i| choose(&all, i)).collect()))?)
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let (shape, mut writer) = (cx.shape()?, cx.writer()?);
        let [conditions, thens, otherwises] = [0, 1, 2].map(|i| Offsets::broadcast(cx.input(i).shape(), &shape));
        for (condition, (then, otherwise)) in conditions.zip(thens.zip(otherwises)) {
            match cx.input(0).bytes()[condition] {
                0 => writer.push(cx.input(2), otherwise, 1),
                _ => writer.push(cx.input(1), then, 1),
            }
        }
        one(writer.finish())
    }
}

/// The gradients of an operator that picks `a` where `wins`, and that shares a tie.
fn picked<'b>(g: &Backward<'b>, wins: Expr<'b>) -> [Expr<'b>; 2] {
    let dy = g.dy();
    let da = wins.select(dy, g.x(0).equal(g.x(1)).select(dy * 0.5, dy.like(0.0)));
    [da, dy - da]
}

gradients! {
    Add: |_, g| [g.dy(), g.dy()];
    Sub: |_, g| [g.dy(), g.if_needed(1, || -g.dy())];
    Mul: |_, g| [g.if_needed(0, || g.dy() * g.x(1)), g.if_needed(1, || g.dy() * g.x(0))];
    Div: |_, g| [g.dy() / g.x(1), g.if_needed(1, || -(g.dy() * g.y() / g.x(1)))];
    Mod | FMod: |_, g| [g.dy(), g.if_needed(1, || g.dy() * ((g.y() - g.x(0)) / g.x(1)).round())];
    Pow: |_, g| {
        let (a, b, zero, one) = (g.x(0), g.x(1), g.y().like(0.0), g.y().like(1.0));
        // A power of zero is constant even at zero, and only a positive base has a logarithm.
        let da = g.if_needed(0, || g.dy() * b * a.pow(b.equal(zero).select(one, b - 1.0)));
        [da, g.if_needed(1, || zero.less(a).select(g.dy() * g.y() * zero.less(a).select(a, one).log(), zero))]
    };
    Min: |_, g| picked(g, g.x(0).less(g.x(1)));
    Max: |_, g| picked(g, g.x(1).less(g.x(0)));
    Where: |_, g| [g.none(), g.x(0).select(g.dy(), g.y().like(0.0)), g.x(0).select(g.y().like(0.0), g.dy())];
}
