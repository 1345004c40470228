//! Sequences, optionals and maps. A container is a tensor with one axis, so [`Shape`](super::Shape) gives its length.

use super::indexing::position;
use super::movement::join;
use super::prelude::*;

family!(primitive: [Pack, Item, SequenceInsert, SequenceErase, SplitToSequence, ConcatFromSequence, ZipMap]);

/// An empty tensor may have a long axis at no cost, but each piece of it takes memory.
const MAX_EMPTY_PIECES: u64 = 1 << 16;

op! {
    /// A container of the operands.
    Pack(items: optional variadic) -> (container) {
        /// `sequence` or `optional`.
        container: DType = DType::Sequence,
        /// If there are no operands, the type that they would have, in the text form.
        item: Option<String>,
    }

    /// The item at a position, which may count from the end. A map's keys are at 0 and its values at 1.
    Item(container, position) -> (item) {}

    /// `sequence` with `item` in front of a position, or else at the end.
    SequenceInsert(sequence, item, position: optional) -> (y) {}

    /// `sequence` without the item at a position, or else without its last.
    SequenceErase(sequence, position: optional) -> (y) {}

    /// The parts of `x` along an axis. `sizes` lists their sizes, or is the size of all but the last. The default is 1.
    SplitToSequence(x, sizes: optional) -> (sequence) {
        /// The axis, which may count from the end.
        axis: i64 = 0,
        /// Whether the parts keep that axis if `sizes` is left out.
        keep_dims: bool = true,
    }

    /// The items of `sequence`, joined along an axis.
    ConcatFromSequence(sequence) -> (y) {
        /// The axis of the result, which may count from the end.
        axis: i64,
        /// Whether the items lack that axis.
        new_axis: bool = false,
    }

    /// A sequence with a map for each row of `x`, from `keys` to that row's elements.
    ZipMap(x, keys) -> (maps) {}
}

fn require_sequence(cx: &Infer) -> Result<()> {
    cx.require(0, |dtype| dtype == DType::Sequence, "a sequence")
}

fn item_type(container: &Type, index: usize) -> Result<&Type> {
    let item = container.items.as_ref().and_then(|items| items.get(index));
    item.ok_or_else(|| error!(Input: "the {} has no such item", container.dtype))
}

fn sequence(items: impl IntoIterator<Item = Tensor>) -> Result<Tensors> {
    one(Tensor::container(DType::Sequence, items)?)
}

fn owned_items(container: &Tensor) -> Result<Vec<Tensor>> {
    Ok(container.items()?.into_iter().cloned().collect())
}

fn index(scalar: &Tensor) -> Result<i64> {
    Ok(scalar.item::<i128>()?.min(i64::MAX.into()) as i64)
}

impl Primitive for Pack {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        let count = cx.inputs_from(0).count();
        let fits = matches!((self.container, count), (DType::Sequence, _) | (DType::Optional, 0 | 1));
        ensure!(fits, "{} cannot hold {count} items", self.container);
        cx.require_same_dtype(0..count)?;
        let item = match cx.inputs_from(0).cloned().reduce(|all, next| all.join(&next)) {
            Some(item) => item,
            None => self.item.as_deref().ok_or_else(|| error!("the attribute `item` is missing"))?.parse()?,
        };
        one(Type::container(self.container, count.into(), [&item]))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        one(Tensor::container(self.container, cx.inputs_from(0).cloned())?)
    }
}

impl Primitive for Item {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require(0, DType::is_container, "a sequence, an optional or a map")?;
        cx.require(1, DType::is_int, "an integer")?;
        let which = match (cx.input(0).dtype, cx.input(1).as_constant()) {
            (DType::Map, Some(at)) => position(index(at)?, 2)?,
            (DType::Map, None) => bail!("a position in a map must be constant"),
            _ => 0,
        };
        one(item_type(cx.input(0), which)?.clone())
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let items = cx.input(0).items()?;
        one(items[position(index(cx.input(1))?, items.len())?].clone())
    }
}

