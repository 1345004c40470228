//! The gradient of a `Loop` is another, which runs through the first one's tape from its end.
//!
//! It carries the cotangents of the carried values, and a running sum for each capture. Adding a whole capture's worth
//! at each step would be quadratic where a step gathers one row of it, so such rows are stacked and scattered once.

use porcini_ir::{Attr, Graph, Node, Type, ValueId};
use porcini_tensor::{DType, Result};
use rustc_hash::FxHashSet;

use super::cotangent::empty;
use super::region::{Halves, Holder, Request};
use super::walk::{can_vary, feeding};
use crate::builtin::{Gather, Loop, Transpose, scatter_back};
use crate::{Builder, Expr, Exprs, Op, Site, axis_index};

/// The operands, and the body's inputs, that come before the carried values.
const HEADER: usize = 2;

/// The ways by which a cotangent reaches the operands, each given by its position.
struct Routes {
    carried: Vec<usize>,
    summed: Vec<usize>,
    /// With the axis.
    gathered: Vec<(usize, i64)>,
    /// The stacks that have cotangents, by their position among the results.
    stacks: Vec<usize>,
}

/// The gradients of the operands that need one, each with its position. An operand may have several.
pub(super) fn differentiate(mut holder: Holder) -> Result<Vec<(usize, ValueId)>> {
    let node = holder.graph[holder.id].clone();
    let count = Loop::from_attrs(&node.attrs)?.carried;
    let (routes, request) = route(&holder, &node, count)?;
    if request.wrt.is_empty() {
        return Ok(Vec::new());
    }
    let halves = Halves::new(&node.regions[0], &node.provenance, holder.ops, request)?;
    let (iterations, tape) = record(&mut holder, &node, count, &halves)?;

    let gradients = Builder::edit(holder.graph, holder.ops, holder.site.clone(), |b| {
        let (operands, trips) = (b.exprs(holder.operands), b.expr(iterations).size(0).only());
        let cotangent =
            |y: usize| holder.cotangents[y].map_or_else(|| b.expr(node.outputs[y]).zeros(), |dy| b.expr(dy));
        let sums = routes.summed.iter().map(|&x| operands[x].zeros());
        let carried: Exprs = routes.carried.iter().map(|x| cotangent(x - HEADER)).chain(sums).collect();
        let by_step = routes.stacks.iter().map(|&y| cotangent(y)).chain(tape.iter().map(|&entries| b.expr(entries)));
        let captures: Exprs = [trips].into_iter().chain(operands[HEADER..].iter().copied()).chain(by_step).collect();
        let mut results = trips.times(&carried, &captures, |step, carried, captures| {
            let (now, (operands, by_step)) =
                (captures[0] - 1.0 - step, captures[1..].split_at(operands.len() - HEADER));
            let current =
                by_step.iter().map(|all| if all.dtype().is_container() { all.item(now) } else { all.gather(0, now) });
            let (current, (carried, sums)) = (Exprs::from_iter(current), carried.split_at(routes.carried.len()));
            let (stacked, entries) = current.split_at(routes.stacks.len());
            let inputs = [&[now, now.builder().scalar(DType::Bool, 1.0)], operands].concat();
            Ok(halves.replay(&inputs, &[carried, stacked, sums].concat(), entries))
        })?;
        let stacks: Exprs = results.drain(carried.len().min(results.len())..).collect();
        let (rows, indices) = stacks.split_at(stacks.len() / 2);
        for ((&(x, axis), rows), &indices) in routes.gathered.iter().zip(rows).zip(indices) {
            let in_place = Transpose::moving(rows.rank()?, 0, axis_index(axis, operands[x].rank()?)?);
            let rows = if in_place.is_identity() { *rows } else { rows.apply(in_place) };
            results.push(scatter_back(operands[x], axis, indices, rows)?);
        }
        Ok(results)
    })?;
    let positions = routes.carried.into_iter().chain(routes.summed).chain(routes.gathered.iter().map(|(x, _)| *x));
    Ok(positions.zip(gradients).filter(|(x, _)| holder.needed[*x]).collect())
}

