//! Nodes that a user's operator or import rule reads.

use porcini_ops::{Expr, Exprs, OpRegistry, SourceNode};
use porcini_tensor::{Result, ensure};

use super::node::OnnxNode;
use super::translate::Translate;

/// How import rules name this format.
const FORMAT: &str = "onnx";

/// The domain of users' operators whose names have none.
pub(super) const DOMAIN: &str = "porcini.user";

pub(super) fn translation(registry: &OpRegistry, name: &str) -> Option<Translate> {
    let is_users = registry.get(name).is_ok_and(|def| !def.is_builtin());
    let (by_rule, as_it_is): (Translate, Translate) = (by_rule, as_it_is);
    registry.import(FORMAT, name).map(|_| by_rule).or(is_users.then_some(as_it_is))
}

fn by_rule<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (op, inputs, output_count) = (n.op(), n.inputs().into(), n.output_count());
    let rule = n.b.registry().import(FORMAT, &op).expect("it was chosen for having a rule");
    rule(&SourceNode { builder: n.b, op, version: n.opset, inputs, attrs: n.attrs()?, output_count })
}

/// A file may give a constant input in either form.
fn as_it_is<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (op, mut attrs, mut inputs) = (n.op(), n.attrs()?, Exprs::from(n.inputs()));
    let ports = &n.b.registry().get(&op)?.signature.inputs;
    for (index, port) in ports.iter().enumerate().filter(|(_, port)| port.is_const_input) {
        let Some(tensor) = n.tensor_attr(&port.name)? else { continue };
        attrs.remove(&port.name);
        inputs.resize(inputs.len().max(index), Expr::absent(n.b));
        match inputs.get(index) {
            Some(input) if input.is_absent() => inputs[index] = n.b.constant(tensor),
            _ => inputs.insert(index, n.b.constant(tensor)),
        }
        let fits = inputs.len() <= ports.len() || ports.iter().any(|port| port.is_variadic);
        ensure!(fits, "`{}` is both an input and an attribute", port.name);
    }
    Ok(n.b.call(&op, attrs, &inputs, Vec::new()))
}
