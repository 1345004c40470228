//! Gathering, scattering and masking.

use super::prelude::*;

/// `on` at each index along a new axis of `depth` places, and `off` elsewhere. An index outside it marks nothing.
pub fn one_hot<'b>(indices: Expr<'b>, depth: Expr<'b>, axis: i64, on: Expr<'b>, off: Expr<'b>) -> Result<Expr<'b>> {
    let rank = indices.rank()? + 1;
    let axis = axis_index(axis, rank)? as i64;
    let places = along(depth.cast(DType::I64).only().count_up(), axis, rank as i64);
    Ok(indices.cast(DType::I64).unsqueeze(&[axis]).equal(places).select(on, off))
}

/// The entries along an axis, where the first `batch_dims` axes of `x` and `indices` go together.
pub fn gather_batched<'b>(x: Expr<'b>, indices: Expr<'b>, axis: i64, batch_dims: i64) -> Result<Expr<'b>> {
    if batch_dims == 0 {
        return Ok(x.gather(axis, indices));
    }
    let (rank, index_rank) = (x.rank()?, indices.rank()?);
    let (axis, batch) =
        (axis_index(axis, rank)?, if batch_dims < 0 { batch_dims + index_rank as i64 } else { batch_dims });
    let batch_dims = usize::try_from(batch).ok().filter(|&batch| batch <= axis.min(index_rank));
    let batch_dims =
        batch_dims.ok_or_else(|| error!("{batch} batch axes do not fit axis {axis} and {}", indices.ty()))?;
    let entries = x.apply(Transpose::moving(rank, axis, batch_dims));
    let picked = entries.apply_with(GatherND { batch_dims }, &[indices.cast(DType::I64).unsqueeze(&[-1])]);
    let after = index_rank + axis - batch_dims;
    let order = (0..batch_dims).chain(index_rank..after).chain(batch_dims..index_rank);
    Ok(picked.transpose(order.chain(after..rank + index_rank - 1 - batch_dims)))
}

/// The parts of `x` whose leading indices are listed along the last axis of `indices`.
pub fn gather_nd<'b>(x: Expr<'b>, indices: Expr<'b>) -> Expr<'b> {
    x.apply_with(GatherND { batch_dims: 0 }, &[indices.cast(DType::I64)])
}

/// Zeros of this shape, with `updates` added where [`gather_nd`] would read.
pub fn scatter_nd<'b>(indices: Expr<'b>, updates: Expr<'b>, shape: Expr<'b>) -> Expr<'b> {
    let zeros = updates.like(0.0).expand(int_list(shape));
    zeros.apply_with(ScatterND { merge: Merge::Add }, &[indices.cast(DType::I64), updates])
}

/// The best `k` elements, and their indices.
pub fn top_k<'b>(x: Expr<'b>, k: Expr<'b>, search: ArgTopK) -> [Expr<'b>; 2] {
    let (axis, indices) = (search.axis, x.apply_with(search, &[k]));
    [x.apply_with(GatherElements { axis }, &[indices]), indices]
}

/// Reverses the first steps of each sample, of which `lengths` gives the number.
pub fn reverse_sequence<'b>(x: Expr<'b>, lengths: Expr<'b>, batch: i64, time: i64) -> Result<Expr<'b>> {
    let [batch, time] = [axis_index(batch, x.rank()?)? as i64, axis_index(time, x.rank()?)? as i64];
    let rank = x.rank()? as i64;
    let (lengths, step) = (along(lengths.cast(DType::I64), batch, rank), along(x.size(time).count_up(), time, rank));
    let source = step.less(lengths).select(lengths - 1.0 - step, step);
    Ok(x.apply_with(GatherElements { axis: time }, &[source.expand(x.shape())]))
}

/// For each place in the last two axes, how far above the main diagonal it lies.
pub fn diagonals(x: Expr<'_>) -> Expr<'_> {
    x.size(-1).count_up() - x.size(-2).count_up().unsqueeze(&[1])
}

/// `count` segments, each of which merges `start` with the entries of `x` that have its number. An entry whose number
/// is negative goes to a spare segment, which is dropped.
pub fn segments<'b>(x: Expr<'b>, numbers: Expr<'b>, count: Expr<'b>, merge: Merge, start: f64) -> Result<Expr<'b>> {
    let (b, numbers, count) = (x.builder(), numbers.cast(DType::I64), int_list(count));
    let starts = x.like(start).expand(Expr::concat(b, 0, &[count + 1.0, x.sizes(numbers.rank()? as i64, END)]));
    let merged = starts.apply_with(ScatterND { merge }, &[numbers.max(numbers.like(-1.0)).unsqueeze(&[-1]), x]);
    Ok(merged.slice(0, 0, -1))
}
