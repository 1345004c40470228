//! A model's inputs, read from the NumPy files and images that `--input` names.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use porcini::npy::{self, Contents};
use porcini::{Model, Name, Tensor, TensorInfo};

use crate::failure::{Failure, Result};
use crate::images::{ImageArgs, is_image};
use crate::text::joined;

#[derive(clap::Args)]
pub struct InputArgs {
    /// NAME=FILE.npy for one input, FILE.npz for several by name, or FILE.npy for a model's only input. PNG and
    /// JPEG files stand where a .npy file does, and several make a batch
    #[arg(short, long = "input", value_name = "[NAME=]FILE", value_hint = clap::ValueHint::FilePath)]
    inputs: Vec<OsString>,

    #[command(flatten)]
    images: ImageArgs,
}

/// Named tensors to run a model on. The model itself checks their names, types and shapes.
#[derive(Default)]
pub struct Inputs {
    tensors: Vec<(Name, Tensor)>,
    /// The files that some of them were made from.
    pub images: Vec<PathBuf>,
}

impl InputArgs {
    pub fn read(&self, model: &Model) -> Result<Inputs> {
        let mut inputs = Inputs::default();
        let mut batches = Vec::<(&TensorInfo, Vec<&Path>)>::new();
        for argument in &self.inputs {
            let (name, path) = split_name(argument, model.inputs());
            // A look at a pipe would use up its first bytes.
            if !(path.is_file() && is_image(path)?) {
                read_arrays(name, path, model.inputs())?.into_iter().try_for_each(|(name, x)| inputs.add(name, x))?;
                continue;
            }
            let input = image_input(name, path, model.inputs())?;
            match batches.iter_mut().find(|(own, _)| own.name == input.name) {
                Some((_, paths)) => paths.push(path),
                None => batches.push((input, vec![path])),
            }
        }
        if batches.is_empty() && self.images.are_given() {
            return Err(Failure::WrongCall("the flags for images do not apply, since no input is an image".into()));
        }
        for (input, paths) in batches {
            let preparation = self.images.preparation(input)?;
            let images = paths.iter().map(|path| preparation.decode(path)).collect::<Result<Vec<_>>>()?;
            inputs.add(input.name.clone(), preparation.tensor(&images)?)?;
            inputs.images.extend(paths.into_iter().map(Path::to_owned));
        }
        Ok(inputs)
    }
}

impl Inputs {
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|(own, _)| **own == *name).map(|(_, tensor)| tensor)
    }

    pub fn add(&mut self, name: Name, tensor: Tensor) -> Result<()> {
        if self.get(&name).is_some() {
            return Err(Failure::WrongCall(format!("the input {name:?} is given twice")));
        }
        self.tensors.push((name, tensor));
        Ok(())
    }

    /// The form that [`Model::run`] takes.
    pub fn borrowed(&self) -> Vec<(&str, &Tensor)> {
        self.tensors.iter().map(|(name, tensor)| (&**name, tensor)).collect()
    }
}

/// The input that is named, or else the only one that an image could be for.
fn image_input<'a>(name: Option<&str>, path: &Path, declared: &'a [TensorInfo]) -> Result<&'a TensorInfo> {
    let fits = |input: &&TensorInfo| match name {
        Some(name) => *input.name == *name,
        None => declared.len() == 1 || input.shape.as_ref().is_some_and(|shape| shape.len() == 4),
    };
    match Vec::from_iter(declared.iter().filter(fits))[..] {
        [input] => Ok(input),
        _ => Err(Failure::in_file(path, which_input(declared))),
    }
}

fn which_input(declared: &[TensorInfo]) -> String {
    match declared {
        [] => "the model takes no inputs".into(),
        _ => format!("say which input this is, with NAME=FILE; the model takes {}", joined(declared)),
    }
}

fn read_arrays(name: Option<&str>, path: &Path, declared: &[TensorInfo]) -> Result<Vec<(Name, Tensor)>> {
    let refuse = |reason: String| Err(Failure::in_file(path, reason));
    match (name, npy::read(path)?, declared) {
        (None, Contents::Archive(arrays), _) => Ok(arrays),
        (None, Contents::Array(tensor), [only]) => Ok(vec![(only.name.clone(), tensor)]),
        (None, Contents::Array(_), _) => refuse(which_input(declared)),
        (Some(name), Contents::Array(tensor), _) => Ok(vec![(name.into(), tensor)]),
        (Some(name), Contents::Archive(arrays), _) => match <[_; 1]>::try_from(arrays) {
            Ok([(_, tensor)]) => Ok(vec![(name.into(), tensor)]),
            Err(arrays) => refuse(format!("{name:?} needs one array, and this file holds {}", arrays.len())),
        },
    }
}

/// Splits `NAME=FILE`. Names and paths may both hold `=`, so a name that the model takes wins, then a file that exists.
pub fn split_name<'a>(argument: &'a OsStr, declared: &[TensorInfo]) -> (Option<&'a str>, &'a Path) {
    let whole = Path::new(argument);
    let text = argument.to_str().unwrap_or_default();
    let splits = text.match_indices('=').map(|(at, _)| (&text[..at], &text[at + 1..]));
    let known = splits.rev().find(|(name, _)| declared.iter().any(|input| *input.name == **name));
    match known.or_else(|| text.split_once('=').filter(|_| !whole.exists())) {
        Some((name, path)) => (Some(name), Path::new(path)),
        None => (None, whole),
    }
}
