//! The `.pb` files of ONNX's test layout, each of which holds one input or output.

use std::path::Path;

use porcini_tensor::{Context, DType, FileBytes, Result, Tensor, error};
use prost::Message;

use super::proto::{ContainerProto, TensorProto};
use super::tensor::TensorReader;
use crate::storage::Storage;

/// The name in a file, if it has one, whatever kind of value it holds.
pub fn value_name(path: &Path) -> Result<Option<String>> {
    let file = FileBytes::open(path).at(|| path.display())?;
    // Neither message decodes as the other, unless it is nameless or empty.
    let of_tensor = decode::<TensorProto>(&file).ok().map(|tensor| tensor.name).filter(|name| !name.is_empty());
    Ok(of_tensor.or_else(|| Some(decode::<ContainerProto>(&file).ok()?.name)).filter(|name| !name.is_empty()))
}

/// The value in a file. The file does not say what kind it is, so `dtype` does.
pub fn read_value(path: &Path, dtype: DType) -> Result<Tensor> {
    let read = |bytes| {
        let file = Storage::new(bytes, Some(path));
        match dtype {
            DType::Map => Err(error!(Unsupported: "maps cannot be read from files")),
            DType::Sequence | DType::Optional => container(&TensorReader::new(&file), &decode(&file.bytes)?, dtype),
            _ => TensorReader::new(&file).dense(&decode(&file.bytes)?),
        }
    };
    FileBytes::open(path).and_then(read).at(|| path.display())
}

fn container(reader: &TensorReader, proto: &ContainerProto, dtype: DType) -> Result<Tensor> {
    let tensors = proto.tensors.iter().map(|tensor| reader.dense(tensor));
    let sequences = proto.sequences.iter().map(|sequence| container(reader, sequence, DType::Sequence));
    let optionals = proto.optionals.iter().map(|optional| container(reader, optional, DType::Optional));
    Tensor::container(dtype, tensors.chain(sequences).chain(optionals).collect::<Result<Vec<_>>>()?)
}

fn decode<M: Message + Default>(file: &FileBytes) -> Result<M> {
    M::decode(file.bytes().clone())
        .map_err(|fault| error!("this file does not hold the value that is expected ({fault})"))
}
