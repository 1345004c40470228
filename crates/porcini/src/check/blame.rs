//! Finds what makes a run differ from the reference.

use std::collections::HashMap;

use porcini_ir::{Graph, Name, Node, ValueId};
use porcini_ops::Interpreter;
use porcini_tensor::{Result, Tensor};

use super::Culprit;
use super::compare::{Expected, Tolerance};
use super::cut::is_random;
use crate::compile::Compiler;

/// The first pass after which the interpreter's answer is wrong, or else the kernel. `output` is one that is wrong.
pub(super) fn culprit(
    compiler: &Compiler,
    source: &Graph,
    inputs: &[&Tensor],
    expected: &Expected,
    output: usize,
) -> Result<Culprit> {
    let interpreter = Interpreter::new(compiler.ops());
    let (mut graph, mut culprit) = (source.clone(), None);
    compiler.passes().run(&mut graph, compiler.ops(), &mut |pass, graph, _| {
        let is_right =
            || interpreter.run(graph, inputs).is_ok_and(|results| expected.first_difference(&results).is_none());
        if culprit.is_none() && !is_right() {
            let node = first_changed(interpreter, source, graph, inputs)?.unwrap_or_else(|| producer(source, output));
            culprit = Some(Culprit::Pass { pass: pass.name.clone(), node });
        }
        Ok(())
    })?;
    culprit.map_or_else(|| faulty_kernel(compiler, &graph, inputs, output), Ok)
}

/// The result of every node that is not random, in order.
fn trace(interpreter: Interpreter, graph: &Graph, inputs: &[&Tensor]) -> (Vec<(ValueId, Tensor)>, Result<()>) {
    let mut values = Vec::new();
    let outcome = interpreter.observe(graph, inputs, &mut |node, results| {
        values.extend(node.outputs.iter().copied().zip(results.iter().cloned()).filter(|_| !is_random(node)));
        Ok(())
    });
    (values, outcome.map(drop))
}

/// The first node of `graph` whose result is not the one of that name in `source`. Rewrites hand names on.
fn first_changed(
    interpreter: Interpreter,
    source: &Graph,
    graph: &Graph,
    inputs: &[&Tensor],
) -> Result<Option<String>> {
    let (values, outcome) = trace(interpreter, source, inputs);
    outcome?;
    let named: HashMap<&Name, Tensor> =
        values.into_iter().filter_map(|(value, tensor)| Some((source.name(value)?, tensor))).collect();
    let ((values, outcome), tolerance) = (trace(interpreter, graph, inputs), Tolerance::of(source));
    let changed = values.iter().find_map(|(value, tensor)| {
        tolerance.difference(tensor, named.get(graph.name(*value)?)?)?;
        node_of(graph, *value).map(Node::to_string)
    });
    Ok(changed.or(outcome.err().map(|fault| fault.to_string())))
}

/// Runs the kernels with every value as an output, and finds the first that is wrong.
fn faulty_kernel(compiler: &Compiler, graph: &Graph, inputs: &[&Tensor], output: usize) -> Result<Culprit> {
    let (values, outcome) = trace(Interpreter::new(compiler.ops()), graph, inputs);
    outcome?;
    let (mut open, tolerance) = (graph.clone(), Tolerance::of(graph));
    values.iter().for_each(|(value, _)| open.add_output("", *value));
    let executable = compiler.executable(open)?;
    let results = executable.run(inputs)?;
    let mut pairs = values.iter().zip(&results[graph.outputs().len()..]);
    let wrong = pairs.find(|((_, expected), actual)| tolerance.difference(actual, expected).is_some());
    // Values that are outputs cannot be fused away, so if all are right now, a fusion was wrong.
    let Some(node) = wrong.and_then(|((value, _), _)| node_of(graph, *value)) else {
        return Ok(Culprit::Kernel {
            kernel: "a fusion".into(),
            node: format!("or before {}", producer(graph, output)),
        });
    };
    let step = executable.profile(inputs, 1)?.steps.into_iter().find(|step| *step.name == *node.provenance.name);
    Ok(Culprit::Kernel { kernel: step.map_or("layout".into(), |step| step.kernel.to_string()), node: node.to_string() })
}

fn node_of(graph: &Graph, value: ValueId) -> Option<&Node> {
    graph.producer(value).map(|id| &graph[id])
}

fn producer(graph: &Graph, output: usize) -> String {
    let output = &graph.outputs()[output];
    node_of(graph, output.value).map_or_else(|| format!("the output {:?}", output.name), Node::to_string)
}
