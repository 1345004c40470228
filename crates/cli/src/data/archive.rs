//! The arrays of a `.npz` file, matched to a model's inputs by their names.

use std::hash::{Hash, Hasher};
use std::path::Path;

use porcini::npy::{self, Contents};
use porcini::{DType, Name, Tensor, TensorInfo};

use super::{Labels, Purpose, Reader, Split, take_rows};
use crate::failure::{Failure, Result};
use crate::inputs::Inputs;
use crate::note;
use crate::text::{described, joined};

const INPUT_WORDS: [&str; 8] = ["x", "image", "images", "input", "inputs", "data", "features", "samples"];
const LABEL_WORDS: [&str; 5] = ["y", "label", "labels", "target", "targets"];

/// The reason for a refusal, which the caller puts after the file's name.
type Found<T> = std::result::Result<T, String>;

/// An array for each input. Its elements are converted batch by batch, since bytes would grow fourfold as floats.
pub(super) struct Arrays(Vec<(TensorInfo, Tensor)>);

#[derive(Clone, Copy)]
struct Entry<'a> {
    name: &'a str,
    /// The name without the word that marks its split.
    stem: &'a str,
    split: Split,
    array: &'a Tensor,
}

pub(super) fn open(path: &Path) -> Result<Vec<(Name, Tensor)>> {
    match npy::read(path)? {
        Contents::Archive(arrays) if !arrays.is_empty() => Ok(arrays),
        _ => Err(Failure::in_file(path, "expected inputs and labels, as numpy.savez(file, x=x, y=y) writes them")),
    }
}

impl Arrays {
    pub(super) fn find(all: &[(Name, Tensor)], reader: &Reader, purpose: Purpose) -> Found<Option<(Self, Labels)>> {
        let declared = reader.model.inputs();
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
        let (inputs, labels) = assign(part, reader).map_err(|doubt| format!("{doubt}; the file holds {}", holds()))?;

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

impl<'a> Entry<'a> {
    fn new(name: &'a str, array: &'a Tensor, declared: &[TensorInfo]) -> Self {
        const SEPARATORS: [char; 5] = ['_', '-', '.', '/', ' '];
        let ends = [name.split_once(SEPARATORS), name.rsplit_once(SEPARATORS).map(|(stem, word)| (word, stem))];
        let marked = ends.into_iter().flatten().find_map(|(word, stem)| Some((stem, Split::named(word)?)));
        let is_input = declared.iter().any(|input| *input.name == *name);
        let (stem, split) = marked.filter(|_| !is_input).unwrap_or((name, Split::Unmarked));
        Self { name, stem, split, array }
    }

    fn is_any_of(&self, words: &[&str]) -> bool {
        words.iter().any(|word| word.eq_ignore_ascii_case(self.stem))
    }

    fn described(&self) -> String {
        described(self.name, self.array)
    }
}

/// An array for each of the model's inputs, and the labels. Exact names come first, and what is left over last.
fn assign<'a>(mut left: Vec<Entry<'a>>, reader: &Reader) -> Found<(Vec<Entry<'a>>, Entry<'a>)> {
    let declared = reader.model.inputs();
    let mut labels = match reader.labels {
        Some(name) => {
            let stem = Entry::new(name, left[0].array, declared).stem;
            Some(take(&mut left, |entry| entry.stem == stem).ok_or(format!("there is no array {name:?}"))?)
        }
        None => None,
    };
    let mut inputs = take_named(&mut left, declared);
    let outputs = reader.model.outputs().iter().map(|output| &*output.name);
    let label_words: Vec<_> = outputs.chain(LABEL_WORDS).collect();
    labels = labels.or_else(|| take(&mut left, |entry| entry.is_any_of(&label_words)));
    if let [only @ None] = &mut inputs[..] {
        *only = take(&mut left, |entry| entry.is_any_of(&INPUT_WORDS));
        *only = only.or_else(|| take(&mut left, |_| labels.is_some()));
    }
    let hint = if labels.is_none() { ", and the labels `y` or with --labels" } else { "" };
    let found = |(entry, input): (Option<Entry<'a>>, &TensorInfo)| {
        entry.ok_or(format!("cannot tell which array is the input {input}: name it {:?}{hint}", input.name))
    };
    let inputs = inputs.into_iter().zip(declared).map(found).collect::<Found<_>>()?;
    let labels = labels.or_else(|| take(&mut left, |_| true));
    Ok((inputs, labels.ok_or("cannot tell which array holds the labels: name it with --labels")?))
}

/// The name and the array for each of a model's inputs, where no labels are wanted.
pub(super) fn inputs_among<'a>(
    all: &'a [(Name, Tensor)],
    declared: &[TensorInfo],
) -> Found<Vec<(&'a str, &'a Tensor)>> {
    let entries = all.iter().map(|(name, array)| Entry::new(name, array, declared));
    let attempt = |split: &Split| {
        let mut left = Vec::from_iter(entries.clone().filter(|entry| entry.split == *split));
        let mut inputs = take_named(&mut left, declared);
        if let [only @ None] = &mut inputs[..] {
            *only = take(&mut left, |entry| entry.is_any_of(&INPUT_WORDS));
            *only = only.or_else(|| take(&mut left, |entry| !entry.is_any_of(&LABEL_WORDS)));
        }
        inputs.into_iter().map(|entry| entry.map(|entry| (entry.name, entry.array))).collect()
    };
    [Split::Training, Split::Unmarked, Split::Validation, Split::Test].iter().find_map(attempt).ok_or_else(|| {
        let holds =
            if all.is_empty() { "nothing".into() } else { joined(all.iter().map(|(name, x)| described(name, x))) };
        format!(
            "expected an array with the name of each input; the model takes {}, and it holds {holds}",
            joined(declared)
        )
    })
}

