//! Our operators take any element type that makes sense, and ONNX's take few. The rest go through a wider one.

use porcini_tensor::DType::*;

use super::prelude::*;

/// The element types that an operator both has in the standard and runs in ONNX Runtime, narrowest first. Where the
/// standard has `f64` and ONNX Runtime does not, it is listed, since nothing else would keep the precision.
pub(super) type Types = &'static [DType];

/// The line sees to the types itself.
pub(super) const ANY: Types = &[];
pub(super) const FLOATS: Types = &[F16, F32, F64];
pub(super) const WIDE: Types = &[I32, I64, F16, F32, F64];
pub(super) const ORDERED: Types = &[U8, I8, I32, I64, F16, F32, F64];
pub(super) const INTEGERS: Types = &[U8, I8, U16, I16, U32, I32, U64, I64];
pub(super) const NUMBERS: Types = &[U8, I8, U16, I16, U32, I32, U64, I64, F16, F32, F64];
pub(super) const MOVABLE: Types = &[Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64, String];

/// Whether every value of `narrow` is one of `wide`, and arithmetic in that is at least as fine as ours.
fn holds(wide: DType, narrow: DType) -> bool {
    match (wide.int_range(), narrow.int_range()) {
        (Some(wide), Some(narrow)) => wide.contains(narrow.start()) && wide.contains(narrow.end()),
        (None, Some(_)) => wide == F64 || (wide == F32 && narrow.bits() <= 16),
        (None, None) => wide == F32 && narrow.is_float(),
        (Some(_), None) => false,
    }
}

/// The node between casts, if its twin does not take its element type but does take a wider one.
pub(super) fn in_wider_type<'b>(n: &OurNode<'b>, types: Types) -> Result<Option<Form<'b>>> {
    let first = usize::from(*n.node.op == *Where::NAME);
    let dtype = n.input(first).dtype();
    if types.is_empty() || types.contains(&dtype) {
        return Ok(None);
    }
    ensure!(!dtype.is_container(), Unsupported: "its twin takes no {dtype}");
    // A float would round what is too wide for every listed integer. The standard allows that type as it is.
    let has_integers = types.contains(&I32) && dtype.is_int();
    let suits = |&&wide: &&DType| holds(wide, dtype) && (wide.is_int() || !has_integers);
    let Some(&wide) = types.iter().find(suits) else { return Ok(None) };
    let widen = |(index, &x): (usize, &Expr<'b>)| if index >= first && x.dtype() == dtype { x.cast(wide) } else { x };
    let results = n.b.reapply(&n.node, &Vec::from_iter(n.inputs.iter().enumerate().map(widen)));
    let narrowed = results.into_iter().zip(&n.node.outputs).map(|(y, &own)| y.cast(n.b.expr(own).dtype()));
    Ok(Some(Form::Formula(narrowed.collect())))
}
