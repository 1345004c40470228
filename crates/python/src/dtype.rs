//! Element types to and from NumPy's, which [`DType::numpy_name`] alone decides.

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use porcini::DType;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::error::{UnsupportedError, wrong_type};

/// NumPy's type for each of [`DType::ALL`], looked up when it is first needed.
static DESCRIPTORS: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] = [const { PyOnceLock::new() }; _];

/// NumPy's type, in native byte order.
pub fn to_numpy(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyArrayDescr>> {
    let look_up = || {
        let name = if dtype.is_plain() { dtype.numpy_name() } else { "object" };
        // NumPy learns the names of the unusual numbers when `ml_dtypes` is imported.
        let descriptor =
            PyArrayDescr::new(py, name).or_else(|_| py.import("ml_dtypes").and_then(|_| PyArrayDescr::new(py, name)));
        let unknown = |_| UnsupportedError::new_err(format!("NumPy has no {name} type; install or upgrade ml_dtypes"));
        descriptor.map(Bound::unbind).map_err(unknown)
    };
    Ok(DESCRIPTORS[dtype as usize].get_or_try_init(py, look_up)?.bind(py))
}

/// Our type for NumPy's, whatever its byte order, or `None` if we have none.
pub fn from_numpy(descriptor: &Bound<'_, PyArrayDescr>) -> PyResult<Option<DType>> {
    let py = descriptor.py();
    let is_same = |dtype: &DType| {
        DESCRIPTORS[*dtype as usize].get(py).is_some_and(|known| known.bind(py).num() == descriptor.num())
    };
    if let Some(dtype) = DType::ALL.iter().copied().find(is_same) {
        return Ok(Some(dtype));
    }
    if matches!(descriptor.kind(), b'U' | b'S' | b'T') {
        return Ok(Some(DType::String));
    }
    // NumPy takes longer to work out a name than a small model takes to run, so the type is remembered.
    let dtype = descriptor.getattr(intern!(py, "name"))?.extract::<&str>()?.parse().ok();
    dtype.map(|dtype| to_numpy(py, dtype).map(|_| dtype)).transpose()
}

/// Our type for anything that NumPy takes as a dtype.
pub fn from_object(value: &Bound<'_, PyAny>) -> PyResult<DType> {
    let descriptor = PyArrayDescr::new(value.py(), value).map_err(|_| wrong_type("expected a NumPy dtype", value))?;
    from_numpy(&descriptor)?.ok_or_else(|| UnsupportedError::new_err(format!("the type {descriptor} is not supported")))
}
