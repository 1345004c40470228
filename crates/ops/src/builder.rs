//! Adds nodes to a graph, inferring and checking each as it goes.

use std::cell::{OnceCell, RefCell};

use porcini_ir::{Attr, Attrs, Graph, Node, NodeId, Provenance, Source, Type, ValueId};
use porcini_tensor::{Context, DType, Error, Number, Result, Tensor, ensure, error};
use rustc_hash::FxHashMap;

use crate::infer::infer_results;
use crate::{Expr, Exprs, Kind, Op, OpRegistry};

/// Where new nodes go, and what they are stamped with.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// The node that they go in front of, or `None` for the end of the graph.
    pub before: Option<NodeId>,
    /// The provenance of each.
    pub provenance: Provenance,
}

/// Builds nodes from [`Expr`]s.
///
/// Building never fails on the spot, so that formulas read as formulas. The first fault is kept, all that follows is
/// skipped, and [`Builder::edit`] returns that fault.
pub struct Builder<'r> {
    graph: RefCell<Graph>,
    registry: &'r OpRegistry,
    site: RefCell<Site>,
    fault: OnceCell<Error>,
}

impl<'r> Builder<'r> {
    /// Lets `build` add nodes to `graph`, and returns the values of the expressions that it gives back.
    pub fn edit(
        graph: &mut Graph,
        registry: &OpRegistry,
        site: Site,
        build: impl for<'b> FnOnce(&'b Builder<'b>) -> Result<Exprs<'b>>,
    ) -> Result<Vec<ValueId>> {
        let (taken, site) = (RefCell::new(std::mem::take(graph)), RefCell::new(site));
        let builder = Builder { graph: taken, registry, site, fault: OnceCell::new() };
        let value = |expr: &Expr| expr.value().ok_or_else(|| error!("an input that is needed is missing"));
        let values = build(&builder).and_then(|exprs| exprs.iter().map(value).collect());
        *graph = builder.graph.into_inner();
        builder.fault.into_inner().map_or(values, Err)
    }

