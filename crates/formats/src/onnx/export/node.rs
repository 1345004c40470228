//! What a line of the table sees of a node, and what it answers with.

use std::rc::Rc;

use porcini_ir::{AttrValue, Attrs, Graph, Node, Type};
use porcini_ops::{Builder, Expr, Exprs, Op, Operation};
use porcini_tensor::{DType, Result};

use super::LEAST_OPSET;
use super::survey::Survey;

/// How a node is said in ONNX.
pub(super) enum Form<'b> {
    /// As one of ONNX's nodes.
    Twin(Box<Twin<'b>>),
    /// As other operators of ours, which are exported in their turn.
    Formula(Exprs<'b>),
}

/// An ONNX node that gives the results of one of ours.
pub(super) struct Twin<'b> {
    pub(super) inputs: Exprs<'b>,
    pub(super) spec: Spec,
}

/// All of a [`Twin`] but its operands.
pub(super) struct Spec {
    /// `Conv` for the default domain, or else `ai.onnx.ml::ZipMap`.
    pub(super) name: String,
    pub(super) attrs: Attrs,
    /// The first version of its domain that has it in this form.
    pub(super) since: i64,
    /// How many results it has before and after those that are ours.
    pub(super) unused_results: [usize; 2],
    /// If its result is not yet ours: its type, and what makes it so.
    pub(super) finish: Option<(Type, Finish)>,
}

pub(super) type Finish = for<'b> fn(Expr<'b>) -> Expr<'b>;

impl<'b> Twin<'b> {
    pub(super) fn new(name: &str, inputs: &[Expr<'b>]) -> Self {
        let since = if name.contains("::") { 1 } else { LEAST_OPSET };
        let spec = Spec { name: name.to_owned(), attrs: Attrs::default(), since, unused_results: [0, 0], finish: None };
        Self { inputs: inputs.into(), spec }
    }

    /// Sets an attribute, unless the value is `None`.
    pub(super) fn with(mut self, name: &str, value: impl AttrValue) -> Self {
        self.spec.attrs = self.spec.attrs.with(name, &value);
        self
    }

    /// Sets an attribute, unless the value is what ONNX assumes.
    pub(super) fn unless<T: AttrValue + PartialEq>(self, name: &str, value: T, default: T) -> Self {
        if value == default { self } else { self.with(name, value) }
    }

    /// Sets an attribute that is a list, unless it is empty.
    pub(super) fn list<T>(self, name: &str, list: Vec<T>) -> Self
    where
        Vec<T>: AttrValue,
    {
        if list.is_empty() { self } else { self.with(name, list) }
    }

    pub(super) fn since(mut self, version: i64) -> Self {
        self.spec.since = self.spec.since.max(version);
        self
    }

    pub(super) fn since_if(self, condition: bool, version: i64) -> Self {
        if condition { self.since(version) } else { self }
    }

    pub(super) fn unused_results(mut self, before: usize, after: usize) -> Self {
        self.spec.unused_results = [before, after];
        self
    }

    pub(super) fn finish(mut self, ty: Type, finish: Finish) -> Self {
        self.spec.finish = Some((ty, finish));
        self
    }

    pub(super) fn done(self) -> Result<Form<'b>> {
        Ok(Form::Twin(Box::new(self)))
    }
}

/// A node being exported. All those that it reads from are still ours.
pub(super) struct OurNode<'b> {
    pub(super) b: &'b Builder<'b>,
    pub(super) node: Rc<Node>,
    /// Its operands, with those that became attributes back in their places.
    pub(super) inputs: Exprs<'b>,
    pub(super) survey: Rc<Survey>,
}

impl<'b> OurNode<'b> {
    /// An operand, which is absent if the node leaves it out.
    pub(super) fn input(&self, index: usize) -> Expr<'b> {
        self.inputs.get(index).copied().unwrap_or(Expr::absent(self.b))
    }

    /// The first `N` operands.
    pub(super) fn first<const N: usize>(&self) -> [Expr<'b>; N] {
        std::array::from_fn(|index| self.input(index))
    }

    /// An operand of one or more integers, as a list of `i64`.
    pub(super) fn list(&self, index: usize) -> Expr<'b> {
        as_list(self.input(index))
    }

    /// An operand of one element, with no axes.
    pub(super) fn scalar(&self, index: usize) -> Expr<'b> {
        let x = self.input(index);
        if x.is_absent() || x.ty().rank() == Some(0) { x } else { x.only() }
    }

    /// An operand of indices, as `i32` or `i64`.
    pub(super) fn indices(&self, index: usize) -> Expr<'b> {
        let x = self.input(index);
        if x.dtype() == DType::I32 { x } else { x.cast(DType::I64) }
    }

    pub(super) fn op<T: Op>(&self) -> Result<T> {
        T::from_attrs(&self.node.attrs)
    }

    pub(super) fn attr<T: AttrValue>(&self, name: &str) -> Result<T> {
        self.node.attrs.read(name)
    }

    /// Its first result.
    pub(super) fn result(&self) -> Expr<'b> {
        self.b.expr(self.node.outputs[0])
    }

    /// An ONNX operator on the same operands.
    pub(super) fn twin(&self, name: &str) -> Twin<'b> {
        Twin::new(name, &self.inputs)
    }

    /// The ONNX operator of the same name on the same operands, with those of the attributes that are named alike.
    pub(super) fn namesake(&self, attrs: &[&str]) -> Twin<'b> {
        let mut twin = self.twin(&self.node.op);
        let kept = self.node.attrs.iter().filter(|(name, _)| attrs.contains(&&***name));
        kept.for_each(|(name, attr)| twin.spec.attrs.set(name.clone(), attr.clone()));
        twin
    }

    /// The formula of a composite.
    pub(super) fn expansion(&self) -> Result<Form<'b>> {
        Ok(Form::Formula(Operation::bind(self.b.registry(), &self.node)?.expand(self.b, &self.inputs)?))
    }

    /// The same operator on other operands.
    pub(super) fn reapply(&self, inputs: &[Expr<'b>]) -> Expr<'b> {
        self.b.reapply(&self.node, inputs).first().copied().unwrap_or(Expr::absent(self.b))
    }
}

/// One or more integers, as a list of `i64`.
pub(super) fn as_list(x: Expr<'_>) -> Expr<'_> {
    if x.ty().rank() == Some(0) { x.unsqueeze(&[0]) } else { x }.cast(DType::I64)
}

/// A formula with one result.
pub(super) fn formula(y: Expr<'_>) -> Result<Form<'_>> {
    porcini_ops::one(y).map(Form::Formula)
}

/// The operator that computes `x`, if it is a `T`, and its operands.
pub(super) fn made_by<T: Op>(x: Expr<'_>) -> Option<(T, Exprs<'_>)> {
    let node = |graph: &Graph| Some(&graph[graph.producer(x.value()?)?]).filter(|node| *node.op == *T::NAME).cloned();
    let node = x.builder().lend(|graph, _| node(graph))?;
    Some((T::of(&node)?, x.builder().operands(&node)))
}

/// [`made_by`], for a value that has one reader and so will be gone with it.
pub(super) fn solely_made_by<T: Op>(x: Expr<'_>) -> Option<(T, Exprs<'_>)> {
    x.builder().lend(|graph, _| graph.sole_reader(x.value()?)).and_then(|_| made_by(x))
}
