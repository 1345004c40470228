//! Tensors, types and attributes as ONNX's messages.

use std::borrow::Cow;

use porcini_ir::{Attr, Dim, Symbol, Type};
use porcini_tensor::{DType, Result, Tensor, bail};

use crate::bits;
use crate::onnx::proto::*;
use crate::onnx::tensor::dtype_code;

/// The first opset in which a cast, and the operators that only pass a value on, take an element type.
pub(super) fn first_opset(dtype: DType) -> i64 {
    match dtype {
        DType::F8E4M3FN | DType::F8E4M3FNUZ | DType::F8E5M2 | DType::F8E5M2FNUZ | DType::I4 | DType::U4 => 21,
        DType::F4E2M1 => 23,
        DType::F8E8M0 => 24,
        DType::I2 | DType::U2 => 25,
        DType::F6E2M3 | DType::F6E3M2 => 28,
        _ => super::LEAST_OPSET,
    }
}

/// The length of [`raw_bytes`].
pub(super) fn raw_len(tensor: &Tensor) -> usize {
    bits::packed_len(tensor.dtype(), tensor.len())
}

/// The elements as ONNX stores them: truth is 1, and those under a byte are a stream of bits.
pub(super) fn raw_bytes(tensor: &Tensor) -> Cow<'_, [u8]> {
    match tensor.dtype() {
        DType::Bool => tensor.read_once().iter().map(|&byte| byte.min(1)).collect(),
        dtype if bits::is_packed(dtype) => bits::pack(tensor).into(),
        _ => tensor.read_once(),
    }
}

/// A tensor without its elements.
pub(super) fn tensor_header(name: &str, tensor: &Tensor) -> TensorProto {
    let dims = tensor.shape().iter().map(|&size| size as i64).collect();
    TensorProto { name: name.to_owned(), dims, data_type: dtype_code(tensor.dtype()), ..TensorProto::default() }
}

pub(super) fn tensor_proto(name: &str, tensor: &Tensor) -> Result<TensorProto> {
    let mut proto = tensor_header(name, tensor);
    match tensor.dtype() {
        DType::String => proto.string_data = tensor.strings()?.into_iter().map(|x| x.to_owned().into()).collect(),
        dtype if dtype.is_container() => bail!(Unsupported: "ONNX has no constant {dtype}"),
        _ => proto.raw_data = raw_bytes(tensor).into_owned().into(),
    }
    Ok(proto)
}

fn dimension(dim: &Dim) -> Dimension {
    let mut is_named = matches!(dim, Dim::Expr(_));
    dim.for_each_symbol(&mut |symbol| is_named &= matches!(symbol, Symbol::Named(_)));
    Dimension { dim_value: dim.known(), dim_param: if is_named { dim.label() } else { String::new() } }
}

pub(super) fn type_proto(ty: &Type) -> TypeProto {
    // A container that is always empty says nothing of its items, and any type serves.
    let any = Type::unranked(DType::F32);
    let item = |index: usize| ty.items.as_ref().and_then(|items| items.get(index)).unwrap_or(&any);
    let holding = || Some(Box::new(ItemType { elem_type: type_proto(item(0)) }));
    let mut proto = TypeProto::default();
    match ty.dtype {
        DType::Sequence => proto.sequence_type = holding(),
        DType::Optional => proto.optional_type = holding(),
        DType::Map => {
            let value_type = type_proto(&Type::unranked(item(1).dtype));
            proto.map_type = Some(Box::new(MapType { key_type: dtype_code(item(0).dtype), value_type }));
        }
        dtype => {
            let shape = ty.dims.as_ref().map(|dims| ShapeProto { dim: dims.iter().map(dimension).collect() });
            proto.tensor_type = Some(TensorType { elem_type: dtype_code(dtype), shape });
        }
    }
    proto
}

/// An attribute with no value yet.
pub(super) fn blank_attribute(name: &str, r#type: i32) -> AttributeProto {
    AttributeProto { name: name.to_owned(), r#type, ..AttributeProto::default() }
}

pub(super) fn attribute(name: &str, attr: &Attr) -> Result<AttributeProto> {
    use attribute_type::*;
    let blank = |r#type| blank_attribute(name, r#type);
    Ok(match attr {
        Attr::Bool(x) => AttributeProto { i: Some((*x).into()), ..blank(INT) },
        Attr::Int(x) => AttributeProto { i: Some(*x), ..blank(INT) },
        Attr::DType(x) => AttributeProto { i: Some(dtype_code(*x).into()), ..blank(INT) },
        Attr::Float(x) => AttributeProto { f: Some(*x as f32), ..blank(FLOAT) },
        Attr::Text(x) => AttributeProto { s: Some(x.clone().into()), ..blank(STRING) },
        Attr::Ints(x) => AttributeProto { ints: x.clone(), ..blank(INTS) },
        Attr::Floats(x) => AttributeProto { floats: x.iter().map(|&x| x as f32).collect(), ..blank(FLOATS) },
        Attr::Texts(x) => AttributeProto { strings: x.iter().map(|x| x.clone().into()).collect(), ..blank(STRINGS) },
        Attr::Tensor(x) => AttributeProto { t: Some(Box::new(tensor_proto("", x)?)), ..blank(TENSOR) },
        Attr::Dims(x) => match x.iter().map(Dim::known).collect() {
            Some(ints) => AttributeProto { ints, ..blank(INTS) },
            None => bail!(Unsupported: "ONNX has no attribute for the symbolic sizes of `{name}`"),
        },
    })
}