    /// The operators that can be used.
    pub fn registry(&self) -> &'r OpRegistry {
        self.registry
    }

    /// A value of the graph, or [`Expr::absent`] for `None`.
    pub fn expr(&self, value: impl Into<Option<ValueId>>) -> Expr<'_> {
        Expr::new(self, value.into())
    }

    /// [`Builder::expr`] for each of a node's inputs.
    pub fn exprs(&self, values: &[Option<ValueId>]) -> Exprs<'_> {
        values.iter().map(|&value| self.expr(value)).collect()
    }

    /// A node's operands, with those that have become attributes as literals again.
    pub fn operands(&self, node: &Node) -> Exprs<'_> {
        let mut operands = self.exprs(&node.inputs);
        let ports = self.registry.get(&node.op).map_or(&[][..], |def| &def.signature.inputs);
        operands.resize(operands.len().max(ports.len()), Expr::absent(self));
        for (operand, port) in operands.iter_mut().zip(ports).filter(|(_, port)| port.is_const_input) {
            if let Some(Attr::Tensor(tensor)) = node.attrs.get(&port.name) {
                *operand = self.constant(tensor.clone());
            }
        }
        operands
    }

    /// Adds an input to the graph.
    pub fn input(&self, name: &str, ty: Type) -> Expr<'_> {
        self.expr(self.graph.borrow_mut().add_input(name, ty))
    }

    /// Adds a named weight.
    pub fn parameter(&self, name: &str, tensor: Tensor) -> Expr<'_> {
        self.expr(self.graph.borrow_mut().add_parameter(name, tensor))
    }

    /// Adds an output to the graph.
    pub fn output(&self, name: &str, expr: Expr) {
        match expr.value() {
            Some(value) => self.graph.borrow_mut().add_output(name, value),
            None => _ = self.fail(error!("the output {name:?} is absent")),
        }
    }

    /// Gives the nodes that `build` adds these primal attributes, over those of any scope around it.
    pub fn scoped<T>(&self, primal_attrs: &Attrs, build: impl FnOnce() -> T) -> T {
        let mut provenance = self.site.borrow().provenance.clone();
        primal_attrs.iter().for_each(|(name, attr)| provenance.primal_attrs.set(name.clone(), attr.clone()));
        self.stamping(provenance, build)
    }

    /// Gives the nodes that `build` adds this name.
    pub fn named<T>(&self, name: &str, build: impl FnOnce() -> T) -> T {
        let provenance = Provenance { name: name.into(), ..self.site.borrow().provenance.clone() };
        self.stamping(provenance, build)
    }

    /// Gives the nodes that `build` adds this provenance.
    pub fn stamping<T>(&self, provenance: Provenance, build: impl FnOnce() -> T) -> T {
        /// Restores it after a panic too.
        struct Outer<'a>(&'a RefCell<Site>, Provenance);
        impl Drop for Outer<'_> {
            fn drop(&mut self) {
                self.0.borrow_mut().provenance = std::mem::take(&mut self.1);
            }
        }
        let outer = std::mem::replace(&mut self.site.borrow_mut().provenance, provenance);
        let _outer = Outer(&self.site, outer);
        build()
    }

    /// Lends the graph and the site to code that builds by other means, as Python's does. It may only add to it.
    pub fn lend<T>(&self, borrower: impl FnOnce(&mut Graph, &Site) -> T) -> T {
        borrower(&mut self.graph.borrow_mut(), &self.site.borrow())
    }

    /// Applies an operator by name with its default attributes, and gives its first result.
    pub fn op<'b>(&'b self, op: &str, inputs: &[Expr<'b>]) -> Expr<'b> {
        self.call(op, Attrs::default(), inputs, Vec::new()).first().copied().unwrap_or(Expr::absent(self))
    }

    /// A literal.
    pub fn constant(&self, tensor: Tensor) -> Expr<'_> {
        self.expr(self.graph.borrow_mut().add_constant(tensor))
    }

    /// A literal with no axes.
    pub fn scalar(&self, dtype: DType, value: impl Number) -> Expr<'_> {
        self.or_fail(Tensor::scalar(dtype, value).map(|tensor| self.constant(tensor)))
    }

    /// A literal list of `i64`.
    pub fn ints(&self, values: &[i64]) -> Expr<'_> {
        self.or_fail(Tensor::new(&[values.len()], values).map(|tensor| self.constant(tensor)))
    }

    /// Applies an operator, and gives its first result.
    pub fn apply<'b, T: Op>(&'b self, op: T, inputs: &[Expr<'b>]) -> Expr<'b> {
        self.apply_all(op, inputs, Vec::new()).first().copied().unwrap_or(Expr::absent(self))
    }

    /// Applies an operator that may have regions, and gives all of its results. After a fault there are none.
    pub fn apply_all<'b, T: Op>(&'b self, op: T, inputs: &[Expr<'b>], regions: Vec<Graph>) -> Exprs<'b> {
        self.call(T::NAME, op.to_attrs(), inputs, regions)
    }

    /// Applies an operator by name. Attributes that are not set take their defaults.
    pub fn call<'b>(&'b self, op: &str, attrs: Attrs, inputs: &[Expr<'b>], regions: Vec<Graph>) -> Exprs<'b> {
        if self.fault.get().is_some() {
            return Exprs::new();
        }
        self.insert(op, attrs, inputs, regions, &self.site.borrow().provenance).unwrap_or_else(|error| {
            self.fail(error);
            Exprs::new()
        })
    }

    /// Applies what `node` applies to other operands, which replace its constant inputs too.
    pub fn reapply<'b>(&'b self, node: &Node, inputs: &[Expr<'b>]) -> Exprs<'b> {
        let mut attrs = node.attrs.clone();
        let ports = self.registry.get(&node.op).map_or(&[][..], |def| &def.signature.inputs);
        for port in ports.iter().filter(|port| port.is_const_input) {
            attrs.remove(&port.name);
        }
        self.call(&node.op, attrs, inputs, node.regions.clone())
    }

    /// Builds a region that has an input of each of these types. `None` takes no input, and is absent in `build`.
    pub fn region(
        &self,
        inputs: impl IntoIterator<Item = Option<Type>>,
        build: impl for<'b> FnOnce(&[Expr<'b>]) -> Result<Exprs<'b>>,
    ) -> Result<Graph> {
        let (mut region, site) = (Graph::default(), Site { before: None, ..self.site.borrow().clone() });
        let inputs: Vec<_> = inputs.into_iter().collect();
        inputs.iter().flatten().for_each(|ty| region.reserve_symbols(ty));
        let inputs: Vec<_> = inputs.into_iter().map(|ty| ty.map(|ty| region.add_input("", ty))).collect();
        let results = Builder::edit(&mut region, self.registry, site, |b| build(&b.exprs(&inputs)))?;
        results.into_iter().for_each(|result| region.add_output("", result));
        Ok(region)
    }

    /// Adds a copy of a graph's nodes, each with its own provenance, and gives the graph's outputs for these inputs.
    pub fn inline<'b>(&'b self, graph: &Graph, inputs: &[Expr<'b>]) -> Result<Exprs<'b>> {
        ensure!(inputs.len() == graph.inputs().len(), "needs {} inputs, got {}", graph.inputs().len(), inputs.len());
        let mut copies: FxHashMap<ValueId, Expr> = graph.inputs().iter().copied().zip(inputs.iter().copied()).collect();
        for (value, tensor) in graph.values().filter_map(|value| Some((value, graph.constant(value)?.clone()))) {
            match (graph.source(value), graph.name(value)) {
                (Source::Parameter, Some(name)) => {
                    copies.insert(value, self.expr(self.graph.borrow_mut().add_parameter(name.clone(), tensor)))
                }
                (Source::Parameter | Source::Constant, _) => copies.insert(value, self.constant(tensor)),
                _ => None,
            };
        }
        for (_, node) in graph.nodes() {
            let operands: Exprs =
                node.inputs.iter().map(|input| input.map_or(Expr::absent(self), |x| copies[&x])).collect();
            let results = self.insert(&node.op, node.attrs.clone(), &operands, node.regions.clone(), &node.provenance);
            copies.extend(node.outputs.iter().copied().zip(results.at(|| node)?));
        }
        Ok(graph.outputs().iter().map(|output| copies[&output.value]).collect())
    }

    /// Records a fault, unless there is one already, and gives an expression to carry on with.
    pub fn fail(&self, error: Error) -> Expr<'_> {
        self.fault.get_or_init(|| error);
        Expr::absent(self)
    }

    pub(crate) fn or_fail<'b>(&'b self, result: Result<Expr<'b>>) -> Expr<'b> {
        result.unwrap_or_else(|error| self.fail(error))
    }

    pub(crate) fn type_of(&self, value: ValueId) -> Type {
        self.graph.borrow().ty(value).clone()
    }

    fn insert(
        &self,
        op: &str,
        mut attrs: Attrs,
        inputs: &[Expr],
        mut regions: Vec<Graph>,
        provenance: &Provenance,
    ) -> Result<Exprs<'_>> {
        let signature = &self.registry.get(op)?.signature;
        signature.fill_defaults(&mut attrs);
        let given = inputs.iter().rposition(|input| !input.is_absent()).map_or(0, |last| last + 1);
        let mut node = Node {
            op: signature.name.clone(),
            attrs,
            inputs: inputs[..given].iter().map(Expr::value).collect(),
            stateful: signature.kind == Kind::Stateful || regions.iter().any(Graph::is_stateful),
            provenance: provenance.clone(),
            ..Node::default()
        };
        let types = infer_results(&self.graph.borrow(), self.registry, &node, &mut regions)?;
        node.regions = regions;
        let mut graph = self.graph.borrow_mut();
        let id = graph.insert(self.site.borrow().before, node, types);
        Ok(graph[id].outputs.iter().map(|&value| self.expr(value)).collect())
    }
}
