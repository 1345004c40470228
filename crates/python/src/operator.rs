//! `porcini.Operator`.

use std::sync::Arc;

use porcini::ops::{Kind, OpDef, OpRegistry, Port};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::attr;
use crate::error::exception;

/// One definition of an operator. As the key of a rule, it wins over the operator's name.
#[pyclass(frozen, module = "porcini")]
pub struct Operator(pub Arc<OpDef>);

impl Operator {
    pub fn named(ops: &OpRegistry, name: &str) -> PyResult<Self> {
        ops.get(name).cloned().map(Self).map_err(exception)
    }
}

fn port_names<'a>(ports: impl IntoIterator<Item = &'a Port>) -> Vec<&'a str> {
    ports.into_iter().map(|port| &*port.name).collect()
}

#[pymethods]
impl Operator {
    /// The name that nodes use.
    #[getter]
    fn name(&self) -> &str {
        &self.0.signature.name
    }

    /// What it computes.
    #[getter]
    fn doc(&self) -> &str {
        &self.0.signature.doc
    }

    /// The names of its inputs.
    #[getter]
    fn inputs(&self) -> Vec<&str> {
        port_names(&self.0.signature.inputs)
    }

    /// The names of its outputs.
    #[getter]
    fn outputs(&self) -> Vec<&str> {
        port_names(&self.0.signature.outputs)
    }

    /// The inputs that become attributes when they are constant.
    #[getter]
    fn const_inputs(&self) -> Vec<&str> {
        port_names(self.0.signature.inputs.iter().filter(|port| port.is_const_input))
    }

    /// Its attributes, each with its default or `None`.
    #[getter]
    fn attrs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let dict = PyDict::new(py);
        for (name, default) in &self.0.signature.attrs {
            dict.set_item(&**name, default.as_ref().map(|attr| attr::to_object(py, attr)).transpose()?)?;
        }
        Ok(dict)
    }

    /// Whether each element of its result depends only on the operands' elements at that place.
    #[getter]
    fn is_elementwise(&self) -> bool {
        self.0.signature.kind == Kind::Elementwise
    }

    fn __repr__(&self) -> String {
        format!("<porcini.Operator {}>", self.name())
    }
}
