//! Reductions and scans along axes.

use std::f64::consts::LN_2;

use porcini_tensor::{Shape, broadcast_strides};

use super::prelude::*;
use super::{Merge, Slice};

family!(primitive: [ReduceSum, ReduceMean, ReduceProd, ReduceMax, ReduceMin, ArgMax, CumSum, CumProd, LogCumSumExp]);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fold {
    Sum,
    Mean,
    Product,
    Max,
    Min,
}

#[allow(clippy::eq_op, reason = "a generic number is NaN when it differs from itself")]
pub(super) fn is_nan<N: Number>(x: N) -> bool {
    x != x
}

impl Fold {
    fn identity<N: Number>(self, dtype: DType) -> N {
        match (self, dtype.int_range()) {
            (Self::Sum | Self::Mean, _) => N::ZERO,
            (Self::Product, _) => N::ONE,
            (Self::Max, range) => range.map_or(N::from_float(f64::NEG_INFINITY), |range| N::from_int(*range.start())),
            (Self::Min, range) => range.map_or(N::from_float(f64::INFINITY), |range| N::from_int(*range.end())),
        }
    }

    pub(super) fn combine<N: Number>(self, total: N, x: N) -> N {
        match self {
            Self::Sum | Self::Mean => total.plus(x),
            Self::Product => total.times(x),
            Self::Max if x > total || is_nan(x) => x,
            Self::Min if x < total || is_nan(x) => x,
            Self::Max | Self::Min => total,
        }
    }

    fn infer(self, cx: &Infer, keep_dims: bool) -> Result<Types> {
        let is_ordered = matches!(self, Self::Max | Self::Min);
        cx.require(0, |dtype| dtype.is_number() || (is_ordered && dtype == DType::Bool), "numbers")?;
        let x = cx.input(0);
        let dims: Option<Dims> = match (&x.dims, cx.optional(1), cx.ints(1)?) {
            (None, None, _) if !keep_dims => Some(Dims::new()),
            (None, ..) => None,
            (Some(dims), Some(_), None) if keep_dims => Some(unknown_dims(dims.len()).collect()),
            (Some(dims), Some(_), None) => {
                cx.sizes(1)?.map(|axes| unknown_dims(dims.len().saturating_sub(axes.len())).collect())
            }
            (Some(dims), _, axes) => Some(reduced_dims(dims, &reduced_axes(axes, dims.len())?, keep_dims)),
        };
        let result = Type { dims, ..x.without_value() };
        let whole = x.elements().filter(|_| result.count().is(1) && self == Self::Product);
        one(result.with_elements(whole.map(|elements| vec![Dim::product(&elements)]))?)
    }

    fn eval<N: Number>(self, cx: &Eval) -> Result<Tensors> {
        let x = cx.input(0);
        let axes = reduced_axes(cx.optional(1).map(Tensor::ints).transpose()?, x.rank())?;
        let kept: Shape = (0..x.rank()).map(|axis| if axes.contains(&axis) { 1 } else { x.shape()[axis] }).collect();
        let mut totals = N::zeros(kept.iter().product())?;
        totals.fill(self.identity(x.dtype()));
        for (at, element) in Offsets::new(0, x.shape(), &broadcast_strides(&kept, x.rank())).zip(x.numbers()?) {
            totals[at] = self.combine(totals[at], element);
        }
        if self == Self::Mean {
            let count: usize = axes.iter().map(|&axis| x.shape()[axis]).product();
            totals.iter_mut().for_each(|total| *total = N::from_float(total.to_float() / count as f64));
        }
        cx.result(&totals)
    }
}

/// The axes that a reduction's `axes` operand names: all of them if it is left out, and none if it is empty.
pub fn reduced_axes(axes: Option<Vec<i64>>, rank: usize) -> Result<Shape> {
    axes.map_or_else(|| Ok((0..rank).collect()), |axes| axis_indices(&axes, rank))
}

fn reduced_dims(dims: &[Dim], axes: &[usize], keep_dims: bool) -> Dims {
    let reduce = |(axis, dim): (usize, &Dim)| match axes.contains(&axis) {
        true => keep_dims.then_some(Dim::Known(1)),
        false => Some(dim.clone()),
    };
    dims.iter().enumerate().filter_map(reduce).collect()
}

