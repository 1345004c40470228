//! What stands in for `foreign.rs` in a build without the feature `formats`.

use std::collections::BTreeMap;
use std::path::Path;

use porcini_formats::{Imported, Key};
use porcini_ir::Name;
use porcini_ops::OpRegistry;
use porcini_tensor::{FileBytes, Result, Tensor, bail};

fn left_out<T>(format: &str) -> Result<T> {
    bail!(Unsupported: "this build of Porcini has no {format} files, which need the feature `formats`")
}

pub(crate) fn parse_ckpt(_: FileBytes, _: Option<&Key>) -> Result<BTreeMap<Name, Tensor>> {
    left_out(".ckpt")
}

pub(crate) fn write_ckpt(_: &Path, _: &BTreeMap<Name, Tensor>) -> Result<()> {
    left_out(".ckpt")
}

pub(crate) fn write_onnx(_: &Path, _: Imported, _: &OpRegistry) -> Result<()> {
    left_out("ONNX")
}

pub(crate) fn imports(_: &str, _: &str) -> Option<bool> {
    None
}
