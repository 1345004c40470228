//! The transposed convolution, as an ordinary one with no multiplications by inserted zeros.

use super::prelude::*;
use super::{AutoPad, Conv, ConvWeightGradient, Pad, PadMode, Slice, Transpose};

family!(composite: [ConvTranspose]);

op! {
    /// The gradient of a [`Conv`] by its input. `weight` is (inputs, outputs / groups, kernel...).
    ConvTranspose(x, weight, bias: optional) -> (y) {
        /// The step in the output for each step in the input, along each spatial axis.
        strides: Vec<usize>,
        /// The step between taps.
        dilations: Vec<usize>,
        /// How much is cut from the start of each spatial axis, then from the end of each. Less than zero extends it.
        crops: Vec<i64>,
        /// How many separate groups the channels form.
        groups: usize = 1,
    }
}

/// Each spatial axis of a convolution's result, with each of `strides` phases, to be interleaved.
struct Axis {
    stride: i64,
    /// The kernel's length once dilated.
    span: i64,
    /// The taps that each phase has.
    taps: i64,
}

impl ConvTranspose {
    /// Filter (group, phase..., output) has the taps `phase + stride * j` of the dilated kernel, last first.
    fn filters<'b>(&self, weight: Expr<'b>, shape: &[i64], axes: &[Axis]) -> Expr<'b> {
        let (b, rank, groups) = (weight.builder(), axes.len(), self.groups as i64);
        let zeros_after = |x: Expr<'b>, after: Vec<i64>| match after.iter().all(|&count| count == 0) {
            true => x,
            false => x.apply_with(Pad { mode: PadMode::Constant }, &[b.ints(&[vec![0; after.len()], after].concat())]),
        };
        let with_channels = |channels: [i64; 2], spatial: &mut dyn Iterator<Item = i64>| {
            Vec::from_iter(channels.into_iter().chain(spatial))
        };
        let (channels, kernel) =
            ([shape[0], shape[1]], || shape[2..].iter().zip(&self.dilations).map(|(&k, &d)| (k, d as i64)));

        let spaced = weight.reshape(&[b.ints(&with_channels(channels, &mut kernel().flat_map(|(k, _)| [k, 1])))]);
        let spaced = zeros_after(spaced, with_channels([0, 0], &mut kernel().flat_map(|(_, d)| [0, d - 1])));
        let dilated = spaced.reshape(&[b.ints(&with_channels(channels, &mut kernel().map(|(k, d)| k * d)))]);
        let missing = &mut kernel().zip(axes).map(|((k, d), axis)| axis.taps * axis.stride - k * d);
        let whole = zeros_after(dilated, with_channels([0, 0], missing));

        let split = [groups, shape[0] / groups, shape[1]]
            .into_iter()
            .chain(axes.iter().flat_map(|axis| [axis.taps, axis.stride]));
        let (tap_axes, phase_axes) = ((0..rank).map(|i| 3 + 2 * i), (0..rank).map(|i| 4 + 2 * i));
        let [last, before_first, back] = [-1, i64::MIN, -1].map(|bound| b.ints(&vec![bound; rank]));
        let listed = b.ints(&tap_axes.clone().map(|axis| axis as i64).collect::<Vec<_>>());
        let flipped =
            whole.reshape(&[b.ints(&Vec::from_iter(split))]).apply_with(Slice {}, &[last, before_first, listed, back]);
        let ordered = flipped.transpose([0].into_iter().chain(phase_axes).chain([2, 1]).chain(tap_axes));
        let count = groups * shape[1] * axes.iter().map(|axis| axis.stride).product::<i64>();
        ordered.reshape(&[b.ints(&with_channels([count, shape[0] / groups], &mut axes.iter().map(|axis| axis.taps)))])
    }

    fn axes(&self, shape: &[i64]) -> Result<Vec<Axis>> {
        let rank = shape.len().saturating_sub(2);
        let fits = rank > 0 && [self.strides.len(), self.dilations.len(), self.crops.len()] == [rank, rank, 2 * rank];
        ensure!(fits, "the strides, dilations and pads do not fit a weight of {shape:?}");
        let in_range = self.strides.iter().chain(&self.dilations).all(|step| (1..1 << 12).contains(step));
        ensure!(
            in_range && self.crops.iter().all(|crop| crop.unsigned_abs() < 1 << 24),
            "a stride, dilation or pad is out of range"
        );
        ensure!(self.strides.iter().try_fold(1i32, |phases, &stride| phases.checked_mul(stride as i32)).is_some(), Limit: "the strides are too large");
        ensure!(
            self.groups > 0 && shape[0] % self.groups as i64 == 0,
            "{} channels do not form {} groups",
            shape[0],
            self.groups
        );
        let axis = |((&kernel, &stride), &dilation): ((&i64, &usize), &usize)| {
            let (stride, span) = (stride as i64, (kernel - 1) * dilation as i64 + 1);
            Axis { stride, span, taps: (span + stride - 1) / stride }
        };
        Ok(shape[2..].iter().zip(&self.strides).zip(&self.dilations).map(axis).collect())
    }
}

