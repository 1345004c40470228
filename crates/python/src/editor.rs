//! The graph behind `porcini.Graph`, which knows nodes and values by number.

use std::collections::{HashMap, HashSet};

use porcini::ir::{self, Detail, Graph, Name, NodeId, Provenance, Source, ValueId};
use porcini::ops::{Builder, Expr, Exprs, OpRegistry, Site};
use porcini::transform::{self, Pattern};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::{InvalidError, exception, guarded};
use crate::operator::Operator;
use crate::types::Type;
use crate::{array, attr};

#[pyclass(module = "porcini._porcini")]
pub struct Editor {
    /// `None` once a graph that was lent has gone back.
    editor: Option<transform::Editor>,
    names: HashMap<ValueId, Name>,
}

impl Editor {
    pub fn over(graph: Graph, ops: &OpRegistry) -> Self {
        Self::from(transform::Editor::new(graph, ops))
    }

    /// Lets Python's `borrower` use an editor, and takes it back even if Python keeps the object.
    pub fn lend<T>(
        py: Python<'_>,
        editor: &mut transform::Editor,
        borrower: impl FnOnce(&Bound<'_, Self>) -> PyResult<T>,
    ) -> PyResult<T> {
        let empty = transform::Editor::new(Graph::default(), editor.ops());
        let lent = Bound::new(py, Self::from(std::mem::replace(editor, empty)))?;
        let outcome = borrower(&lent);
        *editor = lent.try_borrow_mut()?.editor.take().expect("only this takes it");
        outcome
    }

    /// Lets Python's `build` add nodes where a builder would, and gives the values whose numbers it returns.
    pub fn build<'b>(
        b: &'b Builder<'b>,
        build: impl FnOnce(&Bound<'_, Self>) -> PyResult<Vec<Option<u32>>>,
    ) -> PyResult<Exprs<'b>> {
        let values = b.lend(|graph, site| {
            let mut editor = transform::Editor::new(std::mem::take(graph), b.registry());
            editor.site = site.clone();
            let values = Python::attach(|py| {
                Self::lend(py, &mut editor, |lent| {
                    let numbers = build(lent)?;
                    lent.borrow().values(&numbers)
                })
            });
            *graph = editor.into_graph();
            values
        })?;
        Ok(b.exprs(&values))
    }

    /// The numbers of some expressions, for a `build` above.
    pub fn numbers(exprs: &[Expr]) -> Vec<Option<u32>> {
        exprs.iter().map(|expr| expr.value().map(ValueId::number)).collect()
    }

    /// A copy of the graph, as it would be if the editing ended now.
    pub fn finished(&self) -> PyResult<Graph> {
        self.get()?.clone().finish().map_err(exception)
    }

    fn get(&self) -> PyResult<&transform::Editor> {
        self.editor.as_ref().ok_or_else(gone)
    }

    fn get_mut(&mut self) -> PyResult<&mut transform::Editor> {
        self.editor.as_mut().ok_or_else(gone)
    }

    fn node_id(&self, number: u32) -> PyResult<NodeId> {
        self.get()?.node_numbered(number).ok_or_else(|| InvalidError::new_err("this node is not in the graph"))
    }

    fn node(&self, number: u32) -> PyResult<&ir::Node> {
        Ok(&self.get()?[self.node_id(number)?])
    }

    fn value(&self, number: u32) -> PyResult<ValueId> {
        self.get()?.value_numbered(number).ok_or_else(|| InvalidError::new_err("this value is not in the graph"))
    }

    fn values(&self, numbers: &[Option<u32>]) -> PyResult<Vec<Option<ValueId>>> {
        numbers.iter().map(|number| number.map(|number| self.value(number)).transpose()).collect()
    }
}

impl From<transform::Editor> for Editor {
    fn from(editor: transform::Editor) -> Self {
        Self { editor: Some(editor), names: HashMap::new() }
    }
}

fn gone() -> PyErr {
    InvalidError::new_err("this graph was lent to a pass or a rule that has returned")
}

#[pymethods]
impl Editor {
    fn text(&self) -> PyResult<String> {
        guarded(|| Ok(self.finished()?.text(Detail::Brief).to_string()))
    }

