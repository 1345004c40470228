//! Operators that rearrange, repeat or join elements.

use porcini_tensor::{TensorWriter, strides_of};

use super::prelude::*;
use crate::choice;

family!(primitive: [Transpose, Expand, Concat, Pad], composite: [Tile]);

choice! {
    /// What [`Pad`] puts beyond the edges.
    PadMode {
        /// One value.
        Constant = "constant",
        /// The mirror image, without repeating the edge.
        Reflect = "reflect",
        /// The nearest element.
        Edge = "edge",
        /// The elements from the other end.
        Wrap = "wrap",
    }
}

op! {
    /// Reorders the axes.
    Transpose(x) -> (y) {
        /// The result's axis `i` is the operand's axis `perm[i]`.
        perm: Vec<usize>,
    }

    /// `x` broadcast with `shape`, by NumPy's rule.
    Expand(x, shape: const_input) -> (y) {}

    /// Joins tensors along an axis.
    Concat(parts: variadic) -> (y) {
        /// The axis, which may count from the end.
        axis: i64,
    }

    /// Adds elements around `x`. `pads` lists how many go before each axis, then after each. A negative count crops.
    Pad(x, pads: const_input, value: optional const_input) -> (y) {
        /// What is added. A constant is `value`, or zero.
        mode: PadMode = PadMode::Constant,
    }

    /// Repeats `x` along each axis.
    Tile(x, repeats: const_input) -> (y) {}
}

impl Transpose {
    /// Whether every axis stays where it is.
    pub fn is_identity(&self) -> bool {
        self.perm.iter().copied().eq(0..self.perm.len())
    }

    /// The transposition that undoes this one.
    pub fn inverse(&self) -> Self {
        let mut perm = self.perm.clone();
        self.perm.iter().enumerate().for_each(|(to, &from)| perm[from] = to);
        Self { perm }
    }

    /// Reorders a list that has an entry for each axis.
    pub fn reorder<T: Clone, L: FromIterator<T>>(&self, entries: &[T]) -> L {
        self.perm.iter().map(|&axis| entries[axis].clone()).collect()
    }

    /// The transposition that moves axis `from` to position `to` and keeps the others in order.
    pub fn moving(rank: usize, from: usize, to: usize) -> Self {
        let mut perm: Vec<usize> = (0..rank).filter(|&axis| axis != from).collect();
        perm.insert(to, from);
        Self { perm }
    }
}

impl Primitive for Transpose {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        let (x, rank) = (cx.input(0), self.perm.len());
        let fits = x.rank().is_none_or(|own| own == rank) && rank <= porcini_tensor::MAX_RANK;
        ensure!(
            fits && (0..rank).all(|axis| self.perm.contains(&axis)),
            "{:?} does not order the axes of {x}",
            self.perm
        );
        let dims: Dims = x.dims.as_ref().map_or_else(|| unknown_dims(rank).collect(), |dims| self.reorder(dims));
        one(x.with_dims(dims).with_elements(moved_elements(&[x], |positions| positions[0].permuted(&self.perm)))?)
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        one(cx.input(0).permuted(&self.perm)?)
    }
}

impl Primitive for Expand {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        let x = cx.input(0);
        let (Some(dims), Some(target)) = (&x.dims, cx.sizes(1)?) else { return one(Type::unranked(x.dtype)) };
        ensure!(target.iter().all(|size| size.bounds().1 >= 0), "cannot expand to {target:?}");
        let result = x.with_dims(broadcast_dims(dims, &target)?);
        let elements = broadcast_elements(x, &result);
        one(result.with_elements(elements)?)
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        one(cx.input(0).broadcast_to(&cx.shape()?)?)
    }
}

/// Joins tensors whose shapes agree off the axis.
pub(super) fn join(parts: &[&Tensor], axis: usize) -> Result<Tensor> {
    let mut shape = parts[0].shape().to_vec();
    shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
    let mut writer = TensorWriter::new(parts[0].dtype(), &shape)?;
    for row in 0..if shape.contains(&0) { 0 } else { around_axis(&shape, axis).0 } {
        for part in parts {
            let run: usize = part.shape()[axis..].iter().product();
            writer.push(part, row * run, run);
        }
    }
    Ok(writer.finish())
}

impl Primitive for Concat {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        let parts: Vec<&Type> = cx.inputs_from(0).collect();
        cx.require_same_dtype(0..parts.len())?;
        let Some(first) = parts.iter().find(|part| part.dims.is_some()) else { return one(parts[0].without_value()) };
        let mut dims = first.dims.clone().unwrap_or_default();
        let axis = axis_index(self.axis, dims.len())?;
        dims[axis] = Dim::Known(0);
        for part in &parts {
            let mismatch = || error!("cannot join {first} and {part} along axis {axis}");
            let own = part.dims.clone().unwrap_or_else(|| unknown_dims(dims.len()).collect());
            (own.len() == dims.len()).then_some(()).ok_or_else(mismatch)?;
            for (i, (dim, own)) in dims.iter_mut().zip(&own).enumerate() {
                *dim = if i == axis { &*dim + own } else { unify(dim, own).ok_or_else(mismatch)? };
            }
        }
        one(first.with_dims(dims).with_elements(moved_elements(&parts, |positions| join(positions, axis)))?)
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        one(join(&cx.inputs_from(0).collect::<Vec<_>>(), axis_index(self.axis, cx.input(0).rank())?)?)
    }
}

