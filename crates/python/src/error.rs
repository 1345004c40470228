//! How errors and panics become the exceptions of `python/porcini/_errors.py`.

use std::error::Error as _;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use porcini::ErrorKind;
use pyo3::exceptions::PyException;
use pyo3::import_exception;
use pyo3::prelude::*;

import_exception!(porcini._errors, Error);
import_exception!(porcini._errors, ArgumentTypeError);
import_exception!(porcini._errors, CallbackError);
import_exception!(porcini._errors, FileError);
import_exception!(porcini._errors, GradientError);
import_exception!(porcini._errors, InputError);
import_exception!(porcini._errors, InternalError);
import_exception!(porcini._errors, InvalidError);
import_exception!(porcini._errors, LimitError);
import_exception!(porcini._errors, MissingFileError);
import_exception!(porcini._errors, NotFiniteError);
import_exception!(porcini._errors, UnsupportedError);

/// The exception for one of the engine's errors.
pub fn exception(error: porcini::Error) -> PyErr {
    if let Some(Signalled(own)) = error.source().and_then(|cause| cause.downcast_ref()) {
        return Python::attach(|py| own.clone_ref(py));
    }
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Invalid => InvalidError::new_err(message),
        ErrorKind::Input => InputError::new_err(message),
        ErrorKind::Unsupported => UnsupportedError::new_err(message),
        ErrorKind::Limit => LimitError::new_err(message),
        ErrorKind::NotFinite => NotFiniteError::new_err(message),
        ErrorKind::Io => FileError::new_err(message),
        ErrorKind::Callback => match error.source().and_then(|cause| cause.downcast_ref::<Raised>()) {
            Some(raised) => Python::attach(|py| raised.wrapped(py, message)),
            None => CallbackError::new_err(message),
        },
        _ => Error::new_err(message),
    }
}

/// The exception for a fault in reading this file.
pub fn reading(path: &Path) -> impl Fn(porcini::Error) -> PyErr {
    move |error| {
        let is_missing =
            matches!(error.kind(), ErrorKind::Io | ErrorKind::Input) && matches!(path.try_exists(), Ok(false));
        if is_missing { MissingFileError::new_err(error.to_string()) } else { exception(error) }
    }
}

/// The engine's error for an exception in a user's function.
pub fn raised(exception: PyErr) -> porcini::Error {
    porcini::Error::callback(Raised(exception))
}

/// The engine's error for an exception in a signal's handler, which goes on as it is.
pub fn signalled(exception: PyErr) -> porcini::Error {
    porcini::Error::callback(Signalled(exception))
}

#[derive(Debug)]
struct Signalled(PyErr);

impl fmt::Display for Signalled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Signalled {}

#[derive(Debug)]
struct Raised(PyErr);

impl Raised {
    /// An exception with the user's as its cause. Ctrl-C and `sys.exit` go on as they are.
    fn wrapped(&self, py: Python<'_>, message: String) -> PyErr {
        let cause = self.0.clone_ref(py);
        if !cause.is_instance_of::<PyException>(py) {
            return cause;
        }
        let wrapper = CallbackError::new_err(message);
        wrapper.set_cause(py, Some(cause));
        wrapper
    }
}

/// The alternate form is the traceback.
impl fmt::Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            let traceback = Python::attach(|py| self.0.traceback(py)?.format().ok());
            return f.write_str(traceback.unwrap_or_default().trim_end());
        }
        self.0.fmt(f)
    }
}

impl std::error::Error for Raised {}

/// The exception for an argument that is not what `requirement` describes.
pub fn wrong_type(requirement: &str, found: &Bound<'_, PyAny>) -> PyErr {
    match found.get_type().name() {
        Ok(name) => ArgumentTypeError::new_err(format!("{requirement}, not {name}")),
        Err(error) => error,
    }
}

/// Turns a panic in `work` into a `porcini.Error`. PyO3's own exception for one escapes `except Exception`.
pub fn guarded<T>(work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|panic| Err(InternalError::new_err(porcini::panic_message(&*panic))))
}
