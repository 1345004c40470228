//! The bytes of a model: its own file, and any beside it that hold its weights.

use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use porcini_tensor::{Context, FileBytes, Result, ensure, error};
use rustc_hash::FxHashMap;

use crate::{Key, encrypted};

/// What an importer reads. Each data file is opened once.
pub(crate) struct Storage {
    /// The model's own file, decrypted.
    pub(crate) bytes: FileBytes,
    path: Option<PathBuf>,
    /// The key of the data files, which are encrypted if the model is.
    key: Option<Key>,
    data_files: Mutex<FxHashMap<String, FileBytes>>,
}

impl Storage {
    /// `path` is where the file is, and is needed only for weights kept beside it.
    pub(crate) fn new(bytes: FileBytes, path: Option<&Path>) -> Self {
        Self { bytes, path: path.map(Path::to_owned), key: None, data_files: Mutex::default() }
    }

    /// The same for a file that may be encrypted. One that is not ignores the key.
    pub(crate) fn with_key(bytes: FileBytes, path: Option<&Path>, key: Option<&Key>) -> Result<Self> {
        let of_data_files = key.filter(|_| encrypted::has_signature(bytes.bytes())).cloned();
        Ok(Self { key: of_data_files, ..Self::new(encrypted::opened(bytes, key)?, path) })
    }

    /// A file in the model's folder, and `size` bytes of it.
    pub(crate) fn external(&self, location: &str, offset: usize, size: usize) -> Result<(FileBytes, Bytes)> {
        let mut files = self.data_files.lock().unwrap_or_else(PoisonError::into_inner);
        if !files.contains_key(location) {
            files.insert(location.to_owned(), self.open(location).at(|| format!("external data {location:?}"))?);
        }
        let file = &files[location];
        let (end, available) = (offset.saturating_add(size), file.bytes().len());
        ensure!(end <= available, "external data {location:?} is cut short: it has {available} bytes, not {end}");
        Ok((file.clone(), file.bytes().slice(offset..end)))
    }

    fn open(&self, location: &str) -> Result<FileBytes> {
        let model =
            self.path.as_ref().ok_or_else(|| error!("a model with external data must be loaded from its path"))?;
        let stays_inside =
            Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(stays_inside, "the path leaves the model's folder");
        let folder = std::path::absolute(model)?.with_file_name("").canonicalize()?;
        let target = folder.join(location).canonicalize()?;
        // A Hugging Face cache links the model and its data to files that lie side by side somewhere else.
        let is_beside_real_model = target.parent() == model.canonicalize()?.parent();
        let is_near = target.starts_with(&folder) || is_beside_real_model || is_hub_blob(&target, &folder);
        ensure!(is_near, "a link leads out of the model's folder");
        ensure!(target.is_file(), "it is not a regular file");
        let file = FileBytes::open(&target)?;
        self.key.as_ref().map_or_else(|| Ok(file.clone()), |key| encrypted::decrypt(file.bytes(), key))
    }
}

/// Whether `folder` is in a snapshot of a Hugging Face cache, and `target` in a store of that cache. Newer clients keep
/// large files in one that all repositories share, so a model and its data need not lie side by side.
fn is_hub_blob(target: &Path, folder: &Path) -> bool {
    let mut repositories = folder.ancestors().filter(|folder| folder.ends_with("snapshots")).filter_map(Path::parent);
    repositories.any(|repository| {
        let shared = repository.with_file_name("blobs");
        let is_stored = target.starts_with(repository.join("blobs")) || target.starts_with(&shared);
        is_stored && shared.join(".huggingface-shared-blobs").is_file()
    })
}