impl PadMode {
    /// The index that a position, perhaps outside `0..len`, reads. `None` is the constant.
    pub fn source(self, position: i64, len: i64) -> Option<i64> {
        match self {
            _ if (0..len).contains(&position) => Some(position),
            _ if len == 0 => None,
            Self::Constant => None,
            Self::Edge => Some(position.clamp(0, len - 1)),
            Self::Wrap => Some(position.rem_euclid(len)),
            Self::Reflect => Some(len - 1 - (position.rem_euclid((2 * len - 2).max(1)) - (len - 1)).abs()),
        }
    }
}

impl Primitive for Pad {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require_same_dtype([0, 2])?;
        let x = cx.input(0);
        let is_single = |value: &Type| unify(&value.count(), &Dim::Known(1)).is_some();
        ensure!(cx.optional(2).is_none_or(is_single), "`value` must be one element");
        let Some(dims) = &x.dims else { return one(x.without_value()) };
        let pads = cx.sizes(1)?.unwrap_or_else(|| unknown_dims(2 * dims.len()).collect());
        ensure!(pads.len() == 2 * dims.len(), "{x} needs {} pads, got {pads:?}", 2 * dims.len());
        let (before, after) = pads.split_at(dims.len());
        let padded: Dims =
            dims.iter().zip(before).zip(after).map(|((dim, before), after)| &(dim + before) + after).collect();
        let invents =
            dims.iter().zip(&padded).any(|(dim, padded)| dim.is(0) && padded.size().is_some_and(|size| size > 0));
        ensure!(self.mode == PadMode::Constant || !invents, "cannot pad an empty axis of {x} from its own elements");
        one(x.with_dims(padded))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let (x, pads, shape, mut writer) = (cx.input(0), cx.input(1).ints()?, cx.shape()?, cx.writer()?);
        let (own_strides, strides) = (strides_of(x.shape()), strides_of(&shape));
        for element in 0..shape.iter().product::<usize>() {
            let offsets = (0..x.rank()).map(|axis| {
                // Cropping comes first, and what is left is what the edges are taken from.
                let (before, after) = (pads[axis], pads[axis + x.rank()]);
                let len = (x.shape()[axis] as i64 + before.min(0) + after.min(0)).max(0);
                let position = (element / strides[axis] as usize % shape[axis]) as i64 - before.max(0);
                Some((self.mode.source(position, len)? - before.min(0)) as usize * own_strides[axis] as usize)
            });
            match (offsets.sum::<Option<usize>>(), cx.optional(2)) {
                (Some(offset), _) => writer.push(x, offset, 1),
                (None, Some(value)) => writer.push(value, 0, 1),
                (None, None) => writer.skip(1),
            }
        }
        one(writer.finish())
    }
}

impl Composite for Tile {
    fn expand<'b>(&self, b: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let (x, repeats, rank) = (args[0], args[1].cast(DType::I64), args[0].rank()? as i64);
        // Each axis is split in two: the repeat, which is broadcast, and then the axis itself.
        let interleaved = Expr::concat(b, 1, &[repeats.unsqueeze(&[1]), x.shape().unsqueeze(&[1])]);
        let split = x.unsqueeze(&(0..rank).map(|axis| 2 * axis).collect::<Vec<_>>());
        one(split.expand(interleaved.reshape(&[b.ints(&[2 * rank])])).reshape(&[repeats * x.shape()]))
    }
}

/// The same padding of the positions along each axis says where the elements came from.
fn fold_padding<'b>(g: &Backward<'b>, op: &Pad) -> Result<Expr<'b>> {
    let (x, rank) = (g.x(0), g.x(0).rank()? as i64);
    (0..rank).try_fold(g.dy(), |dx, axis| {
        let pads = g.x(1).gather(0, g.b.ints(&[axis, rank + axis]));
        if pads.ty().elements().is_some_and(|pads| pads.iter().all(|pad| pad.is(0))) {
            return Ok(dx);
        }
        let shape = Expr::concat(g.b, 0, &[x.sizes(0, axis + 1), dx.sizes(axis + 1, i64::MAX)]);
        let sources = x.size(axis).only().count_up().apply_with(op.clone(), &[pads]);
        super::indexing::scatter_back(x.like(0.0).expand(shape), axis, sources, dx)
    })
}

gradients! {
    Transpose: |op, g| [g.dy().apply(op.inverse())];
    Expand: |_, g| [g.dy().sum_to(g.x(0))];
    Concat: |op, g| g.inputs.iter().scan(g.b.ints(&[0]), |end, part| {
        let start = std::mem::replace(end, *end + part.size(op.axis));
        Some(g.dy().slice_between(op.axis, start, *end))
    });
    Pad: |op, g| {
        if op.mode != PadMode::Constant {
            return one(fold_padding(g, &op)?);
        }
        let dx = g.dy().apply_with(op, &[-g.x(1)]);
        let total = |x: Expr<'_>| g.b.expr(x.value()).apply(super::ReduceSum { keep_dims: false });
        [dx, g.none(), g.if_needed(2, || (total(g.dy()) - total(dx)).shaped_like(g.x(2)))]
    };
}
