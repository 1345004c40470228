//! Normalisations and softmax.

use super::prelude::*;

family!(composite: [Softmax, LogSoftmax, LayerNormalization, RMSNormalization, GroupNormalization, BatchNormalization]);

op! {
    /// `e^x`, scaled to sum to one along an axis.
    Softmax(x) -> (y) {
        /// The axis, which may count from the end.
        axis: i64 = -1,
    }

    /// The logarithm of [`Softmax`].
    LogSoftmax(x) -> (y) {
        /// The axis, which may count from the end.
        axis: i64 = -1,
    }

    /// `(x - mean) / sqrt(variance + epsilon) * scale + bias`, with the statistics taken over the last axes.
    LayerNormalization(x, scale: optional, bias: optional) -> (y) {
        /// The first of the normalised axes, which may count from the end.
        axis: i64 = -1,
        /// What keeps the divisor from zero.
        epsilon: f64 = 1e-5,
    }

    /// `x / sqrt(mean(x²) + epsilon) * scale`, with the mean taken over the last axes.
    RMSNormalization(x, scale: optional) -> (y) {
        /// The first of the normalised axes, which may count from the end.
        axis: i64 = -1,
        /// What keeps the divisor from zero.
        epsilon: f64 = 1e-5,
    }

    /// Normalises each group of channels of each sample, then scales and shifts each channel, which is axis 1.
    GroupNormalization(x, scale, bias) -> (y) {
        /// How many groups there are, if not one for each channel.
        groups: Option<usize>,
        /// What keeps the divisor from zero.
        epsilon: f64 = 1e-5,
    }

    /// `(x - mean) / sqrt(variance + epsilon) * scale + bias`, with given statistics for each channel, which is axis 1.
    BatchNormalization(x, scale, bias, mean, variance) -> (y) {
        /// What keeps the divisor from zero.
        epsilon: f64 = 1e-5,
    }
}

/// `x` less its largest element along an axis, so that no exponential overflows.
fn shifted(x: Expr<'_>, axis: i64) -> Expr<'_> {
    let x = x.widened();
    x - x.largest(&[axis])
}

impl Composite for Softmax {
    fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let weights = shifted(args[0], self.axis).exp();
        one((weights / weights.sum(&[self.axis])).cast(args[0].dtype()))
    }
}

impl Composite for LogSoftmax {
    fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let x = shifted(args[0], self.axis);
        // The largest element's term of one is kept apart, since it would swallow the others where they are small.
        let is_largest = x.equal(x.like(0.0));
        let ties = is_largest.cast(x.dtype()).sum(&[self.axis]) - 1.0;
        let rest = is_largest.select(x.like(0.0), x.exp()).sum(&[self.axis]) + ties;
        one((x - rest.apply(super::Log1p {})).cast(args[0].dtype()))
    }
}

/// The axes from `first` on, counted from the end. A negative `first` needs no rank.
pub fn trailing_axes(x: Expr, first: i64) -> Result<Vec<i64>> {
    let rank = if first < 0 { x.ty().rank().unwrap_or(porcini_tensor::MAX_RANK) } else { x.rank()? };
    Ok((axis_index(first, rank)? as i64 - rank as i64..0).collect())
}

/// Divides by the root mean square over some axes, then scales and shifts.
fn normalise<'b>(x: Expr<'b>, axes: &[i64], epsilon: f64, scale: Expr<'b>, bias: Option<Expr<'b>>) -> Expr<'b> {
    let unit = x / ((x * x).mean(axes) + epsilon).sqrt();
    let scaled = scale.given().map_or(unit, |scale| unit * scale.cast(x.dtype()));
    bias.map_or(scaled, |bias| scaled + bias.cast(x.dtype()))
}

impl Composite for LayerNormalization {
    fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let (x, axes) = (args[0].widened(), trailing_axes(args[0], self.axis)?);
        one(normalise(x - x.mean(&axes), &axes, self.epsilon, args[1], args[2].given()).cast(args[0].dtype()))
    }
}

