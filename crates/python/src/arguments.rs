//! Arguments whose wrong types are to be a `porcini.Error`, which PyO3's own conversions would not raise.

use std::path::PathBuf;

use porcini::Name;
use pyo3::prelude::*;

use crate::error::wrong_type;

/// `what` names the argument in the error.
pub fn path(value: &Bound<'_, PyAny>, what: &str) -> PyResult<PathBuf> {
    value.extract().map_err(|_| wrong_type(&format!("{what} must be a path"), value))
}

/// One name, or any number.
pub struct Names(pub Vec<Name>);

impl<'py> FromPyObject<'_, 'py> for Names {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let each = || value.try_iter()?.map(|name| name?.extract::<String>()).collect::<PyResult<Vec<_>>>();
        let names = value.extract().map(|only| vec![only]).or_else(|_| each());
        let names = names.map_err(|_| wrong_type("expected a name or a list of names", &value))?;
        Ok(Self(names.into_iter().map(Name::from).collect()))
    }
}
