//! Turns chains of layers into branches between themselves and a decoy, and back.
//!
//! A branch is an `If` on a `Predicate`. No registry has that operator, so no pass can ever see one: a graph is made
//! after the last pass, and resolved before its types are inferred.

use std::collections::{HashMap, HashSet};

use porcini_formats::sealed::{Purpose, Secret};
use porcini_ir::{Graph, Node, NodeId, Provenance, Source, Type, ValueId};
use porcini_ops::Op;
use porcini_ops::builtin::If;
use porcini_tensor::{DType, Result, ensure, error};

use super::predicates::Answers;
use super::scramble::{self, Way};

const PREDICATE: &str = "protect::Predicate";
const MAX_CHAIN: usize = 6;

/// The graph with no names inside, and about `ratio` of its nodes that have weights in branches.
pub(super) fn obfuscate(graph: &Graph, ratio: f64, secret: &Secret, answers: &Answers) -> Result<Graph> {
    let (chosen, decoy) = (choose(graph, ratio)?, Secret::random()?);
    let (mut out, mut copier, mut branch) = (Graph::default(), Copier::new(graph, None), 0);
    copier.inputs(&mut out, true);
    let mut nodes = graph.node_ids().into_iter().peekable();
    while let Some(first) = nodes.next() {
        if !chosen.contains(&first) {
            copier.node(&mut out, first)?;
            continue;
        }
        let mut chain = vec![first];
        while let Some(next) = nodes.next_if(|&next| {
            let follows =
                matches!(graph[chain[chain.len() - 1]].outputs[..], [only] if graph.sole_reader(only) == Some(next));
            follows && chain.len() < MAX_CHAIN && (chosen.contains(&next) || !has_weights(graph, &graph[next]))
        }) {
            chain.push(next);
        }
        let is_outside = |&x: &ValueId| !graph.is_literal(x) && graph.producer(x).is_none_or(|id| !chain.contains(&id));
        let mut captures = Vec::from_iter(chain.iter().flat_map(|&id| graph[id].operands()).filter(is_outside));
        captures.sort_unstable();
        captures.dedup();
        let results = &graph[chain[chain.len() - 1]].outputs;
        let region = |side: usize| {
            let secret = if side == true_side(secret, answers, branch) { secret } else { &decoy };
            let (mut region, mut copier) =
                (Graph::default(), Copier::new(graph, Some(Scrambling::new(Way::Scramble, secret, branch))));
            copier.copies.extend(captures.iter().map(|&x| (x, region.add_input("", graph.ty(x).without_value()))));
            chain.iter().try_for_each(|&id| copier.node(&mut region, id))?;
            results.iter().for_each(|result| region.add_output("", copier.copies[result]));
            Ok(region)
        };
        let (regions, stateful) =
            ((0..2).map(region).collect::<Result<_>>()?, chain.iter().any(|&id| graph[id].stateful));
        let predicate = out.insert(
            None,
            Node { op: PREDICATE.into(), stateful: true, ..Node::default() },
            [Type::fixed(DType::Bool, &[])],
        );
        let inputs = [out[predicate].outputs[0]]
            .into_iter()
            .chain(captures.iter().map(|x| copier.copies[x]))
            .map(Some)
            .collect();
        let id = out.insert(
            None,
            Node { op: If::NAME.into(), inputs, regions, stateful, ..Node::default() },
            results.iter().map(|&y| graph.ty(y).clone()),
        );
        copier.copies.extend(results.iter().copied().zip(out[id].outputs.iter().copied()));
        branch += 1;
    }
    copier.outputs(&mut out, true)?;
    // Branches nest regions one deeper, and a file that could not be opened must not be written.
    out.verify().map(|()| out)
}

/// The graph with each branch replaced by its true side, whose weights are restored.
pub(super) fn resolve(graph: &Graph, secret: &Secret, answers: &Answers) -> Result<Graph> {
    resolve_by(graph, secret, |branch| true_side(secret, answers, branch))
}

fn resolve_by(graph: &Graph, secret: &Secret, side_of: impl Fn(usize) -> usize) -> Result<Graph> {
    graph.verify()?;
    let (mut out, mut copier, mut branch) = (Graph::default(), Copier::new(graph, None), 0);
    copier.inputs(&mut out, true);
    for (id, node) in graph.nodes().filter(|(_, node)| &*node.op != PREDICATE) {
        if node.input(0).and_then(|x| graph.producer(x)).is_none_or(|id| &*graph[id].op != PREDICATE) {
            copier.node(&mut out, id)?;
            continue;
        }
        let region = node.regions.get(side_of(branch)).ok_or_else(|| error!("a branch lacks a side"))?;
        let mut inner = Copier::new(region, Some(Scrambling::new(Way::Restore, secret, branch)));
        for (&input, capture) in region.inputs().iter().zip(node.operands().skip(1)) {
            inner.copies.insert(input, copier.value(&mut out, capture)?);
        }
        region.node_ids().into_iter().try_for_each(|id| inner.node(&mut out, id))?;
        for (&result, output) in node.outputs.iter().zip(region.outputs()) {
            copier.copies.insert(result, inner.value(&mut out, output.value)?);
        }
        branch += 1;
    }
    copier.outputs(&mut out, true)?;
    out.name_nodes();
    // Training and checkpoints tell weights apart by name.
    let weights = Vec::from_iter(out.values().filter(|&value| out.source(value) == Source::Parameter));
    weights.into_iter().enumerate().for_each(|(number, weight)| out.set_name(weight, format!("w{number}")));
    Ok(out)
}