    fn operator(&self, name: &str) -> PyResult<Operator> {
        Operator::named(self.get()?.ops(), name)
    }

    fn nodes(&self) -> PyResult<Vec<u32>> {
        Ok(self.get()?.live_nodes().into_iter().map(NodeId::number).collect())
    }

    fn inputs(&self) -> PyResult<Vec<u32>> {
        Ok(self.get()?.inputs().iter().map(|input| input.number()).collect())
    }

    fn outputs(&self) -> PyResult<Vec<(&str, u32)>> {
        Ok(self.get()?.outputs().iter().map(|output| (&*output.name, output.value.number())).collect())
    }

    fn parameters(&self) -> PyResult<Vec<u32>> {
        let graph = self.get()?;
        Ok(graph.values().filter(|&value| graph.source(value) == Source::Parameter).map(ValueId::number).collect())
    }

    fn node_name(&self, node: u32) -> PyResult<&str> {
        Ok(&self.node(node)?.provenance.name)
    }

    fn node_op(&self, node: u32) -> PyResult<&str> {
        Ok(&self.node(node)?.op)
    }

    fn node_inputs(&self, node: u32) -> PyResult<Vec<Option<u32>>> {
        Ok(self.node(node)?.inputs.iter().map(|input| input.map(ValueId::number)).collect())
    }

    fn node_outputs(&self, node: u32) -> PyResult<Vec<u32>> {
        Ok(self.node(node)?.outputs.iter().map(|output| output.number()).collect())
    }

