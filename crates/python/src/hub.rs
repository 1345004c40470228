//! Models on the Hugging Face hub, which `porcini._hub` downloads.

use std::ffi::OsString;
use std::path::PathBuf;

use porcini::ErrorKind;
use porcini_cli::hub::{self, HubFile};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

use crate::error::{exception, guarded, signalled};

/// Where a model is on this machine.
#[pyfunction]
pub fn local_path(name: PathBuf) -> PyResult<OsString> {
    guarded(|| hub::local_path(&name, &download).map(PathBuf::into_os_string).map_err(exception))
}

pub fn download(file: &HubFile) -> porcini::Result<PathBuf> {
    Python::attach(|py| {
        let arguments = (&file.repository, &file.path, &file.revision);
        let path = py.import("porcini._hub").and_then(|module| module.call_method1("download", arguments));
        path.and_then(|path| path.extract()).map_err(|error| match error.is_instance_of::<PyException>(py) {
            true => porcini::Error::new(ErrorKind::Io, error.value(py).to_string()),
            false => signalled(error),
        })
    })
}
