//! ONNX's element types, tensors and declared types.

use std::cell::Cell;

use porcini_ir::{Dim, Type};
use porcini_tensor::{Buffer, Context, DType, Result, Shape, Tensor, TensorWriter, checked_len, ensure, error};

use super::proto::{Dimension, Entry, SparseTensorProto, TensorProto, TensorType, TypeProto};
use crate::bits::{packed_len, unpack};
use crate::storage::Storage;

/// ONNX's number for each element type.
#[rustfmt::skip]
const CODES: &[(i32, DType)] = {
    use DType::*;
    &[
        (1, F32), (2, U8), (3, I8), (4, U16), (5, I16), (6, I32), (7, I64),
        (8, String), (9, Bool), (10, F16), (11, F64), (12, U32), (13, U64), (16, BF16),
        (17, F8E4M3FN), (18, F8E4M3FNUZ), (19, F8E5M2), (20, F8E5M2FNUZ), (21, U4), (22, I4), (23, F4E2M1),
        (24, F8E8M0), (25, U2), (26, I2), (27, F6E2M3), (28, F6E3M2),
    ]
};

/// The element type that ONNX numbers `code`.
pub(super) fn dtype(code: i64) -> Result<DType> {
    let found = CODES.iter().find(|(own, _)| i64::from(*own) == code).map(|&(_, dtype)| dtype);
    found.ok_or_else(|| error!(Unsupported: "ONNX element type {code} is not supported"))
}

/// ONNX's number for an element type. That of a container is 0, which means undefined.
pub(super) fn dtype_code(dtype: DType) -> i32 {
    CODES.iter().find(|(_, own)| *own == dtype).map_or(0, |&(code, _)| code)
}

/// The type that a graph declares for an input or an output.
pub(super) fn declared_type(proto: &TypeProto) -> Result<Type> {
    let holding = |dtype, item| Ok(Type::container(dtype, Dim::Unknown, [&declared_type(item)?]));
    match proto {
        TypeProto { tensor_type: Some(tensor), .. } => tensor_type(tensor),
        TypeProto { sequence_type: Some(sequence), .. } => holding(DType::Sequence, &sequence.elem_type),
        TypeProto { optional_type: Some(optional), .. } => holding(DType::Optional, &optional.elem_type),
        TypeProto { map_type: Some(map), .. } => {
            let values = declared_type(&map.value_type)?.dtype;
            ensure!(!values.is_container(), Unsupported: "a map whose values are of the type {values} is not supported");
            Ok(Type::map(dtype(map.key_type.into())?, values))
        }
        _ => Err(error!(Unsupported: "its type is not a tensor, a sequence, an optional or a map")),
    }
}

fn tensor_type(tensor: &TensorType) -> Result<Type> {
    let dim = |dim: &Dimension| match (dim.dim_value, dim.dim_param.as_str()) {
        (Some(size @ 0..), _) => Dim::Known(size),
        // Converters write these where they have no name, and do not mean that all such sizes are equal.
        (_, "" | "?" | "*" | "-1" | "None") => Dim::Unknown,
        (_, name) => Dim::named(name),
    };
    let dims = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(dim).collect());
    let ty = Type { dims, ..Type::unranked(dtype(tensor.elem_type.into())?) };
    checked_len(ty.dtype, &ty.dims.iter().flatten().map(|dim| dim.size().unwrap_or(1)).collect::<Shape>())?;
    Ok(ty)
}

pub(super) fn text(bytes: &[u8]) -> Result<&str> {
    std::str::from_utf8(bytes).map_err(|_| error!("a string is not UTF-8"))
}

fn shape(dims: &[i64]) -> Result<Shape> {
    let shape: Option<Shape> = dims.iter().map(|&size| size.try_into().ok()).collect();
    shape.ok_or_else(|| error!("the shape {dims:?} has a negative size"))
}

/// Reads the tensors of one file.
pub(super) struct TensorReader<'a> {
    file: &'a Storage,
    /// What sparse tensors have grown to so far.
    sparse_bytes: Cell<usize>,
}

impl<'a> TensorReader<'a> {
    /// Sparse tensors are made dense, so a tiny file could otherwise ask for any amount of memory.
    const MAX_SPARSE_BYTES: usize = 1 << 30;

    pub(super) fn new(file: &'a Storage) -> Self {
        Self { file, sparse_bytes: Cell::new(0) }
    }

