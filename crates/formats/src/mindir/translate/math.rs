//! Element-wise arithmetic, on tensors and on Python's numbers, and matrix products.

use std::f64::consts::{LN_2, LN_10};

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("ACos AcosExt", |n| n.unary(Acos {})),
    ("Abs", |n| n.unary(Abs {})),
    ("Acosh AcoshExt", |n| n.unary(Acosh {})),
    ("Add TensorAdd ScalarAdd scalar_add", |n| n.binary(Add {})),
    ("AddExt AddScalar InplaceAddExt InplaceAddsExt", |n| one(n.promoted(0, "") + scaled(n, n.promoted(1, ""), 2))),
    ("AddN AccumulateNV2", |n| Ok(n.tensors()?.into_iter().reduce(|a, b| a + b).into_iter().collect())),
    ("Addcdiv AddcdivExt", |n| one(n.promoted(0, "") + scaled(n, n.promoted(1, "") / n.promoted(2, ""), 3))),
    ("Addcmul AddcmulExt", |n| one(n.promoted(0, "") + scaled(n, n.promoted(1, "") * n.promoted(2, ""), 3))),
    ("Addmm Addmv Baddbmm", |n| one(scaled(n, n.input(1).matmul(n.input(2)), 4) + scaled(n, n.x(), 3))),
    ("Asin AsinExt", |n| n.unary(Asin {})),
    ("Asinh AsinhExt", |n| n.unary(Asinh {})),
    ("Atan AtanExt", |n| n.unary(Atan {})),
    ("Atan2 Atan2Ext", |n| one(atan2(n.promoted(0, "").widened(), n.promoted(1, "").widened()))),
    ("Atanh", |n| n.unary(Atanh {})),
    ("BitwiseAnd BitwiseAndScalar BitwiseAndTensor", |n| bitwise(n, BitAnd {}, And {})),
    ("BitwiseOr BitwiseOrScalar BitwiseOrTensor", |n| bitwise(n, BitOr {}, Or {})),
    ("BitwiseXor BitwiseXorScalar BitwiseXorTensor", |n| bitwise(n, BitXor {}, Xor {})),
    ("Cdist", distances),
    ("Ceil", |n| whole(n, Expr::ceil)),
    ("ClampScalar ClampTensor ClipByValue Hardtanh InplaceClampScalar InplaceClampTensor InplaceHardtanh", clip),
    ("Cos", |n| n.unary(Cos {})),
    ("Cosh", |n| n.unary(Cosh {})),
    ("Div Divs RealDiv ScalarDiv scalar_div InplaceDiv InplaceDivs", |n| n.binary(Div {})),
    ("DivMod DivMods", |n| divide(n, n.choice(2, "rounding_mode", &["", "trunc", "floor"], "")?)),
    ("DivNoNan", |n| unless_zero(n.alike(), 1, |a, b| a / b)),
    ("Einsum", |n| one(einsum(&n.get::<String>(NO_INPUT, "equation")?, &n.tensors()?)?)),
    ("Equal EqScalar ScalarEq scalar_eq", |n| compare(n, |a, b| a.equal(b))),
    ("Erf", |n| n.unary(Erf {})),
    ("Erfc", |n| one(1.0 - n.x().cast(DType::F64).erf())),
    ("Exp", |n| n.unary(Exp {})),
    ("Exp2", |n| n.formula(|x| x.like(2.0).pow(x))),
    ("Expm1", |n| n.unary(Expm1 {})),
    ("Floor", |n| whole(n, Expr::floor)),
    ("FloorDiv FloorDivScalar ScalarFloorDiv ScalarFloordiv scalar_floordiv", |n| divide(n, "floor")),
    ("FloorMod RemainderTensorScalar RemainderTensorTensor RemainderScalarTensor ScalarMod", |n| n.binary(Mod {})),
    ("Greater GreaterScalar ScalarGt scalar_gt", |n| compare(n, |a, b| b.less(a))),
    ("GreaterEqual GreaterEqualScalar ScalarGe scalar_ge", |n| compare(n, |a, b| b.less_or_equal(a))),
    ("IsClose", is_close),
    ("IsFinite", |n| one(magnitude(n).less(magnitude(n).like(f64::INFINITY)))),
    ("IsInf", |n| one(magnitude(n).equal(magnitude(n).like(f64::INFINITY)))),
    ("IsNan", |n| one(magnitude(n).is_nan())),
    ("Lerp LerpScalar", |n| one(n.x() + (n.promoted(1, "") - n.x()) * n.promoted(2, ""))),
    ("Less LessScalar ScalarLt scalar_lt", |n| compare(n, |a, b| a.less(b))),
    ("LessEqual LessEqualScalar ScalarLe scalar_le", |n| compare(n, |a, b| a.less_or_equal(b))),
    ("Log ScalarLog", |n| n.unary(Log {})),
    ("Log10", |n| n.formula(|x| x.log() / LN_10)),
    ("Log1p", |n| n.unary(Log1p {})),
    ("Log2", |n| n.formula(|x| x.log() / LN_2)),
    ("LogicalAnd bool_and", |n| n.binary(And {})),
    ("LogicalNot BoolNot bool_not", |n| n.unary(Not {})),
    ("LogicalOr bool_or", |n| n.binary(Or {})),
    ("LogicalXor", |n| n.binary(Xor {})),
    ("Logit", logit),
    ("MatMul BatchMatMul", |n| {
        n.binary(MatMul { transpose_a: n.flag(2, "transpose_a")?, transpose_b: n.flag(3, "transpose_b")? })
    }),
    ("MatMulExt BatchMatMulExt Mm Mv Dot", |n| n.binary(MatMul { transpose_a: false, transpose_b: false })),
    ("Maximum ScalarMax", |n| n.binary(Max {})),
    ("Minimum ScalarMin", |n| n.binary(Min {})),
    ("Mod TruncateMod FmodScalar FmodTensor", |n| n.binary(FMod {})),
    ("Mul Muls ScalarMul scalar_mul InplaceMul InplaceMuls", |n| bitwise(n, Mul {}, And {})),
    ("NanToNum", replace_non_finite),
    ("Neg ScalarUsub scalar_usub", |n| n.unary(Neg {})),
    ("NotEqual NeScalar ScalarNe scalar_ne", |n| compare(n, |a, b| !a.equal(b))),
    ("Outer Ger", |n| one(n.promoted(0, "").unsqueeze(&[1]) * n.promoted(1, ""))),
    ("Pow PowScalarTensor PowTensorScalar ScalarPow", |n| n.binary(Pow {})),
    ("Reciprocal Inv", |n| n.formula(|x| 1.0 / x)),
    ("Round Rint", round),
    ("Rsqrt", |n| n.formula(|x| 1.0 / x.sqrt())),
    ("Select SelectV2", |n| one(n.x().cast(DType::Bool).select(n.promoted(1, ""), n.promoted(2, "")))),
    ("Sign", |n| n.unary(Sign {})),
    ("Sin", |n| n.unary(Sin {})),
    ("Sinh", |n| n.unary(Sinh {})),
    ("Sqrt", |n| n.unary(Sqrt {})),
    ("Square", |n| n.formula(square)),
    ("SquaredDifference", |n| one(square(n.promoted(0, "") - n.promoted(1, "")))),
    ("Sub ScalarSub scalar_sub", |n| n.binary(Sub {})),
    ("SubExt SubScalar InplaceSubExt InplaceSubScalar", |n| one(n.promoted(0, "") - scaled(n, n.promoted(1, ""), 2))),
    ("Tan", |n| n.unary(Tan {})),
    ("Tanh InplaceTanh", |n| n.unary(Tanh {})),
    ("Trunc", |n| whole(n, truncated)),
    ("TruncateDiv", |n| divide(n, "trunc")),
    ("Xdivy", |n| unless_zero(n.alike(), 0, |a, b| a / b)),
    ("Xlogy", |n| unless_zero(n.alike(), 0, |a, b| a * b.log())),
];

