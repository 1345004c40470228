//! Operators that pick elements by indices held in a tensor. A negative index counts from the end.

use porcini_tensor::{TensorWriter, strides_of};

use super::prelude::*;
use super::{Merge, ScatterElements, ScatterND, Transpose};

family!(primitive: [Gather, GatherElements, GatherND]);

op! {
    /// The entries of `x` along an axis at `indices`, whose shape takes that axis's place.
    Gather(x, indices) -> (y) {
        /// The axis, which may count from the end.
        axis: i64 = 0,
    }

    /// For each place in `indices`, the element of `x` at that place, with the index along one axis replaced.
    GatherElements(x, indices) -> (y) {
        /// The axis, which may count from the end.
        axis: i64 = 0,
    }

    /// The parts of `x` whose leading indices are listed along the last axis of `indices`.
    GatherND(x, indices) -> (y) {
        /// How many leading axes `x` and `indices` share.
        batch_dims: usize = 0,
    }
}

/// The error for an index that is not within an axis.
pub fn index_out_of_range(index: i64, size: usize) -> porcini_tensor::Error {
    error!(Input: "the index {index} is out of range for an axis of size {size}")
}

/// The position that an index stands for.
pub(super) fn position(index: i64, size: usize) -> Result<usize> {
    axis_index(index, size).map_err(|_| index_out_of_range(index, size))
}

fn gather(x: &Tensor, axis: usize, indices: &Tensor) -> Result<Tensor> {
    let (outer, size, inner) = around_axis(x.shape(), axis);
    let positions = indices.ints()?.into_iter().map(|index| position(index, size)).collect::<Result<Vec<_>>>()?;
    let shape = [&x.shape()[..axis], indices.shape(), &x.shape()[axis + 1..]].concat();
    let mut writer = TensorWriter::new(x.dtype(), &shape)?;
    for row in 0..if shape.contains(&0) { 0 } else { outer } {
        positions.iter().for_each(|position| writer.push(x, (row * size + position) * inner, inner));
    }
    Ok(writer.finish())
}

impl Primitive for Gather {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require(1, DType::is_int, "integers")?;
        let (x, indices) = (cx.input(0), cx.input(1));
        let (Some(dims), Some(picked)) = (&x.dims, &indices.dims) else { return one(Type::unranked(x.dtype)) };
        let axis = axis_index(self.axis, dims.len())?;
        let few = indices.as_constant().filter(|indices| indices.len() <= Type::MAX_TRACKED_LEN);
        let elements = few.and_then(|indices| moved_elements(&[x], |positions| gather(positions[0], axis, indices)));
        one(x.with_dims([&dims[..axis], picked, &dims[axis + 1..]].concat()).with_elements(elements)?)
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        one(gather(cx.input(0), axis_index(self.axis, cx.input(0).rank())?, cx.input(1))?)
    }
}

impl GatherElements {
    /// Checks that `indices` can address the elements of `x`.
    pub(super) fn check(&self, cx: &Infer) -> Result<()> {
        cx.require(1, DType::is_int, "integers")?;
        let (x, indices) = (cx.input(0), cx.input(1));
        let (Some(dims), Some(picked)) = (&x.dims, &indices.dims) else { return Ok(()) };
        let axis = axis_index(self.axis, dims.len())?;
        let fits = |i: usize| i == axis || picked[i].is_at_most(&dims[i]) != Some(false);
        ensure!(dims.len() == picked.len() && (0..dims.len()).all(fits), "the indices {indices} do not fit {x}");
        Ok(())
    }

    /// The offset in `x` that each index addresses.
    pub(super) fn offsets(&self, x: &Tensor, indices: &Tensor) -> Result<Vec<usize>> {
        let (axis, mut strides) = (axis_index(self.axis, x.rank())?, strides_of(x.shape()));
        let step = std::mem::take(&mut strides[axis]) as usize;
        let places = Offsets::new(0, indices.shape(), &strides).zip(indices.ints()?);
        places.map(|(place, index)| Ok(place + position(index, x.shape()[axis])? * step)).collect()
    }
}

impl Primitive for GatherElements {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        self.check(cx)?;
        one(cx.input(1).with_dtype(cx.input(0).dtype))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let mut writer = cx.writer()?;
        self.offsets(cx.input(0), cx.input(1))?.into_iter().for_each(|offset| writer.push(cx.input(0), offset, 1));
        one(writer.finish())
    }
}

