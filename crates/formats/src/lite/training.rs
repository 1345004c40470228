//! A training model is one flat graph of layers, loss, gradients and updates. Only the layers are imported.

use std::collections::HashSet;

use porcini_tensor::{Result, ensure};

use super::schema::{Model, Node};

/// Leaves a model that makes the predictions which the loss was of.
pub(super) fn keep_forward_part(model: &mut Model) -> Result<()> {
    if !model.nodes.iter().any(trains) {
        return Ok(());
    }
    let (nodes, main) = (&model.nodes, &mut model.subgraphs[0]);
    let (to_loss, _) = needed(nodes, &main.nodes, &model.outputs);
    let (loss, layers): (Vec<_>, Vec<_>) = to_loss.iter().map(|&index| &nodes[index]).partition(|node| is_loss(node));
    let mut made: HashSet<usize> = layers.iter().flat_map(|node| node.outputs.iter().copied()).collect();
    let predictions = Vec::from_iter(loss.iter().flat_map(|node| &node.inputs).copied().filter(|x| made.remove(x)));
    let (forward, read) = needed(nodes, &to_loss, &predictions);
    ensure!(
        !predictions.is_empty() && !forward.iter().any(|&index| trains(&nodes[index]) || is_loss(&nodes[index])),
        Unsupported: "this is a training model whose layers cannot be told from its loss; export the network alone, \
        for inference, and let Porcini train that"
    );
    main.inputs.retain(|input| read.contains(input));
    (main.nodes, main.outputs, model.outputs) = (forward, predictions.clone(), predictions);
    model.subgraphs.truncate(1);
    Ok(())
}

fn trains(node: &Node) -> bool {
    let updates = ["Adam", "AdamWeightDecay", "ApplyMomentum", "SGD"].contains(&node.op);
    !node.is_custom && (updates || node.op.contains("Grad") || node.op == "Conv2DBackpropFilterFusion")
}

/// MindSpore's wrappers put a loss's nodes in scopes of these names.
fn is_loss(node: &Node) -> bool {
    ["_loss_fn", "loss_fct"].iter().any(|scope| node.name.contains(scope))
        || ["CrossEntropy", "Loss"].iter().any(|kind| node.op.contains(kind))
}

/// Those of `order` that some tensors depend on, and all that they read.
fn needed(nodes: &[Node], order: &[usize], tensors: &[usize]) -> (Vec<usize>, HashSet<usize>) {
    let (mut kept, mut read) = (Vec::new(), HashSet::from_iter(tensors.iter().copied()));
    for &index in order.iter().rev() {
        if nodes[index].outputs.iter().any(|output| read.contains(output)) {
            read.extend(&nodes[index].inputs);
            kept.push(index);
        }
    }
    kept.reverse();
    (kept, read)
}