/// `x` times the operand at `index`, with no node if that is one or left out.
fn scaled<'b>(n: &MindNode<'b>, x: Expr<'b>, index: usize) -> Expr<'b> {
    if matches!(n.get_or(index, "", 1.0), Ok(1.0)) { x } else { x * n.promoted(index, "") }
}

fn bitwise<'b>(n: &MindNode<'b>, on_numbers: impl Op, on_booleans: impl Op) -> Result<Exprs<'b>> {
    if n.dtype() == DType::Bool { n.binary(on_booleans) } else { n.binary(on_numbers) }
}

/// Compares in the wider kind of type. Within a kind, a tensor's type wins over a lone number's.
fn compare<'b>(n: &MindNode<'b>, compare: impl Fn(Expr<'b>, Expr<'b>) -> Expr<'b>) -> Result<Exprs<'b>> {
    let standing = |x: &Expr| {
        let (ty, dtype) = (x.ty(), x.dtype());
        (dtype.is_float(), dtype.is_int(), dtype.is_float() && ty.rank() != Some(0), dtype.size())
    };
    let [a, b] = n.first();
    let dtype = std::cmp::max_by_key(a, b, standing).dtype();
    one(compare(a.cast(dtype), b.cast(dtype)))
}

fn magnitude<'b>(n: &MindNode<'b>) -> Expr<'b> {
    if n.x().dtype().is_float() { n.x().widened() } else { n.x().cast(DType::F32) }.abs()
}