fn route(holder: &Holder, node: &Node, count: usize) -> Result<(Routes, Request)> {
    let (body, carried) = (&node.regions[0], HEADER..HEADER + count);
    let (inputs, captures) = (body.inputs(), carried.end..body.inputs().len());
    let next = |x: usize| body.outputs()[x - 1].value;
    let mut request = Request { changing: inputs[carried.clone()].to_vec(), ..Request::default() };
    captures.clone().for_each(|x| request.note_steady(body, x, |_| true));
    for (x, first) in carried.clone().filter_map(|x| Some((x, node.input(x)?))) {
        let [first, last] = [first, node.outputs[x - HEADER]].map(|value| holder.graph.ty(value).dims.as_ref());
        request.note_steady(body, x, |axis| first.zip(last).is_some_and(|(first, last)| first[axis] == last[axis]));
    }

    let with_cotangents = (0..node.outputs.len()).filter(|&y| holder.cotangents[y].is_some());
    let mut seeds: FxHashSet<ValueId> = with_cotangents.clone().map(|y| body.outputs()[1 + y].value).collect();
    let useful = loop {
        let (useful, before) = (feeding(body, seeds.clone()).0, seeds.len());
        seeds.extend(carried.clone().filter(|&x| useful.contains(&inputs[x])).map(next));
        if seeds.len() == before {
            break useful;
        }
    };
    let mut varying: FxHashSet<ValueId> =
        (HEADER..inputs.len()).filter(|&x| holder.needed[x]).map(|x| inputs[x]).collect();
    loop {
        spread(body, &mut varying);
        let reached =
            Vec::from_iter(carried.clone().filter(|&x| varying.contains(&next(x)) && !varying.contains(&inputs[x])));
        if reached.is_empty() {
            break;
        }
        varying.extend(reached.into_iter().map(|x| inputs[x]));
    }

    let is_active = |&x: &usize| {
        varying.contains(&inputs[x]) && (holder.cotangents[x - HEADER].is_some() || useful.contains(&inputs[x]))
    };
    let stacks = with_cotangents.filter(|&y| y >= count).collect();
    let mut routes = Routes { carried: carried.filter(is_active).collect(), summed: vec![], gathered: vec![], stacks };
    let gathers_plainly = holder.ops.has_builtin_gradient(holder.ops.get(Gather::NAME)?);
    let mut rows = Vec::new();
    for x in captures.filter(|&x| holder.needed[x]) {
        let mut is_summed = seeds.contains(&inputs[x]);
        for reader in body.uses(inputs[x]).map(|at| &body[at.node]) {
            let is_read = reader.outputs.iter().any(|y| useful.contains(y) && varying.contains(y));
            let can_stack =
                || reader.operands().skip(1).chain([reader.outputs[0]]).all(|x| request.can_stack(body.ty(x)));
            match Gather::of(reader).filter(|_| is_read && gathers_plainly && can_stack()) {
                Some(Gather { axis }) => {
                    routes.gathered.push((x, axis));
                    rows.push(reader.outputs[0]);
                    request.also.extend(reader.input(1));
                }
                None => is_summed |= is_read,
            }
        }
        routes.summed.extend(is_summed.then_some(x));
    }
    request.seeded = routes.carried.iter().map(|x| x - 1).chain(routes.stacks.iter().map(|y| y + 1)).collect();
    request.wrt = routes.carried.iter().chain(&routes.summed).map(|&x| inputs[x]).chain(rows).collect();
    request.summed = routes.summed.clone();
    Ok((routes, request))
}

/// Adds the values that depend on those that vary.
fn spread(body: &Graph, varying: &mut FxHashSet<ValueId>) {
    for (_, node) in body.nodes() {
        if node.operands().any(|x| varying.contains(&x)) {
            varying.extend(node.outputs.iter().filter(|&&y| can_vary(body.ty(y))));
        }
    }
}

/// Has the forward node give the stack of its iterations' numbers, and for each entry of the tape a stack, or a
/// sequence if its shape may change.
fn record(holder: &mut Holder, node: &Node, count: usize, halves: &Halves) -> Result<(ValueId, Vec<ValueId>)> {
    let (tape, own, end) = (halves.tape(), &node.regions[0], HEADER + count);
    let (site, mut regions) = (Site { before: Some(holder.id), provenance: node.provenance.clone() }, Vec::new());
    let sequences = Builder::edit(holder.graph, holder.ops, site, |b| {
        let ragged = tape.iter().filter(|(_, is_stacked)| !is_stacked);
        let sequences: Exprs = ragged.map(|(ty, _)| empty(b, DType::Sequence, ty)).collect();
        let mut types: Vec<Type> = own.inputs().iter().map(|&x| own.ty(x).clone()).collect();
        types.splice(end..end, sequences.iter().map(|sequence| sequence.ty().without_value()));
        regions.push(b.region(types.into_iter().map(Some), |inputs| {
            let (so_far, captures) = inputs[end..].split_at(sequences.len());
            let [mut results, entries] = halves.record(&[&inputs[..end], captures].concat());
            let kind =
                |stacked: bool| entries.iter().zip(&tape).filter(move |(_, (_, own))| *own == stacked).map(|(x, _)| *x);
            results
                .insert_many(1 + count, so_far.iter().zip(kind(false)).map(|(all, entry)| Expr::appended(*all, entry)));
            Ok(results.into_iter().chain([inputs[0]]).chain(kind(true)).collect())
        })?);
        Ok(sequences)
    })?;
    for (index, value) in (end..).zip(sequences.iter().copied().map(Some).chain(node.inputs[end..].iter().copied())) {
        holder.graph.set_input(holder.id, index, value);
    }
    holder.graph.attrs_mut(holder.id).set("carried", Attr::Int((count + sequences.len()) as i64));
    let stacks = node.outputs.len() + sequences.len()..=node.outputs.len() + tape.len();
    let mut ragged = holder.extend(regions, &Vec::from_iter((count..count + sequences.len()).chain(stacks)))?;
    let stacked = ragged.split_off(sequences.len());
    let (iterations, mut kinds) = (stacked[0], [ragged.iter(), stacked[1..].iter()]);
    Ok((
        iterations,
        tape.iter().filter_map(|&(_, is_stacked)| kinds[usize::from(is_stacked)].next().copied()).collect(),
    ))
}
