//! The work of `porcini.load` and `porcini.read_weights`.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use porcini::{Key, Options, Weights};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::array;
use crate::editor::Editor;
use crate::error::{InvalidError, exception, guarded, reading};
use crate::model::Model;
use crate::registry::Registry;

/// Where a model comes from.
#[derive(FromPyObject)]
pub enum Source<'py> {
    Bytes(Bound<'py, PyBytes>),
    Graph(PyRef<'py, Editor>),
    Path(PathBuf),
}

/// The work of `porcini.load`, which has checked the types of the arguments.
#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "they are those of the Python function")]
pub fn load(
    py: Python<'_>,
    source: Source<'_>,
    threads: Option<usize>,
    precision: &str,
    isa: Option<&str>,
    registry: Option<&Registry>,
    shapes: Vec<(String, Vec<usize>)>,
    key: Option<&[u8]>,
    in_the_clear: bool,
    weights: Option<&Bound<'_, PyAny>>,
    partial: bool,
) -> PyResult<Model> {
    guarded(|| {
        let isa = isa.map(parse_option).transpose()?;
        let shapes = shapes.into_iter().map(|(name, shape)| (name.into(), shape)).collect();
        let registry = registry.map(Registry::snapshot);
        let (precision, key) = (parse_option(precision)?, key.map(Key::new));
        let tensors = weights.map(array::to_named_tensors).transpose()?;
        let weights = tensors.map(|tensors| Arc::new(Weights { tensors: tensors.into_iter().collect(), partial }));
        let options =
            Options { threads, precision, isa, key, in_the_clear, weights, registry, shapes, ..Options::default() };
        let model = match source {
            Source::Graph(editor) => {
                let mut graph = editor.finished()?;
                graph.name_nodes();
                py.detach(|| porcini::Model::from_graph(graph, &options)).map_err(exception)?
            }
            Source::Bytes(bytes) => {
                let bytes = bytes.as_bytes();
                py.detach(|| porcini::Model::from_bytes(bytes.to_vec(), &options)).map_err(exception)?
            }
            Source::Path(path) => py.detach(|| porcini::Model::load(&path, &options)).map_err(reading(&path))?,
        };
        Ok(Model::new(py, model))
    })
}

/// The work of `porcini.read_weights`.
#[pyfunction]
pub fn read_weights<'py>(py: Python<'py>, path: PathBuf, key: Option<&[u8]>) -> PyResult<Bound<'py, PyDict>> {
    guarded(|| {
        let weights = py.detach(|| Weights::read(&path, key.map(Key::new).as_ref())).map_err(reading(&path))?;
        array::into_dict(py, weights.tensors)
    })
}

fn parse_option<T: FromStr<Err: Display>>(text: &str) -> PyResult<T> {
    text.parse().map_err(|error: T::Err| InvalidError::new_err(error.to_string()))
}
