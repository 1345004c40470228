//! Operators that write elements where their twins in `indexing` would read them.

use super::prelude::*;
use super::reduce::{Fold, product_of_others};
use super::{GatherElements, GatherND};
use crate::choice;

family!(primitive: [ScatterElements, ScatterND]);

choice! {
    /// How updates meet the element that is already at their place.
    Merge {
        /// The last one replaces it.
        Replace = "none",
        /// The sum of it and them.
        Add = "add",
        /// The product.
        Mul = "mul",
        /// The largest.
        Max = "max",
        /// The smallest.
        Min = "min",
        /// The mean, which integers round down.
        Mean = "mean",
    }
}

op! {
    /// `x` with `updates` at the places that [`GatherElements`] would read.
    ScatterElements(x, indices, updates) -> (y) {
        /// The axis, which may count from the end.
        axis: i64 = 0,
        /// See [`Merge`].
        merge: Merge = Merge::Replace,
    }

    /// `x` with `updates` at the places that [`GatherND`] would read.
    ScatterND(x, indices, updates) -> (y) {
        /// See [`Merge`].
        merge: Merge = Merge::Replace,
    }
}

impl Merge {
    /// Checks that the updates have the sizes that the indices call for.
    fn infer(self, cx: &Infer, addressed: Option<&Dims>) -> Result<Types> {
        cx.require_same_dtype([0, 2])?;
        cx.require(0, |dtype| dtype.is_plain() || self == Self::Replace, "numbers")?;
        let updates = cx.input(2);
        if let (Some(addressed), Some(given)) = (addressed, &updates.dims) {
            let fits =
                addressed.len() == given.len() && addressed.iter().zip(given).all(|(a, b)| unify(a, b).is_some());
            ensure!(fits, "the indices call for updates of shape {addressed:?}, got {updates}");
        }
        one(cx.input(0).without_value())
    }

    /// Each update is `run` elements long, and goes to its entry of `offsets`.
    fn eval(self, cx: &Eval, offsets: &[usize], run: usize) -> Result<Tensors> {
        let fold = match self {
            Self::Replace => return replace(cx, offsets, run),
            Self::Add => Fold::Sum,
            Self::Mul => Fold::Product,
            Self::Max => Fold::Max,
            Self::Min => Fold::Min,
            Self::Mean => Fold::Mean,
        };
        with_number!(cx.input(0), combine(cx, fold, offsets, run))
    }
}

/// Writes the result front to back, so that it serves every element type.
fn replace(cx: &Eval, offsets: &[usize], run: usize) -> Result<Tensors> {
    let (x, updates, mut writer) = (cx.input(0), cx.input(2), cx.writer()?);
    let mut order: Vec<(usize, usize)> = offsets.iter().copied().zip(0..).collect();
    order.sort_unstable();
    let mut written = 0;
    for rivals in order.chunk_by(|a, b| a.0 == b.0) {
        let (offset, update) = rivals[rivals.len() - 1];
        writer.push(x, written, offset - written);
        writer.push(updates, update * run, run);
        written = offset + run;
    }
    writer.push(x, written, x.len() - written);
    one(writer.finish())
}

fn combine<N: Number>(cx: &Eval, fold: Fold, offsets: &[usize], run: usize) -> Result<Tensors> {
    let places = || offsets.iter().flat_map(|&offset| offset..offset + run);
    let mut totals = cx.input(0).numbers::<N>()?;
    places().zip(cx.input(2).numbers()?).for_each(|(at, update)| totals[at] = fold.combine(totals[at], update));
    if fold == Fold::Mean {
        let mut updates = i128::zeros(totals.len())?;
        places().for_each(|at| updates[at] += 1);
        for (total, updates) in totals.iter_mut().zip(updates) {
            *total = match cx.input(0).dtype().is_float() {
                true => N::from_float(total.to_float() / (updates + 1) as f64),
                false => N::from_int(total.to_int().div_euclid(updates + 1)),
            };
        }
    }
    cx.result(&totals)
}

impl Primitive for ScatterElements {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        GatherElements { axis: self.axis }.check(cx)?;
        self.merge.infer(cx, cx.input(1).dims.as_ref())
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        self.merge.eval(cx, &GatherElements { axis: self.axis }.offsets(cx.input(0), cx.input(1))?, 1)
    }
}

impl Primitive for ScatterND {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        self.merge.infer(cx, GatherND { batch_dims: 0 }.dims(cx)?.as_ref())
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let (offsets, run) = GatherND { batch_dims: 0 }.offsets(cx.input(0), cx.input(1))?;
        self.merge.eval(cx, &offsets, run)
    }
}

impl Merge {
    /// `write` scatters at the node's indices, and `read` gathers there.
    fn gradients<'b>(
        self,
        g: &Backward<'b>,
        write: impl Fn(Self, Expr<'b>, Expr<'b>) -> Expr<'b>,
        read: impl Fn(Expr<'b>) -> Expr<'b>,
    ) -> [Expr<'b>; 3] {
        let ([x, updates, y, dy], zero) =
            ([g.x(0), g.x(2), g.y(), g.dy()].map(Expr::widened), g.y().widened().like(0.0));
        let shared = |own: Expr<'b>, others: Expr<'b>| {
            let share = dy / write(Self::Add, own, others);
            [share * own, read(share) * others]
        };
        let [dx, by_updates] = match self {
            Self::Add => [dy, read(dy)],
            Self::Replace => {
                let numbers = updates.shape().product().only().count_up().shaped_like(updates);
                let is_last = read(write(self, numbers.like(0.0).expand(x.shape()), numbers)).equal(numbers);
                [write(self, dy, updates.zeros()), is_last.select(read(dy), zero)]
            }
            Self::Mean => shared(x.zeros() + 1.0, updates.zeros() + 1.0),
            Self::Max | Self::Min => shared(x.equal(y).cast(y.dtype()), updates.equal(read(y)).cast(y.dtype())),
            Self::Mul => {
                let total = |merge, part: &dyn Fn(Expr<'b>) -> Expr<'b>| write(merge, part(x), part(updates));
                [
                    dy * product_of_others(x, total),
                    read(dy) * product_of_others(updates, |merge, part| read(total(merge, part))),
                ]
            }
        };
        [dx.cast(g.y().dtype()), g.none(), by_updates.cast(g.y().dtype())]
    }
}

gradients! {
    ScatterElements: |ScatterElements { axis, merge }, g| {
        let write = |merge, x, updates| Expr::apply_with(x, ScatterElements { axis, merge }, &[g.x(1), updates]);
        merge.gradients(g, write, |x| x.apply_with(GatherElements { axis }, &[g.x(1)]))
    };
    ScatterND: |op, g| {
        let write = |merge, x, updates| Expr::apply_with(x, ScatterND { merge }, &[g.x(1), updates]);
        op.merge.gradients(g, write, |x| x.apply_with(GatherND { batch_dims: 0 }, &[g.x(1)]))
    };
}
