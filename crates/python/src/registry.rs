//! The tables behind `porcini.Registry`.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use porcini::ir::Graph;
use porcini::ops::{self, Gradient, IfTaken, Key, Kind, PortId, Rule};
use porcini::transform::{PassDef, Position, editing};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::callback::{self, Function};
use crate::editor::Editor;
use crate::error::{InvalidError, exception, guarded, raised};
use crate::operator::Operator;
use crate::{attr, dtype};

#[pyclass(frozen, module = "porcini._porcini")]
pub struct Registry(Mutex<Arc<porcini::Registry>>);

impl Registry {
    /// The entries as they are now. A model keeps these, whatever is added later.
    pub fn snapshot(&self) -> Arc<porcini::Registry> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn change<T>(&self, change: impl FnOnce(&mut porcini::Registry) -> porcini::Result<T>) -> PyResult<T> {
        guarded(|| change(Arc::make_mut(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))).map_err(exception))
    }
}

impl From<Arc<porcini::Registry>> for Registry {
    fn from(registry: Arc<porcini::Registry>) -> Self {
        Self(Mutex::new(registry))
    }
}

fn if_taken(replace: bool) -> IfTaken {
    if replace { IfTaken::Replace } else { IfTaken::Refuse }
}

fn as_strs(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

/// The fields of `_Definition` in `_registry.py`.
#[derive(FromPyObject)]
struct Definition<'py> {
    name: String,
    doc: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
    const_inputs: Vec<Input>,
    attrs: Bound<'py, PyDict>,
    any_attrs: bool,
    stateful: bool,
    infer: Option<Py<PyAny>>,
    expansion: Option<Py<PyAny>>,
    reference: Option<Function>,
}

#[derive(FromPyObject)]
enum Input {
    Index(usize),
    Name(String),
}

#[derive(FromPyObject)]
enum Target<'py> {
    Type(PyRef<'py, Operator>),
    Name(String),
}

impl From<Target<'_>> for Key {
    fn from(target: Target) -> Self {
        match target {
            Target::Type(operator) => Self::from(&*operator.0),
            Target::Name(name) => Self::from(&*name),
        }
    }
}

impl Definition<'_> {
    fn operator(self) -> PyResult<ops::Operator> {
        let const_inputs = self.const_inputs.into_iter().map(|input| match input {
            Input::Index(index) => PortId::Index(index),
            Input::Name(name) => PortId::Name(name),
        });
        let mut op = ops::Operator::new(&self.name, &as_strs(&self.inputs))
            .doc(&self.doc)
            .outputs(&as_strs(&self.outputs))
            .const_inputs(const_inputs)
            .kind(if self.stateful { Kind::Stateful } else { Kind::General });
        for (name, default) in &self.attrs {
            let name: String = name.extract()?;
            op = op.attr_with(&name, attr::from_object(&name, &default)?);
        }
        if self.any_attrs {
            op = op.any_attrs();
        }
        if let Some(function) = self.infer {
            op = op.infer(callback::inference(function));
        }
        if let Some(function) = self.expansion {
            op = op.expansion(move |b, operands, attrs| callback::build(&function, b, operands, attrs, None::<bool>));
        }
        Ok(self.reference.into_iter().fold(op, |op, function| op.reference(function.implementation())))
    }
}

#[pymethods]
impl Registry {
    #[new]
    fn new() -> Self {
        Arc::new(porcini::Registry::new()).into()
    }

    fn copy(&self) -> Self {
        self.snapshot().into()
    }

    fn empty_graph(&self) -> Editor {
        Editor::over(Graph::default(), self.snapshot().ops())
    }

    fn operator(&self, name: &str) -> PyResult<Operator> {
        Operator::named(self.snapshot().ops(), name)
    }

    fn operator_names(&self) -> Vec<String> {
        self.snapshot().ops().iter().map(|def| def.signature.name.to_string()).collect()
    }