macro_rules! reductions {
    ($($(#[doc = $doc:literal])+ $name:ident = $fold:expr;)+) => {$(
        op! {
            $(#[doc = $doc])+
            $name(x, axes: optional const_input) -> (y) {
                /// Whether the reduced axes stay, with size one.
                keep_dims: bool = true,
            }
        }

        impl Primitive for $name {
            fn infer(&self, cx: &mut Infer) -> Result<Types> {
                $fold.infer(cx, self.keep_dims)
            }

            fn eval(&self, cx: &Eval) -> Result<Tensors> {
                let fold = $fold;
                with_number!(cx.input(0), fold.eval(cx))
            }
        }
    )+};
}

reductions! {
    /// The sum over `axes`, or over all if that is left out.
    ReduceSum = Fold::Sum;
    /// The mean over `axes`, or over all if that is left out.
    ReduceMean = Fold::Mean;
    /// The product over `axes`, or over all if that is left out.
    ReduceProd = Fold::Product;
    /// The largest element over `axes`, or over all if that is left out. NaN wins.
    ReduceMax = Fold::Max;
    /// The smallest element over `axes`, or over all if that is left out. NaN wins.
    ReduceMin = Fold::Min;
}

op! {
    /// The index of the largest, or else the smallest, element along an axis. NaN wins.
    ArgMax(x) -> (index) {
        /// The axis, which may count from the end.
        axis: i64 = 0,
        /// Whether the axis stays, with size one.
        keep_dims: bool = true,
        /// Whether to find the smallest instead.
        smallest: bool = false,
        /// Whether a tie goes to the last index and not the first.
        last: bool = false,
    }

    /// The running sum along `axis`.
    CumSum(x, axis: const_input) -> (y) {
        /// Whether each sum leaves out its own element.
        exclusive: bool = false,
        /// Whether to sum from the end.
        reverse: bool = false,
    }

    /// The running product along `axis`.
    CumProd(x, axis: const_input) -> (y) {
        /// Whether each product leaves out its own element.
        exclusive: bool = false,
        /// Whether to multiply from the end.
        reverse: bool = false,
    }

    /// The logarithm of the running sum of `e^x` along `axis`.
    LogCumSumExp(x, axis: const_input) -> (y) {}
}

/// The offsets of the elements of each line along an axis.
pub(super) fn lines(shape: &[usize], axis: usize) -> impl Iterator<Item = Vec<usize>> + use<> {
    let (outer, size, inner) = around_axis(shape, axis);
    (0..outer * inner).map(move |line| (0..size).map(|i| (line / inner * size + i) * inner + line % inner).collect())
}

impl ArgMax {
    fn find<N: Number>(&self, cx: &Eval) -> Result<Tensors> {
        let (x, elements) = (cx.input(0), cx.input(0).numbers::<N>()?);
        let beats =
            |new: N, best: N| !is_nan(best) && (is_nan(new) || if self.smallest { new < best } else { new > best });
        let winner = |line: Vec<usize>| {
            let is_better = |new: usize, best: usize| match self.last {
                true => !beats(elements[line[best]], elements[line[new]]),
                false => beats(elements[line[new]], elements[line[best]]),
            };
            (1..line.len()).fold(0, |best, new| if is_better(new, best) { new } else { best }) as i128
        };
        cx.result(&lines(x.shape(), axis_index(self.axis, x.rank())?).map(winner).collect::<Vec<_>>())
    }
}

impl Primitive for ArgMax {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require(0, DType::is_number, "numbers")?;
        let Some(dims) = &cx.input(0).dims else { return one(Type::unranked(DType::I64)) };
        let axis = axis_index(self.axis, dims.len())?;
        ensure!(!dims[axis].is(0), "axis {axis} is empty");
        one(Type::new(DType::I64, reduced_dims(dims, &[axis], self.keep_dims)))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        with_number!(cx.input(0), self.find(cx))
    }
}

/// A fold that keeps each of its steps.
#[derive(Clone, Copy, Default)]
struct Scan {
    exclusive: bool,
    reverse: bool,
}

impl Scan {
    fn infer(cx: &Infer) -> Result<Types> {
        cx.require(0, DType::is_number, "numbers")?;
        if let (Some(axis), Some(rank)) = (cx.size(1)?.known(), cx.input(0).rank()) {
            axis_index(axis, rank)?;
        }
        one(cx.input(0).without_value())
    }

    fn eval<N: Number>(self, cx: &Eval, start: N, combine: impl Fn(N, N) -> N) -> Result<Tensors> {
        let (x, mut elements) = (cx.input(0), cx.input(0).numbers::<N>()?);
        for mut line in lines(x.shape(), axis_index(cx.input(1).item::<i128>()? as i64, x.rank())?) {
            if self.reverse {
                line.reverse();
            }
            line.into_iter().fold(start, |before, at| {
                let after = combine(before, elements[at]);
                elements[at] = if self.exclusive { before } else { after };
                after
            });
        }
        cx.result(&elements)
    }

    fn fold<N: Number>(self, cx: &Eval, fold: Fold) -> Result<Tensors> {
        self.eval(cx, fold.identity::<N>(cx.input(0).dtype()), |total, x| fold.combine(total, x))
    }
}

macro_rules! scans {
    ($($name:ident = $fold:expr),+) => {$(
        impl Primitive for $name {
            fn infer(&self, cx: &mut Infer) -> Result<Types> {
                Scan::infer(cx)
            }

            fn eval(&self, cx: &Eval) -> Result<Tensors> {
                let scan = Scan { exclusive: self.exclusive, reverse: self.reverse };
                with_number!(cx.input(0), scan.fold(cx, $fold))
            }
        }
    )+};
}

scans!(CumSum = Fold::Sum, CumProd = Fold::Product);

impl Primitive for LogCumSumExp {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require(0, DType::is_float, "floats")?;
        Scan::infer(cx)
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        // Equal infinities have no difference.
        let log_add_exp = |a: f64, b: f64| a.max(b) + if a == b { LN_2 } else { (-(a - b).abs()).exp().ln_1p() };
        Scan::default().eval(cx, f64::NEG_INFINITY, log_add_exp)
    }
}

