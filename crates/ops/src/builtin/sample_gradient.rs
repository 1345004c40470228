//! The gradients of sampling, by way of formulas that gather each result's taps and weigh them.

use super::prelude::*;
use super::{Border, Filter, Pad, PadMode, ReduceMax, RoiMode, RoiPool, Sample, Transpose};

/// Some elements along one axis or several, and their weights. The last axis lists those that make one result.
#[derive(Clone, Copy)]
struct Taps<'b> {
    offsets: Expr<'b>,
    weights: Expr<'b>,
    counts: Expr<'b>,
}

impl<'b> Taps<'b> {
    /// One tap for each result, at the start of its image.
    fn in_images(images: Expr<'b>, x: Expr<'b>) -> Self {
        let offsets = images.unsqueeze(&[-1]);
        Self { offsets, weights: x.like(1.0).unsqueeze(&[0]), counts: x.builder().ints(&[1]).cast(DType::Bool) }
    }

    /// The taps over one more axis, of `size` elements.
    fn cross(self, inner: Self, size: Expr<'b>) -> Self {
        let (outer, own) = (|x: Expr<'b>| x.unsqueeze(&[-1]), |x: Expr<'b>| x.unsqueeze(&[-2]));
        let offsets = outer(self.offsets) * size + own(inner.offsets);
        let merged = |x: Expr<'b>| {
            x.expand(offsets.shape()).reshape(&[offsets.sizes(0, -2), offsets.sizes(-2, i64::MAX).product()])
        };
        let (weights, counts) = (outer(self.weights) * own(inner.weights), outer(self.counts).and(own(inner.counts)));
        Self { offsets: merged(offsets), weights: merged(weights), counts: merged(counts) }
    }

    fn map(self, change: impl Fn(Expr<'b>) -> Expr<'b>) -> Self {
        Self { offsets: change(self.offsets), weights: change(self.weights), counts: change(self.counts) }
    }

    /// Each tap's weighted channels, along a new last axis. One that does not count gives zeros.
    fn terms(self, x: Expr<'b>) -> Result<Expr<'b>> {
        let (b, pixels) = (x.builder(), x.apply(Transpose::moving(x.rank()?, 1, x.rank()? - 1)));
        let rows = pixels.reshape(&[pixels.sizes(0, -1).product(), x.size(1)]);
        let rows = rows.apply_with(Pad { mode: PadMode::Constant }, &[b.ints(&[0, 0, 1, 0])]);
        Ok(rows.gather(0, self.counts.select(self.offsets, self.offsets.like(-1.0))) * self.weights.unsqueeze(&[-1]))
    }
}

impl Sample {
    /// `positions` has a last axis of size one.
    fn taps_at<'b>(&self, positions: Expr<'b>, size: Expr<'b>) -> Taps<'b> {
        let list = |numbers: &[i64]| positions.builder().ints(numbers);
        let (below, steps) = match self.filter {
            Filter::Nearest => (positions.round(), &[0][..]),
            Filter::Linear => (positions.floor(), &[0, 1][..]),
            Filter::Cubic => (positions.floor(), &[-1, 0, 1, 2][..]),
        };
        // The side that a tap is on gives its distance a sign, so that a whole position has the slope of what follows.
        let sides = list(&Vec::from_iter(steps.iter().map(|&step| if step > 0 { -1 } else { 1 }))).cast(below.dtype());
        let distance = (positions - below - list(steps).cast(below.dtype())) * sides;
        let weights = match self.filter {
            Filter::Nearest => below.zeros() + 1.0,
            Filter::Linear => 1.0 - distance,
            Filter::Cubic => distance.less_or_equal(below.like(1.0)).select(
                (distance * 1.25 - 2.25) * distance * distance + 1.0,
                (distance - 1.0) * (distance - 2.0) * (distance - 2.0) * -0.75,
            ),
        };
        let indices = below.min(below.like(1e12)).max(below.like(-1e12)).cast(DType::I64) + list(steps);
        let (zero, around) = (size.like(0.0), |period: Expr<'b>| indices % period.max(size.like(1.0)));
        let offsets = match self.border {
            Border::Zeros => indices,
            Border::Edge => indices.max(zero).min(size - 1.0),
            Border::Reflect => size - 1.0 - (around(size * 2.0 - 2.0) - (size - 1.0)).abs(),
            Border::Symmetric => around(size * 2.0).min(size * 2.0 - 1.0 - around(size * 2.0)),
        };
        Taps { offsets, weights, counts: zero.less_or_equal(offsets).and(offsets.less(size)) }
    }

    fn formula<'b>(&self, x: Expr<'b>, positions: Expr<'b>) -> Result<Expr<'b>> {
        let points = positions.reshape(&[x.size(0), positions.sizes(1, -1).product(), positions.size(-1)]);
        let along = |taps: Taps<'b>, axis: i64| {
            let size = x.size(axis + 2).only();
            let own = self.taps_at(points.slice(2, axis, axis + 1), size);
            taps.cross(Taps { weights: own.weights.cast(x.dtype()), ..own }, size)
        };
        let taps =
            (0..x.rank()? as i64 - 2).fold(Taps::in_images(x.size(0).only().count_up().unsqueeze(&[1]), x), along);
        Ok(taps
            .terms(x)?
            .sum(&[2])
            .squeeze(&[2])
            .transpose([0, 2, 1])
            .reshape(&[x.sizes(0, 2), positions.sizes(1, -1)]))
    }
}

impl RoiPool {
    /// The taps of each region and bin along one side. Each has as many as the one that needs most.
    fn taps_along<'b>(&self, start: Expr<'b>, extent: Expr<'b>, bins: usize, size: Expr<'b>) -> Taps<'b> {
        let (dtype, zero, one, end) = (start.dtype(), start.like(0.0), start.like(1.0), size.cast(start.dtype()));
        let (edge, count_up) =
            (|bin| start + bin * extent / bins as f64, |to: Expr<'b>| to.cast(DType::I64).count_up().cast(dtype));
        let most = |counts: Expr<'b>| {
            Expr::concat(size.builder(), 0, &[counts.flat(), one.flat()]).apply(ReduceMax { keep_dims: false })
        };
        let bin = count_up(start.like(bins as f64)).unsqueeze(&[1]);
        if self.mode == RoiMode::Largest {
            let (first, last) = (edge(bin).floor().max(zero), edge(bin + 1.0).ceil().min(end));
            let places = first + count_up(most(last - first));
            return Taps { offsets: places.cast(DType::I64), weights: places.zeros() + 1.0, counts: places.less(last) };
        }
        let (samples, numbers) = match self.samples {
            0 => ((extent / bins as f64).ceil(), count_up(most((extent / bins as f64).ceil()))),
            fixed => (start.like(fixed as f64), count_up(start.like(fixed as f64))),
        };
        let positions = edge(bin + (numbers + 0.5) / samples.max(one));
        let share = if self.mode == RoiMode::Mean { 1.0 / samples.max(one) } else { one };
        let share = start.like(-1.0).less_or_equal(positions).and(positions.less_or_equal(end)).select(share, zero);
        let sampler = Sample { filter: Filter::Linear, border: Border::Edge };
        let taps = sampler.taps_at(positions.min(end - 1.0).max(zero).unsqueeze(&[-1]), size);
        let (weights, counts) =
            (taps.weights * share.unsqueeze(&[-1]), taps.counts.and(numbers.less(samples).unsqueeze(&[-1])));
        Taps { weights, counts, ..taps }.map(|x| x.reshape(&[x.sizes(0, 2), x.sizes(2, 4).product()]))
    }

    fn formula<'b>(&self, x: Expr<'b>, regions: Expr<'b>, images: Expr<'b>) -> Result<Expr<'b>> {
        let column = |index: i64| regions.slice(1, index, index + 1).unsqueeze(&[2]);
        let along = |taps: Taps<'b>, axis: i64| {
            let size = x.size(2 + axis).only();
            let own = self.taps_along(column(1 - axis), column(3 - axis), self.bins[axis as usize], size);
            taps.cross(Taps { weights: own.weights.cast(x.dtype()), ..own }.map(|x| x.unsqueeze(&[2 - axis])), size)
        };
        let taps = (0..2).fold(Taps::in_images((images.cast(DType::I64) % x.size(0)).unsqueeze(&[1, 2]), x), along);
        // Where no tap counts, the largest is a constant, if not the zero that the operator gives.
        let pooled = match self.mode {
            RoiMode::Mean => taps.terms(x)?.sum(&[3]),
            _ => taps.counts.unsqueeze(&[4]).select(taps.terms(x)?, x.like(f64::NEG_INFINITY)).largest(&[3]),
        };
        Ok(pooled.squeeze(&[3]).transpose([0, 3, 1, 2]))
    }
}

gradients! {
    Sample: |op, g| g.through(|args| Ok(op.formula(args[0].widened(), args[1].widened())?.cast(args[0].dtype())))?;
    RoiPool: |op, g| g.through(|args| Ok(op.formula(args[0].widened(), args[1].widened(), args[2])?.cast(args[0].dtype())))?;
}
