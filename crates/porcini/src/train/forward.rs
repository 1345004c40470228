//! The part of a training graph that ends in the loss.

use porcini_ir::{Attrs, Graph, Name, Provenance, Type, ValueId};
use porcini_ops::builtin::{BatchNormalization, Random};
use porcini_ops::{Builder, Exprs, Op, Site, one};
use porcini_tensor::{Context, DType, Result};
use porcini_transform::Editor;

use super::network::Network;
use super::private::DRAW;

/// How much of a stored statistic each batch replaces, as in PyTorch.
const STATISTICS_RATE: f64 = 0.1;

/// The element type and the rank of each target.
pub(super) type Forms = Vec<(DType, usize)>;

/// An optimised graph that takes the model's inputs, the weights, the statistics, the targets and a key for random
/// numbers. It gives the loss, and then the next statistics when training, or else the model's outputs.
pub(super) struct Forward {
    pub(super) graph: Graph,
    pub(super) weights: Vec<ValueId>,
}

impl Forward {
    pub(super) fn new(network: &Network, forms: &Forms, is_training: bool) -> Result<Self> {
        let (mut graph, compiler) = (network.graph.clone(), &network.compiler);
        let mut lift = |variables: &[super::network::Variable]| {
            variables.iter().map(|variable| variable.lift(&mut graph, compiler)).collect::<Result<Vec<_>>>()
        };
        let (weights, statistics) = (lift(&network.weights)?, lift(&network.statistics)?);
        porcini_ops::infer_graph(&mut graph, compiler.ops())?;
        let loss = add_loss(&mut graph, network, forms).at(|| "the loss")?;
        let key = graph.add_input("", Type::fixed(DType::I64, &[]));
        let outputs = graph.take_outputs();
        graph.add_output("", loss);
        if is_training {
            statistics.iter().for_each(|&value| graph.add_output("", value));
        } else {
            outputs.into_iter().for_each(|output| graph.add_output(output.name, output.value));
        }
        let mut editor = Editor::new(graph, compiler.ops());
        draw_by_key(&mut editor, key)?;
        if is_training && !statistics.is_empty() {
            use_batch_statistics(&mut editor)?;
        }
        let mut graph = editor.finish()?;
        compiler.optimise_forward(&mut graph)?;
        Ok(Self { graph, weights })
    }
}

fn add_loss(graph: &mut Graph, network: &Network, forms: &Forms) -> Result<ValueId> {
    let (objective, outputs) = (&network.objective, graph.outputs().to_vec());
    let (source, types) = (objective.source(graph)?, objective.target_types(graph, forms)?);
    let is_taken = network.inputs.iter().any(|input| *input.name == *"labels");
    let mut names = [if is_taken { "the labels" } else { "labels" }].into_iter();
    let site = Site { before: None, provenance: Provenance::named("loss") };
    let loss = Builder::edit(graph, network.compiler.ops(), site, |b| {
        let targets: Exprs = types.into_iter().map(|ty| b.input(names.next().unwrap_or(""), ty)).collect();
        let outputs: Vec<_> = outputs.into_iter().map(|output| (output.name, b.expr(output.value))).collect();
        one(objective.build(b.expr(source), &outputs, &targets)?)
    })?;
    Ok(loss[0])
}

fn draw_by_key(editor: &mut Editor, key: ValueId) -> Result<()> {
    for id in editor.live_nodes() {
        let (node, Some(op)) = (editor[id].clone(), Random::of(&editor[id])) else { continue };
        let stream = Attrs::default().with("stream", &fastrand::Rng::with_seed(id.number().into()).i64(..));
        let drawn = editor.build(|b| {
            Ok(b.call(DRAW, stream, &[b.operands(&node)[0], b.expr(key)], Vec::new())
                .into_iter()
                .map(|x| x.cast(op.dtype))
                .collect())
        })?;
        editor.replace(node.outputs[0], drawn[0])?;
        editor.remove(id);
    }
    Ok(())
}

/// Each stored statistic is an output, which this replaces with its next value. Nodes that share one move it in turn.
fn use_batch_statistics(editor: &mut Editor) -> Result<()> {
    let mut outputs: Vec<(Name, ValueId)> =
        editor.outputs().iter().map(|output| (output.name.clone(), output.value)).collect();
    let stored: Vec<ValueId> = outputs.iter().map(|(_, value)| *value).collect();
    for id in editor.live_nodes() {
        let (node, Some(op)) = (editor[id].clone(), BatchNormalization::of(&editor[id])) else { continue };
        // A narrow statistic reaches the node through a cast.
        let kept = |x: ValueId| editor.producer(x).and_then(|cast| editor[cast].input(0)).unwrap_or(x);
        let position = |index| node.input(index).and_then(|x| stored.iter().position(|&value| value == kept(x)));
        let (Some(mean_at), Some(variance_at)) = (position(3), position(4)) else { continue };
        let built = editor.build(|b| {
            let operands = b.operands(&node);
            let (x, scale) = (operands[0].widened(), operands[1]);
            let axes = Vec::from_iter([0].into_iter().chain(1 + scale.rank()? as i64..x.rank()? as i64));
            let (mean, count) = (x.mean(&axes), x.shape().gather(0, b.ints(&axes)).product().cast(x.dtype()));
            let [mean, variance] =
                [mean, ((x - mean) * (x - mean)).mean(&axes)].map(|moment| moment.shaped_like(scale));
            let unbiased = variance * (count / (count - 1.0).max(count.like(1.0)));
            let next = |at: usize, batch| {
                b.expr(outputs[at].1) * (1.0 - STATISTICS_RATE)
                    + porcini_ops::Expr::cast(batch, b.expr(outputs[at].1).dtype()) * STATISTICS_RATE
            };
            Ok([
                operands[0].apply_with(op, &[scale, operands[2], mean, variance]),
                next(mean_at, mean),
                next(variance_at, unbiased),
            ]
            .into_iter()
            .collect())
        })?;
        editor.replace(node.outputs[0], built[0])?;
        (outputs[mean_at].1, outputs[variance_at].1) = (built[1], built[2]);
    }
    outputs[0].1 = editor.outputs()[0].value;
    editor.set_outputs(outputs);
    Ok(())
}
