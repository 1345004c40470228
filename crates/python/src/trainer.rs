//! The engine behind `porcini.Trainer`.

use std::collections::BTreeMap;
use std::sync::Arc;

use porcini::ir::Attrs;
use porcini::ops::Exprs;
use porcini::train::{self, Decay, Lora, Loss, Optimizer, Schedule, TrainOptions};
use porcini::{Name, Tensor};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::diagnosis::Profile;
use crate::error::{InvalidError, exception, guarded, reading, wrong_type};
use crate::inputs::with_tensors;
use crate::model::Model;
use crate::signals::until_ctrl_c;
use crate::{arguments, array, callback};

/// The arguments of `porcini.Trainer`.
#[derive(FromPyObject)]
struct Settings {
    loss: LossSetting,
    output: Option<String>,
    class_axis: Option<i64>,
    optimizer: String,
    momentum: Option<f64>,
    nesterov: bool,
    betas: Option<[f64; 2]>,
    epsilon: Option<f64>,
    lr: f64,
    /// The kind, the updates of warm-up, the last update or the updates between steps, and a step's factor.
    schedule: (String, u64, u64, f64),
    weight_decay: Option<f64>,
    clip_norm: Option<f64>,
    accumulate: usize,
    train: Option<Vec<String>>,
    freeze: Vec<String>,
    head: Option<usize>,
    lora: Option<(usize, f64)>,
    recompute: Vec<String>,
    update_statistics: bool,
    seed: u64,
}

#[derive(FromPyObject)]
enum LossSetting {
    Name(String),
    Function(Py<PyAny>),
}

impl Settings {
    fn optimizer(&self) -> PyResult<Optimizer> {
        let usual: Optimizer = self.optimizer.parse().map_err(exception)?;
        usual.tuned(self.momentum, self.nesterov, self.betas, self.epsilon).map_err(exception)
    }

    fn options(self) -> PyResult<TrainOptions> {
        let (optimizer, (kind, warmup, steps, factor)) = (self.optimizer()?, self.schedule);
        let decay = match &*kind {
            "constant" => Decay::Constant,
            "linear" => Decay::Linear { end: steps },
            "cosine" => Decay::Cosine { end: steps },
            "step" => Decay::Step { every: steps, factor },
            _ => {
                return Err(InvalidError::new_err(format!(
                    "there is no schedule {kind:?}; there are constant, linear, cosine and step"
                )));
            }
        };
        Ok(TrainOptions {
            loss: match self.loss {
                LossSetting::Name(name) => name.parse().map_err(exception)?,
                LossSetting::Function(function) => custom(function),
            },
            output: self.output.map(Name::from),
            schedule: Schedule { warmup, decay },
            lora: self.lora.map(|(rank, alpha)| Lora { rank, alpha }),
            class_axis: self.class_axis,
            optimizer,
            lr: self.lr,
            weight_decay: self.weight_decay,
            clip_norm: self.clip_norm,
            accumulate: self.accumulate,
            train: self.train,
            freeze: self.freeze,
            head: self.head,
            recompute: self.recompute,
            update_statistics: self.update_statistics,
            seed: self.seed,
        })
    }
}

fn custom(function: Py<PyAny>) -> Loss {
    Loss::Custom(Arc::new(move |b, outputs, labels| {
        let operands: Exprs = outputs.iter().map(|(_, y)| *y).chain([labels]).collect();
        let names: Vec<&str> = outputs.iter().map(|(name, _)| &**name).collect();
        let built = callback::build(&function, b, &operands, &Attrs::default(), names)?;
        built.first().copied().ok_or_else(|| porcini::Error::new(porcini::ErrorKind::Invalid, "it gave no value"))
    }))
}

#[pyclass(module = "porcini._porcini")]
pub struct Trainer(pub train::Trainer);

