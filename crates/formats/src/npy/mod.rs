//! NumPy's array files: `.npy` holds one array, and `.npz` is a zip archive of named `.npy` files.

mod archive;
mod array;
mod header;

use std::fmt::Display;
use std::path::Path;

use porcini_ir::Name;
use porcini_tensor::{Context, Error, FileBytes, Result, Tensor, bail, error};

/// What a NumPy file holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    /// The array of a `.npy` file.
    Array(Tensor),
    /// The arrays of a `.npz` file, in its order, under the names that `numpy.load` gives them.
    Archive(Vec<(Name, Tensor)>),
}

/// Reads a `.npy` or a `.npz` file, whatever its name ends in. Tensors come back row-major, in native byte order.
pub fn read(path: impl AsRef<Path>) -> Result<Contents> {
    let path = path.as_ref();
    FileBytes::open(path).and_then(|file| from_bytes(file.bytes())).at(|| path.display())
}

/// [`read`], for data that may not fit in memory. Large arrays stay in the file, or if they are compressed go to a
/// temporary one, and [`Tensor::release_pages`] gives back what has been read of them.
pub fn map(path: impl AsRef<Path>) -> Result<Contents> {
    let path = path.as_ref();
    let contents = |file: FileBytes| match file.bytes()[..] {
        [] => bail!("the file is empty"),
        [b'P', b'K', ..] => archive::map(&file).map(Contents::Archive),
        _ => array::map(&file).map(Contents::Array),
    };
    FileBytes::open(path).and_then(contents).at(|| path.display())
}

/// Reads the bytes of a `.npy` or a `.npz` file.
pub fn from_bytes(bytes: &[u8]) -> Result<Contents> {
    match bytes {
        [] => bail!("the file is empty"),
        [b'P', b'K', ..] => archive::read(bytes).map(Contents::Archive),
        _ => array::read(bytes, bytes.len() as u64).map(Contents::Array),
    }
}

/// Writes a `.npz` file, whole or not at all.
pub fn write_npz<'a>(path: impl AsRef<Path>, arrays: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<()> {
    let path = path.as_ref();
    crate::replace::replace_file(path, |file| archive::write(file, arrays)).at(|| path.display())
}

/// Files are decoded from memory, so a failure to read is a fault of their contents and not of the system.
fn damaged(cause: impl Display) -> Error {
    error!("the file is cut short or damaged ({cause})")
}
