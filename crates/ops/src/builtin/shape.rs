//! Operators that read shapes, or give the same elements another shape.

use porcini_ir::Symbol;

use super::prelude::*;

family!(primitive: [Shape, Sizes, Identity, Reshape, Squeeze, Unsqueeze, Range], composite: [StopGradient]);

op! {
    /// The shape of `x`, as a list of `i64`.
    Shape(x) -> (shape) {}

    /// Integers computed from the sizes of the operands' axes. Folding turns an exporter's shape arithmetic into this.
    Sizes(sources: optional variadic) -> (y) {
        /// For each operand, the axis whose size is read.
        axes: Vec<usize> = Vec::new(),
        /// The result's elements, in which `?i` is the size read from operand `i`.
        values: Vec<Dim>,
        /// The result's shape.
        shape: Vec<usize>,
        /// The result's element type.
        dtype: DType = DType::I64,
    }

    /// `x` itself.
    Identity(x) -> (y): Reshape {}

    /// `x` itself, through which no gradient flows.
    StopGradient(x) -> (y) {}

    /// The elements of `x` in another shape. One size may be -1, to be worked out from the others.
    Reshape(x, shape: const_input) -> (y): Reshape {
        /// Whether a size of 0 stands for the size of the same axis of `x`.
        zero_copies: bool = false,
    }

    /// `x` without some axes of size one, or without all of them.
    Squeeze(x, axes: optional const_input) -> (y): Reshape {}

    /// `x` with axes of size one at these positions of the result.
    Unsqueeze(x, axes: const_input) -> (y): Reshape {}

    /// The numbers from `start` toward `limit`, which is left out, in steps of `delta`.
    Range(start: const_input, limit: const_input, delta: const_input) -> (y) {}
}

impl Primitive for Shape {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        let dims = cx.input(0).dims.as_ref();
        let rank = dims.map_or(Dim::Unknown, |dims| dims.len().into());
        one(Type::new(DType::I64, [rank]).with_elements(dims.map(|dims| dims.to_vec()))?)
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        cx.result(&cx.input(0).shape().iter().map(|&size| size as i128).collect::<Vec<_>>())
    }
}

impl Sizes {
    /// The node that computes these values, and its operands, if `source` has an operand and an axis for each symbol.
    pub fn reading<T>(
        values: &[Dim],
        shape: &[usize],
        dtype: DType,
        source: impl Fn(&Symbol) -> Option<(T, usize)>,
    ) -> Option<(Self, Vec<T>)> {
        let mut symbols = Vec::new();
        for value in values {
            value.for_each_symbol(&mut |symbol| symbols.extend((!symbols.contains(symbol)).then(|| symbol.clone())));
        }
        let (operands, axes) = symbols.iter().map(source).collect::<Option<_>>()?;
        let local =
            |symbol: &Symbol| Symbol::Fresh(symbols.iter().take_while(|own| *own != symbol).count() as u32).into();
        let values: Vec<Dim> = values.iter().map(|value| value.substitute(&local)).collect();
        (!values.contains(&Dim::Unknown)).then(|| (Self { axes, values, shape: shape.to_vec(), dtype }, operands))
    }

    fn values_given(&self, sizes: &[Dim]) -> Vec<Dim> {
        let read = |symbol: &Symbol| match symbol {
            Symbol::Fresh(i) => sizes.get(*i as usize).cloned().unwrap_or(Dim::Unknown),
            Symbol::Named(_) => Dim::Unknown,
        };
        self.values.iter().map(|value| value.substitute(&read)).collect()
    }
}

