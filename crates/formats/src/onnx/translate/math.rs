//! Element-wise arithmetic and matrix products.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("Abs", |n| n.apply(Abs {})),
    ("Acos", |n| n.apply(Acos {})),
    ("Acosh", |n| n.apply(Acosh {})),
    ("Add", |n| n.apply(Add {})),
    ("And", |n| n.apply(And {})),
    ("Asin", |n| n.apply(Asin {})),
    ("Asinh", |n| n.apply(Asinh {})),
    ("Atan", |n| n.apply(Atan {})),
    ("Atanh", |n| n.apply(Atanh {})),
    ("Ceil", |n| n.apply(Ceil {})),
    ("Cos", |n| n.apply(Cos {})),
    ("Cosh", |n| n.apply(Cosh {})),
    ("Det", |n| n.apply(Det {})),
    ("Div", |n| n.apply(Div {})),
    ("Einsum", |n| one(einsum(&n.attr::<String>("equation")?, n.inputs())?)),
    ("Equal", |n| if n.input(0).dtype() == DType::String { n.apply(StringEqual {}) } else { n.apply(Equal {}) }),
    ("Erf", |n| n.apply(Erf {})),
    ("Exp", |n| n.apply(Exp {})),
    ("Expm1", |n| n.apply(Expm1 {})),
    ("Floor", |n| n.apply(Floor {})),
    ("Gemm", gemm),
    ("Greater", |n| one(n.input(1).less(n.input(0)))),
    ("GreaterOrEqual", |n| one(n.input(1).less_or_equal(n.input(0)))),
    ("GroupedMatMul", grouped_matmul),
    ("IsInf", is_inf),
    ("IsNaN", |n| n.apply(IsNaN {})),
    ("Less", |n| n.apply(Less {})),
    ("LessOrEqual", |n| n.apply(LessOrEqual {})),
    ("Log", |n| n.apply(Log {})),
    ("Log1p", |n| n.apply(Log1p {})),
    ("MatMul", |n| n.apply(MatMul { transpose_a: false, transpose_b: false })),
    ("Max", |n| one(fold(n, Expr::max))),
    ("Mean", |n| one(fold(n, |a, b| a + b) / n.inputs().len() as f64)),
    ("Min", |n| one(fold(n, Expr::min))),
    ("Mod", |n| if n.attr_or("fmod", false)? { n.apply(FMod {}) } else { n.apply(Mod {}) }),
    ("Mul", |n| n.apply(Mul {})),
    ("Neg", |n| n.apply(Neg {})),
    ("Not", |n| n.apply(Not {})),
    ("Or", |n| n.apply(Or {})),
    ("Pow", pow),
    ("Reciprocal", |n| one(1.0 / n.input(0))),
    ("Round", |n| n.apply(Round {})),
    ("Sign", |n| n.apply(Sign {})),
    ("Sin", |n| n.apply(Sin {})),
    ("Sinh", |n| n.apply(Sinh {})),
    ("Sqrt", |n| n.apply(Sqrt {})),
    ("Sub", |n| n.apply(Sub {})),
    ("Sum", |n| one(fold(n, |a, b| a + b))),
    ("Tan", |n| n.apply(Tan {})),
    ("Tanh", |n| n.apply(Tanh {})),
    ("Where", |n| n.apply(Where {})),
    ("Xor", |n| n.apply(Xor {})),
];

fn fold<'b>(n: &OnnxNode<'b>, combine: impl Fn(Expr<'b>, Expr<'b>) -> Expr<'b>) -> Expr<'b> {
    let first = n.input(0);
    n.inputs().iter().skip(1).copied().fold(first, combine)
}

/// The power is taken in a type that holds both operands, and the result has the base's type.
fn pow<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [base, exponent] = n.first();
    let fits_f32 = |x: Expr| x.dtype().is_float() && x.dtype() != DType::F64;
    let is_small_int = exponent.known_int().is_some_and(|power| power.unsigned_abs() <= 1 << f32::MANTISSA_DIGITS);
    let working = match (base.dtype(), exponent.dtype()) {
        (own, other) if own == other => own,
        (own, other) if own.is_int() && other.is_int() => DType::I64,
        _ if fits_f32(base) && (fits_f32(exponent) || is_small_int) => DType::F32,
        _ => DType::F64,
    };
    one(base.cast(working).pow(exponent.cast(working)).cast(base.dtype()))
}

fn is_inf<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let x = n.input(0).widened();
    // Nothing equals NaN.
    let sought = |name, infinity| n.attr_or(name, true).map(|is_on| x.like(if is_on { infinity } else { f64::NAN }));
    one(x.equal(sought("detect_positive", f64::INFINITY)?).or(x.equal(sought("detect_negative", f64::NEG_INFINITY)?)))
}

pub(super) fn gemm<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [a, b, c] = n.first();
    let (a, b) = (if n.opset >= 29 { a } else { with_rank(a, 2)? }, with_rank(b, 2)?);
    let scaled = |x: Expr<'b>, factor: f64| match factor {
        1.0 => x,
        _ if x.dtype().is_float() => x * factor,
        _ => (x.cast(DType::F64) * factor).cast(x.dtype()),
    };
    let op = MatMul { transpose_a: n.flag("transA")?, transpose_b: n.flag("transB")? };
    let (product, beta) = (scaled(a.apply_with(op, &[b]), n.attr_or("alpha", 1.0)?), n.attr_or("beta", 1.0)?);
    one(if c.is_absent() || beta == 0.0 { product } else { product + scaled(c, beta) })
}

/// One product for each group, of the rows that chose it.
fn grouped_matmul<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [x, weights, groups, bias] = n.first();
    let (x, weights, groups) = (with_rank(x, 2)?, with_rank(weights, 3)?, with_rank(groups, 2)?.cast(DType::I64));
    let transpose_b = n.flag("transB")?;
    let shape = Expr::concat(n.b, 0, &[x.size(0), groups.size(1), weights.size(if transpose_b { 1 } else { 2 })]);
    let start = bias.given().map_or(x.like(0.0), |bias| bias.gather(0, groups)).expand(shape);
    let results = repeat(weights.size(0), start, [x, weights, groups], |group, y, [x, weights, groups]| {
        let places = groups.equal(group).apply(NonZero {});
        let op = MatMul { transpose_a: false, transpose_b };
        let products = x.gather(0, places.at(0, 0)).apply_with(op, &[weights.gather(0, group)]);
        [y.apply_with(ScatterND { merge: Merge::Add }, &[places.transpose([1, 0]), products])].into_iter().collect()
    })?;
    all(results.into_iter().map(|y| y.reshape(&[shape])))
}