impl Composite for RMSNormalization {
    fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let axes = trailing_axes(args[0], self.axis)?;
        one(normalise(args[0].widened(), &axes, self.epsilon, args[1], None).cast(args[0].dtype()))
    }
}

impl Composite for GroupNormalization {
    /// Only the statistics are reshaped into groups, so that the image may stay in any layout.
    fn expand<'b>(&self, b: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let x = args[0].widened();
        let spatial = Vec::from_iter(2..x.rank()? as i64);
        ensure!(self.groups != Some(0), "needs at least one group");
        let mean = |x: Expr<'b>| {
            let by_channel = x.mean(&spatial);
            let Some(groups) = self.groups else { return by_channel };
            let grouped = by_channel.reshape(&[x.size(0), b.ints(&[groups as i64]), x.size(1) / groups as f64]);
            grouped.mean(&[2]).expand(grouped.shape()).reshape(&[by_channel.shape()])
        };
        let [scale, bias] =
            [1, 2].map(|i| args[i].cast(x.dtype()).unsqueeze(&Vec::from_iter(1..=spatial.len() as i64)));
        let centred = x - mean(x);
        let gain = scale / (mean(centred * centred) + self.epsilon).sqrt();
        one((centred * gain + bias).cast(args[0].dtype()))
    }
}

impl Composite for BatchNormalization {
    /// The statistics combine first, so that constant ones leave a multiply and an add that a convolution can absorb.
    fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let x = args[0].widened();
        let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|i| args[i].cast(x.dtype()));
        let spatial: Vec<i64> = (scale.rank()? as i64..x.rank()? as i64 - 1).collect();
        let gain = scale / (variance + self.epsilon).sqrt();
        one((x * gain.unsqueeze(&spatial) + (bias - mean * gain).unsqueeze(&spatial)).cast(args[0].dtype()))
    }
}

/// The gradients of a norm over the last axes, by its input, its scale and any bias.
fn norm_gradients<'b>(g: &Backward<'b>, axis: i64, epsilon: f64, centres: bool) -> Result<Exprs<'b>> {
    let (x, dy, axes) = (g.x(0).widened(), g.dy().widened(), trailing_axes(g.x(0), axis)?);
    let centred = if centres { x - x.mean(&axes) } else { x };
    let gain = 1.0 / ((centred * centred).mean(&axes) + epsilon).sqrt();
    let (unit, to) = (centred * gain, |gradient: Expr<'b>, i: usize| gradient.sum_to(g.x(i)).cast(g.x(i).dtype()));
    let by_weights = [g.if_needed(1, || to(dy * unit, 1)), g.if_needed(2, || to(dy, 2))];
    let by_unit = g.x(1).given().map_or(dy, |scale| dy * scale.cast(x.dtype()));
    let dx = by_unit - unit * (by_unit * unit).mean(&axes);
    let dx = if centres { dx - by_unit.mean(&axes) } else { dx };
    Ok([to(dx * gain, 0)].into_iter().chain(by_weights).take(g.inputs.len()).collect())
}

/// A softmax is NaN in a row that is masked whole. Where a model replaces those, they must not reach the gradient.
fn without_discarded_nans<'b>(y: Expr<'b>, dy: Expr<'b>) -> Expr<'b> {
    let is_guarded = y.value().is_some_and(|value| {
        y.builder()
            .lend(|graph, _| graph.uses(value).any(|at| *graph[at.node].op == *<super::Where as crate::Op>::NAME))
    });
    if is_guarded { y.is_nan().and(dy.equal(y.like(0.0))).select(y.like(0.0), y) } else { y }
}

gradients! {
    Softmax: |op, g| {
        let y = without_discarded_nans(g.y(), g.dy());
        [y * (g.dy() - (g.dy() * y).sum(&[op.axis]))]
    };
    LogSoftmax: |op, g| [g.dy() - g.y().exp() * g.dy().sum(&[op.axis])];
    LayerNormalization: |op, g| norm_gradients(g, op.axis, op.epsilon, true)?;
    RMSNormalization: |op, g| norm_gradients(g, op.axis, op.epsilon, false)?;
}