impl Primitive for Sizes {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        ensure!(cx.inputs_from(0).count() == self.axes.len(), "needs one axis for each input");
        ensure!(self.dtype.int_range().is_some(), "cannot give {}", self.dtype);
        let len = porcini_tensor::checked_len(self.dtype, &self.shape)?;
        ensure!(len == self.values.len(), "{} values do not fill the shape {:?}", self.values.len(), self.shape);
        let size = |(ty, &axis): (&Type, &usize)| match &ty.dims {
            Some(dims) => dims.get(axis).cloned().ok_or_else(|| error!("{ty} has no axis {axis}")),
            None => Ok(Dim::Unknown),
        };
        let sizes = cx.inputs_from(0).zip(&self.axes).map(size).collect::<Result<Vec<_>>>()?;
        one(Type::fixed(self.dtype, &self.shape).with_elements(Some(self.values_given(&sizes)))?)
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let sizes: Vec<Dim> = cx.inputs_from(0).zip(&self.axes).map(|(x, &axis)| x.shape()[axis].into()).collect();
        let values: Option<Vec<i128>> = self.values_given(&sizes).iter().map(|x| x.known().map(i128::from)).collect();
        cx.result(&values.ok_or_else(|| error!(Input: "{:?} is undefined for the sizes {sizes:?}", self.values))?)
    }
}

/// Implements an operator that keeps the elements, from the method that gives the result's sizes.
macro_rules! reshapes {
    ($($name:ident),+) => {$(
        impl Primitive for $name {
            fn infer(&self, cx: &mut Infer) -> Result<Types> {
                let x = cx.input(0);
                let elements = x.elements().filter(|_| x.value != porcini_ir::Known::Nothing);
                one(Type { dims: self.dims(cx)?, ..x.without_value() }.with_elements(elements)?)
            }

            fn eval(&self, cx: &Eval) -> Result<Tensors> {
                one(cx.input(0).reshaped(&cx.shape()?)?)
            }
        }
    )+};
}

reshapes!(Identity, Reshape, Squeeze, Unsqueeze);

impl Composite for StopGradient {
    fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        one(args[0].apply(Identity {}))
    }
}

impl Identity {
    fn dims(&self, cx: &Infer) -> Result<Option<Dims>> {
        Ok(cx.input(0).dims.clone())
    }
}

impl Reshape {
    fn dims(&self, cx: &Infer) -> Result<Option<Dims>> {
        let (x, Some(target)) = (cx.input(0), cx.sizes(1)?) else { return Ok(None) };
        let mismatch = || error!("cannot reshape {x} to {target:?}");
        let mut dims = Dims::new();
        for (axis, size) in target.iter().enumerate() {
            dims.push(match (size.known(), &x.dims) {
                (Some(0), Some(own)) if self.zero_copies => own.get(axis).ok_or_else(mismatch)?.clone(),
                (Some(0), None) if self.zero_copies => Dim::Unknown,
                (Some(..=-2), _) => return Err(mismatch()),
                // A symbolic size that could be negative could be the -1.
                (None, _) if size.bounds().0 < 0 => Dim::Unknown,
                _ => size.clone(),
            });
        }
        let Some(open) = dims.iter().position(|dim| dim.is(-1)) else {
            let (have, want) = (x.count(), Dim::product(&dims));
            let overflows = want == Dim::Unknown && dims.iter().all(|dim| dim.known().is_some());
            return if overflows || have.equals(&want) == Some(false) { Err(mismatch()) } else { Ok(Some(dims)) };
        };
        dims.remove(open);
        let rest = match &x.dims {
            _ if dims.iter().any(|dim| dim.is(-1) || dim.is(0)) => return Err(mismatch()),
            Some(own) => quotient(own, &dims).ok_or_else(mismatch)?,
            None => Dim::Unknown,
        };
        dims.insert(open, rest);
        Ok(Some(dims))
    }
}

/// The product of some sizes over that of others, or `None` if it is plainly no integer.
fn quotient(above: &[Dim], below: &[Dim]) -> Option<Dim> {
    // Sizes that appear on both sides cancel first, since a sum cannot be divided out of an expanded product.
    let (mut above, mut divisor) = (Dims::from(above), Dim::Known(1));
    for dim in below {
        match above.iter().position(|own| own == dim && *own != Dim::Unknown) {
            Some(at) => drop(above.remove(at)),
            None => divisor = &divisor * dim,
        }
    }
    let count = Dim::product(&above);
    let is_symbolic = count.known().is_none() || divisor.known().is_none();
    count.div_exact(&divisor).or_else(|| is_symbolic.then(|| count.div_floor(&divisor)))
}

