//! Control flow. A subgraph ends by calling the next, which a switch may choose, so the subgraphs are a program's basic
//! blocks. A cycle of them becomes a `Loop`, and any other choice an `If`.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use porcini_ir::{Graph, MAX_NESTING, Provenance, Type, ValueId};
use porcini_ops::builtin::{If, Loop};
use porcini_ops::{Builder, Expr, Exprs, Op, OpRegistry, Site, one};
use porcini_tensor::{Context, DType, Result, bail, ensure, error};

use super::schema::{Model, Node};
use super::scope::Scope;
use crate::flat::Flat;
use crate::idioms::sizeless;

pub(super) const OPERATORS: [&str; 3] = ["PartialFusion", "Switch", "Call"];
/// What building a node counts for against the file's allowance, since a subgraph may be built many times.
const NODE_BYTES: usize = 256;

/// A subgraph with its arguments.
#[derive(Clone)]
struct Jump {
    to: usize,
    arguments: Vec<ValueId>,
}

/// What follows a subgraph's own nodes.
#[derive(Clone)]
enum Exit {
    Return(Vec<ValueId>),
    Jump(Jump),
    Choice(ValueId, [Jump; 2]),
}

pub(super) struct Flow<'a> {
    model: &'a Model<'a>,
    registry: &'a OpRegistry,
    flat: &'a Flat<'a>,
    depth: Cell<usize>,
}

impl<'a> Flow<'a> {
    pub(super) fn new(model: &'a Model<'a>, registry: &'a OpRegistry, flat: &'a Flat<'a>) -> Self {
        Self { model, registry, flat, depth: Cell::new(0) }
    }

    /// Builds all that a subgraph leads to, and gives its results, or else the arguments with which it reaches `stop`.
    pub(super) fn call(
        &self,
        graph: &mut Graph,
        to: usize,
        arguments: Vec<ValueId>,
        stop: Option<usize>,
    ) -> Result<Vec<ValueId>> {
        self.nested(|| self.follow(graph, Exit::Jump(Jump { to, arguments }), stop))
    }

    fn nested<T>(&self, build: impl FnOnce() -> Result<T>) -> Result<T> {
        ensure!(self.depth.get() <= MAX_NESTING, Limit: "subgraphs nest more than {MAX_NESTING} deep");
        self.depth.set(self.depth.get() + 1);
        build().inspect(|_| self.depth.set(self.depth.get() - 1))
    }

    fn follow(&self, graph: &mut Graph, mut exit: Exit, stop: Option<usize>) -> Result<Vec<ValueId>> {
        loop {
            exit = match exit {
                Exit::Return(results) if stop.is_none() => return Ok(results),
                Exit::Return(_) => bail!(Unsupported: "a loop is left from its middle, which is not supported"),
                Exit::Jump(jump) if Some(jump.to) == stop => return Ok(jump.arguments),
                Exit::Jump(jump) if self.reached(self.successors(jump.to)?, stop)?.contains(&jump.to) => {
                    self.repeat(graph, jump, stop)?
                }
                Exit::Jump(jump) => self.block(graph, jump)?,
                Exit::Choice(condition, jumps) => self.choose(graph, condition, jumps, stop)?,
            };
        }
    }