/// Takes out the entry that has each input's name, exactly or else in another letter case.
fn take_named<'a>(left: &mut Vec<Entry<'a>>, declared: &[TensorInfo]) -> Vec<Option<Entry<'a>>> {
    let mut inputs: Vec<_> = declared.iter().map(|input| take(left, |entry| *entry.stem == *input.name)).collect();
    for (slot, input) in inputs.iter_mut().zip(declared) {
        *slot = slot.or_else(|| take(left, |entry| entry.is_any_of(&[&input.name])));
    }
    inputs
}

/// Takes out the entry that passes the test, if exactly one does.
fn take<'a>(entries: &mut Vec<Entry<'a>>, test: impl Fn(&Entry) -> bool) -> Option<Entry<'a>> {
    match (0..entries.len()).filter(|&at| test(&entries[at])).collect::<Vec<_>>()[..] {
        [only] => Some(entries.remove(only)),
        _ => None,
    }
}

/// The array in the input's shape, if that keeps every sample's order and every value.
pub(super) fn fitted(array: &Tensor, input: &TensorInfo) -> Option<Tensor> {
    let is_numeric = |dtype: DType| dtype.is_number() || dtype == DType::Bool;
    let survives = || array.cast(input.dtype)?.cast(array.dtype()).map(|back| back == *array);
    let converts = input.dtype.is_float() || input.dtype == array.dtype() || survives().unwrap_or(false);
    (is_numeric(array.dtype()) && is_numeric(input.dtype) && converts).then_some(())?;

    let (Some([_, dims @ ..]), [count, sizes @ ..]) = (input.shape.as_deref(), array.shape()) else {
        return Some(array.clone());
    };
    if dims.len() == sizes.len() && dims.iter().zip(sizes).all(|(dim, &size)| dim.size().is_none_or(|it| it == size)) {
        return Some(array.clone());
    }
    // Images are often stored without their one channel, or for a dense model without being flattened.
    let wanted: Vec<_> = dims.iter().map(|dim| dim.size()).collect::<Option<_>>()?;
    let long_axes = |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&size| size != 1));
    (wanted.len() == 1 || long_axes(&wanted) == long_axes(sizes)).then_some(())?;
    array.reshaped(&[&[*count], &wanted[..]].concat()).ok()
}
