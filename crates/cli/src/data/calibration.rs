//! Samples without labels, from arrays or from folders of files. They are read one at a time, as they are asked for.

use std::path::{Path, PathBuf};

use porcini::quantize::{Sample, Samples};
use porcini::{Error, ErrorKind, Name, Tensor, TensorInfo};

use super::column::{Column, Origin, arrays_in, columns, converted, files_in, refusal};
use super::matching::inputs_among;
use crate::failure::{Failure, Result};
use crate::images::ImageArgs;
use crate::paths::has_extension;
use crate::text::joined;

/// Calibration data for one model.
pub struct CalibrationData {
    inputs: Vec<TensorInfo>,
    source: Source,
    /// The files, for an error that belongs to no one sample.
    place: String,
    count: usize,
}

enum Source {
    /// One for each input.
    Columns(Vec<Column>),
    /// Each file has all the inputs of one run, so their shapes may differ.
    Archives(Vec<PathBuf>),
}

impl CalibrationData {
    /// A `.npz` or `.npy` file, or a folder of images or of `.npz` files. `mean`, `std` and `size` are for images.
    pub fn from_path(
        path: &Path,
        inputs: &[TensorInfo],
        (mean, std, size): (Vec<f32>, Vec<f32>, Option<[u32; 2]>),
    ) -> porcini::Result<Self> {
        let origin = Origin { input: None, path: path.to_owned(), is_raw: false };
        Ok(Self::open(&[origin], inputs, &ImageArgs::new(mean, std, size))?)
    }

    /// Arrays with a row for each sample, as a `.npz` file would hold them.
    pub fn from_arrays(arrays: &[(Name, Tensor)], inputs: &[TensorInfo]) -> porcini::Result<Self> {
        let place = "the calibration data";
        Ok(Self::from_columns(columns(place, arrays, inputs)?, inputs, place)?)
    }

    pub(crate) fn open(origins: &[Origin], inputs: &[TensorInfo], images: &ImageArgs) -> Result<Self> {
        let place = joined(origins.iter().map(|origin| origin.path.display()));
        if origins.iter().all(|origin| origin.path.is_file()) {
            images.refuse_if_given()?;
        }
        if let [Origin { input: None, path, is_raw: false }] = origins {
            if !path.is_dir() {
                return Self::from_columns(columns(&place, &arrays_in(path)?, inputs)?, inputs, &place);
            }
            let mut files = files_in(path)?;
            files.retain(|file| has_extension(file, "npz"));
            if !files.is_empty() {
                return Ok(Self {
                    inputs: inputs.to_vec(),
                    count: files.len(),
                    source: Source::Archives(files),
                    place,
                });
            }
        }
        let is_for = |origin: &Origin, input: &TensorInfo| match &origin.input {
            Some(name) => *input.name == **name,
            None => inputs.len() == 1,
        };
        let takes = joined(inputs);
        if let Some(stray) = origins.iter().find(|origin| !inputs.iter().any(|input| is_for(origin, input))) {
            let fault = stray.input.as_ref().map_or("say which input it is".into(), |it| format!("{it:?} is no input"));
            return Err(Failure::in_file(&stray.path, format!("{fault}; the model takes {takes}")));
        }
        let column = |input: &TensorInfo| match Vec::from_iter(origins.iter().filter(|it| is_for(it, input)))[..] {
            [origin] => Column::open(origin, input, images),
            ref found => Err(refusal(&place, format!("the input {input} needs one source, and has {}", found.len()))),
        };
        Self::from_columns(inputs.iter().map(column).collect::<Result<_>>()?, inputs, &place)
    }

    fn from_columns(columns: Vec<Column>, inputs: &[TensorInfo], place: &str) -> Result<Self> {
        let counts: Vec<usize> = columns.iter().filter_map(Column::count).collect();
        if counts.iter().any(|&count| count != counts[0]) {
            return Err(refusal(place, format!("the inputs differ in their numbers of samples: {}", joined(counts))));
        }
        Ok(Self {
            inputs: inputs.to_vec(),
            count: *counts.first().unwrap_or(&1),
            source: Source::Columns(columns),
            place: place.to_owned(),
        })
    }

    /// Keeps only the first samples.
    pub(crate) fn truncate(&mut self, count: usize) {
        self.count = self.count.min(count);
    }

    fn read(&self, index: usize) -> Result<Vec<Tensor>> {
        match &self.source {
            Source::Columns(columns) => columns.iter().zip(&self.inputs).map(|(it, x)| it.read(index, x)).collect(),
            Source::Archives(files) => {
                let arrays = arrays_in(&files[index])?;
                let found = inputs_among(&arrays, &self.inputs).map_err(Failure::Refusal)?;
                found
                    .into_iter()
                    .zip(&self.inputs)
                    .map(|((name, array), input)| converted(name, array, input))
                    .collect()
            }
        }
    }
}

impl Samples for CalibrationData {
    fn count(&self) -> usize {
        self.count
    }

    fn sample(&self, index: usize) -> porcini::Result<Sample> {
        let tensors = self.read(index).map_err(|failure| {
            // The caller puts the place in front.
            let (message, place) = (Error::from(failure).to_string(), format!("{}: ", self.place(index)));
            Error::new(ErrorKind::Input, message.strip_prefix(&place).unwrap_or(&message))
        })?;
        Ok(self.inputs.iter().map(|input| input.name.clone()).zip(tensors).collect())
    }

    fn place(&self, index: usize) -> String {
        let columns = match &self.source {
            Source::Archives(files) => return files[index].display().to_string(),
            Source::Columns(columns) => columns,
        };
        let mut places: Vec<String> = columns.iter().filter_map(|column| column.place(index)).collect();
        places.dedup();
        if places.is_empty() { self.place.clone() } else { joined(places) }
    }
}
