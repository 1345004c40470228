//! Streams a model to its file. Each weight goes there straight from where it lies.

use std::fs::File;
use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use porcini_tensor::{Result, Tensor, ensure, error};
use prost::Message;

use super::value::{raw_bytes, raw_len, tensor_header};
use crate::onnx::proto::{Entry, GraphProto, ModelProto};
use crate::replace::replace_file;

/// Protobuf's limit, less the margin that its parsers keep.
pub(super) const MAX_MESSAGE_BYTES: usize = i32::MAX as usize - 1024;

/// External weights start at multiples of this, so that they can be mapped.
const PAGE: usize = 4096;

const MODEL_GRAPH: u8 = 7;
const GRAPH_INITIALIZER: u8 = 5;
const TENSOR_RAW_DATA: u8 = 9;

/// An initializer of the main graph, whose elements are not in a message.
pub(super) type Weight = (String, Tensor);

/// What comes before the bytes of a field that has a length.
fn field_start(field: u8, len: usize) -> Vec<u8> {
    let mut bytes = vec![field << 3 | 2];
    prost::encoding::encode_varint(len as u64, &mut bytes);
    bytes
}

/// All of an initializer's field but the elements, which follow it.
fn inline_start((name, tensor): &Weight) -> Vec<u8> {
    let start = [tensor_header(name, tensor).encode_to_vec(), field_start(TENSOR_RAW_DATA, raw_len(tensor))].concat();
    [field_start(GRAPH_INITIALIZER, start.len() + raw_len(tensor)), start].concat()
}

fn write_elements(file: &mut impl Write, tensor: &Tensor) -> Result<()> {
    file.write_all(&raw_bytes(tensor))?;
    tensor.release_pages();
    Ok(())
}

/// Lets `write` fill a file while another thread sends what is there to the disk, so that little is left to wait for.
fn syncing(file: &File, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    const PAUSE: Duration = Duration::from_millis(5);
    let (writing, finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let syncer = std::thread::Builder::new().spawn_scoped(scope, move || {
            while finished.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                file.sync_data()?;
            }
            Ok(())
        })?;
        let written = write(file);
        drop(writing);
        written.and(syncer.join().expect("syncing does not panic"))
    })
}

/// Writes `model` with `graph` as its graph, and `weights` as more initializers of that.
pub(super) fn write(
    path: &Path,
    model: &ModelProto,
    graph: &GraphProto,
    weights: &[Weight],
    max_bytes: usize,
) -> Result<()> {
    let (model, graph) = (model.encode_to_vec(), graph.encode_to_vec());
    let starts: Vec<Vec<u8>> = weights.iter().map(inline_start).collect();
    let weight_bytes: usize = starts.iter().zip(weights).map(|(start, (_, x))| start.len() + raw_len(x)).sum();
    if model.len() + graph.len() + weight_bytes > max_bytes {
        return write_with_data_file(path, &model, &graph, weights, max_bytes);
    }
    replace_file(path, |file| {
        syncing(file, |file| {
            let mut file = BufWriter::new(file);
            for part in [&model, &field_start(MODEL_GRAPH, graph.len() + weight_bytes), &graph] {
                file.write_all(part)?;
            }
            for (start, (_, tensor)) in starts.iter().zip(weights) {
                file.write_all(start)?;
                write_elements(&mut file, tensor)?;
            }
            Ok(file.flush()?)
        })
    })
}

fn write_with_data_file(path: &Path, model: &[u8], graph: &[u8], weights: &[Weight], max_bytes: usize) -> Result<()> {
    let name = path.file_name().and_then(|name| name.to_str());
    let name = name.ok_or_else(|| error!(Io: "the file's name is not UTF-8"))?;
    let offsets = weights.iter().scan(0usize, |end, (_, tensor)| {
        let offset = end.next_multiple_of(PAGE);
        *end = offset + raw_len(tensor);
        Some((offset, tensor))
    });
    let write_model = |file: &mut File, location: &str| -> Result<()> {
        let placed = weights.iter().zip(offsets.clone());
        let entries = placed.flat_map(|(weight, (offset, _))| external_initializer(weight, location, offset));
        let graph: Vec<u8> = graph.iter().copied().chain(entries).collect();
        let len = model.len() + graph.len();
        ensure!(len <= max_bytes, Limit: "without its weights the model takes {len} bytes, over ONNX's limit of {max_bytes}");
        Ok(file.write_all(&[model, &field_start(MODEL_GRAPH, graph.len()), &graph].concat())?)
    };
    // Both files are on the disk before the model takes the place of an earlier one.
    let write_both = |location: &str| {
        replace_file(path, |file| {
            write_model(file, location)?;
            file.sync_all()?;
            replace_file(&path.with_file_name(location), |data| {
                offsets.clone().try_for_each(|(offset, tensor)| {
                    data.seek(SeekFrom::Start(offset as u64))?;
                    write_elements(data, tensor)
                })
            })
        })
    };
    let usual = format!("{name}.data");
    let usual_path = path.with_file_name(&usual);
    if !usual_path.exists() {
        return write_both(&usual);
    }
    // No rename replaces two files, and the earlier model must never meet the new weights. So those take a name of
    // their own until it is gone. Where there are no hard links, they keep that name.
    let interim = format!("{name}.{:08x}.data", getrandom::u32().map_err(|fault| error!(Io: "{fault}"))?);
    write_both(&interim)?;
    std::fs::remove_file(&usual_path)?;
    if std::fs::hard_link(path.with_file_name(&interim), &usual_path).is_ok() {
        replace_file(path, |file| write_model(file, &usual))?;
        std::fs::remove_file(path.with_file_name(&interim))?;
    }
    Ok(())
}

fn external_initializer((name, tensor): &Weight, location: &str, offset: usize) -> Vec<u8> {
    let mut proto = tensor_header(name, tensor);
    let place =
        [("location", location.to_owned()), ("offset", offset.to_string()), ("length", raw_len(tensor).to_string())];
    proto.external_data = place.into_iter().map(|(key, value)| Entry { key: key.to_owned(), value }).collect();
    proto.is_external = true;
    [field_start(GRAPH_INITIALIZER, proto.encoded_len()), proto.encode_to_vec()].concat()
}
