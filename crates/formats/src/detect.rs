//! Tells a model's format from its first bytes, and says what a file is when it is no model.

use porcini_tensor::{Error, Result, bail, error};

/// A model format.
pub(crate) enum Format {
    Lite,
    MindIr,
    Onnx,
    Tflite,
}

/// Files that people mistake for models: where their signature lies, what it is, and what to say.
const LOOKALIKES: &[(usize, &[u8], &str)] = &[
    (0, b"version https://git-lfs", "a Git LFS pointer, not the model itself; fetch it with `git lfs pull`"),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint or NumPy arrays; export the model to ONNX"),
    (0, b"\x80\x02", "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"),
    (0, b"\x80\x04", "a Python pickle; export the model to ONNX"),
    (0, b"\x93NUMPY", "a NumPy array, not a model"),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model; export the model to ONNX"),
    (0, b"GGUF", "a GGUF file, which holds weights but no graph"),
    (0, b"\x1f\x8b", "compressed with gzip; unpack it first"),
    (0, b"<", "a web page or other markup, not a model; the download may have failed"),
    (4, b"MSL1", "a MindSpore Lite model from before version 1.2; convert its source again with a later one"),
    (4, b"ORTM", "in ONNX Runtime's own format; use the .onnx file that it was made from"),
    (7, b"\0{\"", "a safetensors file, which holds weights but no graph"),
];

pub(crate) fn format(bytes: &[u8]) -> Result<Format> {
    // A FlatBuffer starts with an offset, which could pass for any of the short signatures.
    if bytes.get(4..8) == Some(b"MSL2") {
        return Ok(Format::Lite);
    }
    if bytes.get(4..8) == Some(b"TFL3") {
        return Ok(Format::Tflite);
    }
    let matches =
        |(at, signature, _): &&(usize, &[u8], &str)| bytes.get(*at..).is_some_and(|b| b.starts_with(signature));
    match LOOKALIKES.iter().find(matches) {
        Some((.., what)) => bail!("this file is {what}"),
        None if bytes.is_empty() => bail!("this file is empty"),
        None if crate::mindir::has_signature(bytes) => Ok(Format::MindIr),
        None if crate::ckpt::has_signature(bytes) => {
            // A TensorFlow graph starts in the same way.
            let what = "a MindSpore checkpoint, which holds weights but no graph; give it as a model's weights";
            Err(foreign(bytes).unwrap_or_else(|| error!("this file is {what}")))
        }
        // Protobuf has no signature, so ONNX is what is left.
        None => Ok(Format::Onnx),
    }
}

/// What a file that did not load is, if it is Caffe's or TensorFlow's. Those have no signature, but name their layers.
pub(crate) fn foreign(bytes: &[u8]) -> Option<Error> {
    const SEARCHED: usize = 1 << 20;
    let head = &bytes[..bytes.len().min(SEARCHED)];
    let has_any = |marks: &[&[u8]]| marks.iter().any(|mark| head.windows(mark.len()).any(|part| part == *mark));
    // A model that was converted from one of them may keep its names.
    if matches!(head, [0x08, 3..=64, ..] | [_, _, _, _, b'M', b'S', b'L', ..] | [_, _, _, _, b'T', b'F', b'L', ..]) {
        None
    } else if has_any(&[b"\x12\x0bConvolution", b"\x12\x0cInnerProduct", b"bottom: \""]) {
        Some(
            error!(Unsupported: "this is a Caffe model; convert it to ONNX with caffe2onnx, or to .ms with converter_lite"),
        )
    } else if has_any(&[b"\x12\x0bPlaceholder", b"\x12\x0bVarHandleOp", b"\x12\x05Const*", b"op: \"Placeholder\""]) {
        Some(error!(Unsupported: "this is a TensorFlow model; convert it to ONNX with tf2onnx, or to TFLite"))
    } else {
        None
    }
}