impl GatherND {
    /// The shape of all the addressed parts together.
    pub(super) fn dims(&self, cx: &Infer) -> Result<Option<Dims>> {
        cx.require(1, DType::is_int, "integers")?;
        let (x, indices, batch) = (cx.input(0), cx.input(1), self.batch_dims);
        let (Some(dims), Some(picked)) = (&x.dims, &indices.dims) else { return Ok(None) };
        let mismatch = || error!("the indices {indices} do not fit {x} with {batch} batch axes");
        let (depth, places) = picked.split_last().ok_or_else(mismatch)?;
        let Some(depth) = depth.size() else { return Ok(None) };
        let shares_batch =
            batch <= places.len() && dims.iter().zip(places).take(batch).all(|(a, b)| unify(a, b).is_some());
        let part = dims.get(batch.saturating_add(depth)..).filter(|_| shares_batch).ok_or_else(mismatch)?;
        Ok(Some([places, part].concat().into()))
    }

    /// The offset in `x` of each addressed part, and the length of one.
    pub(super) fn offsets(&self, x: &Tensor, indices: &Tensor) -> Result<(Vec<usize>, usize)> {
        let (depth, batch) = (indices.shape()[indices.rank() - 1], self.batch_dims);
        let per_batch: usize = indices.shape()[batch..indices.rank() - 1].iter().product();
        let (count, coordinates) = (indices.shape()[..indices.rank() - 1].iter().product(), indices.ints()?);
        let part = |i: usize| -> Result<usize> {
            let mut axes = coordinates[i * depth..][..depth].iter().zip(&x.shape()[batch..]);
            axes.try_fold(i / per_batch, |offset, (&index, &size)| Ok(offset * size + position(index, size)?))
        };
        let run: usize = x.shape()[batch + depth..].iter().product();
        Ok(((0..count).map(|i| Ok(part(i)? * run)).collect::<Result<_>>()?, run))
    }
}

impl Primitive for GatherND {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        one(Type { dims: self.dims(cx)?, ..cx.input(0).without_value() })
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let ((offsets, run), mut writer) = (self.offsets(cx.input(0), cx.input(1))?, cx.writer()?);
        offsets.into_iter().for_each(|offset| writer.push(cx.input(0), offset, run));
        one(writer.finish())
    }
}

/// The gradient of `x`, from that of its entries at `indices` along one axis.
pub(crate) fn scatter_back<'b>(x: Expr<'b>, axis: i64, indices: Expr<'b>, dy: Expr<'b>) -> Result<Expr<'b>> {
    let (b, rank, count) = (x.builder(), x.rank()?, indices.shape().product());
    let axis = axis_index(axis, rank)?;
    let (before, after, to_front) =
        (x.sizes(0, axis as i64), x.sizes(axis as i64 + 1, i64::MAX), Transpose::moving(rank, axis, 0));
    let zeros = x.like(0.0).expand(Expr::concat(b, 0, &[x.size(axis as i64), before, after]));
    let updates = dy.reshape(&[before, count, after]).apply(to_front.clone());
    let sums = zeros.apply_with(ScatterND { merge: Merge::Add }, &[indices.reshape(&[count, b.ints(&[1])]), updates]);
    Ok(sums.apply(to_front.inverse()))
}

gradients! {
    Gather: |op, g| [scatter_back(g.x(0), op.axis, g.x(1), g.dy())?];
    GatherElements: |op, g| [g.x(0).zeros().apply_with(ScatterElements { axis: op.axis, merge: Merge::Add }, &[g.x(1), g.dy()])];
    GatherND: |op, g| {
        // A scatter has no batch axes, so each becomes one more coordinate.
        let (indices, rank) = (g.x(1).cast(DType::I64), g.x(1).rank()? as i64);
        let places = Expr::concat(g.b, 0, &[indices.sizes(0, -1), g.b.ints(&[1])]);
        let along = |axis: i64| indices.size(axis).only().count_up().unsqueeze(&Vec::from_iter(1..rank - axis)).expand(places);
        let coordinates: Exprs = (0..op.batch_dims as i64).map(along).chain([indices]).collect();
        [g.x(0).zeros().apply_with(ScatterND { merge: Merge::Add }, &[Expr::concat(g.b, -1, &coordinates), g.dy()])]
    };
}
