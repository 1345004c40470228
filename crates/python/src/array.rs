//! NumPy arrays as tensors, and tensors as NumPy arrays, sharing memory both ways.

use std::ffi::c_int;
use std::{ptr, slice};

use numpy::npyffi::{self, NPY_ARRAY_OWNDATA, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use porcini::{DType, Name, Tensor, TensorRef};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyMapping, PyType};
use smallvec::SmallVec;

use crate::error::{exception, wrong_type};
use crate::{dtype, object};

/// A row-major array in native byte order.
pub struct DenseArray<'py> {
    array: Bound<'py, PyUntypedArray>,
    dtype: DType,
}

impl<'py> DenseArray<'py> {
    /// Takes an array, which is copied only if it has another layout or byte order. Gives `None` if its element type
    /// is none of our plain ones.
    pub fn new(mut array: Bound<'py, PyUntypedArray>) -> PyResult<Option<Self>> {
        let (py, descriptor) = (array.py(), array.dtype());
        let Some(dtype) = dtype::from_numpy(&descriptor)?.filter(|dtype| dtype.is_plain()) else { return Ok(None) };
        if !array.is_c_contiguous() || descriptor.is_native_byteorder() == Some(false) {
            // NumPy's own function, since a subclass could override a method to return anything.
            static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
            let arguments = (array, dtype::to_numpy(py, dtype)?, intern!(py, "C"));
            array = AS_ARRAY.import(py, "numpy", "asarray")?.call1(arguments)?.cast_into()?;
        }
        Ok(Some(Self { array, dtype }))
    }

    /// A tensor over the array's own memory.
    pub fn tensor(&self) -> PyResult<TensorRef<'_>> {
        let bytes = match self.array.len() * self.dtype.size() {
            0 => &[],
            // SAFETY: the array is contiguous, so it has `len` bytes at `data`, and NumPy neither frees nor resizes
            // them while `self` refers to it. As with NumPy's own routines, callers must not write to it meanwhile.
            len => unsafe { slice::from_raw_parts((*self.array.as_array_ptr()).fields.data.cast(), len) },
        };
        TensorRef::from_bytes(self.dtype, self.array.shape(), bytes).map_err(exception)
    }
}

/// The value as an array, if it is one or a NumPy scalar. A list or a Python number has no element type to go by.
pub fn from_object<'py>(value: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyUntypedArray>>> {
    static SCALAR: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = value.py();
    if let Ok(array) = value.cast() {
        return Ok(Some(array.clone()));
    }
    if !value.is_instance(SCALAR.import(py, "numpy", "generic")?)? {
        return Ok(None);
    }
    Ok(Some(value.call_method0(intern!(py, "__array__"))?.cast_into()?))
}

/// A copy of an array or a NumPy scalar.
pub fn to_tensor(value: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    let array = from_object(value)?.ok_or_else(|| wrong_type("expected a NumPy array", value))?;
    match DenseArray::new(array.clone())? {
        Some(dense) => dense.tensor()?.to_owned_memory().map_err(exception),
        None => object::from_strings(&array, "an array"),
    }
}

/// [`to_tensor`] for each array of a dict.
pub fn to_named_tensors(arrays: &Bound<'_, PyAny>) -> PyResult<Vec<(Name, Tensor)>> {
    let arrays =
        arrays.cast::<PyMapping>().map_err(|_| wrong_type("expected a dict of NumPy arrays by name", arrays))?;
    let named = |(name, array): (Bound<'_, PyAny>, _)| {
        let name: &str = name.extract().map_err(|_| wrong_type("a name must be text", &name))?;
        Ok((name.into(), to_tensor(&array)?))
    };
    arrays.items()?.iter().map(|item| named(item.extract()?)).collect()
}