fn true_side(secret: &Secret, answers: &Answers, branch: usize) -> usize {
    let mut byte = [u8::from(answers.to_branch(branch))];
    secret.stream(Purpose::Branches, branch as u64)(&mut byte);
    usize::from(byte[0] & 1)
}

fn weights<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = ValueId> + 'a {
    node.operands().filter(|&x| graph.is_literal(x) && graph.constant(x).is_some_and(scramble::suits))
}

fn has_weights(graph: &Graph, node: &Node) -> bool {
    weights(graph, node).next().is_some()
        || node.regions.iter().any(|region| region.nodes().any(|(_, node)| has_weights(region, node)))
}

/// Nodes at random. One that shares a chosen node's weight would give it away, so it is chosen too.
fn choose(graph: &Graph, ratio: f64) -> Result<HashSet<NodeId>> {
    let mut layers = Vec::from_iter(graph.nodes().filter(|(_, node)| has_weights(graph, node)).map(|(id, _)| id));
    ensure!(!layers.is_empty(), Unsupported: "this model has no weights to obfuscate; encrypt it instead");
    let is_large = |&x: &ValueId| graph.constant(x).is_some_and(|tensor| tensor.len() > 1);
    let count = (layers.len() as f64 * ratio).ceil() as usize;
    fastrand::shuffle(&mut layers);
    // A node that has only a bound or a factor is not much of a secret.
    layers.sort_by_key(|&id| graph[id].regions.is_empty() && !weights(graph, &graph[id]).any(|x| is_large(&x)));
    let hidden: HashSet<_> =
        layers[..count].iter().flat_map(|&id| weights(graph, &graph[id])).filter(is_large).collect();
    let sharing = hidden.into_iter().flat_map(|weight| graph.uses(weight).map(|at| at.node));
    Ok(layers[..count].iter().copied().chain(sharing).collect())
}

/// What is done to the weights of one side of a branch, which are numbered in the order that they are met.
struct Scrambling<'a> {
    way: Way,
    secret: &'a Secret,
    next: u64,
}

impl<'a> Scrambling<'a> {
    fn new(way: Way, secret: &'a Secret, branch: usize) -> Self {
        Self { way, secret, next: (branch as u64) << 32 }
    }
}

/// Copies parts of a graph into another, without their names.
struct Copier<'a> {
    from: &'a Graph,
    copies: HashMap<ValueId, ValueId>,
    scrambling: Option<Scrambling<'a>>,
}

impl<'a> Copier<'a> {
    fn new(from: &'a Graph, scrambling: Option<Scrambling<'a>>) -> Self {
        Self { from, copies: HashMap::new(), scrambling }
    }

    fn inputs(&mut self, to: &mut Graph, keep_names: bool) {
        for &input in self.from.inputs() {
            let name = self.from.name(input).filter(|_| keep_names).cloned().unwrap_or_default();
            self.copies.insert(input, to.add_input(name, self.from.ty(input).without_value()));
        }
    }

    fn outputs(&mut self, to: &mut Graph, keep_names: bool) -> Result<()> {
        for output in self.from.outputs() {
            let value = self.value(to, output.value)?;
            to.add_output(if keep_names { &*output.name } else { "" }, value);
        }
        Ok(())
    }

    fn value(&mut self, to: &mut Graph, value: ValueId) -> Result<ValueId> {
        if let Some(&copy) = self.copies.get(&value) {
            return Ok(copy);
        }
        let mut tensor =
            self.from.constant(value).ok_or_else(|| error!("a branch reads what it is not given"))?.clone();
        if let Some(Scrambling { way, secret, next }) = self.scrambling.as_mut().filter(|_| scramble::suits(&tensor)) {
            (tensor, *next) = (scramble::apply(&tensor, *way, secret, *next)?, *next + 1);
        }
        let is_weight = self.from.source(value) == Source::Parameter;
        let copy = if is_weight { to.add_parameter("w", tensor) } else { to.add_constant(tensor) };
        self.copies.insert(value, copy);
        Ok(copy)
    }

