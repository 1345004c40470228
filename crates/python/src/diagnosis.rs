//! What `Model.profile` and `Model.trace_non_finite` give.

use pyo3::prelude::*;
use pyo3::types::PyDict;

/// Where a run's time and memory go.
#[pyclass(frozen, module = "porcini")]
pub struct Profile(pub porcini::Profile);

#[pymethods]
impl Profile {
    /// The steps, in the order that they run.
    #[getter]
    fn steps(&self) -> Vec<StepProfile> {
        let step = |step: &porcini::StepProfile| StepProfile {
            name: step.name.to_string(),
            forward_node: step.forward_node.as_deref().map(str::to_owned),
            ops: step.ops.clone(),
            kernel: step.kernel,
            seconds: step.seconds,
            flops: step.flops,
            bytes: step.bytes,
        };
        self.0.steps.iter().map(step).collect()
    }

    /// The seconds of each forward node by name, as `(forward, backward)`.
    #[getter]
    fn layers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let layers = PyDict::new(py);
        self.0.layers().iter().try_for_each(|layer| layers.set_item(&*layer.name, (layer.forward, layer.backward)))?;
        Ok(layers)
    }

    /// The memory that is planned for the values between steps.
    #[getter]
    fn arena_bytes(&self) -> usize {
        self.0.arena_bytes
    }
}

/// One call of a kernel: its main node's name, the operators fused into it, and the median of its times.
#[pyclass(frozen, get_all, module = "porcini")]
pub struct StepProfile {
    name: String,
    forward_node: Option<String>,
    ops: String,
    kernel: &'static str,
    seconds: f64,
    flops: u64,
    bytes: u64,
}

#[pymethods]
impl StepProfile {
    fn __repr__(&self) -> String {
        format!("<porcini.StepProfile {:?} ({}): {:.3e} s>", self.name, self.ops, self.seconds)
    }
}

/// Where a NaN or an infinity first arose: in a node, or with no `op` in an input or a parameter.
#[pyclass(frozen, module = "porcini")]
pub struct NonFinite(pub porcini::NonFinite);

#[pymethods]
impl NonFinite {
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    #[getter]
    fn op(&self) -> Option<&str> {
        self.0.op.as_deref()
    }

    /// The node whose gradient that one helps to compute.
    #[getter]
    fn forward_node(&self) -> Option<&str> {
        self.0.forward_node.as_deref()
    }

    /// Whether it was a NaN there, and not yet an infinity.
    #[getter]
    fn is_nan(&self) -> bool {
        self.0.is_nan
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<porcini.NonFinite: {}>", self.0)
    }
}
