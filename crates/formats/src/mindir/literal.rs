//! Tensors, types and attributes as both encodings write them.

use bytes::Bytes;
use porcini_ir::{Dim, Type};
use porcini_tensor::{DType, Result, Shape, Tensor, bail, checked_len, ensure, error};

use super::proto::{AttributeProto, TensorProto, kind};
use super::value::Value;
use crate::storage::Storage;

/// Each element type, with its number in a tensor and its number as an operand, which MindSpore calls a `TypeId`.
const DTYPES: [(DType, i32, i64); 14] = [
    (DType::F32, 1, 43),
    (DType::U8, 2, 37),
    (DType::I8, 3, 32),
    (DType::U16, 4, 38),
    (DType::I16, 5, 33),
    (DType::I32, 6, 34),
    (DType::I64, 7, 35),
    (DType::Bool, 9, 30),
    (DType::F16, 10, 42),
    (DType::F64, 11, 44),
    (DType::U32, 12, 39),
    (DType::U64, 13, 40),
    (DType::BF16, 16, 45),
    (DType::F64, 17, 44),
];

pub(super) fn dtype(number: i32) -> Result<DType> {
    let known = DTYPES.iter().find(|it| it.1 == number).map(|it| it.0);
    known.ok_or_else(|| error!(Unsupported: "the element type numbered {number} is not supported"))
}

pub(super) fn dtype_with_id(id: i64) -> Result<DType> {
    let known = DTYPES.iter().find(|it| it.2 == id).map(|it| it.0);
    known.ok_or_else(|| error!(Unsupported: "the element type with the TypeId {id} is not supported"))
}

/// A size of -1 is unknown, and the shape `[-2]` is one of unknown rank.
pub(super) fn declared_type(proto: &TensorProto) -> Result<Type> {
    let dim = |&size: &i64| if size < 0 { Dim::Unknown } else { size.into() };
    let dims = (proto.dims != [-2]).then(|| proto.dims.iter().map(dim).collect());
    let ty = Type { dims, ..Type::unranked(dtype(proto.data_type)?) };
    checked_len(ty.dtype, &ty.dims.iter().flatten().map(|dim| dim.size().unwrap_or(1)).collect::<Shape>())?;
    Ok(ty)
}

/// The types of the tensors and numbers that an inferred result is made of.
pub(super) fn recorded_types(proto: &AttributeProto) -> Vec<Option<Type>> {
    let own = proto.tensors.iter().map(|tensor| match proto.r#type {
        kind::SCALAR => dtype(tensor.data_type).ok().map(|dtype| Type::fixed(dtype, &[])),
        _ => declared_type(tensor).ok(),
    });
    own.chain(proto.values.iter().flat_map(recorded_types)).collect()
}

/// The elements stay where they are in the model's file, or in one beside it.
pub(super) fn tensor(file: &Storage, proto: &TensorProto) -> Result<Tensor> {
    let is_plain = proto.compression_type == 0 && proto.quant_params.is_empty();
    ensure!(is_plain, Unsupported: "it is quantised or compressed; use the model from before that step");
    let shape: Option<Shape> = proto.dims.iter().map(|&size| size.try_into().ok()).collect();
    let shape = shape.ok_or_else(|| error!("the shape {:?} has a negative size", proto.dims))?;
    let dtype = dtype(proto.data_type)?;
    let size = checked_len(dtype, &shape)? * dtype.size();
    let (holder, bytes) = match &proto.external_data {
        Some(at) => file.external(&at.location, at.offset.try_into().unwrap_or(usize::MAX), size)?,
        None => (file.bytes.clone(), proto.raw_data.clone().unwrap_or_default()),
    };
    holder.tensor(dtype, &shape, bytes)
}

pub(super) fn attribute(file: &Storage, proto: &AttributeProto) -> Result<Value> {
    let (prefix, layout) = proto.ref_attr_name.split_once(':').unwrap_or((&proto.ref_attr_name, ""));
    match (prefix, proto.r#type, proto.tensors.first()) {
        ("none", ..) | (_, kind::NONE, _) => Ok(Value::None),
        ("Monad", ..) | (_, kind::UMONAD | kind::IOMONAD, _) => Ok(Value::Monad),
        ("scalar", ..) if layout.contains('[') && proto.values.is_empty() => bracketed(proto, layout),
        (_, kind::TUPLE | kind::LIST, _) => {
            Value::tuple(proto.values.iter().map(|item| attribute(file, item)).collect::<Result<Vec<_>>>()?)
        }
        (_, kind::TENSOR | kind::TENSORS, Some(only)) => match prefix == "type" || only.raw_data.is_none() {
            true if only.dims.is_empty() => dtype(only.data_type).map(Value::DType),
            _ => tensor(file, only).map(Value::Constant),
        },
        (_, 1..=16, _) => scalar(proto, 0),
        (_, other, _) => bail!(Unsupported: "values of the kind numbered {other} are not supported"),
    }
}

/// A scalar has a field of its own, but an element of a sequence uses the repeated one.
fn scalar(proto: &AttributeProto, index: usize) -> Result<Value> {
    let text = |bytes: &Bytes| Value::Text(String::from_utf8_lossy(bytes).into());
    if proto.r#type == kind::STRING {
        return Ok(text(proto.strings.get(index).unwrap_or(&proto.s)));
    }
    Ok(Value::Constant(match dtype(proto.r#type)? {
        DType::F64 => Tensor::new(&[], &[*proto.doubles.get(index).unwrap_or(&proto.d)])?,
        dtype if dtype.is_float() => Tensor::new(&[], &[*proto.floats.get(index).unwrap_or(&proto.f)])?,
        dtype => Tensor::scalar(dtype, i128::from(*proto.ints.get(index).unwrap_or(&proto.i)))?,
    }))
}

/// A 1.x sequence, whose nesting is spelled as in `Tuple[value1,List[value2,],],`.
fn bracketed(proto: &AttributeProto, layout: &str) -> Result<Value> {
    let (mut open, mut count) = (vec![Vec::new()], 0);
    let damaged = || error!("the layout {layout:?} does not fit its values");
    for token in layout.split_inclusive(['[', ']', ',']).filter(|token| *token != ",") {
        if token.ends_with('[') {
            open.push(Vec::new());
            continue;
        }
        if token != "]" {
            open.last_mut().ok_or_else(damaged)?.push(scalar(proto, count)?);
            count += 1;
        }
        if token.ends_with(']') {
            let closed = Value::tuple(open.pop().ok_or_else(damaged)?)?;
            open.last_mut().ok_or_else(damaged)?.push(closed);
        }
    }
    let held = proto.ints.len() + proto.floats.len() + proto.doubles.len() + proto.strings.len();
    open.pop().filter(|_| open.is_empty() && count == held).and_then(|mut top| top.pop()).ok_or_else(damaged)
}
