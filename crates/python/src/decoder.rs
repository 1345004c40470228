//! `porcini.Decoder`.

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array;
use crate::inputs::with_tensors;
use crate::signals::handling_signals;
use crate::tensor_info::TensorInfo;

/// A sequence on its way through a model with a key-value cache, which `Model.decoder` makes. One thread may use it at
/// a time.
#[pyclass(module = "porcini")]
pub struct Decoder(pub porcini::Decoder);

#[pymethods]
impl Decoder {
    /// Runs the model on some more tokens, and adds them to the cache. It takes and gives all but the caches.
    fn step<'py>(&mut self, inputs: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
        let (py, infos) = (inputs.py(), self.0.inputs().to_vec());
        array::into_dict(py, with_tensors(&[&infos], inputs, |inputs| handling_signals(py, || self.0.step(inputs)))?)
    }

    /// Forgets all but the first `length` tokens. From zero, the batch may change its size.
    #[pyo3(signature = (length=0))]
    fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    /// A decoder with its own copy of the cache, which shares the weights.
    fn copy(&self) -> Self {
        Self(self.0.clone())
    }

    /// The tokens in the cache.
    #[getter]
    fn length(&self) -> usize {
        self.0.length()
    }

    /// What `step` takes.
    #[getter]
    fn inputs(&self) -> Vec<TensorInfo> {
        self.0.inputs().iter().cloned().map(TensorInfo).collect()
    }

    /// What `step` returns.
    #[getter]
    fn outputs(&self) -> Vec<TensorInfo> {
        self.0.outputs().iter().cloned().map(TensorInfo).collect()
    }
}
