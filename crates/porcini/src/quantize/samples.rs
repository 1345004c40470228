//! The inputs that a model is calibrated and measured on.

use porcini_ir::Name;
use porcini_tensor::{Context, Result, Tensor, bail, ensure};

use crate::Model;

/// The inputs of one run, by name.
pub type Sample = Vec<(Name, Tensor)>;

/// Inputs like those that the model will meet. Each is asked for several times, and few are kept.
pub trait Samples {
    /// How many there are.
    fn count(&self) -> usize;

    /// One of them.
    fn sample(&self, index: usize) -> Result<Sample>;

    /// How an error names one, as by its file.
    fn place(&self, index: usize) -> String {
        format!("calibration sample {index}")
    }
}

impl Samples for Vec<Sample> {
    fn count(&self) -> usize {
        self.len()
    }

    fn sample(&self, index: usize) -> Result<Sample> {
        Ok(self[index].clone())
    }
}

/// Calls `run` on one sample, checked and in the order of the model's inputs. An error says which sample it was.
pub(super) fn with_sample<T>(
    model: &Model,
    samples: &dyn Samples,
    index: usize,
    run: impl FnOnce(&[&Tensor]) -> Result<T>,
) -> Result<T> {
    let attempt = || {
        let sample = samples.sample(index)?;
        sample.iter().try_for_each(|(name, tensor)| check_finite(name, tensor))?;
        let is_empty = !sample.is_empty() && sample.iter().all(|(_, tensor)| tensor.is_empty());
        ensure!(!is_empty, Input: "it is empty");
        let named: Vec<_> = sample.iter().map(|(name, tensor)| (&**name, tensor)).collect();
        run(&model.compiled.ordered(&named, model.inputs().len())?)
    };
    attempt().at(|| samples.place(index))
}

fn check_finite(name: &str, tensor: &Tensor) -> Result<()> {
    if tensor.dtype().is_float()
        && let Some(value) = tensor.numbers::<f64>()?.into_iter().find(|value| !value.is_finite())
    {
        bail!(Input: "the input {name:?} is not finite: it holds {value}");
    }
    Ok(())
}
