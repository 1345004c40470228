//! A folder that holds a folder of images for each class.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::thread;

use porcini::{Model, Name};
use walkdir::{DirEntry, WalkDir};

use super::labels::Labels;
use super::split::{Purpose, Split};
use crate::failure::{Failure, Result};
use crate::images::{ImageArgs, Preparation, is_image};
use crate::inputs::Inputs;
use crate::note;
use crate::text::joined;

/// How much is kept of the resized images. The rest are decoded again in each epoch.
const CACHE_BYTES: usize = 256 << 20;

/// Each decoder holds a whole image.
const MAX_DECODERS: usize = 8;

pub(super) struct Images {
    input: Name,
    preparation: Preparation,
    root: PathBuf,
    /// Each image's path and length.
    files: Vec<(PathBuf, u64)>,
    /// The pixels of the first so many.
    cache: Vec<OnceLock<Vec<u8>>>,
    decoders: usize,
}

impl Images {
    pub(super) fn find(
        path: &Path,
        model: &Model,
        flags: &ImageArgs,
        purpose: Purpose,
    ) -> Result<Option<(Self, Labels)>> {
        let [input] = model.inputs() else {
            let takes = joined(model.inputs());
            return Err(Failure::Refusal(format!("images suit a model with one input, and this one takes {takes}")));
        };
        let preparation = flags.preparation(input)?;
        let Some(root) = split_folder(path, purpose)? else { return Ok(None) };
        if matches!(purpose, Purpose::HeldOut(_)) {
            note(&format!("validating on {}", root.display()));
        }

        let (mut files, mut names, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
        for class in visible(&root, 1)? {
            if !class.file_type().is_dir() {
                skipped.push(class.into_path());
                continue;
            }
            for entry in visible(class.path(), usize::MAX)?.into_iter().filter(|entry| entry.file_type().is_file()) {
                if is_image(entry.path())? {
                    files.push((entry.path().to_owned(), entry.metadata().map_or(0, |metadata| metadata.len())));
                    names.push(class.file_name().to_string_lossy().into_owned());
                } else {
                    skipped.push(entry.into_path());
                }
            }
            // Leaving it out would renumber the others.
            if matches!(purpose, Purpose::Training)
                && files.last().is_none_or(|(last, _)| !last.starts_with(class.path()))
            {
                return Err(Failure::in_file(class.path(), "this class has no PNG or JPEG images"));
            }
        }
        if files.is_empty() {
            return Err(Failure::in_file(&root, "expected a folder of PNG or JPEG images for each class"));
        }
        if let Some(first) = skipped.first() {
            note(&format!(
                "files left out, as no PNG or JPEG of a class: {}, such as {}",
                skipped.len(),
                first.display()
            ));
        }
        let labels = Labels::from_names(&names, purpose.classes()).map_err(|error| error.at(root.display()))?;
        let cache = vec![OnceLock::new(); files.len().min(CACHE_BYTES / preparation.pixel_bytes())];
        let decoders = model.threads().min(MAX_DECODERS);
        Ok(Some((Self { input: input.name.clone(), preparation, root, files, cache, decoders }, labels)))
    }

    pub(super) fn inputs(&self, rows: &[usize]) -> Result<Inputs> {
        let pixels_of = |rows: &[usize]| rows.iter().map(|&row| self.pixels(row)).collect::<Result<Vec<_>>>();
        let images = match rows.iter().all(|&row| self.cached(row).is_some()) {
            true => pixels_of(rows)?,
            false => thread::scope(|scope| {
                let shares = rows.chunks(rows.len().div_ceil(self.decoders));
                let decoders: Vec<_> = shares.map(|rows| scope.spawn(|| pixels_of(rows))).collect();
                let shares = decoders.into_iter().map(|decoder| decoder.join().expect("a decoder does not panic"));
                shares.collect::<Result<Vec<_>>>().map(|shares| shares.into_iter().flatten().collect())
            })?,
        };
        let mut inputs = Inputs::default();
        inputs.add(self.input.clone(), self.preparation.tensor(&images)?)?;
        Ok(inputs)
    }

    fn cached(&self, row: usize) -> Option<&[u8]> {
        self.cache.get(row)?.get().map(Vec::as_slice)
    }

    fn pixels(&self, row: usize) -> Result<Cow<'_, [u8]>> {
        if let Some(pixels) = self.cached(row) {
            return Ok(pixels.into());
        }
        let pixels = self.preparation.decode(&self.files[row].0)?;
        Ok(match self.cache.get(row) {
            Some(slot) => slot.get_or_init(|| pixels).into(),
            None => pixels.into(),
        })
    }
}

impl Hash for Images {
    /// The folder may move between runs.
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.preparation.hash(hasher);
        for (path, len) in &self.files {
            (path.strip_prefix(&self.root).unwrap_or(path).as_os_str().as_encoded_bytes(), len).hash(hasher);
        }
    }
}

/// The folder that holds the classes for a purpose: this one, or one in it with a name such as `train`.
fn split_folder(path: &Path, purpose: Purpose) -> Result<Option<PathBuf>> {
    let mut splits = Vec::new();
    for entry in visible(path, 1)?.into_iter().filter(|entry| entry.file_type().is_dir()) {
        // A folder of pictures of trains holds no folders.
        if let Some(split) = Split::named(&entry.file_name().to_string_lossy())
            && visible(entry.path(), 1)?.iter().any(|inner| inner.file_type().is_dir())
        {
            splits.push((split, entry.into_path()));
        }
    }
    if splits.is_empty() {
        splits.push((Split::Unmarked, path.to_owned()));
    }
    let found = purpose.splits().iter().find_map(|wanted| splits.iter().find(|(split, _)| split == wanted));
    Ok(found.map(|(_, path)| path.clone()))
}

/// What a folder holds, down to `depth`, in order of name and without what systems hide there.
pub(super) fn visible(folder: &Path, depth: usize) -> Result<Vec<DirEntry>> {
    let is_hidden =
        |name: &str| name.starts_with('.') || ["__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini"].contains(&name);
    let walk = WalkDir::new(folder).min_depth(1).max_depth(depth).follow_links(true).sort_by_file_name();
    let entries = walk.into_iter().filter_entry(|entry| !is_hidden(&entry.file_name().to_string_lossy()));
    entries.map(|entry| entry.map_err(|error| Failure::Refusal(error.to_string()))).collect()
}
