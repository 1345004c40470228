//! A dict of Python's values as a model's inputs.

use porcini::{Tensor, TensorInfo, TensorRef};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyMapping};
use smallvec::SmallVec;

use crate::array::{self, DenseArray};
use crate::error::{InputError, guarded, wrong_type};
use crate::object;

/// One entry for each input of a run. Most models have few, and then a call allocates nothing for them.
type PerInput<T> = SmallVec<[T; 4]>;

/// Calls `use_them` on the inputs as tensors, which share the arrays' memory. `declared` has the usual inputs first.
pub fn with_tensors<T>(
    declared: &[&[TensorInfo]],
    inputs: &Bound<'_, PyAny>,
    use_them: impl FnOnce(&[(&str, &Tensor)]) -> PyResult<T>,
) -> PyResult<T> {
    guarded(|| {
        let takes_containers = declared[0].iter().any(|input| input.dtype.is_container());
        let arrays = items(inputs)?
            .iter()
            .map(|item| named_input(declared, takes_containers, item))
            .collect::<PyResult<PerInput<_>>>()?;
        let tensors = arrays.iter().map(|(_, array)| array.tensor()).collect::<PyResult<PerInput<_>>>()?;
        use_them(&arrays.iter().zip(&tensors).map(|((name, _), tensor)| (&**name, &**tensor)).collect::<PerInput<_>>())
    })
}

fn named_input<'py>(
    declared: &[&[TensorInfo]],
    takes_containers: bool,
    (key, value): &Item<'py>,
) -> PyResult<(PyBackedStr, Input<'py>)> {
    let name: PyBackedStr = key.extract().map_err(|_| wrong_type("an input's name must be text", key))?;
    let info = || declared.iter().copied().flatten().find(|info| *info.name == *name);
    let is_container = takes_containers && info().is_some_and(|info| info.dtype.is_container());
    let array = if is_container { None } else { array::from_object(value)? };
    let input = match array.map(DenseArray::new).transpose()?.flatten() {
        Some(dense) => Input::InPlace(dense),
        None => {
            let unknown = || {
                InputError::new_err(format!("there is no input {:?}; the model takes {}", &*name, listed(declared[0])))
            };
            Input::Copied(object::from_python(value, info().ok_or_else(unknown)?)?)
        }
    };
    Ok((name, input))
}

enum Input<'py> {
    InPlace(DenseArray<'py>),
    Copied(Tensor),
}

impl Input<'_> {
    fn tensor(&self) -> PyResult<TensorRef<'_>> {
        match self {
            Self::InPlace(array) => array.tensor(),
            Self::Copied(tensor) => Ok(tensor.clone().into()),
        }
    }
}

type Item<'py> = (Bound<'py, PyAny>, Bound<'py, PyAny>);

/// All the items at once, since converting an array can run Python code, which could change the mapping.
fn items<'py>(inputs: &Bound<'py, PyAny>) -> PyResult<PerInput<Item<'py>>> {
    if let Ok(dict) = inputs.cast_exact::<PyDict>() {
        return Ok(dict.iter().collect());
    }
    match inputs.cast::<PyMapping>() {
        Ok(mapping) => mapping.items()?.iter().map(|item| item.extract()).collect(),
        Err(_) => Err(wrong_type("the inputs must be a dict of NumPy arrays by name", inputs)),
    }
}

pub fn listed(tensors: &[TensorInfo]) -> String {
    tensors.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}