    /// Builds one subgraph's own nodes.
    fn block(&self, graph: &mut Graph, Jump { to, arguments }: Jump) -> Result<Exit> {
        let subgraph = &self.model.subgraphs[to];
        ensure!(
            arguments.len() == subgraph.inputs.len(),
            "subgraph {to} takes {} inputs, not {}",
            subgraph.inputs.len(),
            arguments.len()
        );
        self.flat.charge((1 + subgraph.nodes.len() + arguments.len()) * NODE_BYTES)?;
        let mut scope = Scope { model: self.model, values: subgraph.inputs.iter().copied().zip(arguments).collect() };
        let mut closures: HashMap<usize, Exit> = HashMap::new();
        for (place, node) in subgraph.nodes.iter().map(|&index| &self.model.nodes[index]).enumerate() {
            if !OPERATORS.contains(&node.op) {
                scope.add_node(graph, self.registry, node).at(|| node.label())?;
                continue;
            }
            let closure = self.closure(graph, &mut scope, &closures, node).at(|| node.label())?;
            match node.op {
                "Call" if place + 1 == subgraph.nodes.len() && node.fields.flag(0, true)? => return Ok(closure),
                "Call" => scope
                    .values
                    .extend(node.outputs.iter().copied().zip(self.nested(|| self.follow(graph, closure, None))?)),
                _ => closures.extend(node.outputs.first().map(|&output| (output, closure))),
            }
        }
        scope.values_of(graph, &subgraph.outputs).map(Exit::Return)
    }

    /// What one of [`OPERATORS`] makes, or calls.
    fn closure(
        &self,
        graph: &mut Graph,
        scope: &mut Scope,
        closures: &HashMap<usize, Exit>,
        node: &Node,
    ) -> Result<Exit> {
        let given = |place: usize| node.inputs.get(place).and_then(|x| closures.get(x)).cloned();
        Ok(match (node.op, given(0), given(1), given(2)) {
            ("PartialFusion", ..) => {
                Exit::Jump(Jump { to: self.target(node)?, arguments: scope.values_of(graph, &node.inputs)? })
            }
            ("Switch", None, Some(Exit::Jump(then)), Some(Exit::Jump(otherwise))) => {
                Exit::Choice(scope.values_of(graph, &node.inputs[..1])?[0], [then, otherwise])
            }
            ("Call", Some(closure), ..) if node.inputs.len() == 1 => closure,
            _ => bail!(Unsupported: "its inputs must be subgraphs, bound to their arguments by PartialFusion"),
        })
    }

    fn target(&self, partial: &Node) -> Result<usize> {
        let index = partial.fields.scalar(0, 0i64)?;
        let known = usize::try_from(index).ok().filter(|&index| index < self.model.subgraphs.len());
        known.ok_or_else(|| error!("there is no subgraph {index}"))
    }

    fn successors(&self, subgraph: usize) -> Result<Vec<usize>> {
        let nodes = &self.model.subgraphs[subgraph].nodes;
        self.flat.charge(1 + nodes.len())?;
        let nodes = nodes.iter().map(|&index| &self.model.nodes[index]);
        nodes.filter(|node| node.op == "PartialFusion").map(|node| self.target(node)).collect()
    }

    /// All that some subgraphs lead to, themselves first, without going past any of `stops`.
    fn reached(&self, mut found: Vec<usize>, stops: impl IntoIterator<Item = usize>) -> Result<Vec<usize>> {
        let (mut expanded, mut at) = (HashSet::<usize>::from_iter(stops), 0);
        while let Some(&next) = found.get(at) {
            if expanded.insert(next) {
                found.extend(self.successors(next)?);
            }
            at += 1;
        }
        Ok(found)
    }

    /// Builds both ways as far as the first subgraph that neither can avoid.
    fn choose(&self, graph: &mut Graph, condition: ValueId, jumps: [Jump; 2], stop: Option<usize>) -> Result<Exit> {
        let (starts, mut meeting) = (vec![jumps[0].to, jumps[1].to], None);
        for candidate in self.reached(starts.clone(), stop)? {
            let mut is_avoided = false;
            for other in self.reached(starts.clone(), stop.into_iter().chain([candidate]))? {
                is_avoided |= other != candidate && (Some(other) == stop || self.successors(other)?.is_empty());
            }
            if !is_avoided {
                meeting = Some(candidate);
                break;
            }
        }
        let captures = [&*jumps[0].arguments, &jumps[1].arguments].concat();
        let region = |side: usize| {
            let (mut region, mut inputs) = region(captures.iter().map(|&x| graph.ty(x).clone()));
            let later = inputs.split_off(jumps[0].arguments.len());
            let results =
                self.call(&mut region, jumps[side].to, if side == 0 { inputs } else { later }, meeting.or(stop))?;
            results.into_iter().for_each(|result| region.add_output("", result));
            Ok(region)
        };
        let regions = (0..2).map(region).collect::<Result<Vec<_>>>()?;
        let condition = self.truth(graph, condition, true)?;
        let results = self.apply(graph, If {}, [condition].into_iter().chain(captures).map(Some), regions)?;
        Ok(match meeting.or(stop) {
            Some(to) => Exit::Jump(Jump { to, arguments: results }),
            None => Exit::Return(results),
        })
    }

