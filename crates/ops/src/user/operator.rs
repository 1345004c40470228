//! An operator that is put together from closures.

use std::sync::Arc;

use porcini_ir::{Attr, AttrValue, Attrs, Type};
use porcini_tensor::{Error, Result, ensure, error};

use super::{Implementation, OpType, Rule, Rules};
use crate::define::Origin;
use crate::{
    Backward, Builder, Composite, Eval, Expr, Exprs, Gradient, Infer, Kind, OpDef, Port, Primitive, Semantics,
    Signature, Tensors, Types,
};

type Inference = dyn Fn(&Infer, &Attrs) -> Result<Types> + Send + Sync;
type Expansion = dyn for<'b> Fn(&'b Builder<'b>, &[Expr<'b>], &Attrs) -> Result<Exprs<'b>> + Send + Sync;

/// The definition of an operator, for those who would sooner not write a struct with [`op!`](crate::op).
///
/// It has one result, `y`, of its first operand's type and shape, until it is told otherwise.
#[derive(Clone)]
#[must_use]
pub struct Operator {
    signature: Signature,
    const_inputs: Vec<PortId>,
    inference: Option<Arc<Inference>>,
    expansion: Option<Arc<Expansion>>,
    rules: Rules,
}

/// An input, by position or by name.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant holds what its name says")]
pub enum PortId {
    Index(usize),
    Name(String),
}

impl From<usize> for PortId {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

impl From<&str> for PortId {
    fn from(name: &str) -> Self {
        Self::Name(name.to_owned())
    }
}

impl Operator {
    /// An operator with these inputs. `domain::Name` binds it to that operator of an ONNX custom domain.
    ///
    /// An input's name ends in `?` if it may be left out, and in `...` if it stands for any number of values.
    pub fn new(name: &str, inputs: &[&str]) -> Self {
        let inputs = inputs.iter().map(|&input| input.into()).collect();
        let signature = Signature { name: name.into(), inputs, outputs: vec![Port::new("y")], ..Signature::default() };
        Self { signature, const_inputs: Vec::new(), inference: None, expansion: None, rules: Rules::default() }
    }

    /// A function of the host program as a node: it takes any operands and attributes, and is stateful.
    pub fn host_function(name: &str, function: Implementation) -> Self {
        Self::new(name, &["inputs..."]).outputs(&["results..."]).any_attrs().kind(Kind::Stateful).reference(function)
    }

    /// Says what it computes.
    pub fn doc(mut self, doc: &str) -> Self {
        self.signature.doc = doc.to_owned();
        self
    }

    /// Names its results.
    pub fn outputs(mut self, names: &[&str]) -> Self {
        self.signature.outputs = names.iter().map(|&name| name.into()).collect();
        self
    }

    /// Adds an attribute with its default. `None` is no default.
    pub fn attr(self, name: &str, default: impl AttrValue) -> Self {
        self.attr_with(name, default.to_attr())
    }

    /// [`Operator::attr`] for a default of any kind.
    pub fn attr_with(mut self, name: &str, default: Option<Attr>) -> Self {
        self.signature.attrs.push((name.into(), default));
        self
    }

    /// Lets its nodes have attributes that it does not declare.
    pub fn any_attrs(mut self) -> Self {
        self.signature.takes_any_attrs = true;
        self
    }

    /// Declares an input that becomes an attribute when it is constant. Its code sees an operand either way.
    pub fn const_input(self, input: impl Into<PortId>) -> Self {
        self.const_inputs([input])
    }

    /// [`Operator::const_input`] for each of a set.
    pub fn const_inputs(mut self, inputs: impl IntoIterator<Item: Into<PortId>>) -> Self {
        self.const_inputs.extend(inputs.into_iter().map(Into::into));
        self
    }

    /// Says what passes may assume of it.
    pub fn kind(mut self, kind: Kind) -> Self {
        self.signature.kind = kind;
        self
    }

    /// Sets its inference. See [`Primitive::infer`]. A result that is [`Type::constant`] needs no implementation.
    pub fn infer(self, inference: impl Fn(&Infer, &Attrs) -> Result<Types> + Send + Sync + 'static) -> Self {
        Self { inference: Some(Arc::new(inference)), ..self }
    }

    /// Makes it a formula of other operators, which gives it inference and a reference implementation.
    pub fn expansion(
        self,
        formula: impl for<'b> Fn(&'b Builder<'b>, &[Expr<'b>], &Attrs) -> Result<Exprs<'b>> + Send + Sync + 'static,
    ) -> Self {
        Self { expansion: Some(Arc::new(formula)), ..self }
    }

    /// Sets its [`Rule::Reference`].
    pub fn reference(self, code: Implementation) -> Self {
        self.rule(Rule::Reference(code))
    }

    /// Sets its [`Rule::Kernel`].
    pub fn kernel(self, code: Implementation) -> Self {
        self.rule(Rule::Kernel(code))
    }

    /// Sets its [`Rule::Gradient`]. Without one, an expansion is differentiated.
    pub fn gradient(self, rule: impl for<'b> Fn(&Backward<'b>) -> Result<Exprs<'b>> + Send + Sync + 'static) -> Self {
        self.rule(Rule::Gradient(Gradient::new(rule)))
    }

    /// Sets one of its rules.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.rules.set(rule);
        self
    }
}

impl TryFrom<Operator> for OpDef {
    type Error = Error;

    fn try_from(Operator { mut signature, const_inputs, inference, expansion, rules }: Operator) -> Result<Self> {
        let name = signature.name.clone();
        for id in const_inputs {
            let (port, given) = match &id {
                PortId::Index(index) => (signature.inputs.get_mut(*index), index.to_string()),
                PortId::Name(own) => (signature.inputs.iter_mut().find(|port| *port.name == **own), format!("`{own}`")),
            };
            port.ok_or_else(|| error!("{name} has no input {given} to become an attribute"))?.is_const_input = true;
        }
        let is_composite = expansion.is_some();
        ensure!(!is_composite || inference.is_none(), "{name}: an expansion gives inference, so it takes no other");
        let instantiate = move |attrs: &Attrs| {
            Ok(match &expansion {
                Some(formula) => Semantics::Composite(Box::new(Bound(formula.clone(), attrs.clone()))),
                None => Semantics::Primitive(Box::new(Bound(inference.clone(), attrs.clone()))),
            })
        };
        let origin = if is_composite { Origin::User } else { Origin::UserWithoutReference };
        Ok(Self { signature, is_composite, ty: OpType::unique(), origin, rules, instantiate: Arc::new(instantiate) })
    }
}

/// A closure with one node's attributes.
struct Bound<F>(F, Attrs);

impl Primitive for Bound<Option<Arc<Inference>>> {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        match (&self.0, cx.optional(0)) {
            (Some(inference), _) => inference(cx, &self.1),
            (None, _) if cx.signature().outputs.is_empty() => Ok(Types::new()),
            (None, Some(first)) => Ok(cx.signature().outputs.iter().map(|_| first.without_value()).collect()),
            (None, None) => Err(error!("it has no inference, and no first operand whose type its result could have")),
        }
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let known: Option<Tensors> = cx.result_types().iter().map(|ty| Type::as_constant(ty).cloned()).collect();
        known.ok_or_else(|| error!(Unsupported: "it has no implementation for these operands"))
    }
}

impl Composite for Bound<Arc<Expansion>> {
    fn expand<'b>(&self, b: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        self.0(b, args, &self.1)
    }
}
