//! Dense layers, activations, statistics and losses.

use super::prelude::*;
use super::{diagonals, elu, neighbour_sums, square};

/// The product of rows by a weight of (outputs, inputs).
pub fn dense<'b>(x: Expr<'b>, weight: Expr<'b>) -> Expr<'b> {
    x.apply_with(MatMul { transpose_a: false, transpose_b: true }, &[weight])
}

/// `x + bias`, where `bias` may be absent.
pub fn biased<'b>(x: Expr<'b>, bias: Expr<'b>) -> Expr<'b> {
    bias.given().map_or(x, |bias| x + bias)
}

/// [`elu`], stretched so that its slope at zero stays one.
pub fn celu(x: Expr<'_>, alpha: f64) -> Expr<'_> {
    elu(x / alpha, 1.0) * alpha
}

/// The `alpha` of the [`elu`] that keeps a layer's variance, and the factor that follows it.
pub const SELU: [f64; 2] = [1.673_263_192_176_818_8, 1.050_701_022_148_132_3];

/// `x * tanh(softplus(x))`.
pub fn mish(x: Expr<'_>) -> Expr<'_> {
    x * x.apply(Softplus {}).tanh()
}

/// `x / (1 + |x|)`.
pub fn softsign(x: Expr<'_>) -> Expr<'_> {
    x / (x.abs() + 1.0)
}

/// `x * sigmoid(alpha * x)`.
pub fn swish(x: Expr<'_>, alpha: f64) -> Expr<'_> {
    if alpha == 1.0 { x.apply(Silu {}) } else { x * (x * alpha).sigmoid() }
}

/// `x` where it is above `threshold`, and elsewhere zero.
pub fn thresholded(x: Expr<'_>, threshold: f64) -> Expr<'_> {
    x.like(threshold).less(x).select(x, x.like(0.0))
}

/// The first half along an axis, times the sigmoid of the second.
pub fn gated_linear(x: Expr<'_>, axis: i64) -> Result<Expr<'_>> {
    let halves = split(x, axis, Expr::absent(x.builder()), 2)?;
    Ok(halves[0] * halves[1].sigmoid())
}

/// Zero within `limit` of zero, and elsewhere `x` moved toward zero by `bias`.
pub fn shrink(x: Expr<'_>, limit: f64, bias: f64) -> Expr<'_> {
    let above = x.like(limit).less(x).select(x - bias, x.like(0.0));
    x.less(x.like(-limit)).select(x + bias, above)
}

/// The mean and the variance over some axes, which stay with size one.
pub fn moments<'b>(x: Expr<'b>, axes: &[i64]) -> [Expr<'b>; 2] {
    let mean = x.mean(axes);
    [mean, square(x - mean).mean(axes)]
}

/// `x / (bias + alpha * s) ^ beta`, where `s` is the sum of the squares of `size` neighbouring channels.
pub fn response_norm(x: Expr<'_>, size: i64, [bias, alpha, beta]: [f64; 3]) -> Result<Expr<'_>> {
    Ok(x / (neighbour_sums(square(x), 1, size)? * alpha + bias).pow(x.like(beta)))
}

/// The `p`-norm, in which `sum` decides what is summed.
pub fn p_norm<'b>(x: Expr<'b>, p: f64, sum: impl FnOnce(Expr<'b>) -> Expr<'b>) -> Result<Expr<'b>> {
    ensure!(p > 0.0, "`p` must be positive, not {p}");
    Ok(match p {
        1.0 => sum(x.abs()),
        2.0 => sum(x * x).sqrt(),
        _ => {
            // The root's slope is infinite at zero, where the norm's is not.
            let total = sum(x.abs().pow(x.like(p)));
            let is_zero = total.equal(x.like(0.0));
            is_zero.select(total, is_zero.select(x.like(1.0), total).pow(x.like(1.0 / p)))
        }
    })
}

/// What a reduction is over.
#[derive(Clone, Copy)]
pub struct Over<'b> {
    /// The axes, or all of them if this is absent.
    pub axes: Expr<'b>,
    /// Whether they stay, with size one.
    pub keep_dims: bool,
}

impl<'b> Over<'b> {
    /// Applies the reduction that `op` makes of `keep_dims`.
    pub fn apply<T: Op>(self, x: Expr<'b>, op: impl Fn(bool) -> T) -> Expr<'b> {
        x.apply_with(op(self.keep_dims), &[self.axes])
    }

    /// The sum.
    pub fn sum(self, x: Expr<'b>) -> Expr<'b> {
        self.apply(x, |keep_dims| ReduceSum { keep_dims })
    }

    /// `log(sum(e^x))`. The largest element is taken out first, if it is finite, so that no exponential overflows.
    pub fn log_sum_exp(self, x: Expr<'b>) -> Expr<'b> {
        let largest = x.apply_with(ReduceMax { keep_dims: true }, &[self.axes]);
        let shift = largest.abs().less(x.like(f64::INFINITY)).select(largest, x.like(0.0));
        self.sum((x - shift).exp()).log() + self.sum(shift)
    }
}

/// The negative log-likelihood of each label, whose classes lie along axis 1, and the weight that each was given. The
/// classes' `weights` may be absent.
pub fn label_losses<'b>([log_probabilities, labels, weights]: [Expr<'b>; 3], ignored: Option<i64>) -> [Expr<'b>; 2] {
    let labels = labels.cast(DType::I64);
    let is_ignored = ignored.map(|label| labels.equal(labels.builder().ints(&[label]).only()));
    let unless_ignored = |x: Expr<'b>| is_ignored.map_or(x, |is_ignored| is_ignored.select(x.like(0.0), x));
    let labels = unless_ignored(labels);
    let picked = log_probabilities.apply_with(GatherElements { axis: 1 }, &[labels.unsqueeze(&[1])]).squeeze(&[1]);
    let weights = weights.given().map_or_else(|| picked.like(1.0).expand(labels.shape()), |all| all.gather(0, labels));
    [-picked * weights, weights].map(unless_ignored)
}

/// Zeros where a `draw` from 0 to 1 is below `ratio`, with the rest scaled to make up for them, and which were kept.
pub fn drop_out<'b>(x: Expr<'b>, ratio: Expr<'b>, draw: Expr<'b>) -> [Expr<'b>; 2] {
    let is_kept = ratio.less_or_equal(draw);
    [is_kept.select(x / (1.0 - ratio), x.like(0.0)), is_kept]
}

/// Matrices with zeros below their diagonal `k`, or else above it.
pub fn triangle<'b>(x: Expr<'b>, k: Expr<'b>, upper: bool) -> Result<Expr<'b>> {
    ensure!(x.ty().rank().is_none_or(|rank| rank >= 2), "needs matrices, got {}", x.ty());
    let is_kept = if upper { k.less_or_equal(diagonals(x)) } else { diagonals(x).less_or_equal(k) };
    Ok(is_kept.select(x, x.builder().constant(Tensor::zeros(x.dtype(), &[])?)))
}

/// Samples `x` at a grid that lists the last axis first, and spans each from -1 to 1.
pub fn sample_grid<'b>(x: Expr<'b>, grid: Expr<'b>, op: Sample, align_corners: bool) -> Expr<'b> {
    let grid = grid.gather(-1, grid.size(-1) - 1.0 - grid.size(-1).count_up()) + 1.0;
    let sizes = x.sizes(2, END).cast(grid.dtype());
    x.apply_with(op, &[if align_corners { grid * 0.5 * (sizes - 1.0) } else { (grid * sizes - 1.0) * 0.5 }])
}