impl Trainer {
    /// Runs `job` on a batch with the GIL released.
    fn on_batch<T: Send>(
        &mut self,
        inputs: &Bound<'_, PyAny>,
        labels: Option<&Bound<'_, PyAny>>,
        job: impl FnOnce(&mut train::Trainer, &[(&str, &Tensor)], Option<&Tensor>) -> porcini::Result<T> + Send,
    ) -> PyResult<T> {
        let (py, labels, declared) = (inputs.py(), labels.map(array::to_tensor).transpose()?, self.0.inputs().to_vec());
        with_tensors(&[&declared], inputs, |inputs| until_ctrl_c(py, || job(&mut self.0, inputs, labels.as_ref())))
    }

    fn on_arrays(
        &mut self,
        arrays: &Bound<'_, PyAny>,
        job: impl FnOnce(&mut train::Trainer, &[(&str, &Tensor)]) -> porcini::Result<()> + Send,
    ) -> PyResult<()> {
        let tensors = array::to_named_tensors(arrays)?;
        let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (&**name, tensor)).collect();
        guarded(|| arrays.py().detach(|| job(&mut self.0, &tensors)).map_err(exception))
    }
}

#[pymethods]
impl Trainer {
    #[new]
    fn new(py: Python<'_>, model: &Model, settings: Settings) -> PyResult<Self> {
        let options = settings.options()?;
        guarded(|| py.detach(|| train::Trainer::new(&model.model, options)).map(Self).map_err(exception))
    }

    fn step(&mut self, inputs: &Bound<'_, PyAny>, labels: Option<&Bound<'_, PyAny>>) -> PyResult<f64> {
        self.on_batch(inputs, labels, train::Trainer::step)
    }

    fn evaluate<'py>(
        &mut self,
        inputs: &Bound<'py, PyAny>,
        labels: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<(f64, Bound<'py, PyDict>)> {
        let (loss, outputs) = self.on_batch(inputs, labels, train::Trainer::evaluate)?;
        Ok((loss, array::into_dict(inputs.py(), outputs)?))
    }

    fn gradients<'py>(
        &mut self,
        inputs: &Bound<'py, PyAny>,
        labels: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<(f64, Bound<'py, PyDict>)> {
        let (loss, gradients) = self.on_batch(inputs, labels, train::Trainer::gradients)?;
        Ok((loss, array::into_dict(inputs.py(), gradients)?))
    }

    fn profile(
        &mut self,
        inputs: &Bound<'_, PyAny>,
        labels: Option<&Bound<'_, PyAny>>,
        runs: usize,
    ) -> PyResult<Profile> {
        self.on_batch(inputs, labels, |trainer, inputs, labels| trainer.profile(inputs, labels, runs)).map(Profile)
    }

    fn apply(&mut self, gradients: &Bound<'_, PyAny>) -> PyResult<()> {
        self.on_arrays(gradients, train::Trainer::apply)
    }

    fn parameters<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        guarded(|| array::into_dict(py, self.0.parameters().map_err(exception)?))
    }

    fn set_parameters(&mut self, values: &Bound<'_, PyAny>) -> PyResult<()> {
        self.on_arrays(values, train::Trainer::set_parameters)
    }

    fn model(&self, py: Python<'_>) -> PyResult<Model> {
        guarded(|| Ok(Model::new(py, py.detach(|| self.0.model()).map_err(exception)?)))
    }

    fn save_checkpoint(&self, path: &Bound<'_, PyAny>, extra: &Bound<'_, PyAny>) -> PyResult<()> {
        let target = arguments::path(path, "the destination")?;
        let texts = extra.extract().map_err(|_| wrong_type("extra must be a dict of strings", extra))?;
        guarded(|| path.py().detach(|| self.0.save_checkpoint_with(&target, &texts)).map_err(exception))
    }

    fn resume(&mut self, path: &Bound<'_, PyAny>) -> PyResult<BTreeMap<String, String>> {
        let source = arguments::path(path, "the checkpoint")?;
        guarded(|| path.py().detach(|| self.0.resume(&source)).map_err(reading(&source)))
    }

    fn steps(&self) -> u64 {
        self.0.steps()
    }

    fn lr(&self) -> f64 {
        self.0.lr()
    }

    fn set_lr(&mut self, lr: f64) -> PyResult<()> {
        self.0.set_lr(lr).map_err(exception)
    }
}
