//! Long work that Ctrl-C can stop.

use porcini::interruptible;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

use crate::error::{exception, signalled};

/// Does `work` without the GIL. Python's signal handlers run meanwhile, and an exception in one ends it.
pub fn handling_signals<T: Send>(py: Python<'_>, work: impl FnOnce() -> porcini::Result<T> + Send) -> PyResult<T> {
    let run_handlers = || Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(())).map_err(signalled);
    py.detach(|| interruptible(Some(run_handlers), work)).map_err(exception)
}

/// Does `work` without the GIL, unless Ctrl-C comes and has its usual meaning.
///
/// A program's own handlers wait, since one that saves a checkpoint must not find its trainer halfway through a step.
pub fn until_ctrl_c<T: Send>(py: Python<'_>, work: impl FnOnce() -> porcini::Result<T> + Send) -> PyResult<T> {
    let ask = || Python::try_attach(check_ctrl_c).unwrap_or(Ok(())).map_err(signalled);
    py.detach(|| interruptible(Some(ask), work)).map_err(exception)
}

fn check_ctrl_c(py: Python<'_>) -> PyResult<()> {
    // The module `signal` wraps this one in Python code, which would run the handlers.
    let signal = py.import("_signal")?;
    let handler = signal.call_method1("getsignal", (signal.getattr("SIGINT")?,))?;
    // SAFETY: this thread holds the GIL.
    if handler.is(signal.getattr("default_int_handler")?) && unsafe { pyo3::ffi::PyOS_InterruptOccurred() } != 0 {
        return Err(PyKeyboardInterrupt::new_err(()));
    }
    Ok(())
}
