//! Which of a file's arrays is for which of a model's inputs, going by their names and shapes.

use porcini::{DType, Model, Name, Tensor, TensorInfo};

use super::split::Split;
use crate::text::{described, joined};

const INPUT_WORDS: [&str; 8] = ["x", "image", "images", "input", "inputs", "data", "features", "samples"];
const LABEL_WORDS: [&str; 5] = ["y", "label", "labels", "target", "targets"];

/// The reason for a refusal, which the caller puts after the file's name.
pub(super) type Found<T> = std::result::Result<T, String>;

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    name: &'a str,
    /// The name without the word that marks its split.
    stem: &'a str,
    pub(super) split: Split,
    pub(super) array: &'a Tensor,
}

impl<'a> Entry<'a> {
    pub(super) fn new(name: &'a str, array: &'a Tensor, declared: &[TensorInfo]) -> Self {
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

    pub(super) fn described(&self) -> String {
        described(self.name, self.array)
    }
}

/// An array for each of the model's inputs, and the labels. Exact names come first, and what is left over last.
pub(super) fn assign<'a>(
    mut left: Vec<Entry<'a>>,
    model: &Model,
    labels_name: Option<&str>,
) -> Found<(Vec<Entry<'a>>, Entry<'a>)> {
    let declared = model.inputs();
    let mut labels = match labels_name {
        Some(name) => {
            let stem = Entry::new(name, left[0].array, declared).stem;
            Some(take(&mut left, |entry| entry.stem == stem).ok_or(format!("there is no array {name:?}"))?)
        }
        None => None,
    };
    let mut inputs = take_named(&mut left, declared);
    let outputs = model.outputs().iter().map(|output| &*output.name);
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
