//! `porcini._porcini`, the native half of the Python package. The other half is in `python/porcini`.
//!
//! This crate reaches the engine only through the `porcini` facade.

mod arguments;
mod array;
mod attr;
mod callback;
mod decoder;
mod diagnosis;
mod dtype;
mod editor;
mod error;
mod hub;
mod inputs;
mod load;
mod model;
mod object;
mod operator;
mod protect;
mod quantize;
mod registry;
mod signals;
mod tensor_info;
mod trainer;
mod types;

#[pyo3::pymodule]
mod _porcini {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::decoder::Decoder;
    #[pymodule_export]
    use crate::diagnosis::{NonFinite, Profile, StepProfile};
    #[pymodule_export]
    use crate::editor::Editor;
    #[pymodule_export]
    use crate::hub::local_path;
    #[pymodule_export]
    use crate::load::{load, read_weights};
    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::operator::Operator;
    #[pymodule_export]
    use crate::protect::protect;
    #[pymodule_export]
    use crate::quantize::quantize;
    #[pymodule_export]
    use crate::registry::Registry;
    #[pymodule_export]
    use crate::tensor_info::TensorInfo;
    #[pymodule_export]
    use crate::trainer::Trainer;
    #[pymodule_export]
    use crate::types::{Dim, Type};

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's name for it")]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `porcini` command and returns its exit code.
    #[pyfunction]
    fn run_command(py: Python<'_>, args: Vec<OsString>) -> PyResult<u8> {
        let run = || porcini_cli::run(args, Some(&crate::registry::load_python_plugin), &crate::hub::download);
        crate::error::guarded(|| Ok(py.detach(run)))
    }
}
