//! Arithmetic, logic, activations and casts.

use super::prelude::*;

pub(super) const LINES: Lines = &[
    ("Abs Sign Add Sub Mul Div Less LessOrEqual", NUMBERS, same),
    ("And Or Xor Not", ANY, same),
    ("BitAnd", INTEGERS, |n| n.twin("BitwiseAnd").done()),
    ("BitCast", ANY, |n| n.namesake(&["to"]).since(26).done()),
    ("BitOr", INTEGERS, |n| n.twin("BitwiseOr").done()),
    ("BitXor", INTEGERS, |n| n.twin("BitwiseXor").done()),
    ("Cast", ANY, cast),
    ("Clip", ORDERED, clip),
    ("Equal", &[DType::Bool, DType::U8, DType::I8, DType::I32, DType::I64, DType::F16, DType::F32, DType::F64], same),
    ("Expm1", FLOATS, |n| widened(n, |x| (x * 0.5).tanh() * (x.exp() + 1.0))),
    ("FMod", NUMBERS, |n| n.twin("Mod").with("fmod", true).done()),
    ("Floor Ceil Round", ANY, whole),
    ("Gelu", FLOATS, gelu),
    ("HardSigmoid", FLOATS, |n| activation(n, n.namesake(&["alpha", "beta"]))),
    ("HardSwish Softplus", FLOATS, |n| activation(n, n.namesake(&[]))),
    ("LeakyRelu", FLOATS, |n| activation(n, n.namesake(&["alpha"]))),
    ("Log1p", FLOATS, |n| widened(n, log1p)),
    ("Min Max", ORDERED, same),
    ("Mod", NUMBERS, |n| n.twin("Mod").since_if(n.input(0).dtype().is_float(), 28).done()),
    ("Neg", WIDE, |n| if n.input(0).dtype() == DType::U64 { formula(0.0 - n.input(0)) } else { same(n) }),
    ("Pow", WIDE, same),
    ("Relu", ORDERED, |n| if n.input(0).dtype().is_float() { same(n) } else { n.expansion() }),
    ("ShiftLeft", INTEGERS, |n| shift(n, "LEFT")),
    ("ShiftRight", INTEGERS, |n| shift(n, "RIGHT")),
    ("Silu", FLOATS, |n| formula(n.input(0) * n.input(0).sigmoid())),
    ("Sqrt Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Tanh Sigmoid Erf IsNaN", FLOATS, same),
    ("Where", &[DType::U8, DType::I32, DType::I64, DType::F16, DType::F32, DType::F64, DType::String], same),
];

fn widened<'b>(n: &OurNode<'b>, function: fn(Expr<'b>) -> Expr<'b>) -> Result<Form<'b>> {
    formula(function(n.input(0).widened()).cast(n.input(0).dtype()))
}

/// The logarithm of the rounded sum, corrected by what the rounding lost.
fn log1p(x: Expr<'_>) -> Expr<'_> {
    let (sum, one) = (x + 1.0, x.like(1.0));
    sum.equal(one).select(x, sum.log() * (sum - one).equal(x).select(one, x / (sum - one)))
}

/// ONNX's attributes are `f32`, so `f64` needs the formula.
fn activation<'b>(n: &OurNode<'b>, twin: Twin<'b>) -> Result<Form<'b>> {
    if n.input(0).dtype() == DType::F64 { n.expansion() } else { twin.done() }
}

fn gelu<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    activation(n, n.twin("Gelu").with("approximate", n.op::<Gelu>()?.approximate.then(|| "tanh".to_owned())).since(20))
}

fn whole<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    if n.input(0).dtype().is_int() {
        formula(n.input(0))
    } else {
        in_wider_type(n, FLOATS)?.map_or_else(|| same(n), Ok)
    }
}

fn clip<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let is_scalar = |bound: &Expr| bound.is_absent() || bound.ty().rank() == Some(0);
    if n.inputs[1..].iter().all(is_scalar) { same(n) } else { n.expansion() }
}

/// Opset 28 is the first to say what a count past the width does.
fn shift<'b>(n: &OurNode<'b>, direction: &str) -> Result<Form<'b>> {
    n.twin("BitShift").with("direction", direction.to_owned()).since(28).done()
}

fn cast<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let (x, to) = (n.input(0), n.op::<Cast>()?.to);
    let twin = n.namesake(&["to"]);
    match to {
        _ if x.dtype() == to => formula(x),
        // Runtimes round a float to these, and we truncate.
        _ if to.is_int() && to.bits() < 8 && x.dtype().is_float() => formula(x.cast(DType::I32).cast(to)),
        DType::F8E8M0 => twin.with("saturate", false).with("round_mode", "nearest".to_owned()).done(),
        _ if to.is_float() && to.bits() == 8 => twin.with("saturate", false).done(),
        _ => twin.done(),
    }
}
