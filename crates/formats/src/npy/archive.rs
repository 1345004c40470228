//! The zip archive of a `.npz` file.

use std::io::{self, Cursor, Read, Seek, Write};

use porcini_ir::Name;
use porcini_tensor::{Context, FileBytes, Result, Tensor, ensure};
use zip::read::ZipFile;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{array, damaged};

const SUFFIX: &str = ".npy";

/// Deflate cannot turn one byte into more than this many.
const MAX_EXPANSION: u128 = 1032;

/// A smaller array is read into memory even by [`map`].
const MIN_MAPPED_BYTES: u64 = 4 << 20;

pub(super) fn read(bytes: &[u8]) -> Result<Vec<(Name, Tensor)>> {
    read_each(bytes, |entry, len| array::read(entry, len))
}

pub(super) fn map(file: &FileBytes) -> Result<Vec<(Name, Tensor)>> {
    read_each(file.bytes(), |entry, len| {
        if len < MIN_MAPPED_BYTES {
            return array::read(entry, len);
        }
        let is_stored = entry.compression() == CompressionMethod::Stored;
        let stored = entry.data_start().filter(|_| is_stored).and_then(|start| file.part(start, len));
        let mut spool = stored.is_none().then(tempfile::NamedTempFile::new).transpose()?;
        // Reading to the end checks the entry's checksum.
        let (mut entry, mut piece) = (entry.take(len + 1), Vec::new());
        while (&mut entry).take(MIN_MAPPED_BYTES).read_to_end(&mut piece).map_err(damaged)? > 0 {
            spool.iter_mut().try_for_each(|spool| spool.write_all(&piece))?;
            piece.clear();
            file.release_pages();
        }
        array::map(&spool.map_or(Ok(stored.unwrap_or_default()), |spool| FileBytes::open(spool.path()))?)
    })
}

/// `array` is given each entry and its length.
fn read_each(
    bytes: &[u8],
    array: impl Fn(&mut ZipFile<Cursor<&[u8]>>, u64) -> Result<Tensor>,
) -> Result<Vec<(Name, Tensor)>> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    ensure!(!archive.has_duplicate_names(), "two of its arrays have the same name");
    let mut claimed = 0;
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(damaged)?;
        let file_name = entry.name().map_err(damaged)?;
        let name = Name::from(file_name.strip_suffix(SUFFIX).unwrap_or(&file_name));
        let len = entry.size();
        claimed += u128::from(len);
        ensure!(
            claimed <= bytes.len() as u128 * MAX_EXPANSION,
            "the file is damaged: its {} bytes cannot hold the {claimed} that it claims",
            bytes.len()
        );
        let tensor = array(&mut entry, len).at(|| format!("array {name:?}"))?;
        arrays.push((name, tensor));
    }
    Ok(arrays)
}

pub(super) fn write<'a>(
    writer: impl Write + Seek,
    arrays: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> Result<()> {
    // As `numpy.savez` does: no compression, and 64-bit sizes whether or not they are needed.
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let mut archive = ZipWriter::new(writer);
    for (name, tensor) in arrays {
        ensure!(!name.contains('\0'), Unsupported: "NumPy would cut the name {name:?} short at its null character");
        archive.start_file(format!("{name}{SUFFIX}"), options).map_err(io::Error::from)?;
        array::write(&mut archive, tensor).at(|| format!("array {name:?}"))?;
    }
    archive.finish().map_err(io::Error::from)?;
    Ok(())
}
