//! Samples for training and for calibration, from a NumPy archive or a folder of images.

mod archive;
mod calibration;
mod folder;
mod labels;

use std::hash::Hash;
use std::path::Path;
use std::sync::Arc;

use porcini::{Model, Name, Tensor};
use twox_hash::XxHash3_64;

use self::archive::Arrays;
pub use self::calibration::{CalibrationData, Origin};
use self::folder::Images;
pub use self::labels::Labels;
use crate::failure::{Failure, Result};
use crate::images::ImageArgs;
use crate::inputs::Inputs;

/// Reads data in the form that a model takes.
pub struct Reader<'a> {
    pub model: &'a Model,
    pub images: &'a ImageArgs,
    /// The array that holds the labels, if the user named it.
    pub labels: Option<&'a str>,
}

/// The part of a data set that a name marks, as in `x_train`.
#[derive(Clone, Copy, PartialEq)]
enum Split {
    Unmarked,
    Training,
    Validation,
    Test,
}

/// What a part of a data set is wanted for.
#[derive(Clone, Copy)]
enum Purpose<'a> {
    Training,
    /// To validate on, if the training data marks a part for it. It must have these classes.
    HeldOut(Option<&'a [String]>),
    /// To validate on, from a place that the user named for it.
    Validation(Option<&'a [String]>),
}

enum Source {
    Arrays(Arrays),
    Images(Images),
}

/// Some of the rows of a source.
#[derive(Clone)]
pub struct Samples {
    source: Arc<Source>,
    labels: Arc<Labels>,
    rows: Vec<usize>,
}

pub struct Batch {
    pub inputs: Inputs,
    pub labels: Tensor,
}

impl Split {
    fn named(word: &str) -> Option<Self> {
        match &*word.to_lowercase() {
            "train" | "training" => Some(Self::Training),
            "val" | "valid" | "validation" | "dev" => Some(Self::Validation),
            "test" | "testing" => Some(Self::Test),
            _ => None,
        }
    }
}

impl<'a> Purpose<'a> {
    /// The splits that serve it, the best first.
    fn splits(self) -> &'static [Split] {
        match self {
            Self::Training => &[Split::Training, Split::Unmarked],
            Self::HeldOut(_) => &[Split::Validation, Split::Test],
            Self::Validation(_) => &[Split::Validation, Split::Test, Split::Unmarked],
        }
    }

    fn classes(self) -> Option<&'a [String]> {
        match self {
            Self::Training => None,
            Self::HeldOut(classes) | Self::Validation(classes) => classes,
        }
    }
}

/// An archive's arrays, or a folder.
enum Opened<'a> {
    Archive(&'a Path, Vec<(Name, Tensor)>),
    Folder(&'a Path),
}

impl Reader<'_> {
    /// The samples to train on and, if `with_held_out`, any that the data marks for validation.
    pub fn training(&self, path: &Path, with_held_out: bool) -> Result<(Samples, Option<Samples>)> {
        let opened = self.open(path)?;
        let training = self.require(&opened, path, Purpose::Training)?;
        let held_out = with_held_out.then(|| self.read(&opened, Purpose::HeldOut(training.labels.classes())));
        let held_out = held_out.transpose()?.flatten();
        Ok((training, held_out))
    }

    /// Samples to validate on, whose classes are numbered as those of `training`.
    pub fn validation(&self, path: &Path, training: &Samples) -> Result<Samples> {
        self.require(&self.open(path)?, path, Purpose::Validation(training.labels.classes()))
    }

    fn open<'p>(&self, path: &'p Path) -> Result<Opened<'p>> {
        match path.is_dir() {
            true if self.labels.is_some() => Err(Failure::WrongCall("--labels is for a .npz file".into())),
            true => Ok(Opened::Folder(path)),
            false if self.images.are_given() && path.exists() => {
                Err(Failure::WrongCall("--mean, --std and --image-size are for a folder of images".into()))
            }
            false => Ok(Opened::Archive(path, archive::open(path)?)),
        }
    }

    fn require(&self, opened: &Opened, path: &Path, purpose: Purpose) -> Result<Samples> {
        let job = if matches!(purpose, Purpose::Training) { "train" } else { "validate" };
        self.read(opened, purpose)?.ok_or_else(|| Failure::in_file(path, format!("it has no part to {job} on")))
    }

    fn read(&self, opened: &Opened, purpose: Purpose) -> Result<Option<Samples>> {
        let found = match opened {
            Opened::Archive(path, arrays) => Arrays::find(arrays, self, purpose)
                .map_err(|reason| Failure::in_file(path, reason))?
                .map(|(arrays, labels)| (Source::Arrays(arrays), labels)),
            Opened::Folder(path) => {
                Images::find(path, self, purpose)?.map(|(images, labels)| (Source::Images(images), labels))
            }
        };
        Ok(found.map(|(source, labels)| Samples {
            rows: (0..labels.tensor().shape()[0]).collect(),
            source: source.into(),
            labels: labels.into(),
        }))
    }
}

impl Samples {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// The labels of the whole source.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// Takes out `count` samples at random.
    pub fn split_off(&mut self, count: usize, seed: u64) -> Self {
        fastrand::Rng::with_seed(seed).shuffle(&mut self.rows);
        let rows = self.rows.split_off(self.len() - count);
        Self { rows, ..self.clone() }
    }

    /// The samples at these positions.
    pub fn batch(&self, positions: &[usize]) -> Result<Batch> {
        let rows: Vec<_> = positions.iter().map(|&position| self.rows[position]).collect();
        let inputs = match &*self.source {
            Source::Arrays(arrays) => arrays.inputs(&rows)?,
            Source::Images(images) => images.inputs(&rows)?,
        };
        Ok(Batch { inputs, labels: take_rows(self.labels.tensor(), &rows)? })
    }

    /// What tells these samples from others.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = XxHash3_64::new();
        match &*self.source {
            Source::Arrays(arrays) => arrays.hash(&mut hasher),
            Source::Images(images) => images.hash(&mut hasher),
        }
        (self.labels.tensor().fingerprint(), &self.rows).hash(&mut hasher);
        std::hash::Hasher::finish(&hasher)
    }
}

/// `tensor` has plain elements, and at least one row.
fn take_rows(tensor: &Tensor, rows: &[usize]) -> porcini::Result<Tensor> {
    let (bytes, row_len) = (tensor.bytes(), tensor.byte_len() / tensor.shape()[0]);
    let mut taken = Tensor::zeros(tensor.dtype(), &[&[rows.len()], &tensor.shape()[1..]].concat())?;
    for (slot, row) in taken.make_mut()?.chunks_exact_mut(row_len.max(1)).zip(rows) {
        slot.copy_from_slice(&bytes[row * row_len..][..row_len]);
    }
    Ok(taken)
}
