//! The graph as one web page that needs no other file. `page.js` lays it out from the data that is made here.

use std::collections::HashMap;

use porcini::ir::{Graph, Node, ValueId};
use porcini::{Profile, StepProfile};
use serde_json::{Value, json};

use crate::text::{duration, escaped};

/// An attribute may hold a whole vocabulary or a forest.
const MAX_ATTR_CHARS: usize = 200;

/// The page holds names, types and settings, and the values of no weights.
pub fn page(title: &str, optimised: &Graph, profile: Option<&Profile>) -> String {
    let steps = profile.map_or(&[][..], |profile| &profile.steps);
    let owners = owners(optimised);
    let data = json!({
        "title": escaped(title),
        "graph": graph(optimised),
        "steps": Vec::from_iter(steps.iter().map(|it| step(it, &owners))),
    });
    // With no `<` in it, no name can end the element that holds the data.
    let data = data.to_string().replace('<', "\\u003c");
    format!(include_str!("page.html"), style = include_str!("page.css"), script = include_str!("page.js"), data = data)
}

/// The boxes to draw, each after those that it reads: the inputs, the nodes and the outputs.
fn graph(graph: &Graph) -> Vec<Value> {
    let makers =
        graph.inputs().iter().map(std::slice::from_ref).chain(graph.nodes().map(|(_, node)| &node.outputs[..]));
    let boxes: HashMap<ValueId, usize> =
        makers.enumerate().flat_map(|(index, values)| values.iter().map(move |&value| (value, index))).collect();
    let name = |value| graph.name(value).map(escaped).unwrap_or_default();
    let ty = |value| escaped(graph.ty(value).without_value());
    let port = |value| json!({"name": name(value), "type": ty(value), "from": boxes.get(&value)});
    let inputs =
        graph.inputs().iter().map(|&x| json!({"op": "Input", "end": true, "name": name(x), "outputs": [port(x)]}));
    let nodes = graph.nodes().map(|(_, node)| {
        json!({
            "op": escaped(&node.op),
            "name": escaped(&node.provenance.name),
            "merged": Vec::from_iter(node.provenance.merged.iter().map(escaped)),
            "attrs": attrs(node),
            "inputs": Vec::from_iter(node.operands().map(port)),
            "outputs": Vec::from_iter(node.outputs.iter().copied().map(port)),
            "regions": Vec::from_iter(node.regions.iter().map(self::graph)),
        })
    });
    let outputs = graph.outputs().iter();
    let outputs =
        outputs.map(|y| json!({"op": "Output", "end": true, "name": escaped(&y.name), "inputs": [port(y.value)]}));
    inputs.chain(nodes).chain(outputs).collect()
}

fn attrs(node: &Node) -> Vec<String> {
    let all = node.attrs.iter().chain(node.provenance.primal_attrs.iter());
    let shortened = |text: String| match text.char_indices().nth(MAX_ATTR_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    };
    all.map(|(name, attr)| shortened(escaped(format_args!("{name} = {attr}")))).collect()
}

/// The box of the first node of each name, and of the first of each name and operator.
type Owners<'a> = HashMap<(&'a str, Option<&'a str>), usize>;

fn owners(graph: &Graph) -> Owners<'_> {
    let mut owners = Owners::new();
    for (index, (_, node)) in (graph.inputs().len()..).zip(graph.nodes()) {
        for op in [Some(&*node.op), None] {
            owners.entry((&node.provenance.name, op)).or_insert(index);
        }
    }
    owners
}

fn step(step: &StepProfile, owners: &Owners) -> Value {
    let mut ops = step.ops.split('+').map(Some).chain([None]);
    json!({
        "owner": ops.find_map(|op| owners.get(&(&*step.name, op)).copied()),
        "name": escaped(&step.name),
        "ops": escaped(&step.ops),
        "kernel": step.kernel,
        "result": escaped(&step.result),
        "seconds": step.seconds,
        "time": duration(step.seconds),
    })
}
