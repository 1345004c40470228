//! Low-rank updates to dense layers.

use fastrand::Rng;
use porcini_ir::{Graph, Name, NodeId, ValueId};
use porcini_ops::builtin::{Identity, MatMul, Transpose};
use porcini_ops::{Builder, Exprs, Op, OpRegistry, Site};
use porcini_tensor::{Result, Tensor};
use porcini_transform::Editor;

use super::Lora;
use super::head::fresh_weights;
use crate::compile::Compiler;
use crate::naming::TakenNames;

/// The update to one weight.
pub(super) struct Adapter {
    pub(super) weight: ValueId,
    /// The names of its two factors.
    pub(super) factors: [Name; 2],
    /// Whether the weight is stored as (outputs, inputs).
    is_transposed: bool,
    scale: f64,
}

/// The products that read a matrix, and whether they read it transposed, if nothing else reads it and they agree.
fn layers(graph: &Graph, weight: ValueId) -> Option<(Vec<NodeId>, bool)> {
    let (mut pending, mut found) = (vec![(weight, false)], Vec::new());
    while let Some((value, is_swapped)) = pending.pop() {
        for at in graph.uses(value) {
            let node = &graph[at.node];
            match (MatMul::of(node), Transpose::of(node)) {
                (Some(op), _) if at.index == 1 && !op.transpose_a => {
                    found.push((at.node, op.transpose_b != is_swapped))
                }
                (_, Some(op)) => pending.push((node.outputs[0], is_swapped == op.is_identity())),
                _ => pending.push((Identity::of(node).map(|_| node.outputs[0])?, is_swapped)),
            }
        }
    }
    let &(_, is_transposed) = found.first().filter(|first| found.iter().all(|layer| layer.1 == first.1))?;
    Some((found.into_iter().map(|(id, _)| id).collect(), is_transposed))
}

/// Adds an update, which starts at zero, to each of these weights that belongs to dense layers alone.
pub(super) fn adapt(
    graph: Graph,
    ops: &OpRegistry,
    weights: &[ValueId],
    lora: Lora,
    rng: &mut Rng,
) -> Result<(Graph, Vec<Adapter>)> {
    let mut taken = TakenNames::of(&graph);
    let (mut editor, mut adapters) = (Editor::new(graph, ops), Vec::new());
    for &weight in weights {
        let (ty, name) = (editor.ty(weight).clone(), editor.name(weight).cloned().unwrap_or_default());
        let (Some(&[rows, columns]), Some((layers, is_transposed))) = (ty.shape().as_deref(), layers(&editor, weight))
        else {
            continue;
        };
        let (inputs, outputs) = if is_transposed { (columns, rows) } else { (rows, columns) };
        let factors = ["a", "b"].map(|factor| taken.claim(&format!("{name}.lora_{factor}")));
        let tensors = [
            fresh_weights(rng, ty.dtype, &[inputs, lora.rank], inputs)?,
            Tensor::zeros(ty.dtype, &[lora.rank, outputs])?,
        ];
        let values = editor
            .build(|b| Ok(factors.iter().zip(tensors).map(|(name, tensor)| b.parameter(name, tensor)).collect()))?;
        let scale = lora.alpha / lora.rank as f64;
        for layer in layers {
            let (x, y) = (editor[layer].input(0), editor[layer].outputs[0]);
            let sum = editor.build(|b| {
                porcini_ops::one(b.expr(y) + (b.expr(x).matmul(b.expr(values[0])) * scale).matmul(b.expr(values[1])))
            })?;
            editor.replace(y, sum[0])?;
        }
        adapters.push(Adapter { weight, factors, is_transposed, scale });
    }
    Ok((editor.finish()?, adapters))
}

impl Adapter {
    /// The weight with its update added.
    pub(super) fn merged(&self, compiler: &Compiler, operands: [&Tensor; 3]) -> Result<Tensor> {
        let mut graph = Graph::default();
        Builder::edit(&mut graph, compiler.ops(), Site::default(), |b| {
            let [weight, down, up] = operands.map(|tensor| b.input("", porcini_ir::Type::of(tensor)));
            let update = down.matmul(up) * self.scale;
            b.output("", weight + if self.is_transposed { update.transpose([1, 0]) } else { update });
            Ok(Exprs::new())
        })?;
        let exact = Compiler { precision: crate::Precision::F32, ..compiler.clone() };
        Ok(exact.executable(graph)?.run(&operands)?.remove(0))
    }
}
