//! Python functions as the code of operators.

use std::sync::Arc;

use porcini::ir::{self, Attrs};
use porcini::ops::{Backward, Builder, Eval, Expr, Exprs, Implementation, Infer, Tensors, Types};
use porcini::{Result, Tensor};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use crate::editor::Editor;
use crate::error::{raised, wrong_type};
use crate::types::Type;
use crate::{array, attr, dtype};

/// A function on NumPy arrays, the constant inputs that it takes by keyword, and those that it takes by position.
#[derive(FromPyObject)]
pub struct Function(Py<PyAny>, Vec<(usize, String)>, Vec<String>);

impl Function {
    pub fn implementation(self) -> Implementation {
        let function = Arc::new(self);
        Implementation::per_node(move |attrs| {
            let prepared = Python::attach(|py| Prepared::new(py, function.clone(), attrs)).map_err(raised)?;
            Ok(Implementation::returning(move |cx, _| Python::attach(|py| prepared.call(py, cx)).map_err(raised)))
        })
    }
}

/// A [`Function`] with one node's attributes as its keywords.
struct Prepared {
    function: Arc<Function>,
    keywords: Py<PyDict>,
    /// The inputs that go by keyword and have not become attributes.
    varying: Vec<(usize, Py<PyString>)>,
}

impl Prepared {
    fn new(py: Python<'_>, function: Arc<Function>, attrs: &Attrs) -> PyResult<Self> {
        let Function(_, by_keyword, by_position) = &*function;
        let mut own = attrs.clone();
        by_position.iter().for_each(|name| _ = own.remove(name));
        let varying = by_keyword.iter().filter(|(_, name)| attrs.get(name).is_none());
        let varying = varying.map(|(index, name)| (*index, PyString::intern(py, name).unbind())).collect();
        Ok(Self { keywords: attr::to_dict(py, &own)?.unbind(), varying, function })
    }

    fn call(&self, py: Python<'_>, cx: &Eval) -> PyResult<Tensors> {
        let Function(function, by_keyword, _) = &*self.function;
        let view = |index| cx.optional(index).map(|tensor| array::view(py, tensor)).transpose();
        let positions = (0..cx.operands().len()).filter(|index| by_keyword.iter().all(|(own, _)| own != index));
        let arguments = PyTuple::new(py, positions.map(view).collect::<PyResult<SmallVec<[_; 4]>>>()?)?;
        let mut keywords = self.keywords.bind(py).clone();
        if !self.varying.is_empty() {
            keywords = keywords.copy()?;
            for (index, name) in self.varying.iter().filter(|(index, _)| cx.optional(*index).is_some()) {
                keywords.set_item(name, view(*index)?)?;
            }
        }
        let result = function.bind(py).call(arguments, Some(&keywords).filter(|keywords| !keywords.is_empty()))?;
        let mut expected = cx.result_types().iter();
        if result.is_instance_of::<PyTuple>() || (result.is_instance_of::<PyList>() && expected.len() != 1) {
            return result.try_iter()?.map(|item| result_tensor(item?, expected.next())).collect();
        }
        (!result.is_none()).then(|| result_tensor(result, expected.next())).into_iter().collect()
    }
}

/// A Python number has no element type of its own, so it takes the one that is expected.
fn result_tensor(value: Bound<'_, PyAny>, expected: Option<&ir::Type>) -> PyResult<Tensor> {
    let py = value.py();
    match expected.filter(|_| value.is_exact_instance_of::<PyFloat>() || value.is_instance_of::<PyInt>()) {
        Some(ty) => {
            array::to_tensor(&py.import("numpy")?.call_method1("array", (value, dtype::to_numpy(py, ty.dtype)?))?)
        }
        None => array::into_tensor(value),
    }
}

/// `function` takes a list of types and a dict of attributes, and gives a list of types or arrays.
pub fn inference(function: Py<PyAny>) -> impl Fn(&Infer, &Attrs) -> Result<Types> + Send + Sync {
    let result = |value: Bound<'_, PyAny>| match value.cast::<Type>() {
        // An operand's own type says what shape the result has, and not what elements.
        Ok(ty) => Ok(ty.get().0.without_value()),
        Err(_) if array::from_object(&value)?.is_some() => array::to_tensor(&value).map(ir::Type::constant),
        Err(_) => Err(wrong_type("inference must give a porcini.Type, or an array if it knows the value", &value)),
    };
    move |cx, attrs| {
        let operands: Vec<_> = cx.operands().iter().map(|ty| ty.cloned().map(Type)).collect();
        let infer = |py: Python<'_>| {
            function
                .bind(py)
                .call1((operands, attr::to_dict(py, attrs)?))?
                .try_iter()?
                .map(|ty| result(ty?))
                .collect::<PyResult<Types>>()
        };
        Python::attach(infer).map_err(raised)
    }
}

/// Calls `function(editor, operands, attrs, extra)`, which adds nodes and gives the numbers of its results.
pub fn build<'b>(
    function: &Py<PyAny>,
    b: &'b Builder<'b>,
    operands: &[Expr<'b>],
    attrs: &Attrs,
    extra: impl for<'py> IntoPyObject<'py>,
) -> Result<Exprs<'b>> {
    let call = |editor: &Bound<'_, Editor>| {
        let py = editor.py();
        function.bind(py).call1((editor, Editor::numbers(operands), attr::to_dict(py, attrs)?, extra))?.extract()
    };
    Editor::build(b, call).map_err(raised)
}

/// Calls a gradient rule as [`build`] does, with what else it needs to know of the node.
pub fn gradient<'b>(function: &Py<PyAny>, g: &Backward<'b>) -> Result<Exprs<'b>> {
    let cotangents =
        (0..g.outputs.len()).map(|i| if g.outputs[i].dtype().is_float() { g.cotangent(i) } else { g.none() });
    let (outputs, cotangents) = (Editor::numbers(&g.outputs), Editor::numbers(&cotangents.collect::<Exprs>()));
    let primal_attrs = Python::attach(|py| attr::to_dict(py, &g.node.provenance.primal_attrs).map(Bound::unbind));
    let needed: Vec<bool> = (0..g.inputs.len()).map(|index| g.needs(index)).collect();
    let facts = (&*g.node.provenance.name, &*g.node.op, primal_attrs.map_err(raised)?, needed, outputs, cotangents);
    build(function, g.b, &g.inputs, &g.node.attrs, facts)
}
