//! Safetensors files: named tensors, and metadata whose keys and values are text.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{BufWriter, Write};
use std::path::Path;

use bytes::Buf;
use porcini_ir::Name;
use porcini_tensor::{Context, DType, Error, FileBytes, Result, Tensor, ensure, error};
use safetensors::Dtype;
use safetensors::tensor::{Metadata as Header, TensorInfo};

use crate::replace::{remove_leftovers, replace_file};

/// The header's key for the metadata, which no tensor can have.
const METADATA_KEY: &str = "__metadata__";

/// Readers refuse a longer header.
const MAX_HEADER_LEN: usize = 100_000_000;

const LENGTH_FIELD: usize = size_of::<u64>();

const DTYPES: [(DType, Dtype); 18] = [
    (DType::Bool, Dtype::BOOL),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::F8E4M3FN, Dtype::F8_E4M3),
    (DType::F8E4M3FNUZ, Dtype::F8_E4M3FNUZ),
    (DType::F8E5M2, Dtype::F8_E5M2),
    (DType::F8E5M2FNUZ, Dtype::F8_E5M2FNUZ),
    (DType::F8E8M0, Dtype::F8_E8M0),
];

/// What a safetensors file holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    /// The tensors, by name.
    pub tensors: BTreeMap<Name, Tensor>,
    /// What the file says about itself.
    pub metadata: BTreeMap<String, String>,
}

/// Reads a file. A large one is mapped, and must not be rewritten in place while its tensors are in use.
pub fn read(path: impl AsRef<Path>) -> Result<Contents> {
    let path = path.as_ref();
    FileBytes::open(path).and_then(|file| parse(&file)).at(|| path.display())
}

/// Writes a file, whole or not at all, and removes what killed writers have left in its folder.
pub fn write(path: impl AsRef<Path>, contents: &Contents) -> Result<()> {
    let path = path.as_ref();
    remove_leftovers(path);
    replace_file(path, |file| encode(BufWriter::new(file), contents)).at(|| path.display())
}

/// What [`write()`] puts in its file.
pub fn encode(mut out: impl Write, contents: &Contents) -> Result<()> {
    // With the widest elements first, every tensor is aligned.
    let mut tensors: Vec<_> = contents.tensors.iter().collect();
    tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype().size()));
    let header = header(&tensors, &contents.metadata)?;
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    for (_, tensor) in tensors {
        tensor.check_unchanged()?;
        out.write_all(&tensor.read_once())?;
    }
    Ok(out.flush()?)
}

/// Whether a file starts as these do: with a length of less than 4 GiB, and then JSON.
pub fn has_signature(bytes: &[u8]) -> bool {
    bytes.get(4..=LENGTH_FIELD) == Some(b"\0\0\0\0{")
}

/// [`read`] for a file that is open.
pub fn parse(file: &FileBytes) -> Result<Contents> {
    let bytes = file.bytes();
    ensure!(!bytes.is_empty(), "the file is empty");
    ensure!(bytes.get(LENGTH_FIELD) == Some(&b'{'), "this is not a safetensors file");
    let mut data = bytes.clone();
    let (header_len, held) = (data.get_u64_le(), data.len());
    ensure!(
        header_len <= held as u64,
        "the file is cut short or damaged: its header needs {header_len} bytes, and it has {held}"
    );
    let header_len = checked_header_len(header_len as usize)?;
    // Parsing checks that the tensors follow one another, each with the length that its shape needs.
    let header: Header = serde_json::from_slice(&data.split_to(header_len)).map_err(damaged)?;
    let (needed, held) = (header.data_len(), data.len());
    ensure!(needed == held, "the file is cut short or damaged: its tensors need {needed} bytes, and it has {held}");
    let tensor = |info: &TensorInfo| {
        let known = DTYPES.iter().find(|(_, theirs)| *theirs == info.dtype);
        let (dtype, _) = known.ok_or_else(|| error!(Unsupported: "the type {} is not supported", info.dtype))?;
        file.tensor(*dtype, &info.shape, data.slice(info.data_offsets.0..info.data_offsets.1))
    };
    let tensors = header.tensors().into_iter().map(|(name, info)| {
        let tensor = tensor(info).at(|| format!("tensor {name:?}"))?;
        Ok((name.as_str().into(), tensor))
    });
    let metadata = header.metadata().iter().flatten().map(|(key, value)| (key.clone(), value.clone())).collect();
    Ok(Contents { tensors: tensors.collect::<Result<_>>()?, metadata })
}

/// The crate's own writers either copy the whole file into memory or leave it unsynchronised, so it only makes this.
fn header(tensors: &[(&Name, &Tensor)], metadata: &BTreeMap<String, String>) -> Result<Vec<u8>> {
    let (mut infos, mut end) = (Vec::new(), 0);
    for &(name, tensor) in tensors {
        ensure!(**name != *METADATA_KEY, Unsupported: "safetensors keeps the name {name:?} for itself");
        let known = DTYPES.iter().find(|(ours, _)| *ours == tensor.dtype());
        let &(_, dtype) =
            known.ok_or_else(|| error!(Unsupported: "tensor {name:?}: {} cannot be written", tensor.dtype()))?;
        let data_offsets = (end, end + tensor.byte_len());
        end = data_offsets.1;
        infos.push((name.to_string(), TensorInfo { dtype, shape: tensor.shape().to_vec(), data_offsets }));
    }
    let metadata = (!metadata.is_empty()).then(|| metadata.clone().into_iter().collect());
    let header = Header::new(metadata, infos).map_err(damaged)?;
    // A JSON value sorts its keys, so the same contents always give the same bytes.
    let mut text = serde_json::to_value(header).map_err(std::io::Error::from)?.to_string().into_bytes();
    text.resize(text.len().next_multiple_of(LENGTH_FIELD), b' ');
    checked_header_len(text.len()).map(|_| text)
}

fn checked_header_len(len: usize) -> Result<usize> {
    ensure!(len <= MAX_HEADER_LEN, Limit: "the header takes {len} bytes, and the limit is {MAX_HEADER_LEN}");
    Ok(len)
}

fn damaged(cause: impl Display) -> Error {
    error!("the header is damaged ({cause})")
}