impl Composite for ConvTranspose {
    fn expand<'b>(&self, b: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let (x, weight) = (args[0], args[1]);
        let shape = weight
            .ty()
            .shape()
            .ok_or_else(|| error!(Unsupported: "the weight's shape must be known, but is {}", weight.ty()))?;
        let shape: Vec<i64> = shape.into_iter().map(|size| size as i64).collect();
        let axes = self.axes(&shape)?;
        let (rank, groups, outputs) = (axes.len(), self.groups as i64, shape[1]);
        let strides: Vec<i64> = axes.iter().map(|axis| axis.stride).collect();
        let (before, after) = self.crops.split_at(rank);

        // Whole steps of the input are added where the result is extended, and left out where it is cut.
        let skipped = |(axis, crop): (&Axis, &i64)| crop.div_euclid(axis.stride).min(axis.taps - 1);
        let unused: Vec<i64> =
            axes.iter().zip(after).map(|(axis, crop)| crop + axis.taps * axis.stride - axis.span).collect();
        let skips: Vec<i64> = axes.iter().zip(before).chain(axes.iter().zip(&unused)).map(skipped).collect();
        let pads = skips.iter().zip(axes.iter().cycle()).map(|(skip, axis)| (axis.taps - 1 - skip) as usize).collect();
        let conv = Conv {
            strides: Vec::new(),
            dilations: Vec::new(),
            pads,
            auto_pad: AutoPad::Explicit,
            groups: self.groups,
            channels_last: true,
        };
        let bias = args[2].given().map_or(args[2], |bias| {
            let repeated =
                bias.reshape(&[b.ints(&[groups, 1, outputs])]).expand(b.ints(&[strides.iter().product(), 1]));
            repeated.reshape(&[b.ints(&[-1])])
        });
        let to_first = Transpose::moving(rank + 2, rank + 1, 1);
        let phases = x.apply(to_first.inverse()).apply_with(conv, &[self.filters(weight, &shape, &axes), bias]);

        let (batch, steps) = (phases.size(0), phases.sizes(1, -1));
        let split = phases.reshape(&[batch, steps, b.ints(&[&[groups], &strides[..], &[outputs]].concat())]);
        let spatial = (1..=rank).flat_map(|axis| [axis, rank + 1 + axis]);
        let woven = split.transpose([0].into_iter().chain(spatial).chain([rank + 1, 2 * rank + 2]));
        let whole = woven.reshape(&[batch, steps * b.ints(&strides), b.ints(&[groups * outputs])]);
        let rest =
            |crops: &[i64], skips: &[i64]| b.ints(&Vec::from_iter((0..rank).map(|i| crops[i] - skips[i] * strides[i])));
        let (starts, ends) = (rest(before, &skips[..rank]), whole.sizes(1, -1) - rest(&unused, &skips[rank..]));
        one(whole
            .apply_with(Slice {}, &[starts, ends.relu(), b.ints(&Vec::from_iter(1..=rank as i64))])
            .apply(to_first))
    }
}

gradients! {
    ConvTranspose: |ConvTranspose { strides, dilations, crops, groups }, g| {
        let (kernel, auto_pad, channels_last) = (super::window_gradient::kernel_of(g.x(1))?, AutoPad::Explicit, false);
        let (rank, pads) = (kernel.len(), Vec::from_iter(crops.iter().map(|&crop| crop.max(0) as usize)));
        let extended = Vec::from_iter(crops.chunks(rank).flat_map(|side| [0, 0].iter().chain(side)).map(|&crop| crop.min(0)));
        let dy = if crops.iter().any(|&crop| crop < 0) { g.dy().apply_with(Pad { mode: PadMode::Constant }, &[g.b.ints(&extended)]) } else { g.dy() };
        let by_input = Conv { strides, dilations, pads, auto_pad, groups, channels_last };
        let Conv { strides, dilations, pads, .. } = by_input.clone();
        let by_weight = ConvWeightGradient { strides, dilations, pads, auto_pad, channels_last, kernel, groups };
        let dw = g.if_needed(1, || dy.apply_with(by_weight, &[g.x(0)]).transpose([rank + 1, rank].into_iter().chain(0..rank)));
        let db = g.if_needed(2, || g.dy().sum(&Vec::from_iter([0].into_iter().chain(2..rank as i64 + 2))).shaped_like(g.x(2)));
        [g.if_needed(0, || dy.apply_with(by_input, &[g.x(1)])), dw, db]
    };
}
