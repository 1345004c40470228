//! Attributes to and from Python's values.

use numpy::PyArrayDescr;
use porcini::ir::{Attr, Attrs};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyType};

use crate::error::wrong_type;
use crate::types::Size;
use crate::{array, dtype};

pub fn to_dict<'py>(py: Python<'py>, attrs: &Attrs) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    for (name, attr) in attrs.iter() {
        dict.set_item(&**name, to_object(py, attr)?)?;
    }
    Ok(dict)
}

pub fn to_object<'py>(py: Python<'py>, attr: &Attr) -> PyResult<Bound<'py, PyAny>> {
    match attr {
        Attr::Bool(value) => value.into_bound_py_any(py),
        Attr::Int(value) => value.into_bound_py_any(py),
        Attr::Float(value) => value.into_bound_py_any(py),
        Attr::Text(value) => value.into_bound_py_any(py),
        Attr::Ints(values) => values.into_bound_py_any(py),
        Attr::Floats(values) => values.into_bound_py_any(py),
        Attr::Texts(values) => values.into_bound_py_any(py),
        Attr::DType(dtype) => dtype::to_numpy(py, *dtype)?.into_bound_py_any(py),
        Attr::Dims(dims) => dims.iter().cloned().map(Size).collect::<Vec<_>>().into_bound_py_any(py),
        Attr::Tensor(tensor) => array::view(py, tensor),
    }
}

/// `None` leaves an attribute unset.
pub fn from_dict(dict: &Bound<'_, PyDict>) -> PyResult<Attrs> {
    let mut attrs = Attrs::default();
    for item in dict.items() {
        let (name, value): (String, Bound<PyAny>) = item.extract()?;
        from_object(&name, &value)?.into_iter().for_each(|attr| attrs.set(&*name, attr));
    }
    Ok(attrs)
}

pub fn from_object(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Option<Attr>> {
    if value.is_none() {
        return Ok(None);
    }
    if value.is_instance_of::<numpy::PyUntypedArray>() {
        return array::to_tensor(value).map(|tensor| Some(Attr::Tensor(tensor)));
    }
    if value.is_instance_of::<PyArrayDescr>() || value.is_instance_of::<PyType>() {
        return dtype::from_object(value).map(|dtype| Some(Attr::DType(dtype)));
    }
    let sizes = |sizes: Vec<Size>| Attr::Dims(sizes.into_iter().map(|size| size.0).collect());
    let attr = (value.cast::<PyBool>().map(|flag| Attr::Bool(flag.is_true())).ok())
        .or_else(|| value.extract().map(Attr::Int).ok())
        .or_else(|| value.extract().map(Attr::Text).ok())
        .or_else(|| value.extract().map(Attr::Float).ok())
        .or_else(|| value.extract().map(Attr::Ints).ok())
        .or_else(|| value.extract().map(Attr::Texts).ok())
        .or_else(|| value.extract().map(Attr::Floats).ok())
        .or_else(|| value.extract().map(sizes).ok());
    let requirement = format!("the attribute `{name}` must be a number, a str, a list of those, a dtype or an array");
    attr.map(Some).ok_or_else(|| wrong_type(&requirement, value))
}