impl Squeeze {
    fn dims(&self, cx: &Infer) -> Result<Option<Dims>> {
        let (x, axes) = (cx.input(0), cx.ints(1)?);
        let Some(dims) = &x.dims else { return Ok(None) };
        let dropped = match (axes, cx.sizes(1)?) {
            (Some(axes), _) => axis_indices(&axes, dims.len())?,
            (None, Some(axes)) => return Ok(Some(unknown_dims(dims.len().saturating_sub(axes.len())).collect())),
            (None, None) if cx.optional(1).is_none() && dims.iter().all(|dim| dim.equals(&Dim::Known(1)).is_some()) => {
                (0..dims.len()).filter(|&axis| dims[axis].is(1)).collect()
            }
            (None, None) => return Ok(None),
        };
        for &axis in &dropped {
            ensure!(unify(&dims[axis], &Dim::Known(1)).is_some(), "axis {axis} of {x} does not have size 1");
        }
        Ok(Some((0..dims.len()).filter(|axis| !dropped.contains(axis)).map(|axis| dims[axis].clone()).collect()))
    }
}

impl Unsqueeze {
    fn dims(&self, cx: &Infer) -> Result<Option<Dims>> {
        let (Some(dims), Some(sizes)) = (&cx.input(0).dims, cx.sizes(1)?) else { return Ok(None) };
        let rank = dims.len() + sizes.len();
        let Some(axes) = cx.ints(1)? else { return Ok(Some(unknown_dims(rank).collect())) };
        let (added, mut kept) = (axis_indices(&axes, rank)?, dims.iter().cloned());
        Ok((0..rank).map(|axis| if added.contains(&axis) { Some(Dim::Known(1)) } else { kept.next() }).collect())
    }
}

impl Primitive for Range {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require(0, DType::is_number, "numbers")?;
        cx.require_same_dtype(0..3)?;
        for i in 0..3 {
            let ty = cx.input(i);
            ensure!(unify(&ty.count(), &Dim::Known(1)).is_some(), "`{}` must be one number, but is {ty}", cx.name(i));
        }
        let floats = [0, 1, 2].map(|i| cx.input(i).as_constant().and_then(|x| x.item::<f64>().ok()));
        ensure!(floats[2] != Some(0.0), Input: "`delta` is zero");
        let len = match ([0, 1, 2].map(|i| cx.input(i).elements().and_then(|mut only| only.pop())), floats) {
            ([Some(start), Some(limit), Some(delta)], _) if delta.known().is_some() => {
                -&(&start - &limit).div_floor(&delta)
            }
            (_, [Some(start), Some(limit), Some(delta)]) => Dim::Known(((limit - start) / delta).ceil() as i64),
            _ => Dim::Unknown,
        };
        one(cx.input(0).with_dims([len.at_least(&Dim::Known(0))]))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        fn count<N: Number>(cx: &Eval) -> Result<Tensors> {
            let (start, delta, mut numbers) =
                (cx.input(0).item::<N>()?, cx.input(2).item()?, N::zeros(cx.shape()?[0])?);
            numbers.iter_mut().zip(0..).for_each(|(number, i)| *number = start.plus(N::from_int(i).times(delta)));
            cx.result(&numbers)
        }
        with_number!(cx.input(0), count(cx))
    }
}

gradients! {
    Identity | Reshape | Squeeze | Unsqueeze: |_, g| [g.dy().shaped_like(g.x(0))];
    StopGradient: |_, g| [g.none()];
    Range: |_, g| {
        let steps = g.y().size(0).only().count_up().cast(g.y().dtype());
        [g.dy().sum(&[0]).shaped_like(g.x(0)), g.none(), (g.dy() * steps).sum(&[0]).shaped_like(g.x(2))]
    };
}
