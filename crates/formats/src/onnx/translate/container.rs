//! Sequences and optionals.

use porcini_ops::Builder;

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("ConcatFromSequence", |n| {
        n.apply(ConcatFromSequence { axis: n.attr("axis")?, new_axis: n.attr_or("new_axis", false)? })
    }),
    ("Optional", |n| n.apply(Pack { container: DType::Optional, item: n.attr("type")? })),
    ("OptionalGetElement", |n| {
        one(if n.input(0).dtype() == DType::Optional { item(n.input(0), 0) } else { n.input(0) })
    }),
    ("OptionalHasElement", has_element),
    ("SequenceAt", |n| n.apply(Item {})),
    ("SequenceConstruct", |n| one(pack(n.b, DType::Sequence, n.inputs()))),
    ("SequenceEmpty", |n| one(empty(n.b, &Type::unranked(n.dtype_attr("dtype")?.unwrap_or(DType::F32))))),
    ("SequenceErase", |n| n.apply(SequenceErase {})),
    ("SequenceInsert", |n| n.apply(SequenceInsert {})),
    ("SequenceLength", |n| one(length(n.input(0)))),
    ("SequenceMap", map),
    ("SplitToSequence", |n| {
        n.apply(SplitToSequence { axis: n.attr_or("axis", 0)?, keep_dims: n.attr_or("keepdims", true)? })
    }),
];

pub(super) fn pack<'b>(b: &'b Builder<'b>, container: DType, items: &[Expr<'b>]) -> Expr<'b> {
    b.apply(Pack { container, item: None }, items)
}

pub(super) fn item(container: Expr<'_>, position: i128) -> Expr<'_> {
    container.apply_with(Item {}, &[container.builder().scalar(DType::I64, position)])
}

fn empty<'b>(b: &'b Builder<'b>, item: &Type) -> Expr<'b> {
    b.apply(Pack { container: DType::Sequence, item: Some(item.without_symbols().to_string()) }, &[])
}

fn length(container: Expr<'_>) -> Expr<'_> {
    container.shape().squeeze(&[0])
}

fn has_element<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    one(match n.input(0) {
        x if x.dtype() == DType::Optional => length(x).cast(DType::Bool),
        x => n.b.scalar(DType::Bool, i128::from(!x.is_absent())),
    })
}

/// A loop that carries the sequences of results. An operand that is no sequence is the same for each item.
fn map<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let is_sequence = |x: &Expr| x.dtype() == DType::Sequence;
    ensure!(is_sequence(&n.input(0)), "the first operand must be a sequence, but is {}", n.input(0).ty());
    let operands = n.inputs();
    let items: Vec<Type> =
        operands.iter().map(|x| x.ty().item().filter(|_| is_sequence(x)).cloned().unwrap_or(x.ty())).collect();
    let body = n.region("body", &items)?;
    let results: Exprs = result_types(&body).map(|ty| empty(n.b, &ty)).collect();
    // The lengths must agree, and the shorter one's position is refused if they do not.
    let trips = operands.iter().copied().filter(is_sequence).map(length).fold(length(operands[0]), Expr::max);
    build_loop(n.b, trips, Expr::absent(n.b), &results, &[operands, &n.captures()].concat(), |inputs| {
        let (so_far, mut given) = (&inputs[2..2 + results.len()], inputs[2 + results.len()..].to_vec());
        given[..operands.len()]
            .iter_mut()
            .filter(|x| is_sequence(x))
            .for_each(|x| *x = x.apply_with(Item {}, &inputs[..1]));
        let items = inputs[0].builder().inline(&body, &given)?;
        let longer = so_far.iter().zip(items).map(|(sequence, item)| sequence.apply_with(SequenceInsert {}, &[item]));
        Ok(std::iter::once(inputs[1]).chain(longer).collect())
    })
}
