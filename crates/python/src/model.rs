//! `porcini.Model`.

use std::sync::Arc;

use porcini::{GradientOf, Tensor};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyTuple};

use crate::arguments::{self, Names};
use crate::array;
use crate::decoder::Decoder;
use crate::diagnosis::{NonFinite, Profile};
use crate::editor::Editor;
use crate::error::{GradientError, UnsupportedError, exception, guarded};
use crate::inputs::{listed, with_tensors};
use crate::registry::Registry;
use crate::signals::handling_signals;
use crate::tensor_info::TensorInfo;

/// A compiled model, which `porcini.load` makes. It never changes, and many threads may run it at once.
#[pyclass(frozen, weakref, module = "porcini")]
pub struct Model {
    pub model: Arc<porcini::Model>,
    /// The keys of each result, made once.
    output_names: Vec<Py<PyString>>,
    graph: PyOnceLock<Py<PyAny>>,
}

#[pymethods]
impl Model {
    /// Runs the model on NumPy arrays by name, and returns its outputs by name, in the graph's order.
    ///
    /// Contiguous arrays are read in place with the GIL released, so no thread may write to them meanwhile. Element
    /// types are never converted. A sequence is a list, an optional is its value or `None`, and a map is a dict.
    fn run<'py>(&self, inputs: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
        let py = inputs.py();
        let outputs = self.with_tensors(inputs, |inputs| handling_signals(py, || self.model.run(inputs)))?;
        let results = PyDict::new(py);
        for (index, (name, tensor)) in outputs.into_iter().enumerate() {
            let name =
                self.output_names.get(index).map_or_else(|| PyString::new(py, &name), |known| known.bind(py).clone());
            results.set_item(name, array::into_array(py, tensor)?)?;
        }
        Ok(results)
    }

    /// The gradient of each float parameter and input by name, or of those in `wrt`, for cotangents of some outputs.
    #[pyo3(signature = (inputs, cotangents, wrt=None))]
    fn vjp<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        cotangents: &Bound<'py, PyAny>,
        wrt: Option<Names>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, wrt) = (inputs.py(), wrt.map(|names| names.0));
        let cotangents = array::to_named_tensors(cotangents)?;
        let cotangents: Vec<_> = cotangents.iter().map(|(name, tensor)| (&**name, tensor)).collect();
        let gradients =
            self.with_tensors(inputs, |inputs| handling_signals(py, || self.model.vjp_for(inputs, &cotangents, wrt)))?;
        array::into_dict(py, gradients)
    }

    /// The gradient as a model, by the parameters and inputs in `wrt`, or by all that are floats.
    ///
    /// It takes this model's inputs and a cotangent `d_y` for each float output `y`, or for those in `outputs`. It gives
    /// `d_w` for each `w`.
    #[pyo3(signature = (wrt=None, outputs=None))]
    fn grad(&self, py: Python<'_>, wrt: Option<Names>, outputs: Option<Names>) -> PyResult<Self> {
        let of = GradientOf { wrt: wrt.map(|names| names.0), outputs: outputs.map(|names| names.0) };
        guarded(|| Ok(Self::new(py, py.detach(|| self.model.grad(&of)).map_err(exception)?)))
    }

    /// Compiles it again to decode step by step, with a key-value cache that is never copied.
    fn decoder(&self, py: Python<'_>) -> PyResult<Decoder> {
        guarded(|| py.detach(|| self.model.decoder()).map(Decoder).map_err(exception))
    }

    /// Compares `vjp` with finite differences at these inputs, and raises `GradientError` if they differ.
    #[pyo3(signature = (inputs, wrt=None))]
    fn check_gradient(&self, inputs: &Bound<'_, PyAny>, wrt: Option<Names>) -> PyResult<()> {
        let (py, wrt) = (inputs.py(), wrt.map(|names| names.0));
        let mismatch =
            self.with_tensors(inputs, |inputs| handling_signals(py, || self.model.check_gradient(inputs, wrt)))?;
        mismatch.map_or(Ok(()), |mismatch| Err(GradientError::new_err(mismatch.to_string())))
    }

    /// Runs it once to warm up, and then `runs` times with each step timed.
    #[pyo3(signature = (inputs, runs=10))]
    fn profile(&self, inputs: &Bound<'_, PyAny>, runs: usize) -> PyResult<Profile> {
        let py = inputs.py();
        self.with_tensors(inputs, |inputs| handling_signals(py, || self.model.profile(inputs, runs)).map(Profile))
    }

    /// Runs it, and says where a NaN or an infinity among its outputs first arose. A mask's `-inf` is no fault.
    fn trace_non_finite(&self, inputs: &Bound<'_, PyAny>) -> PyResult<Option<NonFinite>> {
        let py = inputs.py();
        let found = self.with_tensors(inputs, |inputs| handling_signals(py, || self.model.trace_non_finite(inputs)));
        Ok(found?.map(NonFinite))
    }

    /// Writes a `.porcini` file, whole or not at all. It runs on any CPU at either precision, and loads fastest with
    /// this model's instruction set and precision. A name that ends in `.onnx` gets standard ONNX instead, and
    /// one that ends in `.ckpt` or `.safetensors` gets the parameters alone.
    fn save(&self, path: &Bound<'_, PyAny>) -> PyResult<()> {
        let target = arguments::path(path, "the destination")?;
        guarded(|| path.py().detach(|| self.model.save(&target)).map_err(exception))
    }

    /// The contents of a file that `load` compiles afresh, in another process say. Unlike a saved model, the copy has
    /// the same parameters and trains in the same way. A protected model is protected again.
    fn to_bytes(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        guarded(|| py.detach(|| self.model.to_bytes()).map_err(exception))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyTuple>)> {
        let model = &self.model;
        if !model.registry().is_builtin() {
            return Err(UnsupportedError::new_err(
                "this model's registry holds code, and so cannot be pickled; send `model.to_bytes()`, and give that \
                 and the registry to `porcini.load`",
            ));
        }
        let state =
            (self.to_bytes(py)?, model.requested_threads(), model.precision().to_string(), model.is_protected());
        Ok((py.import("porcini._load")?.getattr("unpickle")?, state.into_pyobject(py)?))
    }

    fn __copy__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (_memo, /))]
    fn __deepcopy__(this: Py<Self>, _memo: &Bound<'_, PyAny>) -> Py<Self> {
        this
    }

    /// The optimised graph, which is read-only.
    #[getter]
    fn graph(&self, py: Python<'_>) -> PyResult<&Py<PyAny>> {
        self.graph.get_or_try_init(py, || self.python_graph(py, self.model.graph(), true))
    }

    /// A copy of the graph as it was imported, to change and then compile.
    fn edit(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.python_graph(py, self.model.source_graph(), false)
    }

    /// What `run` takes.
    #[getter]
    fn inputs(&self) -> Vec<TensorInfo> {
        self.model.inputs().iter().cloned().map(TensorInfo).collect()
    }

    /// The weights that `run` also takes, in place of the file's. The first run with a new set of them compiles for it.
    #[getter]
    fn overridable(&self) -> Vec<TensorInfo> {
        self.model.overridable().iter().cloned().map(TensorInfo).collect()
    }

    /// What the model's file says about it.
    #[getter]
    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (metadata, dict) = (self.model.metadata(), PyDict::new(py));
        dict.set_item("producer_name", &metadata.producer_name)?;
        dict.set_item("domain", &metadata.domain)?;
        dict.set_item("version", metadata.version)?;
        dict.set_item("description", &metadata.description)?;
        dict.set_item("graph_name", &metadata.graph_name)?;
        dict.set_item("graph_description", &metadata.graph_description)?;
        dict.set_item("custom", &metadata.custom)?;
        Ok(dict)
    }

    /// What `run` returns.
    #[getter]
    fn outputs(&self) -> Vec<TensorInfo> {
        self.model.outputs().iter().cloned().map(TensorInfo).collect()
    }

    /// The weights as read-only arrays, under the names that the source file gave them.
    #[getter]
    fn parameters<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        guarded(|| {
            let parameters = PyDict::new(py);
            for (name, tensor) in self.model.parameters() {
                parameters.set_item(&**name, array::view(py, tensor)?)?;
            }
            Ok(parameters)
        })
    }

    /// How many threads a run computes on.
    #[getter]
    fn threads(&self) -> usize {
        self.model.threads()
    }

    /// The instruction set that its kernels use.
    #[getter]
    fn isa(&self) -> String {
        self.model.isa().to_string()
    }

    fn __repr__(&self) -> String {
        format!("<porcini.Model ({}) -> ({})>", listed(self.model.inputs()), listed(self.model.outputs()))
    }
}

impl Model {
    pub fn new(py: Python<'_>, model: porcini::Model) -> Self {
        let output_names = model.outputs().iter().map(|output| PyString::intern(py, &output.name).unbind()).collect();
        Self { output_names, graph: PyOnceLock::new(), model: Arc::new(model) }
    }

    fn with_tensors<T>(
        &self,
        inputs: &Bound<'_, PyAny>,
        use_them: impl FnOnce(&[(&str, &Tensor)]) -> PyResult<T>,
    ) -> PyResult<T> {
        with_tensors(&[self.model.inputs(), self.model.overridable()], inputs, use_them)
    }

    fn python_graph(&self, py: Python<'_>, graph: &porcini::ir::Graph, frozen: bool) -> PyResult<Py<PyAny>> {
        self.model.check_unprotected("its graph").map_err(exception)?;
        let registry = self.model.registry();
        let arguments = (Editor::over(graph.clone(), registry.ops()), Registry::from(registry.clone()), frozen);
        Ok(py.import("porcini._graph")?.getattr("Graph")?.call_method1("_over", arguments)?.unbind())
    }
}
