//! Writing a file whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use porcini_tensor::{Context, Result, ensure};

const TEMPORARY_PREFIX: &str = ".porcini-unfinished-";

/// Writes a file, whole or not at all.
pub fn write_file(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
    let path = path.as_ref();
    replace_file(path, |file| Ok(file.write_all(contents.as_ref())?)).at(|| path.display())
}

/// Lets `write` fill a temporary file, which takes the place of `path` only once all of it is on the disk.
pub(crate) fn replace_file(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let path = destination(path)?;
    let earlier = fs::metadata(&path).ok();
    ensure!(earlier.as_ref().is_none_or(fs::Metadata::is_file), Io: "this is not a regular file, so it is left alone");

    // `create_new` gives the usual permissions, where a temporary file would be private.
    let folder = path.parent().unwrap_or(&path);
    let mut temporary =
        tempfile::Builder::new().prefix(TEMPORARY_PREFIX).make_in(folder, |path| File::create_new(path))?;
    // The lock shows that this writer lives. Where there are no locks, nothing is taken for a leftover either.
    let _ = temporary.as_file().lock();
    if let Some(earlier) = earlier {
        temporary.as_file().set_permissions(earlier.permissions())?;
    }
    write(temporary.as_file_mut())?;
    temporary.as_file().sync_all()?;
    temporary.persist(&path).map_err(io::Error::from)?;
    Ok(())
}

/// Removes the temporary files that killed writers have left beside `path`, as far as it can.
pub(crate) fn remove_leftovers(path: &Path) {
    let Some(entries) = destination(path).ok().and_then(|path| path.parent()?.read_dir().ok()) else { return };
    for entry in entries.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX)) {
        // An empty one may be too new to have its lock.
        let has_contents = entry.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
        if has_contents && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// A symbolic link keeps pointing where it did.
fn destination(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| std::path::absolute(path))
}
