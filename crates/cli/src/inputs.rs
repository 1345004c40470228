//! A model's inputs, read from the NumPy files that `--input` names.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use porcini::npy::{self, Contents};
use porcini::{Model, Name, Tensor, TensorInfo};

use crate::failure::{Failure, Result};
use crate::text::joined;

#[derive(clap::Args)]
pub struct InputArgs {
    /// NAME=FILE.npy for one input, FILE.npz for several by name, or FILE.npy for a model's only input
    #[arg(short, long = "input", value_name = "[NAME=]FILE")]
    inputs: Vec<OsString>,
}

/// Named tensors to run a model on. The model itself checks their names, types and shapes.
#[derive(Default)]
pub struct Inputs(Vec<(Name, Tensor)>);

impl InputArgs {
    pub fn read(&self, model: &Model) -> Result<Inputs> {
        let mut inputs = Inputs::default();
        for argument in &self.inputs {
            for (name, tensor) in read_argument(argument, model.inputs())? {
                inputs.add(name, tensor)?;
            }
        }
        Ok(inputs)
    }
}

impl Inputs {
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.0.iter().find(|(own, _)| **own == *name).map(|(_, tensor)| tensor)
    }

    pub fn add(&mut self, name: Name, tensor: Tensor) -> Result<()> {
        if self.get(&name).is_some() {
            return Err(Failure::WrongCall(format!("the input {name:?} is given twice")));
        }
        self.0.push((name, tensor));
        Ok(())
    }

    /// The form that [`Model::run`] takes.
    pub fn borrowed(&self) -> Vec<(&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (&**name, tensor)).collect()
    }
}

fn read_argument(argument: &OsStr, declared: &[TensorInfo]) -> Result<Vec<(Name, Tensor)>> {
    let (name, path) = split_name(argument, declared);
    let refuse = |reason: String| Err(Failure::Refusal(format!("{}: {reason}", path.display())));
    match (name, npy::read(path)?, declared) {
        (None, Contents::Archive(arrays), _) => Ok(arrays),
        (None, Contents::Array(tensor), [only]) => Ok(vec![(only.name.clone(), tensor)]),
        (None, Contents::Array(_), []) => refuse("the model takes no inputs".into()),
        (None, Contents::Array(_), _) => {
            refuse(format!("say which input this is, with NAME=FILE; the model takes {}", joined(declared)))
        }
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