    /// A sparse tensor, with its zeros filled in.
    pub(super) fn sparse(&self, proto: &SparseTensorProto) -> Result<Tensor> {
        let (values, indices, shape) = (self.dense(&proto.values)?, self.dense(&proto.indices)?, shape(&proto.dims)?);
        let (dtype, count, most) = (values.dtype(), values.len(), Self::MAX_SPARSE_BYTES);
        let len = checked_len(dtype, &shape)?;
        self.sparse_bytes.set(self.sparse_bytes.get() + len * dtype.size());
        ensure!(self.sparse_bytes.get() <= most, Limit: "with {dtype}{shape:?}, sparse tensors pass the limit of {most} bytes");
        // An index is a position among all the elements, or a row of coordinates.
        let sizes = if indices.rank() == 2 { &shape[..] } else { &[len] };
        ensure!(indices.len() == count * sizes.len(), "{count} values have indices of the shape {:?}", indices.shape());
        let (mut writer, mut next) = (TensorWriter::new(dtype, &shape)?, 0);
        for (value, index) in indices.ints()?.chunks(sizes.len().max(1)).enumerate() {
            let inside = |at: usize, (&i, &size): (&i64, &usize)| ((i as usize) < size).then(|| at * size + i as usize);
            let position = index.iter().zip(sizes).try_fold(0, inside).filter(|&position| position >= next);
            let position =
                position.ok_or_else(|| error!("the index {index:?} is out of order, or outside {shape:?}"))?;
            writer.skip(position - next);
            writer.push(&values, value, 1);
            next = position + 1;
        }
        Ok(writer.finish())
    }

    /// Raw and external data are shared, not copied, unless several elements share a byte.
    pub(super) fn dense(&self, proto: &TensorProto) -> Result<Tensor> {
        let (dtype, shape) = (dtype(proto.data_type.into())?, shape(&proto.dims)?);
        let len = checked_len(dtype, &shape)?;
        if dtype == DType::String {
            let strings = proto.string_data.iter().map(|bytes| text(bytes));
            return Tensor::from_strings(&shape, strings.collect::<Result<Vec<_>>>()?);
        }
        // Only the 6-bit types are packed in raw data and not in their typed field.
        let is_raw = proto.is_external || !proto.raw_data.is_empty();
        if dtype == DType::Bool || dtype.bits() >= 8 || (dtype.bits() == 6 && !is_raw) {
            return self.stored(proto, dtype, &shape);
        }
        let packed = self.stored(proto, DType::U8, &[packed_len(dtype, len)]);
        unpack(packed.at(|| format!("the packed bytes of {dtype}{shape:?}"))?.bytes(), dtype, &shape)
    }

    fn stored(&self, proto: &TensorProto, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        if proto.is_external {
            return self.external(&proto.external_data, dtype, shape);
        }
        if !proto.raw_data.is_empty() {
            return self.file.bytes.tensor(dtype, shape, proto.raw_data.clone());
        }
        // Each typed field holds an element's bits in the low bytes of a word that may be wider.
        let (words, word_size): (&[u8], usize) = match dtype {
            DType::F32 => (bytemuck::cast_slice(&proto.float_data), 4),
            DType::F64 => (bytemuck::cast_slice(&proto.double_data), 8),
            DType::I64 => (bytemuck::cast_slice(&proto.int64_data), 8),
            DType::U32 | DType::U64 => (bytemuck::cast_slice(&proto.uint64_data), 8),
            _ => (bytemuck::cast_slice(&proto.int32_data), 4),
        };
        let mut buffer = Buffer::zeroed(words.len() / word_size * dtype.size())?;
        for (element, word) in buffer.chunks_exact_mut(dtype.size()).zip(words.chunks_exact(word_size)) {
            element.copy_from_slice(&word[..dtype.size()]);
        }
        Tensor::from_buffer(dtype, shape, buffer)
    }

    /// A tensor in another file, at the place that these entries give.
    fn external(&self, entries: &[Entry], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let size = checked_len(dtype, shape)? * dtype.size();
        let entry = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let number = |key: &str, default: usize| {
            entry(key).map_or(Ok(default), |text| text.parse().map_err(|_| error!("its external {key} is {text:?}")))
        };
        let location = entry("location").ok_or_else(|| error!("its external data has no location"))?;
        let (offset, length) = (number("offset", 0)?, number("length", size)?);
        ensure!(length == size, "it needs {size} bytes, but its external length is {length}");
        let (file, bytes) = self.file.external(location, offset, size)?;
        file.tensor(dtype, shape, bytes)
    }
}
