//! Nodes that a user's operator or import rule reads, host functions among them.

use porcini_ir::Attrs;
use porcini_ops::{Exprs, OpRegistry, SourceNode};
use porcini_tensor::Result;

use super::literal;
use super::node::MindNode;
use super::program::Primitive;
use super::proto::kind;
use super::translate::Translate;

/// How import rules name this format.
const FORMAT: &str = "mindir";

const HOST_FUNCTIONS: [&str; 2] = ["Custom", "PyFunc"];

/// The name under which a user registers what a primitive does. A host function's file holds only its address in the
/// exporting process, so it goes by the function's name, or else by that of the cell's attribute that held it.
pub(super) fn name(primitive: Primitive<'_>) -> &str {
    if !HOST_FUNCTIONS.contains(&primitive.op) {
        return primitive.op;
    }
    let function = primitive.attributes.iter().find(|it| it.name == "func_name" && it.r#type == kind::STRING);
    // A compiled function is given as `library:function`.
    let function = function.and_then(|it| std::str::from_utf8(&it.s).ok()?.rsplit(':').next());
    [function.unwrap_or_default(), primitive.instance_name]
        .into_iter()
        .find(|it| !it.is_empty())
        .unwrap_or(primitive.op)
}

pub(super) fn by_rule(registry: &OpRegistry, primitive: Primitive) -> Option<Translate> {
    [name(primitive), primitive.op].into_iter().find_map(|op| registry.import(FORMAT, op)).map(|_| apply_rule as _)
}

pub(super) fn by_name(registry: &OpRegistry, primitive: Primitive) -> Option<Translate> {
    registry.get(name(primitive)).is_ok_and(|def| !def.is_builtin()).then_some(apply_operator)
}

fn apply_rule<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let rule = [name(n.primitive), n.primitive.op].into_iter().find_map(|op| n.b.registry().import(FORMAT, op));
    let (op, version, output_count) = (name(n.primitive).to_owned(), n.program.version, n.recorded.len().max(1));
    let node = SourceNode { builder: n.b, op, version, inputs: inputs(n)?, attrs: attrs(n, |_| true), output_count };
    rule.expect("it was chosen for having a rule")(&node)
}

/// The operator is given the attributes that it declares. MindSpore adds many of its own.
fn apply_operator<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let signature = &n.b.registry().get(name(n.primitive))?.signature;
    let attrs = attrs(n, |name| signature.attrs.iter().any(|(declared, _)| **declared == *name));
    let mut inputs = inputs(n)?;
    let moved = signature.inputs.iter().enumerate().skip(inputs.len()).filter(|(_, port)| port.is_const_input);
    inputs.extend(moved.map(|(index, port)| n.operand(index, &port.name)));
    Ok(n.b.call(&signature.name, attrs, &inputs, Vec::new()))
}

fn inputs<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    n.operands().iter().map(|operand| operand.expr(n.b)).collect()
}

fn attrs(n: &MindNode, picks: impl Fn(&str) -> bool) -> Attrs {
    let mut attrs = Attrs::default();
    // The path of the author's source file stays out of whatever is saved from this model.
    for proto in n.primitive.attributes.iter().filter(|it| picks(&it.name) && it.name != "imply_path") {
        if let Some(attr) = literal::attribute(n.program.file, proto).ok().and_then(|value| value.attr()) {
            attrs.set(&*proto.name, attr);
        }
    }
    attrs
}
