//! The gradient of an `If` is another, whose branches compute again all but what stateful nodes gave.

use porcini_ir::{Graph, Type, ValueId};
use porcini_tensor::{Result, Tensor};

use super::cotangent::empty;
use super::region::{Halves, Holder, Request};
use crate::builtin::If;
use crate::{Builder, Expr, Exprs, Site};

/// The gradient of each operand that needs one, with its position.
pub(super) fn differentiate(mut holder: Holder) -> Result<Vec<(usize, ValueId)>> {
    let node = holder.graph[holder.id].clone();
    let captures: Vec<Type> = node.operands().skip(1).map(|x| holder.graph.ty(x).clone()).collect();
    let needed: Vec<usize> = (0..captures.len()).filter(|&capture| holder.needed[1 + capture]).collect();
    let seeded: Vec<usize> = (0..node.outputs.len()).filter(|&result| holder.cotangents[result].is_some()).collect();
    let taken = node.input(0).and_then(|condition| If::taken_branch(holder.graph.ty(condition)));
    let halve = |(index, region): (usize, &Graph)| {
        // Inference takes the shapes away from a branch that would fail on them.
        let fits = region.inputs().iter().zip(&captures).all(|(&x, ty)| region.ty(x).rank() == ty.rank());
        let wrt = needed.iter().map(|&capture| region.inputs()[capture]).collect();
        let mut request = Request { seeded: seeded.clone(), wrt, ..Request::default() };
        (0..captures.len()).for_each(|input| request.note_steady(region, input, |_| true));
        let can_run = fits && taken.is_none_or(|taken| taken == index);
        can_run.then(|| Halves::new(region, &node.provenance, holder.ops, request)).transpose()
    };
    let branches: Vec<Option<Halves>> = node.regions.iter().enumerate().map(halve).collect::<Result<_>>()?;
    let tapes: Vec<_> = branches.iter().map(|halves| halves.as_ref().map_or(Vec::new(), Halves::tape)).collect();
    let taped = record(&mut holder, &branches, &tapes)?;

    let gradients = Builder::edit(holder.graph, holder.ops, holder.site.clone(), |b| {
        let further = holder.cotangents.iter().flatten().chain(&taped).map(|&value| b.expr(value));
        let operands: Exprs = b.exprs(holder.operands).into_iter().chain(further).collect();
        let region = |(index, halves): (usize, &Option<Halves>)| {
            b.region(operands[1..].iter().map(|x| Some(x.ty())), |inputs| {
                let (captures, rest) = inputs.split_at(captures.len());
                let (cotangents, taped) = rest.split_at(seeded.len());
                let entries = &taped[index * tapes[0].len()..][..tapes[index].len()];
                Ok(match halves {
                    Some(halves) => halves.replay(captures, cotangents, entries),
                    None => needed.iter().map(|&capture| captures[capture].zeros()).collect(),
                })
            })
        };
        Ok(b.apply_all(If {}, &operands, branches.iter().enumerate().map(region).collect::<Result<_>>()?))
    })?;
    Ok(needed.iter().map(|capture| 1 + capture).zip(gradients).collect())
}

/// Has the forward node give the tapes of both branches, of which the one that did not run is blank.
fn record(holder: &mut Holder, branches: &[Option<Halves>], tapes: &[Vec<(Type, bool)>]) -> Result<Vec<ValueId>> {
    let (node, mut regions) = (holder.graph[holder.id].clone(), Vec::new());
    let added: Vec<usize> = (node.outputs.len()..).take(tapes.iter().map(Vec::len).sum()).collect();
    if added.is_empty() {
        return Ok(Vec::new());
    }
    Builder::edit(holder.graph, holder.ops, Site { before: None, provenance: node.provenance.clone() }, |b| {
        for (index, (region, halves)) in node.regions.iter().zip(branches).enumerate() {
            regions.push(b.region(region.inputs().iter().map(|&x| Some(region.ty(x).clone())), |inputs| {
                let b = inputs[0].builder();
                let [results, own] = match halves {
                    Some(halves) => halves.record(inputs),
                    None => [b.inline(region, inputs)?, Exprs::new()],
                };
                let blanks: Exprs = tapes[1 - index].iter().map(|(ty, _)| blank(b, ty)).collect::<Result<_>>()?;
                Ok(if index == 0 { [results, own, blanks] } else { [results, blanks, own] }
                    .into_iter()
                    .flatten()
                    .collect())
            })?);
        }
        Ok(Exprs::new())
    })?;
    holder.extend(regions, &added)
}

fn blank<'b>(b: &'b Builder<'b>, ty: &Type) -> Result<Expr<'b>> {
    match ty.item() {
        Some(item) => Ok(empty(b, ty.dtype, item)),
        None => Tensor::zeros(ty.dtype, &vec![0; ty.rank().unwrap_or(0)]).map(|tensor| b.constant(tensor)),
    }
}
