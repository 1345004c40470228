//! `porcini.TensorInfo`

use numpy::PyArrayDescr;
use porcini::Dim;
use porcini::ir::Symbol;
use pyo3::prelude::*;

use crate::dtype;

/// The name, element type and shape of one of a model's inputs or outputs.
#[pyclass(frozen, module = "porcini")]
pub struct TensorInfo(pub porcini::TensorInfo);

#[pymethods]
impl TensorInfo {
    /// Its key in the dictionary that `Model.run` takes or returns.
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    /// The NumPy type of its elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        dtype::to_numpy(py, self.0.dtype).cloned()
    }

    /// An int for each fixed size and a string for each symbolic one, or `None` if even the rank is unknown.
    #[getter]
    fn shape(&self) -> Option<Vec<SizeOrLabel>> {
        Some(self.0.shape.as_ref()?.iter().map(SizeOrLabel::from).collect())
    }

    /// "tensor", "sequence", "optional" or "map".
    #[getter]
    fn kind(&self) -> &str {
        if self.0.dtype.is_container() { self.0.dtype.name() } else { "tensor" }
    }

    /// What a sequence or an optional holds, or the keys and the values of a map.
    #[getter]
    fn items(&self) -> Vec<Self> {
        self.0.items.iter().cloned().map(Self).collect()
    }

    /// `shape`, with `None` for each size that is neither fixed nor named by the model's file.
    #[getter]
    fn named_shape(&self) -> Option<Vec<Option<SizeOrLabel>>> {
        let is_named = |dim: &Dim| dim.known().is_some() || matches!(dim.as_symbol(), Some(Symbol::Named(_)));
        Some(self.0.shape.as_ref()?.iter().map(|dim| is_named(dim).then(|| dim.into())).collect())
    }

    fn __repr__(&self) -> String {
        format!("<porcini.TensorInfo {}>", self.0)
    }
}

/// A [`Dim`] as a number, or else as text.
#[derive(IntoPyObject)]
pub enum SizeOrLabel {
    Fixed(i64),
    Symbolic(String),
}

impl From<&Dim> for SizeOrLabel {
    fn from(dim: &Dim) -> Self {
        dim.known().map_or_else(|| Self::Symbolic(dim.label()), Self::Fixed)
    }
}