    fn node(&mut self, to: &mut Graph, id: NodeId) -> Result<()> {
        let Node { op, attrs, inputs, outputs, regions, stateful, .. } = &self.from[id];
        let inputs = inputs.iter().map(|x| x.map(|x| self.value(to, x)).transpose()).collect::<Result<_>>()?;
        let regions = regions.iter().map(|region| self.region(region)).collect::<Result<_>>()?;
        let (op, attrs, provenance) = (op.clone(), attrs.clone(), Provenance::default());
        let node = Node { op, attrs, inputs, regions, stateful: *stateful, provenance, ..Node::default() };
        let copy = to.insert(None, node, outputs.iter().map(|&y| self.from.ty(y).without_value()));
        self.copies.extend(outputs.iter().copied().zip(to[copy].outputs.iter().copied()));
        Ok(())
    }

    fn region(&mut self, region: &'a Graph) -> Result<Graph> {
        let (mut copy, mut inner) = (Graph::default(), Self::new(region, self.scrambling.take()));
        inner.inputs(&mut copy, false);
        region.node_ids().into_iter().try_for_each(|id| inner.node(&mut copy, id))?;
        inner.outputs(&mut copy, false)?;
        self.scrambling = inner.scrambling;
        Ok(copy)
    }
}

#[cfg(test)]
mod tests {
    use porcini_formats::sealed::Header;
    use porcini_tensor::Tensor;

    use super::*;
    use crate::{Model, Options, Registry};

    const LAYERS: usize = 400;

    fn network() -> Model {
        let mut rng = fastrand::Rng::with_seed(0);
        let mut graph = Graph::default();
        let mut x = graph.add_input("x", Type::fixed(DType::F32, &[1, 8]));
        for layer in 0..LAYERS {
            // Skewed and ordered, so that a weight left as it was would stand out.
            let values = Vec::from_iter((0..64).map(|at| (at as f32 / 64.0 + rng.f32() - 0.7) / 2.0));
            let weight = graph.add_parameter(format!("weight{layer}"), Tensor::new(&[8, 8], &values).unwrap());
            let build = porcini_ops::Builder::edit(&mut graph, Registry::new().ops(), Default::default(), |b| {
                let y = b.expr(x).matmul(b.expr(weight)).tanh();
                porcini_ops::one(y + y.sigmoid())
            });
            x = build.unwrap()[0];
        }
        graph.add_output("y", x);
        Model::from_graph(graph, &Options::default()).unwrap()
    }

    fn obfuscated(model: &Model) -> (Graph, Secret, Answers) {
        let (secret, answers) =
            (Secret::random().unwrap(), Answers::ask(&Registry::new(), &Header::default()).unwrap());
        (obfuscate(model.graph(), 1.0, &secret, &answers).unwrap(), secret, answers)
    }

    #[test]
    fn statistics_do_not_pick_the_true_side() {
        let (graph, secret, answers) = obfuscated(&network());
        let statistics: [fn(&[f32]) -> f32; 6] = [
            |_| 0.0,
            |w| w.iter().sum(),
            |w| w.iter().map(|x| x * x).sum(),
            |w| w.iter().fold(0.0, |most, x| x.abs().max(most)),
            |w| w.windows(2).map(|pair| pair[0] * pair[1]).sum(),
            |w| w.iter().zip(0u8..).map(|(x, at)| x.abs() * f32::from(at)).sum(),
        ];
        let branches = Vec::from_iter(graph.nodes().map(|(_, node)| &node.regions).filter(|sides| !sides.is_empty()));
        assert_eq!(branches.len(), LAYERS);
        for statistic in statistics {
            let of = |side: &Graph| {
                statistic(&side.values().find_map(|value| side.constant(value)).unwrap().values().unwrap())
            };
            let is_right = |(branch, sides): &(usize, &&Vec<Graph>)| {
                usize::from(of(&sides[0]) < of(&sides[1])) == true_side(&secret, &answers, *branch)
            };
            // Six standard deviations of a fair coin.
            assert!(branches.iter().enumerate().filter(is_right).count().abs_diff(LAYERS / 2) <= 60);
        }
        let ops = |side: &Graph| Vec::from_iter(side.nodes().map(|(_, node)| node.op.clone()));
        assert!(branches.iter().all(|sides| ops(&sides[0]) == ops(&sides[1])));
    }

    #[test]
    fn forcing_the_branches_does_not_give_the_model() {
        let (model, x) = (network(), Tensor::new(&[1, 8], &[0.5f32; 8]).unwrap());
        let (graph, secret, answers) = obfuscated(&model);
        let run = |model: &Model| model.run(&[("x", &x)]).unwrap()["y"].values::<f32>().unwrap().into_owned();
        let error = |graph: Result<Graph>| {
            let outputs = run(&Model::from_graph(graph.unwrap(), &Options::default()).unwrap());
            outputs.iter().zip(run(&model)).map(|(a, b)| (a - b).abs()).sum::<f32>()
        };
        assert_eq!(error(resolve(&graph, &secret, &answers)), 0.0);
        let right = |branch| true_side(&secret, &answers, branch);
        assert!(error(resolve_by(&graph, &Secret::random().unwrap(), right)) > 0.1);
        assert!(error(resolve_by(&graph, &secret, |branch| 1 - right(branch))) > 0.1);
    }
}
