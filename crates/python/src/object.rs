//! Values that cannot share memory with Python: arrays of strings, and sequences, optionals and maps, which Python
//! sees as lists, a value or `None`, and dicts.

use numpy::{PyArray1, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use porcini::{DType, Tensor, TensorInfo};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};

use crate::array::{self, DenseArray};
use crate::dtype;
use crate::error::{InputError, exception, wrong_type};

/// A tensor that is not plain, as Python sees it.
pub fn to_python<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    if tensor.dtype() == DType::String {
        let strings = elements(py, tensor)?.into_iter().map(Bound::unbind);
        return Ok(PyArray1::from_iter(py, strings).reshape(tensor.shape())?.into_any());
    }
    let items = tensor.items().map_err(exception)?;
    let convert = |item: &&Tensor| array::into_array(py, Tensor::clone(item));
    match (tensor.dtype(), &items[..]) {
        (DType::Map, [keys, values]) => {
            let dict = PyDict::new(py);
            let mut entries = elements(py, keys)?.into_iter().zip(elements(py, values)?);
            entries.try_for_each(|(key, value)| dict.set_item(key, value))?;
            Ok(dict.into_any())
        }
        (DType::Optional, _) => items.first().map_or_else(|| Ok(py.None().into_bound(py)), convert),
        _ => Ok(PyList::new(py, items.iter().map(convert).collect::<PyResult<Vec<_>>>()?)?.into_any()),
    }
}

/// Each element as a `str`, a `float` or an `int`.
fn elements<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Vec<Bound<'py, PyAny>>> {
    fn each<'py>(
        py: Python<'py>,
        all: porcini::Result<Vec<impl IntoPyObject<'py>>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        all.map_err(exception)?
            .into_iter()
            .map(|element| pyo3::IntoPyObjectExt::into_bound_py_any(element, py))
            .collect()
    }
    match tensor.dtype() {
        DType::String => each(py, tensor.strings()),
        dtype if dtype.is_float() => each(py, tensor.numbers::<f64>()),
        _ => each(py, tensor.ints()),
    }
}

/// A copy of the value that is given for an input, or for one of its items.
pub fn from_python(value: &Bound<'_, PyAny>, declared: &TensorInfo) -> PyResult<Tensor> {
    let must_be = |what| wrong_type(&format!("the input {:?} must be {what}", declared.name), value);
    let items = match (declared.dtype, &declared.items[..]) {
        (DType::Optional, _) if value.is_none() => Vec::new(),
        (DType::Optional, [item]) => vec![from_python(value, item)?],
        (DType::Sequence, [item]) if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() => {
            value.try_iter()?.map(|entry| from_python(&entry?, item)).collect::<PyResult<_>>()?
        }
        (DType::Sequence, _) => return Err(must_be("a list")),
        (DType::Map, [keys, values]) => {
            let dict = value.cast::<PyDict>().map_err(|_| must_be("a dict"))?;
            vec![from_list(dict.keys(), keys)?, from_list(dict.values(), values)?]
        }
        _ => return from_array(array::from_object(value)?.ok_or_else(|| must_be("a NumPy array"))?, declared),
    };
    Tensor::container(declared.dtype, items).map_err(|error| refusal(declared, error))
}

fn from_list(list: Bound<'_, PyList>, declared: &TensorInfo) -> PyResult<Tensor> {
    let py = list.py();
    let array = py.import("numpy")?.call_method1(intern!(py, "array"), (list, dtype::to_numpy(py, declared.dtype)?));
    from_array(array.map_err(|error| refusal(declared, error))?.cast_into()?, declared)
}

fn from_array(array: Bound<'_, PyUntypedArray>, declared: &TensorInfo) -> PyResult<Tensor> {
    if let Some(dense) = DenseArray::new(array.clone())? {
        return Ok(Tensor::clone(&*dense.tensor()?));
    }
    if declared.dtype != DType::String || dtype::from_numpy(&array.dtype())? != Some(DType::String) {
        let (name, found) = (&declared.name, array.dtype());
        return Err(InputError::new_err(format!("{name:?} has the type {found}; the model takes {declared}")));
    }
    from_strings(&array, &format!("the input {:?}", declared.name))
}

/// A copy of an array of `str` or of UTF-8 `bytes`. `what` says which array it is.
pub fn from_strings(array: &Bound<'_, PyUntypedArray>, what: &str) -> PyResult<Tensor> {
    let refusal = |cause: &dyn std::fmt::Display| InputError::new_err(format!("{what}: {cause}"));
    let text = |element: Bound<'_, PyAny>| match (element.cast::<PyString>(), element.cast::<PyBytes>()) {
        (Ok(text), _) => text.extract::<String>().map_err(|error| refusal(&error)),
        (_, Ok(bytes)) => String::from_utf8(bytes.as_bytes().to_vec()).map_err(|error| refusal(&error)),
        _ => Err(wrong_type(&format!("{what} must hold strings"), &element)),
    };
    let strings = array.getattr(intern!(array.py(), "flat"))?.try_iter()?.map(|element| text(element?));
    let strings = strings.collect::<PyResult<Vec<_>>>()?;
    Tensor::from_strings(array.shape(), strings).map_err(exception)
}

fn refusal(declared: &TensorInfo, cause: impl std::fmt::Display) -> PyErr {
    InputError::new_err(format!("input {:?}: {cause}", declared.name))
}
