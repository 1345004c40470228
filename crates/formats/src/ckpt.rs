//! MindSpore's `.ckpt` files: named tensors, in a run of protobuf messages.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use bytes::Bytes;
use porcini_ir::Name;
use porcini_tensor::{Context, DType, FileBytes, Result, Shape, Tensor, ensure, error};
use prost::Message;

use crate::replace::replace_file;
use crate::{Key, encrypted};

/// MindSpore cuts a larger tensor into consecutive entries of one name.
const MAX_PIECE_LEN: usize = 512 << 20;

const DTYPES: [(DType, &str); 13] = [
    (DType::Bool, "Bool"),
    (DType::I8, "Int8"),
    (DType::I16, "Int16"),
    (DType::I32, "Int32"),
    (DType::I64, "Int64"),
    (DType::U8, "UInt8"),
    (DType::U16, "UInt16"),
    (DType::U32, "UInt32"),
    (DType::U64, "UInt64"),
    (DType::F16, "Float16"),
    (DType::BF16, "BFloat16"),
    (DType::F32, "Float32"),
    (DType::F64, "Float64"),
];

#[derive(Clone, Message)]
struct Checkpoint {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<Entry>,
}

#[derive(Clone, Message)]
struct Entry {
    #[prost(string, required, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    piece: Option<Piece>,
}

#[derive(Clone, Message)]
struct Piece {
    #[prost(int64, repeated, packed = "false", tag = "1")]
    dims: Vec<i64>,
    #[prost(string, required, tag = "2")]
    dtype: String,
    #[prost(bytes = "bytes", required, tag = "3")]
    content: Bytes,
}

/// Whether a file starts as a checkpoint does: an entry, its length, and its name.
pub(crate) fn has_signature(bytes: &[u8]) -> bool {
    let [0x0a, rest @ ..] = bytes else { return false };
    let mut rest = rest;
    let name = prost::encoding::decode_varint(&mut rest).ok().and_then(|_| rest.strip_prefix(b"\x0a"));
    let Some((&len, rest)) = name.and_then(<[u8]>::split_first) else { return false };
    matches!(rest.get(usize::from(len)), Some(0x12 | 0x1a))
}

/// The tensors of numbers in a file, which may be encrypted. Notes and hash tables are left out.
pub fn parse(file: FileBytes, key: Option<&Key>) -> Result<BTreeMap<Name, Tensor>> {
    let file = encrypted::opened(without_checksum(file)?, key)?;
    let entries = Checkpoint::decode(file.bytes().clone()).map(|it| it.entries).unwrap_or_default();
    ensure!(!entries.is_empty(), "this file is cut short or damaged, or is neither a checkpoint nor safetensors");
    let mut tensors = BTreeMap::new();
    for run in entries.chunk_by(|a, b| a.name == b.name) {
        let (name, pieces) = (&*run[0].name, Vec::from_iter(run.iter().filter_map(|entry| entry.piece.as_ref())));
        if pieces.first().is_some_and(|first| first.dtype != "str") {
            let tensor = joined(&file, &pieces).at(|| format!("tensor {name:?}"))?;
            ensure!(tensors.insert(name.into(), tensor).is_none(), "two tensors are named {name:?}");
        }
    }
    Ok(tensors)
}

fn without_checksum(file: FileBytes) -> Result<FileBytes> {
    let Some((contents, trailer)) = file.bytes().split_last_chunk::<17>() else { return Ok(file) };
    let Some(recorded) = trailer.strip_prefix(b"crc_num\0\0\0\0\0\0") else { return Ok(file) };
    // MindSpore leaves what it encrypts out of the sum.
    let is_intact = encrypted::has_signature(contents) || recorded == crc32fast::hash(contents).to_be_bytes();
    ensure!(is_intact, "this checkpoint is damaged: its checksum is wrong");
    Ok(file.slice(0..contents.len()))
}

fn joined(file: &FileBytes, pieces: &[&Piece]) -> Result<Tensor> {
    let Piece { dims, dtype, content } = pieces[0];
    let known = DTYPES.iter().find(|(_, theirs)| theirs == dtype);
    let &(dtype, _) = known.ok_or_else(|| error!(Unsupported: "the type {dtype:?} is not supported"))?;
    // Older files give a lone number the shape [0].
    let dims = if dims == &[0] && !content.is_empty() { &[][..] } else { dims };
    let shape: Option<Shape> = dims.iter().map(|&size| size.try_into().ok()).collect();
    let shape = shape.ok_or_else(|| error!("the shape {dims:?} has a negative size"))?;
    let whole = || Vec::from_iter(pieces.iter().map(|piece| &piece.content[..])).concat().into();
    file.tensor(dtype, &shape, if pieces.len() == 1 { content.clone() } else { whole() })
}

/// Writes a file, whole or not at all.
pub fn write(path: &Path, tensors: &BTreeMap<Name, Tensor>) -> Result<()> {
    replace_file(path, |file| {
        for (name, tensor) in tensors {
            let known = DTYPES.iter().find(|(ours, _)| *ours == tensor.dtype());
            let &(_, dtype) =
                known.ok_or_else(|| error!(Unsupported: "tensor {name:?}: {} cannot be written", tensor.dtype()))?;
            tensor.check_unchanged()?;
            let (dims, bytes) = (Vec::from_iter(tensor.shape().iter().map(|&size| size as i64)), tensor.read_once());
            for content in bytes.chunks(MAX_PIECE_LEN).chain(bytes.is_empty().then_some(&[][..])) {
                let piece = Piece { dims: dims.clone(), dtype: dtype.into(), content: Bytes::copy_from_slice(content) };
                let entries = vec![Entry { name: name.to_string(), piece: Some(piece) }];
                file.write_all(&Checkpoint { entries }.encode_to_vec())?;
            }
        }
        Ok(())
    })
    .at(|| path.display())
}
