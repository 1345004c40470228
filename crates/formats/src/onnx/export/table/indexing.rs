//! Gathers, scatters and searches.

use super::prelude::*;

const SEARCHED: Types = &[DType::I64, DType::F32, DType::F64, DType::String];

pub(super) const LINES: Lines = &[
    ("ArgTopK", ORDERED, |n| top_k(&n.op()?, n.input(0), n.list(1)).unused_results(1, 0).done()),
    ("ArgUnique", SEARCHED, |n| {
        let axis = (n.input(0).ty().rank() != Some(1)).then_some(0i64);
        n.twin("Unique").with("axis", axis).with("sorted", n.op::<ArgUnique>()?.sorted).unused_results(1, 0).done()
    }),
    ("Gather", MOVABLE, |n| super::quantised::look_up(n).unwrap_or_else(|| indexed(n, &["axis"], n.indices(1)).done())),
    ("GatherElements", MOVABLE, |n| top_values(n).unwrap_or_else(|| indexed(n, &["axis"], n.indices(1))).done()),
    ("GatherND", MOVABLE, |n| indexed(n, &["batch_dims"], n.input(1).cast(DType::I64)).done()),
    ("NonMaxSuppression", ANY, |n| {
        let mut twin = n.namesake(&[]);
        twin.inputs[2] = n.list(2);
        twin.done()
    }),
    ("NonZero", &[DType::Bool, DType::U8, DType::I32, DType::I64, DType::F32], |n| match n.input(0).dtype() {
        DType::F64 | DType::U64 => formula(n.reapply(&[n.input(0).cast(DType::Bool)])),
        _ => same(n),
    }),
    ("ScatterElements", MOVABLE, |n| scatter(n, n.indices(1))),
    ("ScatterND", MOVABLE, |n| scatter(n, n.input(1).cast(DType::I64))),
];

fn indexed<'b>(n: &OurNode<'b>, attrs: &[&str], indices: Expr<'b>) -> Twin<'b> {
    let mut twin = n.namesake(attrs);
    twin.inputs[1] = indices;
    twin
}

fn top_k<'b>(op: &ArgTopK, x: Expr<'b>, k: Expr<'b>) -> Twin<'b> {
    Twin::new("TopK", &[x, k]).with("axis", op.axis).unless("largest", !op.smallest, true)
}

/// The elements at the indices of the best are the other result of the same node.
fn top_values<'b>(n: &OurNode<'b>) -> Option<Twin<'b>> {
    let ((op, operands), x) = (made_by::<ArgTopK>(n.input(1))?, n.input(0));
    let fits =
        operands[0].value() == x.value() && op.axis == n.attr::<i64>("axis").ok()? && ORDERED.contains(&x.dtype());
    fits.then(|| top_k(&op, x, as_list(operands[1])).unused_results(0, 1))
}

fn scatter<'b>(n: &OurNode<'b>, indices: Expr<'b>) -> Result<Form<'b>> {
    let ([x, _, updates], merge) = (n.first(), n.attr("merge")?);
    if merge != Merge::Mean {
        let has_no_kernel = merge != Merge::Replace && x.widened().dtype() != x.dtype();
        return match has_no_kernel {
            true => formula(n.reapply(&[x.widened(), indices, updates.widened()]).cast(x.dtype())),
            false => indexed(n, &["axis"], indices).unless("reduction", merge, Merge::Replace).done(),
        };
    }
    let wide = if x.dtype().is_float() { x.widened().dtype() } else { DType::I64 };
    let total = |[x, updates]: [Expr<'b>; 2]| {
        let attrs = n.node.attrs.clone().with("merge", &Merge::Add);
        n.b.call(&n.node.op, attrs, &[x, indices, updates], Vec::new()).first().copied().unwrap_or(x)
    };
    let sums = total([x, updates].map(|part| part.cast(wide)));
    let counts = total([x, updates].map(|part| sums.like(1.0).expand(part.shape())));
    formula((if wide.is_float() { sums } else { sums - sums % counts } / counts).cast(x.dtype()))
}
