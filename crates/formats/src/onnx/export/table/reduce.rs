//! Reductions, scans and transforms along axes.

use super::prelude::*;

pub(super) const LINES: Lines = &[
    ("ArgMax", ORDERED, arg_max),
    ("CumProd", WIDE, |n| scan(n, 26)),
    ("CumSum", WIDE, |n| scan(n, 18)),
    ("DFT", FLOATS, |n| {
        let mut twin = n.namesake(&["inverse", "onesided"]).since(20);
        (twin.inputs[1], twin.inputs[2]) = (n.scalar(2).cast(DType::I64), n.scalar(1).cast(DType::I64));
        twin.done()
    }),
    ("Cofactors", FLOATS, |n| formula(Cofactors::by_determinants(n.input(0)))),
    ("Det", FLOATS, same),
    ("LogCumSumExp", FLOATS, log_cum_sum_exp),
    ("ReduceMax ReduceMin", ORDERED, reduce),
    ("ReduceMean", WIDE, mean),
    ("ReduceSum ReduceProd", WIDE, reduce),
];

fn reduce<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let axes = n.list(1);
    let may_be_empty = !axes.is_absent() && axes.ty().count().known().is_none_or(|len| len == 0);
    Twin::new(&n.node.op, &[n.input(0), axes])
        .unless("keepdims", n.attr("keep_dims")?, true)
        .unless("noop_with_empty_axes", may_be_empty, false)
        .done()
}

fn mean<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let (rank, axes) = (n.input(0).ty().rank().unwrap_or(0), constant_ints(n.input(1)));
    let is_spatial = |axes| reduced_axes(Some(axes), rank).is_ok_and(|axes| axes.iter().copied().eq(2..rank));
    let is_pool = rank == 4 && n.input(0).dtype() == DType::F32 && n.attr("keep_dims")? && axes.is_some_and(is_spatial);
    if is_pool { Twin::new("GlobalAveragePool", &[n.input(0)]).done() } else { reduce(n) }
}

fn arg_max<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let ArgMax { axis, keep_dims, smallest, last } = n.op()?;
    let twin = n.twin(if smallest { "ArgMin" } else { "ArgMax" }).with("axis", axis);
    twin.unless("keepdims", keep_dims, true).unless("select_last_index", last, false).done()
}

fn scan<'b>(n: &OurNode<'b>, since: i64) -> Result<Form<'b>> {
    let mut twin = n.namesake(&["exclusive", "reverse"]).since(since);
    twin.inputs[1] = n.scalar(1).cast(DType::I64);
    twin.done()
}

/// A loop along the axis. One shift for the whole line would lose the sums that come before its largest element.
fn log_cum_sum_exp<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let (b, x) = (n.b, n.input(0).widened());
    let (shape, axis) = (x.shape(), n.list(1) % x.shape().shape());
    let between = |start, end| shape.slice_between(0, start, end).product();
    let [outer, len, inner] =
        [(b.ints(&[0]), axis), (axis, axis + 1.0), (axis + 1.0, b.ints(&[END]))].map(|(a, b)| between(a, b));
    let lines = x.reshape(&[outer, len, inner]);
    let start = x.like(f64::NEG_INFINITY).expand(Expr::concat(b, 0, &[outer, inner]));
    let inputs = [Type::fixed(DType::I64, &[]), Type::fixed(DType::Bool, &[]), start.ty().without_value(), lines.ty()];
    let body = b.region(inputs.map(Some), |inputs| {
        let (total, next) = (inputs[2], inputs[3].gather(1, inputs[0]));
        // Equal infinities have no difference.
        let gap = total.equal(next).select(total.like(0.0), -(total - next).abs());
        let total = total.max(next) + gap.exp().apply(Log1p {});
        Ok([inputs[1], total, total].into_iter().collect())
    })?;
    let results = b.apply_all(Loop { carried: 1 }, &[len.only(), Expr::absent(b), start, lines], vec![body]);
    let steps = results.get(1).copied().unwrap_or(x).reshape(&[len, outer, inner]);
    formula(steps.transpose([1, 0, 2]).reshape(&[shape]).cast(n.input(0).dtype()))
}