impl Primitive for SequenceInsert {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        require_sequence(cx)?;
        cx.require(2, DType::is_int, "an integer")?;
        let (sequence, item) = (cx.input(0), cx.input(1));
        ensure!(sequence.item().is_none_or(|own| own.dtype == item.dtype), "{sequence} cannot hold {item}");
        let joined = sequence.join(&Type::container(DType::Sequence, Dim::Known(1), [item]));
        one(joined.with_dims([&sequence.count() + &Dim::Known(1)]))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let mut items = owned_items(cx.input(0))?;
        let at = cx.optional(2).map(index).transpose()?.filter(|&at| at != items.len() as i64);
        items.insert(at.map_or(Ok(items.len()), |at| position(at, items.len()))?, cx.input(1).clone());
        sequence(items)
    }
}

impl Primitive for SequenceErase {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        require_sequence(cx)?;
        cx.require(1, DType::is_int, "an integer")?;
        one(cx.input(0).with_dims([(&cx.input(0).count() - &Dim::Known(1)).at_least(&Dim::Known(0))]))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let mut items = owned_items(cx.input(0))?;
        items.remove(position(cx.optional(1).map_or(Ok(-1), index)?, items.len())?);
        sequence(items)
    }
}

impl Primitive for SplitToSequence {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require(0, |dtype| !dtype.is_container(), "a tensor")?;
        cx.require(1, DType::is_int, "integers")?;
        let (mut item, mut len) = (cx.input(0).without_value(), Dim::Unknown);
        if let Some(dims) = &mut item.dims {
            let axis = axis_index(self.axis, dims.len())?;
            match (cx.optional(1), self.keep_dims) {
                (Some(_), _) => dims[axis] = Dim::Unknown,
                (None, true) => len = std::mem::replace(&mut dims[axis], Dim::Known(1)),
                (None, false) => len = dims.remove(axis),
            }
        }
        one(Type::container(DType::Sequence, len, [&item]))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let x = cx.input(0);
        let (axis, given) = (axis_index(self.axis, x.rank())?, cx.optional(1).map_or(Ok(vec![1]), Tensor::ints)?);
        let total = x.shape()[axis] as i64;
        let sizes = match (cx.optional(1).map_or(0, Tensor::rank), &given[..]) {
            (0, &[size]) if size > 0 => {
                let (count, most) = ((total as u64).div_ceil(size as u64), MAX_EMPTY_PIECES);
                ensure!(!x.is_empty() || count <= most, Limit: "{count} empty pieces are over the limit of {most}");
                (0..total).step_by(size as usize).map(|start| size.min(total - start)).collect()
            }
            (1, _) if given.iter().all(|size| (0..=total).contains(size)) && given.iter().sum::<i64>() == total => {
                given
            }
            _ => bail!(Input: "cannot split an axis of size {total} by the sizes {given:?}"),
        };
        let (mut shape, mut strides, mut start) = (x.shape().to_vec(), porcini_tensor::strides_of(x.shape()), 0);
        let step = strides[axis] as usize;
        let keeps_axis = self.keep_dims || cx.optional(1).is_some();
        if !keeps_axis {
            shape.remove(axis);
            strides.remove(axis);
        }
        let parts = sizes.into_iter().map(|size| {
            if keeps_axis {
                shape[axis] = size as usize;
            }
            start += size as usize;
            x.strided((start - size as usize) * step, &shape, &strides)
        });
        sequence(parts.collect::<Result<Vec<_>>>()?)
    }
}

impl Primitive for ConcatFromSequence {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        require_sequence(cx)?;
        let mut joined = item_type(cx.input(0), 0)?.clone();
        ensure!(!joined.dtype.is_container(), "cannot join the items of {}", cx.input(0));
        if let Some(dims) = &mut joined.dims {
            let (axis, count) = (axis_index(self.axis, dims.len() + usize::from(self.new_axis))?, cx.input(0).count());
            if self.new_axis { dims.insert(axis, count) } else { dims[axis] = &dims[axis] * &count }
        }
        one(joined)
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let items = cx.input(0).items()?;
        let first = items.first().ok_or_else(|| error!(Input: "the sequence is empty"))?.shape();
        let axis = axis_index(self.axis, first.len() + usize::from(self.new_axis))?;
        let part = |item: &&Tensor| {
            let own = item.shape();
            let agrees = |i: usize| own[i] == first[i] || (i == axis && !self.new_axis);
            ensure!(own.len() == first.len() && (0..own.len()).all(agrees), Input: "cannot join {first:?} and {own:?}");
            item.reshaped(&[&own[..axis], if self.new_axis { &[1] } else { &[] }, &own[axis..]].concat())
        };
        one(join(&items.iter().map(part).collect::<Result<Vec<_>>>()?.iter().collect::<Vec<_>>(), axis)?)
    }
}