    fn pipeline(&self) -> Vec<String> {
        self.snapshot()
            .passes()
            .pipeline()
            .filter(|step| !step.is_disabled)
            .map(|step| step.def.name.to_string())
            .collect()
    }

    fn add_op(&self, definition: Definition<'_>, replace: bool) -> PyResult<()> {
        let operator = definition.operator()?;
        self.change(|registry| registry.set_op(operator, if_taken(replace)).map(drop))
    }

    fn add_reference(&self, target: Target<'_>, function: Function, replace: bool) -> PyResult<()> {
        self.change(|registry| registry.set_rule(target, Rule::Reference(function.implementation()), if_taken(replace)))
    }

    fn add_kernel(
        &self,
        target: Target<'_>,
        function: Function,
        only: Option<&Bound<'_, PyAny>>,
        replace: bool,
    ) -> PyResult<()> {
        let code = only
            .map(dtype::from_object)
            .transpose()?
            .into_iter()
            .fold(function.implementation(), |code, dtype| code.only_for(dtype));
        self.change(|registry| registry.set_rule(target, Rule::Kernel(code), if_taken(replace)))
    }

    fn add_gradient(&self, target: Target<'_>, function: Py<PyAny>, replace: bool) -> PyResult<()> {
        let rule = Gradient::new(move |g| callback::gradient(&function, g));
        self.change(|registry| registry.set_rule(target, Rule::Gradient(rule), if_taken(replace)))
    }

    fn add_import(&self, format: &str, op: &str, function: Py<PyAny>, replace: bool) -> PyResult<()> {
        self.change(|registry| {
            registry.set_import(format, op, if_taken(replace), move |node| {
                let facts = (node.op.clone(), node.version, node.output_count);
                callback::build(&function, node.builder, &node.inputs, &node.attrs, facts)
            })
        })
    }

    fn add_predicate(&self, name: &str, function: Py<PyAny>) -> PyResult<()> {
        let ask = move |a, b| Python::attach(|py| function.bind(py).call1((a, b))?.is_truthy()).map_err(raised);
        self.change(|registry| registry.add_predicate(name, ask))
    }

    fn predicates(&self) -> Vec<String> {
        self.snapshot().predicates().map(str::to_owned).collect()
    }

    fn add_pass(&self, name: &str, doc: &str, function: Py<PyAny>) -> PyResult<()> {
        let pass = editing(move |editor| {
            Python::attach(|py| Editor::lend(py, editor, |lent| function.call1(py, (lent,)).map(drop))).map_err(raised)
        });
        self.change(|registry| registry.add_pass(PassDef::new(name, doc, pass)))
    }

    fn schedule(&self, position: &str, names: Vec<String>) -> PyResult<()> {
        let position = match position {
            "begin" => Position::Begin,
            "end" => Position::End,
            _ => {
                return Err(InvalidError::new_err(format!(
                    "the position must be \"begin\" or \"end\", not {position:?}"
                )));
            }
        };
        self.change(|registry| registry.schedule(position, &as_strs(&names)))
    }

    fn disable(&self, names: Vec<String>) -> PyResult<()> {
        self.change(|registry| registry.disable(&as_strs(&names)))
    }

    fn load_plugin(&self, path: PathBuf) -> PyResult<()> {
        self.change(|registry| registry.load_plugin(&path))
    }

    fn disable_fusion(&self) -> PyResult<()> {
        self.change(|registry| {
            registry.disable_fusion();
            Ok(())
        })
    }
}

/// Lets a Python file add to the command's registry.
pub fn load_python_plugin(path: &Path, registry: &mut porcini::Registry) -> porcini::Result<()> {
    let load = |py: Python<'_>| {
        let tables = Bound::new(py, Registry::from(Arc::new(registry.clone())))?;
        py.import("porcini._registry")?.call_method1("load_plugin_into", (&tables, path))?;
        Ok(tables.get().snapshot())
    };
    *registry = Arc::unwrap_or_clone(Python::attach(load).map_err(raised)?);
    Ok(())
}