/// A rounding, which integers do not need.
fn whole<'b>(n: &MindNode<'b>, round: impl Fn(Expr<'b>) -> Expr<'b>) -> Result<Exprs<'b>> {
    one(if n.x().dtype().is_float() { round(n.x()) } else { n.x() })
}

fn truncated(x: Expr<'_>) -> Expr<'_> {
    x.less(x.like(0.0)).select(x.ceil(), x.floor())
}

fn round<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let scale = 10f64.powf(n.get_or(1, "decimals", 0.0)?);
    whole(n, |x| if scale == 1.0 { x.round() } else { (x * scale).round() / scale })
}

fn divide<'b>(n: &MindNode<'b>, rounding: &str) -> Result<Exprs<'b>> {
    let [a, b] = n.alike();
    one(match rounding {
        "floor" => floor_div(a, b),
        "trunc" if a.dtype().is_float() => truncated(a / b),
        _ => a / b,
    })
}

/// Zero where the operand at `index` is. The formula is not given such places, where its gradient would be NaN.
fn unless_zero<'b>(
    [a, b]: [Expr<'b>; 2],
    index: usize,
    formula: impl Fn(Expr<'b>, Expr<'b>) -> Expr<'b>,
) -> Result<Exprs<'b>> {
    let is_zero = [a, b][index].equal(a.like(0.0));
    one(is_zero.select(a.like(0.0), formula(a, is_zero.select(b.like(1.0), b))))
}

fn clip<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let [x, low, high] = n.alike();
    if [low, high].iter().all(|bound| bound.is_absent() || bound.ty().rank() == Some(0)) {
        return one(x.apply_with(Clip {}, &[low, high]));
    }
    let raised = low.given().map_or(x, |low| x.max(low));
    one(high.given().map_or(raised, |high| raised.min(high)))
}

fn logit<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let margin = n.get_or(1, "eps", -1.0)?;
    n.formula(|x| {
        let x = if margin < 0.0 { x } else { clamp(x, margin, 1.0 - margin) };
        (x / (1.0 - x)).log()
    })
}

fn is_close<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let [a, b] = n.first().map(|x| x.cast(DType::F64));
    let (gap, allowed) = ((a - b).abs(), b.abs() * n.get::<f64>(2, "rtol")? + n.get::<f64>(3, "atol")?);
    let is_close = gap.less_or_equal(allowed).and(gap.less(gap.like(f64::INFINITY))).or(a.equal(b));
    one(if n.flag(4, "equal_nan")? { is_close.or(a.is_nan().and(b.is_nan())) } else { is_close })
}

fn replace_non_finite<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let (x, largest) = (n.x(), n.dtype().largest().unwrap_or(f64::MAX));
    let replaced = |y, infinity, with| x.equal(x.like(infinity)).select(x.like(with), y);
    let y = x.is_nan().select(x.like(n.get_or(1, "nan", 0.0)?), x);
    let y = replaced(y, f64::INFINITY, n.get_or(2, "posinf", largest)?);
    one(replaced(y, f64::NEG_INFINITY, n.get_or(3, "neginf", -largest)?))
}

fn distances<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let gaps = n.x().unsqueeze(&[-2]) - n.input(1).unsqueeze(&[-3]);
    super::reduce::norm(gaps, n.get_or(2, "p", 2.0)?, Over { axes: n.b.ints(&[-1]), keep_dims: false })
}