/// [`into_array`] for each of some named tensors.
pub fn into_dict(py: Python<'_>, tensors: impl IntoIterator<Item = (Name, Tensor)>) -> PyResult<Bound<'_, PyDict>> {
    let dict = PyDict::new(py);
    tensors.into_iter().try_for_each(|(name, tensor)| dict.set_item(&*name, into_array(py, tensor)?))?;
    Ok(dict)
}

/// [`to_tensor`], which takes over the memory of a large array that nothing else refers to.
pub fn into_tensor(value: Bound<'_, PyAny>) -> PyResult<Tensor> {
    const MIN_TAKEN_BYTES: usize = 4096;
    // SAFETY: `value` is a live object.
    let is_ours = unsafe { pyo3::ffi::Py_REFCNT(value.as_ptr()) } == 1;
    let dense = value.cast::<PyUntypedArray>().ok().filter(|_| is_ours).cloned().map(DenseArray::new).transpose()?;
    let Some(dense) = dense.flatten() else { return to_tensor(&value) };
    // SAFETY: the array is live, and this reads one of its fields.
    let owns_data = unsafe { (*dense.array.as_array_ptr()).fields.flags } & NPY_ARRAY_OWNDATA != 0;
    let lent = dense.tensor()?;
    if !owns_data || lent.bytes().len() < MIN_TAKEN_BYTES {
        return lent.to_owned_memory().map_err(exception);
    }
    let taken = Taken {
        data: lent.bytes().as_ptr().expose_provenance(),
        len: lent.bytes().len(),
        _array: dense.array.clone().unbind(),
    };
    Tensor::from_bytes(lent.dtype(), lent.shape(), bytes::Bytes::from_owner(taken)).map_err(exception)
}

/// An array that only a tensor refers to.
struct Taken {
    data: usize,
    len: usize,
    _array: Py<PyUntypedArray>,
}

impl AsRef<[u8]> for Taken {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the array owns these bytes and is kept alive, and no Python code can reach it to change them.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.data), self.len) }
    }
}

/// The base of an array, which keeps its elements alive.
#[pyclass(frozen, module = "porcini._porcini")]
struct Memory {
    _tensor: Tensor,
}

/// A writable array that takes over the tensor's memory. It is copied only if another tensor shares it.
pub fn into_array(py: Python<'_>, mut tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    if !tensor.dtype().is_plain() {
        return object::to_python(py, &tensor);
    }
    let data = tensor.make_mut().map_err(exception)?.as_mut_ptr();
    // SAFETY: these are the tensor's elements, and `make_mut` has left it their only owner.
    unsafe { wrap(py, tensor, data, NPY_ARRAY_WRITEABLE) }
}

/// A read-only array that shares the tensor's memory.
pub fn view<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    if !tensor.dtype().is_plain() {
        return object::to_python(py, tensor);
    }
    let tensor = tensor.clone();
    let data = tensor.bytes().as_ptr().cast_mut();
    // SAFETY: these are the tensor's elements. NumPy will not make the array writable, as its base offers no buffer.
    unsafe { wrap(py, tensor, data, 0) }
}

/// # Safety
/// `data` must point to the elements of `tensor`, and `flags` may allow writing only if nothing else shares them.
unsafe fn wrap(py: Python<'_>, tensor: Tensor, data: *mut u8, flags: c_int) -> PyResult<Bound<'_, PyAny>> {
    let descriptor = dtype::to_numpy(py, tensor.dtype())?;
    let mut shape: SmallVec<[npy_intp; 6]> = tensor.shape().iter().map(|&size| size as npy_intp).collect();
    let base = Bound::new(py, Memory { _tensor: tensor })?;
    // SAFETY: the shape and the type describe the row-major elements at `data`, which stay put for as long as `base`
    // lives. NumPy takes over the references to the descriptor and to `base`, even when it fails.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.clone().into_dtype_ptr(),
            shape.len() as c_int,
            shape.as_mut_ptr(),
            ptr::null_mut(),
            data.cast(),
            flags,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
