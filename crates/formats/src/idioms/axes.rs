//! Ranks, lists along an axis, joining and parting.

use super::prelude::*;

/// A slice's end that is past any axis.
pub const END: i64 = i64::MAX;

/// The elements of a list that must be known when the model loads. `what` names it in the error.
pub fn known_ints(list: Expr, what: &str) -> Result<Vec<i64>> {
    let ty = list.ty();
    let known = match ty.as_constant() {
        Some(tensor) => Some(tensor.ints()?),
        None => ty.elements().and_then(|all| all.iter().map(Dim::known).collect()),
    };
    known.ok_or_else(|| error!(Unsupported: "{what} must be known when the model loads"))
}

/// Integers of any type and shape, as a list of `i64`.
pub fn int_list(x: Expr<'_>) -> Expr<'_> {
    if x.ty().rank() == Some(1) { x } else { x.flat() }.cast(DType::I64)
}

/// `x`, which must have this rank. If its rank is not known yet, the run checks it.
pub fn with_rank(x: Expr<'_>, rank: usize) -> Result<Expr<'_>> {
    let Some(own) = x.ty().rank() else { return Ok(x.transpose(0..rank)) };
    ensure!(own == rank, "expected an input of rank {rank}, got {}", x.ty());
    Ok(x)
}

/// A list, shaped to lie along one axis of a tensor of this rank.
pub fn along(list: Expr<'_>, axis: i64, rank: i64) -> Expr<'_> {
    list.unsqueeze(&Vec::from_iter(1..rank - axis))
}

/// Joins one or more tensors along a new axis.
pub fn stack<'b>(parts: impl IntoIterator<Item = Expr<'b>>, axis: i64) -> Expr<'b> {
    let parts: Exprs = parts.into_iter().map(|part| part.unsqueeze(&[axis])).collect();
    Expr::concat(parts[0].builder(), axis, &parts)
}

/// The `count` entries along an axis, each without that axis.
pub fn unstack(x: Expr<'_>, axis: i64, count: usize) -> Result<Exprs<'_>> {
    let fits = x.size(axis).known_int().is_none_or(|size| size == count as i64);
    ensure!(fits, "axis {axis} of {} does not have {count} entries", x.ty());
    Ok((0..count as i64).map(|index| x.at(axis, index)).collect())
}

/// `count` parts along an axis, of these sizes. If those are absent the parts are equal, but for a shorter last one.
pub fn split<'b>(x: Expr<'b>, axis: i64, sizes: Expr<'b>, count: usize) -> Result<Exprs<'b>> {
    let fits = sizes.is_absent() || sizes.ty().count().size().is_none_or(|len| len == count);
    ensure!(fits && count > 0, "cannot split into {count} outputs by the sizes {}", sizes.ty());
    let equal_share = (x.size(axis) + (count - 1) as f64) / count as f64;
    let (mut parts, mut start) = (Exprs::new(), x.builder().ints(&[0]));
    for i in 0..count as i64 {
        let end = start + sizes.given().map_or(equal_share, |sizes| sizes.slice(0, i, i + 1));
        parts.push(x.slice_between(axis, start, end));
        start = end;
    }
    if let (Some(_), Some([total]), Some([size])) =
        (sizes.given(), start.ty().elements().as_deref(), x.size(axis).ty().elements().as_deref())
    {
        ensure!(total.equals(size) != Some(false), "the parts add up to {total}, but axis {axis} has size {size}");
    }
    Ok(parts)
}

/// [`split`], where a size of -1 stands for what the others leave.
pub fn split_with_rest<'b>(x: Expr<'b>, axis: i64, sizes: Expr<'b>, count: usize) -> Result<Exprs<'b>> {
    let sizes = int_list(sizes);
    let known = sizes.ty().as_constant().map(Tensor::ints).transpose()?;
    let total = known
        .map_or_else(|| sizes.sum(&[0]), |known| x.builder().ints(&[known.into_iter().fold(0, i64::saturating_add)]));
    split(x, axis, sizes.less(sizes.like(0.0)).select(x.size(axis) - total - 1.0, sizes), count)
}

/// `x` with its axes in this order, in which they may count from the end.
pub fn permute<'b>(x: Expr<'b>, order: &[i64]) -> Result<Expr<'b>> {
    Ok(x.transpose(order.iter().map(|&axis| axis_index(axis, order.len())).collect::<Result<Vec<_>>>()?))
}