impl Primitive for ZipMap {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        let (x, keys) = (cx.input(0), cx.input(1));
        let rows = match (x.dims.as_deref(), keys.dims.as_deref()) {
            (Some([rows, columns]), Some([count])) if unify(columns, count).is_some() => rows.clone(),
            (None, _) | (_, None) => Dim::Unknown,
            _ => bail!("needs a matrix and a key for each of its columns, got {x} and {keys}"),
        };
        one(Type::container(DType::Sequence, rows, [&Type::map(keys.dtype, x.dtype)]))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let (x, keys) = (cx.input(0), cx.input(1).clone());
        let map = |row| Tensor::container(DType::Map, [keys.clone(), x.strided(row * keys.len(), keys.shape(), &[1])?]);
        sequence((0..x.shape()[0]).map(map).collect::<Result<Vec<_>>>()?)
    }
}

/// A position of one of a container's items, counted from its start.
fn from_start<'b>(position: Expr<'b>, container: Expr<'b>) -> Expr<'b> {
    position.cast(DType::I64).only() % container.shape().only()
}

gradients! {
    Pack: |_, g| (0..g.inputs.len()).map(|index| g.if_needed(index, || g.dy().item(g.b.scalar(DType::I64, index as f64))));
    // Only one item changes, so the others are passed on as they are.
    Item: |_, g| {
        let (all, earlier) = (g.x(0), g.take_earlier());
        ensure!(all.dtype() != DType::Map, Unsupported: "{} has no gradient", all.ty());
        let at = from_start(g.x(1), all);
        let item = g.dy().plus(earlier.map_or(g.none(), |sum| sum.item(at)));
        [match all.dtype() {
            DType::Optional => item.apply(Pack { container: DType::Optional, item: None }),
            _ => earlier.unwrap_or_else(|| all.zeros()).apply_with(SequenceErase {}, &[at]).apply_with(SequenceInsert {}, &[item, at]),
        }]
    };
    SequenceInsert: |_, g| {
        let at = g.x(2).given().map_or(g.b.scalar(DType::I64, -1.0), |at| at.less(at.like(0.0)).select(at - 1.0, at));
        [g.dy().apply_with(SequenceErase {}, &[at]), g.dy().item(at)]
    };
    SequenceErase: |_, g| {
        let at = from_start(g.x(1).given().unwrap_or(g.b.scalar(DType::I64, -1.0)), g.x(0));
        [g.dy().apply_with(SequenceInsert {}, &[g.x(0).item(at).zeros(), at])]
    };
    // An empty sequence cannot be joined, so it is given one more part, which is then cut off.
    SplitToSequence: |SplitToSequence { axis, keep_dims }, g| {
        let keep_dims = keep_dims || !g.x(1).is_absent();
        let part = g.x(0).apply_with(super::ReduceSum { keep_dims }, &[g.b.ints(&[axis])]).zeros();
        [g.dy().appended(part).apply(ConcatFromSequence { axis, new_axis: !keep_dims }).slice(axis, 0, -1)]
    };
    ConcatFromSequence: |ConcatFromSequence { axis, new_axis }, g| {
        let sizes = || g.x(0).shape().times(&[], &[g.x(0)], |at, _, all| one(all[0].item(at).size(axis).only()));
        [g.dy().apply_with(SplitToSequence { axis, keep_dims: !new_axis }, &if new_axis { Exprs::new() } else { sizes()? })]
    };
}
