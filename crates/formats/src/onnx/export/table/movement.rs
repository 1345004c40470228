//! Operators that move elements, or make them from nothing.

use super::prelude::*;

pub(super) const LINES: Lines = &[
    ("Concat", MOVABLE, concat),
    ("Expand", MOVABLE, |n| with_list(n).done()),
    ("Identity", ANY, |n| formula(n.input(0))),
    ("Pad", ORDERED, pad),
    ("Random", ANY, random),
    ("Range", &[DType::I32, DType::I64, DType::F32, DType::F64], |n| {
        Twin::new("Range", &[0, 1, 2].map(|i| n.scalar(i))).done()
    }),
    ("Reshape", MOVABLE, reshape),
    ("Slice", MOVABLE, slice),
    ("Squeeze", MOVABLE, |n| if n.input(1).ty().count().is(0) { formula(n.input(0)) } else { with_list(n).done() }),
    ("Tile", MOVABLE, |n| with_list(n).done()),
    ("Transpose", MOVABLE, transpose),
    ("Unsqueeze", MOVABLE, |n| with_list(n).done()),
];

fn with_list<'b>(n: &OurNode<'b>) -> Twin<'b> {
    Twin::new(&n.node.op, &[n.input(0), n.list(1)])
}

/// Takes in the joins along the same axis that only this one reads.
fn concat<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let op = n.op::<Concat>()?;
    let (mut parts, mut pending) = (Vec::new(), Vec::from_iter(n.inputs.iter().copied().rev()));
    while let Some(part) = pending.pop() {
        match solely_made_by::<Concat>(part).filter(|(inner, _)| *inner == op) {
            Some((_, inner)) => pending.extend(inner.into_iter().rev()),
            None => parts.push(part),
        }
    }
    Twin::new("Concat", &parts).with("axis", op.axis).done()
}

fn transpose<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let op = n.op::<Transpose>()?;
    match made_by::<Transpose>(n.input(0)) {
        _ if op.is_identity() => formula(n.input(0)),
        Some((first, operands)) => formula(operands[0].apply(Transpose { perm: op.reorder(&first.perm) })),
        None => n.namesake(&["perm"]).done(),
    }
}

/// The positions in `long` of the axes of size one that `short` lacks, if that is all that tells them apart.
fn unit_axes(long: &[Dim], short: &[Dim]) -> Option<Vec<i64>> {
    let mut kept = short.iter().peekable();
    let extra = Vec::from_iter((0..).zip(long).filter(|(_, dim)| kept.next_if_eq(dim).is_none()));
    let fits = kept.next().is_none() && !extra.is_empty() && extra.iter().all(|(_, dim)| dim.is(1));
    fits.then(|| extra.into_iter().map(|(axis, _)| axis).collect())
}

/// A constant that stands for symbolic sizes: 0 for one that stays, and -1 for one that the rest decide.
fn constant_target(from: &[Dim], to: &[Dim]) -> Option<Vec<i64>> {
    let fixed = |dim: &Dim| dim.known().filter(|&size| size > 0);
    // Beside a size that may be zero, -1 would be ambiguous.
    let open = (to.iter().filter(|dim| fixed(dim).is_none()).count() == 1).then_some(-1);
    to.iter()
        .enumerate()
        .map(|(axis, dim)| fixed(dim).or((from.get(axis) == Some(dim)).then_some(0)).or(open))
        .collect()
}

fn reshape<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let (x, target, Reshape { zero_copies }) = (n.input(0), n.list(1), n.op()?);
    // A transpose that moves only axes of size one leaves the elements in their order.
    if let (Some((op, operands)), Ok(dims), false) = (solely_made_by::<Transpose>(x), x.dims(), zero_copies)
        && op.perm.iter().zip(&dims).filter(|(_, dim)| !dim.is(1)).map(|(axis, _)| axis).is_sorted()
    {
        return formula(operands[0].reshape(&[target]));
    }
    if let (Some(from), Some(to), None) = (x.ty().dims, n.result().ty().dims, constant_ints(target)) {
        let choices = [
            ("Unsqueeze", unit_axes(&to, &from)),
            ("Squeeze", unit_axes(&from, &to)),
            ("Reshape", constant_target(&from, &to)),
        ];
        if let Some((name, list)) = choices.into_iter().find_map(|(name, list)| Some((name, list?))) {
            return Twin::new(name, &[x, n.b.ints(&list)]).done();
        }
    }
    let may_be_zero = constant_ints(target).is_none_or(|sizes| sizes.contains(&0));
    Twin::new("Reshape", &[x, target]).unless("allowzero", may_be_zero && !zero_copies, false).done()
}

fn slice<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let (x, bounds) = (n.input(0), [1, 2, 3, 4].map(|index| n.list(index)));
    // Each part asks for the whole split, and those are then written once.
    if let Some((axis, sizes, index)) = n.survey.split(&n.node) {
        let twin = Twin::new("Split", &[x, n.b.ints(sizes)]).with("axis", axis);
        return twin.unused_results(index, sizes.len() - index - 1).done();
    }
    let range = (made_by::<Shape>(x), constant_ints(bounds[0]), constant_ints(bounds[1]));
    if let ((Some((_, of)), Some(start), Some(end)), true) = (range, bounds[3].is_absent())
        && let ([start], [end], false) = (&start[..], &end[..], of[0].dtype().is_container())
    {
        return Twin::new("Shape", &of).unless("start", *start, 0).unless("end", *end, END).done();
    }
    Twin::new("Slice", &[&[x], &bounds[..]].concat()).done()
}

fn pad<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let (x, mode) = (n.input(0), n.op::<Pad>()?.mode);
    // ONNX Runtime reflects only once, so a longer reflection is a gather.
    if let (PadMode::Reflect, Some(mut pads), Some(dims)) = (mode, constant_ints(n.input(1)), x.ty().dims) {
        for (axis, len) in dims.iter().enumerate().filter_map(|(axis, dim)| Some((axis, dim.known()?))) {
            let (before, after) = (pads[axis], pads[dims.len() + axis]);
            if before.min(after) >= 0 && before.max(after) >= len.max(1) {
                let sources = Vec::from_iter((-before..len + after).filter_map(|at| mode.source(at, len)));
                (pads[axis], pads[dims.len() + axis]) = (0, 0);
                return formula(n.reapply(&[x, n.b.ints(&pads)]).gather(axis as i64, n.b.ints(&sources)));
            }
        }
    }
    let twin = Twin::new("Pad", &[x, n.list(1), n.scalar(2)]).unless("mode", mode, PadMode::Constant);
    twin.since_if(mode == PadMode::Wrap, 19).done()
}

fn random<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let Random { dtype, seed } = n.op()?;
    // ONNX's seeds are `f32`. The importer keeps their bits, and any other seed is cut to what that holds.
    let seed = seed.map(|seed| match f64::from_bits(seed as u64) {
        own if (own as f32).is_normal() => own,
        _ => seed.rem_euclid(1 << 24) as f64,
    });
    let twin = match constant_ints(n.input(0)).filter(|shape| !shape.is_empty()) {
        Some(shape) => Twin::new("RandomUniform", &[]).with("shape", shape),
        None => Twin::new("RandomUniformLike", &[n.b.scalar(dtype, 0.0).expand(n.list(0))]),
    };
    twin.with("dtype", dtype).with("seed", seed).done()
}