/// A reduction's result, or its cotangent, with the reduced axes there to broadcast along.
fn with_kept_axes<'b>(g: &Backward<'b>, reduced: Expr<'b>, keep_dims: bool) -> Expr<'b> {
    match g.x(1).given() {
        Some(axes) if !keep_dims => reduced.apply_with(super::Unsqueeze {}, &[axes]),
        _ => reduced,
    }
}

/// For each of some factors, the product of the others. `total` adds or multiplies a function of all the factors.
///
/// Zeros are counted rather than divided by. A single other zero stays as a factor, for its own derivative's sake.
pub(super) fn product_of_others<'b>(
    factors: Expr<'b>,
    total: impl Fn(Merge, &dyn Fn(Expr<'b>) -> Expr<'b>) -> Expr<'b>,
) -> Expr<'b> {
    let (zero, one) = (factors.like(0.0), factors.like(1.0));
    let sum_of_others = |part: &dyn Fn(Expr<'b>) -> Expr<'b>| total(Merge::Add, part) - part(factors);
    let zeros = sum_of_others(&|x| x.equal(zero).cast(x.dtype()));
    let other_zero = zeros.equal(one).select(sum_of_others(&|x| x.equal(zero).select(x, zero)), zero);
    let unless_zero = |x: Expr<'b>| x.equal(zero).select(one, x);
    total(Merge::Mul, &unless_zero) / unless_zero(factors) * zeros.equal(zero).select(one, other_zero)
}

gradients! {
    ReduceSum: |op, g| [with_kept_axes(g, g.dy(), op.keep_dims).expand(g.x(0).shape())];
    ReduceMean: |op, g| {
        let (shape, dy) = (g.x(0).shape(), g.dy().widened());
        let count = g.x(1).given().map_or(shape, |axes| shape.gather(0, axes)).product().only();
        [with_kept_axes(g, (dy / count.cast(dy.dtype())).cast(g.y().dtype()), op.keep_dims).expand(shape)]
    };
    ReduceMax | ReduceMin: |op, g| {
        let wins = g.x(0).equal(with_kept_axes(g, g.y(), op.keep_dims)).cast(g.y().dtype());
        [wins * (with_kept_axes(g, g.dy(), op.keep_dims) / wins.apply_with(ReduceSum { keep_dims: true }, &[g.x(1)]))]
    };
    CumSum: |op, g| [g.dy().apply_with(CumSum { reverse: !op.reverse, ..op }, &[g.x(1)])];
    ReduceProd: |op, g| {
        let (x, axes) = (g.x(0).widened(), [g.x(1)]);
        let others = product_of_others(x, |merge, part| match merge {
            Merge::Mul => part(x).apply_with(ReduceProd { keep_dims: true }, &axes),
            _ => part(x).apply_with(ReduceSum { keep_dims: true }, &axes),
        });
        [with_kept_axes(g, g.dy(), op.keep_dims) * others.cast(g.y().dtype())]
    };
    CumProd: |op, g| {
        let (CumProd { exclusive, reverse }, [x, y, dy]) = (op.clone(), [g.x(0), g.y(), g.dy()].map(Expr::widened));
        let [so_far, from_here] = [reverse, !reverse].map(|reverse| move |x| Expr::apply_with(x, CumSum { exclusive, reverse }, &[g.x(1)]));
        // At a zero, as in `product_of_others`.
        let (zero, one, is_zero) = (x.like(0.0), x.like(1.0), x.equal(x.like(0.0)));
        let (zeros, rest) = (so_far(is_zero.cast(x.dtype())), dy * is_zero.select(one, x).apply_with(op, &[g.x(1)]));
        let [with_one, with_two] = [1.0, 2.0].map(|count| zeros.equal(x.like(count)).select(rest, zero));
        let at_zero = from_here(with_one + with_two * so_far(is_zero.select(x, zero))) - x * from_here(with_two);
        [is_zero.select(at_zero, from_here(dy * y) / is_zero.select(one, x)).cast(g.y().dtype())]
    };
    // The sum of `dy * e^(x - y)` from here on. It is taken in logarithms, with `dy` as a difference of positive parts.
    LogCumSumExp: |op, g| {
        let [x, y, dy] = [g.x(0), g.y(), g.dy()].map(Expr::widened);
        let [last, before_first] = [-1, i64::MIN].map(|bound| g.b.ints(&[bound]));
        let flip = |x| Expr::apply_with(x, Slice {}, &[last, before_first, g.x(1).cast(DType::I64).flat(), last]);
        let y = y.equal(y.like(f64::NEG_INFINITY)).select(y.like(0.0), y);
        let sum = |part| (x + flip(flip(Expr::log(part) - y).apply_with(op.clone(), &[g.x(1)]))).exp();
        let margin = dy.abs() * 2.0 + 1e-30;
        [(sum(margin + dy) - sum(margin)).cast(g.y().dtype())]
    };
}
