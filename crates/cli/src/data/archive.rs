//! The inputs and the labels in a `.npz` file.

use std::hash::{Hash, Hasher};
use std::path::Path;

use porcini::npy::{self, Contents};
use porcini::{DType, Model, Name, Tensor, TensorInfo};

use super::labels::Labels;
use super::matching::{Entry, Found, assign, fitted};
use super::rows::take_rows;
use super::split::{Purpose, Split};
use crate::failure::{Failure, Result};
use crate::inputs::Inputs;
use crate::note;
use crate::text::{described, joined};

/// An array for each input. Its elements are converted batch by batch, since bytes would grow fourfold as floats.
pub(super) struct Arrays(Vec<(TensorInfo, Tensor)>);

pub(super) fn open(path: &Path) -> Result<Vec<(Name, Tensor)>> {
    match npy::read(path)? {
        Contents::Archive(arrays) if !arrays.is_empty() => Ok(arrays),
        _ => Err(Failure::in_file(path, "expected inputs and labels, as numpy.savez(file, x=x, y=y) writes them")),
    }
}

impl Arrays {
    pub(super) fn find(
        all: &[(Name, Tensor)],
        model: &Model,
        labels_name: Option<&str>,
        purpose: Purpose,
    ) -> Found<Option<(Self, Labels)>> {
        let declared = model.inputs();
        let entries: Vec<_> = all.iter().map(|(name, array)| Entry::new(name, array, declared)).collect();
        let part = |&split: &Split| Vec::from_iter(entries.iter().copied().filter(|entry| entry.split == split));
        // Inputs and labels come together, so a lone `test_size` or `train_ids` marks no split.
        let parts: Vec<_> = purpose.splits().iter().map(part).collect();
        let part = match parts.iter().find(|part| part.len() > 1) {
            Some(part) => part.clone(),
            None if matches!(purpose, Purpose::HeldOut(_)) => return Ok(None),
            None if parts.iter().all(Vec::is_empty) => return Ok(None),
            None => parts.concat(),
        };
        let holds = || joined(all.iter().map(|(name, array)| described(name, array)));
        let (inputs, labels) =
            assign(part, model, labels_name).map_err(|doubt| format!("{doubt}; the file holds {}", holds()))?;

        let count = labels.array.shape().first().copied().unwrap_or(0);
        if count == 0 {
            return Err(format!("{} holds no samples", labels.described()));
        }
        let fit = |(input, entry): (&TensorInfo, Entry)| {
            if input.shape.as_ref().is_none_or(|shape| !shape.is_empty()) && entry.array.shape().first() != Some(&count)
            {
                return Err(format!(
                    "{} and {} differ in their numbers of samples",
                    entry.described(),
                    labels.described()
                ));
            }
            let misfit = || format!("{} does not fit the model's input {input}", entry.described());
            let array = fitted(entry.array, input).ok_or_else(misfit)?;
            if array.dtype() == DType::U8 && input.dtype.is_float() && matches!(purpose, Purpose::Training) {
                note(&format!("{} is used as it is, from 0 to 255", entry.described()));
            }
            Ok((input.clone(), array))
        };
        let arrays = Self(declared.iter().zip(inputs).map(fit).collect::<Found<_>>()?);
        if matches!(purpose, Purpose::HeldOut(_)) {
            note(&format!("validating on {}", labels.described()));
        }
        let labels = Labels::from_array(labels.array, purpose.classes()).map_err(|error| error.to_string())?;
        Ok(Some((arrays, labels)))
    }

    pub(super) fn inputs(&self, rows: &[usize]) -> Result<Inputs> {
        let mut inputs = Inputs::default();
        for (input, array) in &self.0 {
            let batch = if array.rank() == 0 { array.clone() } else { take_rows(array, rows)? };
            inputs.add(input.name.clone(), batch.cast(input.dtype)?)?;
        }
        Ok(inputs)
    }
}

impl Hash for Arrays {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.iter().for_each(|(_, array)| (array.shape(), array.fingerprint()).hash(hasher));
    }
}