    fn node_attrs<'py>(&self, py: Python<'py>, node: u32, primal: bool) -> PyResult<Bound<'py, PyDict>> {
        let node = self.node(node)?;
        attr::to_dict(py, if primal { &node.provenance.primal_attrs } else { &node.attrs })
    }

    fn node_regions(&self, node: u32) -> PyResult<Vec<Self>> {
        let ops = self.get()?.ops();
        Ok(self.node(node)?.regions.iter().map(|region| Self::over(region.clone(), ops)).collect())
    }

    fn value_name(&mut self, value: u32) -> PyResult<String> {
        let id = self.value(value)?;
        if self.names.is_empty() {
            self.names = distinct_names(self.get()?);
        }
        Ok(self.names.get(&id).map_or_else(|| format!("%{value}"), Name::to_string))
    }

    fn value_type(&self, value: u32) -> PyResult<Type> {
        Ok(Type(self.get()?.ty(self.value(value)?).clone()))
    }

    fn producer(&self, value: u32) -> PyResult<Option<u32>> {
        Ok(self.get()?.producer(self.value(value)?).map(NodeId::number))
    }

    fn readers(&self, value: u32) -> PyResult<Vec<u32>> {
        Ok(self.get()?.readers(self.value(value)?).into_iter().map(NodeId::number).collect())
    }

    /// The first match at one of `nodes[start:]`, and the position after it.
    #[expect(clippy::type_complexity, reason = "it is a tuple for Python")]
    fn find(
        &mut self,
        pattern: &str,
        nodes: &Bound<'_, PyAny>,
        start: usize,
    ) -> PyResult<Option<(usize, Vec<(String, u32)>)>> {
        let pattern: Pattern = pattern.parse().map_err(exception)?;
        pattern.check(self.get()?.ops()).map_err(exception)?;
        for position in start..nodes.len()? {
            let node = self.node_id(nodes.get_item(position)?.extract()?)?;
            if let Some(found) = self.get_mut()?.match_at(&pattern, node) {
                let captures = found.captures.into_iter().map(|(name, value)| (name, value.number()));
                return Ok(Some((position + 1, captures.collect())));
            }
        }
        Ok(None)
    }

    fn add_input(&mut self, name: &str, ty: &Type) -> PyResult<u32> {
        self.names.clear();
        self.get_mut()?.add_input(name, ty.0.without_value()).map(ValueId::number).map_err(exception)
    }

    fn add_literal(&mut self, array: &Bound<'_, PyAny>, name: Option<&str>) -> PyResult<u32> {
        let tensor = array::to_tensor(array)?;
        name.inspect(|_| self.names.clear());
        let built = self.get_mut()?.build(|b| {
            porcini::ops::one(match name {
                Some(name) => b.parameter(name, tensor),
                None => b.constant(tensor),
            })
        });
        Ok(built.map_err(exception)?[0].number())
    }

    fn add_node(
        &mut self,
        op: &str,
        inputs: Vec<Option<u32>>,
        attrs: &Bound<'_, PyDict>,
        regions: Vec<PyRef<'_, Self>>,
        name: Option<&str>,
        primal_attrs: &Bound<'_, PyDict>,
    ) -> PyResult<u32> {
        let (inputs, attrs, primal_attrs) =
            (self.values(&inputs)?, attr::from_dict(attrs)?, attr::from_dict(primal_attrs)?);
        let regions = regions.iter().map(|region| region.finished()).collect::<PyResult<_>>()?;
        let editor = self.get_mut()?;
        let Site { provenance, .. } = &editor.site;
        let provenance = Provenance { name: name.map_or(provenance.name.clone(), Name::from), ..provenance.clone() };
        guarded(|| {
            let results = editor.build(|b| {
                Ok(b.stamping(provenance, || b.scoped(&primal_attrs, || b.call(op, attrs, &b.exprs(&inputs), regions))))
            });
            results.map_err(|error| exception(error.at(op)))?;
            Ok(editor.last_built().expect("a node was just built").number())
        })
    }

    fn set_outputs(&mut self, outputs: Vec<(String, u32)>) -> PyResult<()> {
        let outputs = outputs.into_iter().map(|(name, value)| Ok((name.into(), self.value(value)?)));
        let outputs = outputs.collect::<PyResult<Vec<_>>>()?;
        self.names.clear();
        self.get_mut().map(|editor| editor.set_outputs(outputs))
    }

    fn replace(&mut self, old: u32, new: u32) -> PyResult<()> {
        let (old, new) = (self.value(old)?, self.value(new)?);
        self.get_mut()?.replace(old, new).map_err(exception)
    }

    fn remove(&mut self, node: u32) -> PyResult<()> {
        let node = self.node_id(node)?;
        self.get_mut().map(|editor| editor.remove(node))
    }

    fn set_input(&mut self, node: u32, index: usize, value: Option<u32>) -> PyResult<()> {
        let (node, value) = (self.node_id(node)?, self.values(&[value])?[0]);
        self.get_mut()?.set_input(node, index, value).map_err(exception)
    }

    fn set_name(&mut self, node: u32, name: &str) -> PyResult<()> {
        let node = self.node_id(node)?;
        self.get_mut().map(|editor| editor.provenance_mut(node).name = name.into())
    }

    fn set_attr(&mut self, node: u32, primal: bool, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let (node, attr) = (self.node_id(node)?, attr::from_object(name, value)?);
        let editor = self.get_mut()?;
        match (primal, attr) {
            (true, Some(attr)) => editor.provenance_mut(node).primal_attrs.set(name, attr),
            (true, None) => _ = editor.provenance_mut(node).primal_attrs.remove(name),
            (false, attr) => editor.set_attr(node, name, attr).map_err(exception)?,
        }
        Ok(())
    }

    fn set_constant(&mut self, value: u32, array: &Bound<'_, PyAny>) -> PyResult<()> {
        let (value, tensor) = (self.value(value)?, array::to_tensor(array)?);
        self.get_mut()?.set_constant(value, tensor).map_err(exception)
    }
}

/// The name that the model's user knows each value by, with none used twice.
fn distinct_names(graph: &Graph) -> HashMap<ValueId, Name> {
    let own = |value: ValueId| Some((value, graph.name(value)?.clone()));
    let inputs = graph.inputs().iter().copied().filter_map(own);
    let outputs = graph.outputs().iter().map(|output| (output.value, output.name.clone()));
    let (mut names, mut taken) = (HashMap::new(), HashSet::new());
    for (value, name) in inputs.chain(outputs).chain(graph.values().filter_map(own)) {
        if !name.is_empty() && !names.contains_key(&value) && taken.insert(name.clone()) {
            names.insert(value, name);
        }
    }
    names
}
