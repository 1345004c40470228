//! What a model needs of other programs' formats. `no_foreign.rs` stands in for this where they are left out.

pub(crate) use porcini_formats::ckpt::{parse as parse_ckpt, write as write_ckpt};
pub(crate) use porcini_formats::onnx::write as write_onnx;
use porcini_formats::{lite, mindir, onnx, tflite};

/// Whether a format's importer has a rule for an operator, or `None` if there is no such importer.
pub(crate) fn imports(format: &str, op: &str) -> Option<bool> {
    Some(match format {
        "lite" => lite::reads(op),
        "mindir" => mindir::operators().contains(op),
        "onnx" => onnx::operators().contains(op),
        "tflite" => tflite::operators().contains(op),
        _ => return None,
    })
}
