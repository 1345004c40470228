//! Samples for training and for calibration, from a NumPy archive or a folder of images.

mod archive;
mod calibration;
mod column;
mod folder;
mod labels;
mod matching;
mod rows;
mod split;

use std::hash::Hash;
use std::path::Path;
use std::sync::Arc;

use porcini::{Model, Name, Tensor};
use twox_hash::XxHash3_64;

use self::archive::Arrays;
pub use self::calibration::CalibrationData;
pub use self::column::Origin;
use self::folder::Images;
pub use self::labels::Labels;
use self::rows::take_rows;
use self::split::Purpose;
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
        if path.is_dir() {
            return match self.labels {
                Some(_) => Err(Failure::WrongCall("--labels is for a .npz file".into())),
                None => Ok(Opened::Folder(path)),
            };
        }
        if path.exists() {
            self.images.refuse_if_given()?;
        }
        Ok(Opened::Archive(path, archive::open(path)?))
    }

    fn require(&self, opened: &Opened, path: &Path, purpose: Purpose) -> Result<Samples> {
        let job = if matches!(purpose, Purpose::Training) { "train" } else { "validate" };
        self.read(opened, purpose)?.ok_or_else(|| Failure::in_file(path, format!("it has no part to {job} on")))
    }

    fn read(&self, opened: &Opened, purpose: Purpose) -> Result<Option<Samples>> {
        let found = match opened {
            Opened::Archive(path, arrays) => Arrays::find(arrays, self.model, self.labels, purpose)
                .map_err(|reason| Failure::in_file(path, reason))?
                .map(|(arrays, labels)| (Source::Arrays(arrays), labels)),
            Opened::Folder(path) => Images::find(path, self.model, self.images, purpose)?
                .map(|(images, labels)| (Source::Images(images), labels)),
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
