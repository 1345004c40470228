//! Subgraphs and resource variables. A subgraph takes every variable after its inputs, and gives it after its outputs.

use porcini_ir::{Graph, Name, Type};

use super::super::schema::Operator;
use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("ASSIGN_VARIABLE", assign),
    ("CALL_ONCE", call),
    ("IF", branch),
    ("READ_VARIABLE", read),
    ("STABLEHLO_COMPOSITE", call),
    ("VAR_HANDLE", handle),
    ("WHILE", repeat_while),
];

/// The subgraphs that an operator runs.
pub(in crate::tflite) fn callees(operator: &Operator) -> Result<Vec<i32>> {
    let slots: &[usize] = match operator.code.name {
        _ if operator.code.is_custom => &[],
        "CALL_ONCE" => &[0],
        "STABLEHLO_COMPOSITE" => &[1],
        "IF" | "WHILE" => &[0, 1],
        _ => &[],
    };
    slots.iter().map(|&slot| operator.options.scalar(slot, 0)).collect()
}

fn handle<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let name = match (n.operator.options.string(0)?, n.operator.options.string(1)?) {
        ("", name) => name.to_owned(),
        (container, name) => format!("{container}/{name}"),
    };
    one(n.b.constant(Tensor::from_strings(&[], [name])?))
}

fn variable(n: &Node) -> Result<Name> {
    let handle = n.input(0).ty();
    let name = handle.as_constant().and_then(|handle| Some(Name::from(&**handle.strings().ok()?.first()?)));
    name.ok_or_else(|| error!(Unsupported: "which variable it means must be known when the model loads"))
}

fn read<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let name = variable(n)?;
    let value = n.variables.borrow().get(&name).copied();
    one(n.b.expr(value.ok_or_else(|| error!("the variable {name:?} is read before it has a value"))?))
}

fn assign<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let value = n.input(1).value().ok_or_else(|| error!("it has no value to assign"))?;
    n.variables.borrow_mut().insert(variable(n)?, value);
    Ok(Exprs::new())
}

/// Some operands, and then the variables.
fn arguments<'b>(n: &Node<'b>, operands: &[Expr<'b>]) -> Exprs<'b> {
    operands.iter().copied().chain(n.variables.borrow().values().map(|&value| n.b.expr(value))).collect()
}

fn names(n: &Node) -> Vec<Name> {
    n.variables.borrow().keys().cloned().collect()
}

/// A subgraph for [`arguments`] of these types, and the variables that it gives.
fn function(n: &Node, index: i32, types: &[Type]) -> Result<(Graph, Vec<Name>)> {
    let names = names(n);
    let (inputs, variables) = types.split_at(types.len() - names.len());
    n.function(index, inputs, names.into_iter().zip(variables.iter().cloned()).collect())
}

/// The same, for a subgraph that may never run, and so cannot be the first to give a variable a value.
fn region(n: &Node, index: i32, types: &[Type]) -> Result<Graph> {
    let (graph, given) = function(n, index, types)?;
    ensure!(given == names(n), Unsupported: "a variable gets its first value in a branch or a loop");
    Ok(graph)
}

/// Takes the variables off the end of a subgraph's results.
fn returned<'b>(n: &Node<'b>, mut results: Exprs<'b>, names: Vec<Name>) -> Result<Exprs<'b>> {
    let values = results.drain(results.len().saturating_sub(names.len())..);
    n.variables.replace(names.into_iter().zip(values).filter_map(|(name, x)| Some((name, x.value()?))).collect());
    Ok(results)
}

fn call<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let arguments = arguments(n, &n.inputs);
    let (graph, names) = function(n, callees(n.operator)?[0], &Vec::from_iter(types(&arguments)))?;
    returned(n, n.b.inline(&graph, &arguments)?, names)
}

fn branch<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let arguments = arguments(n, n.inputs.get(1..).unwrap_or_default());
    let types = Vec::from_iter(types(&arguments));
    let regions = callees(n.operator)?.into_iter().map(|index| region(n, index, &types)).collect::<Result<_>>()?;
    returned(n, n.b.apply_all(If {}, &[&[n.input(0)], &arguments[..]].concat(), regions), names(n))
}

/// What the body hands on unchanged, such as a weight, is captured and not carried, so that it stays a constant.
fn repeat_while<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let (callees, mut values) = (callees(n.operator)?, arguments(n, &n.inputs));
    let (test, body, declared) = (callees[0], callees[1], n.importer.model.subgraph(callees[1])?);
    let is_fixed = |at: usize| at < n.inputs.len() && declared.inputs.get(at) == declared.outputs.get(at);
    let (fixed, carried): (Vec<usize>, Vec<usize>) = (0..values.len()).partition(|&at| is_fixed(at));
    let inside =
        Vec::from_iter(types(&values).enumerate().map(|(at, ty)| if is_fixed(at) { ty } else { sizeless(&ty) }));
    // The condition is read for each of its copies, so that the file's allowance counts both.
    let (first_test, test, body) = (region(n, test, &inside)?, region(n, test, &inside)?, region(n, body, &inside)?);
    ensure!(body.outputs().len() == values.len(), "its body must give as many values as it takes");
    ensure!(test.outputs().len() == 1 + names(n).len(), "its condition must give one value");

    let [start, captures] = [&carried, &fixed].map(|places| Vec::from_iter(places.iter().map(|&at| values[at])));
    let goes_on = n.b.inline(&first_test, &values)?[0].only();
    let results = build_loop(n.b, Expr::absent(n.b), goes_on, &start, &captures, |inputs| {
        let (b, mut values) = (inputs[0].builder(), inputs[2..].to_vec());
        carried.iter().chain(&fixed).zip(&inputs[2..]).for_each(|(&at, &x)| values[at] = x);
        let next = b.inline(&body, &values)?;
        Ok([b.inline(&test, &next)?[0].only()].into_iter().chain(carried.iter().map(|&at| next[at])).collect())
    })?;
    carried.iter().zip(results).for_each(|(&at, x)| values[at] = x);
    returned(n, values, names(n))
}
