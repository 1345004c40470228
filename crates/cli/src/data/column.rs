//! The calibration values of one input, from an array or from a folder of files.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use porcini::npy::{self, Contents};
use porcini::{Error, Name, Tensor, TensorInfo};

use super::folder::visible;
use super::matching::{fitted, inputs_among};
use super::rows::take_rows;
use crate::failure::{Failure, Result};
use crate::images::{ImageArgs, Preparation, is_image};
use crate::text::described;

/// The values of one input.
pub(super) enum Column {
    /// A sample has `step` rows. If `is_stacked` the first axis is not one of the input's own.
    Rows {
        place: String,
        name: Name,
        array: Tensor,
        step: usize,
        is_stacked: bool,
    },
    /// The same in every sample.
    Constant(Tensor),
    Images {
        files: Vec<PathBuf>,
        step: usize,
        preparation: Preparation,
    },
    /// Each file has one sample's elements and nothing else.
    Raw {
        files: Vec<PathBuf>,
        shape: Vec<usize>,
    },
}

/// A file or a folder, with the input that it is for unless it is for all.
pub struct Origin {
    pub input: Option<String>,
    pub path: PathBuf,
    /// Whether a folder holds raw elements, and not images.
    pub is_raw: bool,
}

impl Column {
    pub(super) fn open(origin: &Origin, input: &TensorInfo, images: &ImageArgs) -> Result<Self> {
        let (path, place) = (&origin.path, origin.path.display().to_string());
        if !path.is_dir() {
            return Ok(columns(&place, &arrays_in(path)?, std::slice::from_ref(input))?.remove(0));
        }
        let mut files = Vec::new();
        for file in files_in(path)? {
            if origin.is_raw || is_image(&file)? {
                files.push(file);
            }
        }
        if files.is_empty() {
            let wanted = if origin.is_raw { "files" } else { "PNG or JPEG images, and no .npz files" };
            return Err(refusal(&place, format!("this folder has no {wanted}")));
        }
        if !origin.is_raw {
            let preparation = images.preparation(input).map_err(|failure| match failure {
                Failure::Refusal(reason) => refusal(&place, reason),
                other => other,
            })?;
            return Ok(Self::Images { files, step: rows_of(input), preparation });
        }
        let sizes = input.shape.iter().flatten().enumerate().map(|(axis, dim)| dim.size().or((axis == 0).then_some(1)));
        let shape = sizes.collect::<Option<_>>().filter(|_| input.shape.is_some());
        let open = || refusal(&place, format!("raw files have no shape, so fix that of the input {input}"));
        Ok(Self::Raw { files, shape: shape.ok_or_else(open)? })
    }

    pub(super) fn count(&self) -> Option<usize> {
        match self {
            Self::Rows { array, step, .. } => Some(array.shape()[0].div_ceil(*step)),
            Self::Images { files, step, .. } => Some(files.len().div_ceil(*step)),
            Self::Raw { files, .. } => Some(files.len()),
            Self::Constant(_) => None,
        }
    }

    pub(super) fn place(&self, index: usize) -> Option<String> {
        match self {
            Self::Rows { place, step, .. } => Some(format!("{place}, sample {}", index * step)),
            Self::Images { files, step, .. } => Some(files[index * step].display().to_string()),
            Self::Raw { files, .. } => Some(files[index].display().to_string()),
            Self::Constant(_) => None,
        }
    }

    pub(super) fn read(&self, index: usize, input: &TensorInfo) -> Result<Tensor> {
        // A last batch that is short is filled from the start.
        let rows = |step: usize, len: usize| (index * step..(index + 1) * step).map(move |row| row % len);
        match self {
            Self::Rows { name, array, step, is_stacked, .. } => {
                let taken = take_rows(array, &Vec::from_iter(rows(*step, array.shape()[0])))?;
                // Mapped rows would otherwise stay in memory once they had been read.
                if taken.byte_len() * (index + 1) / RELEASED_BYTES > taken.byte_len() * index / RELEASED_BYTES {
                    array.release_pages();
                }
                converted(name, &if *is_stacked { taken.reshaped(&array.shape()[1..])? } else { taken }, input)
            }
            Self::Constant(tensor) => Ok(tensor.clone()),
            Self::Images { files, step, preparation } => {
                let images = rows(*step, files.len()).map(|row| preparation.decode(&files[row]));
                preparation.tensor(&images.collect::<Result<Vec<_>>>()?)
            }
            Self::Raw { files, shape } => {
                let bytes = std::fs::read(&files[index]).map_err(|error| Failure::in_file(&files[index], error))?;
                Ok(Tensor::from_bytes(input.dtype, shape, bytes.into())?.to_owned_memory()?)
            }
        }
    }
}

/// A mapped array's pages are given back each time that this much has been read.
const RELEASED_BYTES: usize = 4 << 20;

/// How many rows make one run.
fn rows_of(input: &TensorInfo) -> usize {
    input.shape.iter().flatten().next().and_then(|dim| dim.size()).unwrap_or(1).max(1)
}

pub(super) fn columns(place: &str, arrays: &[(Name, Tensor)], inputs: &[TensorInfo]) -> Result<Vec<Column>> {
    let column = |((name, array), input): ((&str, &Tensor), &TensorInfo)| {
        let (fault, dims) =
            (|what| refusal(place, format!("{} {what}", described(name, array))), input.shape.as_deref());
        if !array.dtype().is_plain() {
            return Err(fault("does not hold numbers"));
        }
        if array.rank() > 0 && array.shape()[0] == 0 {
            return Err(fault("is empty"));
        }
        let is_whole =
            dims.is_some_and(|dims| dims.iter().map(|dim| dim.size()).eq(array.shape().iter().map(|&n| Some(n))));
        let others_have_more = arrays.iter().any(|(_, other)| other.shape().first() > array.shape().first());
        if array.rank() == 0 || (is_whole && inputs.len() > 1 && others_have_more) {
            return converted(name, array, input).map(Column::Constant).map_err(|it| refusal(place, Error::from(it)));
        }
        let fits = |dims: &[porcini::Dim]| {
            dims.len() + 1 == array.rank()
                && dims.iter().zip(&array.shape()[1..]).all(|(dim, &size)| dim.size().is_none_or(|own| own == size))
        };
        let is_stacked = dims.is_some_and(fits);
        let step = if is_stacked { 1 } else { rows_of(input) };
        Ok(Column::Rows { place: place.to_owned(), name: name.into(), array: array.clone(), step, is_stacked })
    };
    let found = inputs_among(arrays, inputs).map_err(|reason| refusal(place, reason))?;
    found.into_iter().zip(inputs).map(column).collect()
}

pub(super) fn converted(name: &str, array: &Tensor, input: &TensorInfo) -> Result<Tensor> {
    let misfit = || Failure::Refusal(format!("{} does not fit the model's input {input}", described(name, array)));
    Ok(fitted(array, input).ok_or_else(misfit)?.cast(input.dtype)?)
}

pub(super) fn arrays_in(path: &Path) -> Result<Vec<(Name, Tensor)>> {
    Ok(match npy::map(path)? {
        Contents::Archive(arrays) => arrays,
        Contents::Array(array) => vec![("x".into(), array)],
    })
}

pub(super) fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = visible(folder, usize::MAX)?.into_iter();
    Ok(entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect())
}

pub(super) fn refusal(place: &str, reason: impl Display) -> Failure {
    Failure::Refusal(format!("{place}: {reason}"))
}
