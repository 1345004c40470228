//! Slicing. Inference, the reference and the runtime all get their geometry from [`Slice::spans`].

use porcini_tensor::{Strides, strides_of};

use super::prelude::*;

family!(primitive: [Slice]);

op! {
    /// The elements from `starts` toward `ends` in `steps`, along some axes, as in Python. Bounds are clamped.
    Slice(x, starts: const_input, ends: const_input, axes: optional const_input, steps: optional const_input) -> (y) {}
}

/// The elements that a slice takes along one axis.
#[derive(Clone, Debug)]
pub struct Span {
    /// The first one's index, which means nothing if there are none.
    pub start: Dim,
    /// How many there are.
    pub len: Dim,
    /// The distance from each to the next. It is 1 if unknown, and then so is `len`.
    pub step: i64,
}

impl Slice {
    /// The span along each axis of `x`, given the types of all operands. `None` means that the axes are not known.
    pub fn spans(operands: &[Option<&Type>]) -> Result<Option<Vec<Span>>> {
        let operand = |index: usize| operands.get(index).copied().flatten();
        let list = |index| operand(index).and_then(Type::elements);
        let (Some(dims), Some(starts), Some(ends)) = (operand(0).and_then(|x| x.dims.as_ref()), list(1), list(2))
        else {
            return Ok(None);
        };
        let count = starts.len();
        let axes = if operand(3).is_some() { list(3) } else { Some((0..count).map(Dim::from).collect()) };
        let steps = if operand(4).is_some() { list(4) } else { Some(vec![Dim::Known(1); count]) };
        let axes: Option<Vec<i64>> = axes.and_then(|axes| axes.iter().map(Dim::known).collect());
        let (Some(axes), Some(steps)) = (axes, steps) else { return Ok(None) };
        ensure!([ends.len(), axes.len(), steps.len()] == [count; 3], "starts, ends, axes and steps differ in length");
        let mut spans: Vec<_> =
            dims.iter().map(|dim| Span { start: Dim::Known(0), len: dim.clone(), step: 1 }).collect();
        for (i, axis) in axis_indices(&axes, dims.len())?.into_iter().enumerate() {
            spans[axis] = match steps[i].known() {
                Some(0) => bail!("a step is zero"),
                Some(step) => Span::new(&dims[axis], &starts[i], &ends[i], step),
                None => Span { start: Dim::Unknown, len: Dim::Unknown, step: 1 },
            };
        }
        Ok(Some(spans))
    }
}

impl Span {
    fn new(size: &Dim, start: &Dim, end: &Dim, step: i64) -> Self {
        // Beyond any size, yet safe to add to. Exporters write "no bound" as the extremes of i64, or of i32.
        const FAR: i64 = 1 << 50;
        let (zero, one, step) = (Dim::Known(0), Dim::Known(1), step.clamp(-FAR, FAR));
        let position = |index: &Dim, least: i64, most: &Dim| {
            let index = index.known().map_or(index.clone(), |index| index.clamp(-FAR, FAR).into());
            if index.known().is_some_and(|index| index >= i32::MAX.into()) && size.known().is_none() {
                return most.clone();
            }
            let is_negative = (-&index).at_least(&zero).at_most(&one);
            (&index + &(&is_negative * size)).at_least(&least.into()).at_most(most)
        };
        let (first, distance) = if step > 0 {
            let (first, last) = (position(start, 0, size), position(end, 0, size));
            let distance = match start.known() {
                Some(from_end @ ..0) if last == *size => size.at_most(&from_end.saturating_neg().into()),
                Some(from_start @ 0..FAR) => &last - &from_start.into(),
                _ => &last - &first,
            };
            (first, distance)
        } else {
            let first = position(start, 0, &(size - &one));
            (first.clone(), &first - &position(end, -1, &(size - &one)))
        };
        Self { start: first, len: distance.div_ceil(step.abs()).at_least(&zero), step }
    }
}

fn take(x: &Tensor, spans: &[Span]) -> Result<Tensor> {
    let size = |dim: &Dim| dim.known().ok_or_else(|| error!("a bound is not known")).map(|size| size.max(0) as usize);
    let (mut start, mut shape, mut strides) = (0, Vec::new(), Strides::new());
    for (span, stride) in spans.iter().zip(strides_of(x.shape())) {
        start += size(&span.start)? * stride as usize;
        shape.push(size(&span.len)?);
        strides.push(if size(&span.len)? > 1 { stride * span.step as isize } else { 0 });
    }
    x.strided(start, &shape, &strides)
}

impl Primitive for Slice {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        (1..5).try_for_each(|index| cx.sizes(index).map(drop))?;
        let x = cx.input(0);
        let Some(spans) = Self::spans(&[0, 1, 2, 3, 4].map(|index| cx.optional(index)))? else {
            return one(Type { dims: x.rank().map(|rank| unknown_dims(rank).collect()), ..x.without_value() });
        };
        let elements = moved_elements(&[x], |positions| take(positions[0], &spans));
        one(x.with_dims(spans.into_iter().map(|span| span.len)).with_elements(elements)?)
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        one(take(cx.input(0), &Self::spans(cx.input_types())?.ok_or_else(|| error!("the axes are not known"))?)?)
    }
}

gradients! {
    // The same slice of the positions along each axis says where the elements came from.
    Slice: |_, g| {
        let entry = |index: usize, i: usize| g.x(index).given().map_or(g.none(), |list| list.flat().slice(0, i as i64, i as i64 + 1));
        let axis = |i: usize| entry(3, i).given().map_or(Some(i as i64), Expr::known_int);
        let (x, axes) = (g.x(0), g.x(1).ty().count().size().and_then(|count| (0..count).map(axis).collect::<Option<Vec<_>>>()));
        let Some((rank, axes)) = x.ty().rank().zip(axes) else {
            let positions = x.shape().product().only().count_up().reshape(&[x.shape()]).apply_with(Slice {}, &g.inputs[1..]);
            return one(super::indexing::scatter_back(x.flat(), 0, positions, g.dy())?.reshape(&[x.shape()]));
        };
        let mut dx = g.dy();
        for (i, axis) in axes.into_iter().enumerate() {
            let axis = axis_index(axis, rank)? as i64;
            let (size, zero) = (x.size(axis), g.b.ints(&[0]));
            let take = |starts, ends| size.only().count_up().apply_with(Slice {}, &[starts, ends, zero, entry(4, i)]);
            dx = if entry(4, i).given().is_none_or(|step| step.known_int() == Some(1)) {
                let before = take(zero, entry(1, i).cast(DType::I64)).size(0);
                let is_padded = g.b.ints(&Vec::from_iter((0..rank as i64).map(|own| i64::from(own == axis))));
                let pads = [before, size - before - dx.size(axis)].map(|count| is_padded * count);
                dx.apply_with(super::Pad { mode: super::PadMode::Constant }, &[Expr::concat(g.b, 0, &pads)])
            } else {
                let whole = x.like(0.0).expand(Expr::concat(g.b, 0, &[dx.sizes(0, axis), size, dx.sizes(axis + 1, i64::MAX)]));
                super::indexing::scatter_back(whole, axis, take(entry(1, i), entry(2, i)), dx)?
            };
        }
        [dx]
    };
}