    /// Builds a cycle whose first subgraph chooses between going round and leaving, and gives the way out.
    fn repeat(&self, graph: &mut Graph, entry: Jump, stop: Option<usize>) -> Result<Exit> {
        let head = entry.to;
        let test = |graph: &mut Graph, arguments: Vec<ValueId>| {
            let Exit::Choice(condition, [then, otherwise]) = self.block(graph, Jump { to: head, arguments })? else {
                bail!(Unsupported: "subgraph {head} recurs, but does not start a loop with a test");
            };
            let goes_round = |way: &Jump| self.reached(vec![way.to], stop).map(|found| found.contains(&head));
            match [goes_round(&then)?, goes_round(&otherwise)?] {
                [true, false] => Ok((self.truth(graph, condition, true)?, then, otherwise)),
                [false, true] => Ok((self.truth(graph, condition, false)?, otherwise, then)),
                _ => bail!(Unsupported: "subgraph {head} recurs whichever way its test goes"),
            }
        };
        let counters = [DType::I64, DType::Bool].map(|dtype| Type::fixed(dtype, &[]));
        let (mut body, mut state) =
            region(counters.into_iter().chain(entry.arguments.iter().map(|&x| sizeless(graph.ty(x)))));
        let (_, round, _) = test(&mut body, state.split_off(2))?;
        let next = self.call(&mut body, round.to, round.arguments, Some(head))?;
        let (again, ..) = test(&mut body, next.clone())?;
        [again].into_iter().chain(next).for_each(|result| body.add_output("", result));

        let ((first, ..), carried) = (test(graph, entry.arguments.clone())?, entry.arguments.len());
        let inputs = [None, Some(first)].into_iter().chain(entry.arguments.into_iter().map(Some));
        let last = self.apply(graph, Loop { carried }, inputs, vec![body])?;
        test(graph, last).map(|(_, _, out)| Exit::Jump(out))
    }

    /// Whether a condition is `wanted`, as a scalar.
    fn truth(&self, graph: &mut Graph, condition: ValueId, wanted: bool) -> Result<ValueId> {
        let results = self.edit(graph, |b| {
            let truth: Expr = b.expr(condition).cast(DType::Bool).only();
            one(if wanted { truth } else { !truth })
        });
        Ok(results?[0])
    }

    fn apply(
        &self,
        graph: &mut Graph,
        op: impl Op,
        inputs: impl Iterator<Item = Option<ValueId>>,
        regions: Vec<Graph>,
    ) -> Result<Vec<ValueId>> {
        self.edit(graph, |b| Ok(b.apply_all(op, &b.exprs(&Vec::from_iter(inputs)), regions)))
    }

    fn edit(
        &self,
        graph: &mut Graph,
        build: impl for<'b> FnOnce(&'b Builder<'b>) -> Result<Exprs<'b>>,
    ) -> Result<Vec<ValueId>> {
        Builder::edit(graph, self.registry, Site { before: None, provenance: Provenance::named("Switch") }, build)
    }
}

fn region(types: impl Iterator<Item = Type>) -> (Graph, Vec<ValueId>) {
    let (mut region, types) = (Graph::default(), Vec::from_iter(types));
    types.iter().for_each(|ty| region.reserve_symbols(ty));
    let inputs = types.into_iter().map(|ty| region.add_input("", ty)).collect();
    (region, inputs)
}
