//! `porcini.Type` and `porcini.Dim`: what inference takes and gives.

use numpy::PyArrayDescr;
use porcini::ir;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};

use crate::error::wrong_type;
use crate::{array, dtype};

/// What is known of a tensor before it is computed.
///
/// `shape` has an int, a name, a `Dim` or `None` for each axis, and is `None` if even the rank is unknown.
#[pyclass(frozen, eq, hash, module = "porcini")]
#[derive(PartialEq, Hash)]
pub struct Type(pub ir::Type);

#[pymethods]
impl Type {
    #[new]
    fn new(dtype: &Bound<'_, PyAny>, shape: Option<Vec<Size>>) -> PyResult<Self> {
        Ok(Self(ir::Type::unranked(dtype::from_object(dtype)?)).with_shape(shape))
    }

    /// The NumPy type of its elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        dtype::to_numpy(py, self.0.dtype).cloned()
    }

    /// An int or a `Dim` for each axis, or `None` if even the rank is unknown.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.0.dims.as_ref().map(|dims| PyTuple::new(py, dims.iter().cloned().map(Size))).transpose()
    }

    /// The number of axes, if it is known.
    #[getter]
    fn ndim(&self) -> Option<usize> {
        self.0.rank()
    }

    /// The elements as a read-only array, if they are known.
    #[getter]
    fn value<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.0.as_constant().map(|tensor| array::view(py, tensor)).transpose()
    }

    /// The same element type with another shape.
    fn with_shape(&self, shape: Option<Vec<Size>>) -> Self {
        let dims = shape.map(|sizes| sizes.into_iter().map(|size| size.0).collect());
        Self(ir::Type { dims, ..self.0.without_value() })
    }

    /// The same shape with another element type.
    fn with_dtype(&self, dtype: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(self.0.with_dtype(dtype::from_object(dtype)?)))
    }

    fn __repr__(&self) -> String {
        format!("<porcini.Type {}>", self.0)
    }
}

/// A size that is not a number yet. It adds, subtracts, multiplies and divides with `//`, and equals its own name.
#[pyclass(frozen, module = "porcini")]
pub struct Dim(ir::Dim);

#[pymethods]
impl Dim {
    fn __add__(&self, other: Size) -> Size {
        Size(&self.0 + &other.0)
    }

    fn __radd__(&self, other: Size) -> Size {
        self.__add__(other)
    }

    fn __sub__(&self, other: Size) -> Size {
        Size(&self.0 - &other.0)
    }

    fn __rsub__(&self, other: Size) -> Size {
        Size(&other.0 - &self.0)
    }

    fn __mul__(&self, other: Size) -> Size {
        Size(&self.0 * &other.0)
    }

    fn __rmul__(&self, other: Size) -> Size {
        self.__mul__(other)
    }

    fn __floordiv__(&self, other: Size) -> Size {
        Size(self.0.div_floor(&other.0))
    }

    fn __rfloordiv__(&self, other: Size) -> Size {
        Size(other.0.div_floor(&self.0))
    }

    fn __eq__(&self, other: Size) -> bool {
        self.0 == other.0
    }

    /// That of its name, which it equals.
    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        PyString::new(py, &self.0.label()).hash()
    }

    fn __repr__(&self) -> String {
        self.0.label()
    }
}

/// An int or a [`Dim`]. From Python it may also be a name, or `None` if it is unknown.
pub struct Size(pub ir::Dim);

impl<'py> IntoPyObject<'py> for Size {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        self.0.known().map_or_else(|| Dim(self.0.clone()).into_bound_py_any(py), |size| size.into_bound_py_any(py))
    }
}

impl<'py> FromPyObject<'_, 'py> for Size {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let dim = (value.cast::<Dim>().map(|dim| dim.get().0.clone()).ok())
            .or_else(|| value.extract().map(ir::Dim::Known).ok())
            .or_else(|| value.extract::<String>().map(|name| ir::Dim::named(&name)).ok())
            .or_else(|| value.is_none().then_some(ir::Dim::Unknown));
        dim.map(Self).ok_or_else(|| wrong_type("a size must be an int, a name, a Dim or None", &value))
    }
}
