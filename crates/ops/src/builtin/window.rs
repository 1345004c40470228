//! The geometry of a sliding window, shared by convolution, pooling and their kernels.

use std::ops::Range;

use porcini_tensor::{Shape, Strides, strides_of};

use super::Transpose;
use super::prelude::*;
use crate::choice;

choice! {
    /// How a window's padding is chosen.
    AutoPad {
        /// It is what `pads` says.
        Explicit = "explicit",
        /// It makes the output `ceil(input / stride)` long, with any odd element at the end.
        SameUpper = "same_upper",
        /// The same, with any odd element at the start.
        SameLower = "same_lower",
    }
}

/// A window's settings. An empty list means ones, or no padding.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    /// The step between windows, for each spatial axis.
    pub strides: &'a [usize],
    /// The step between a window's taps, for each spatial axis.
    pub dilations: &'a [usize],
    /// The padding before each spatial axis, then after each.
    pub pads: &'a [usize],
    /// See [`AutoPad`].
    pub auto_pad: AutoPad,
    /// Whether a last window that overhangs the padding counts, provided that it starts before the input ends.
    pub ceil_mode: bool,
    /// Whether tensors are (batch, spatial..., channels) rather than (batch, channels, spatial...).
    pub channels_last: bool,
}

/// A window's geometry along one spatial axis.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each field is the size or step that its name says")]
pub struct WindowAxis<T = Dim> {
    pub input: T,
    pub kernel: T,
    pub stride: usize,
    pub dilation: usize,
    pub pad_before: T,
    pub pad_after: T,
    pub output: T,
}

impl Window<'_> {
    /// Larger steps and pads are refused, which keeps the arithmetic on them from overflowing.
    const MAX_STEP: usize = 1 << 24;

    /// The batch size, the channel count and the spatial sizes of an input.
    pub fn split<'d>(&self, dims: &'d [Dim]) -> Result<(&'d Dim, &'d Dim, &'d [Dim])> {
        match dims {
            [batch, spatial @ .., channels] if self.channels_last && !spatial.is_empty() => {
                Ok((batch, channels, spatial))
            }
            [batch, channels, spatial @ ..] if !spatial.is_empty() => Ok((batch, channels, spatial)),
            _ => bail!("needs a batch, channels and at least one spatial axis, got {dims:?}"),
        }
    }

    /// The geometry along each spatial axis.
    pub fn axes(&self, input: &[Dim], kernel: &[Dim]) -> Result<Vec<WindowAxis>> {
        let rank = input.len();
        ensure!(kernel.len() == rank, "a kernel of {kernel:?} does not fit {rank} spatial axes");
        for (name, list, len, least) in [
            ("strides", self.strides, rank, 1),
            ("dilations", self.dilations, rank, 1),
            ("pads", self.pads, 2 * rank, 0),
        ] {
            ensure!(list.is_empty() || list.len() == len, "`{name}` needs {len} entries, got {list:?}");
            ensure!(list.iter().all(|x| (least..=Self::MAX_STEP).contains(x)), "`{name}` is out of range: {list:?}");
        }
        (0..rank).map(|i| self.axis(i, rank, &input[i], &kernel[i])).collect()
    }

    fn axis(&self, i: usize, rank: usize, input: &Dim, kernel: &Dim) -> Result<WindowAxis> {
        let (zero, one) = (Dim::Known(0), Dim::Known(1));
        ensure!(!kernel.is(0), "the kernel is empty");
        let (stride, dilation) = (*self.strides.get(i).unwrap_or(&1), *self.dilations.get(i).unwrap_or(&1));
        let span = &(&(kernel - &one) * &dilation.into()) + &one;
        let (pad_before, pad_after, output);
        if self.auto_pad == AutoPad::Explicit {
            [pad_before, pad_after] = [i, rank + i].map(|at| Dim::from(*self.pads.get(at).unwrap_or(&0)));
            let started = input + &pad_before;
            let slack = &(&started + &pad_after) - &span;
            output = match self.ceil_mode {
                true => (&slack.div_ceil(stride as i64) + &one).at_most(&started.div_ceil(stride as i64)),
                false => &slack.div_floor(&stride.into()) + &one,
            };
            let fits = input.is(0) || output.known().is_none_or(|output| output > 0);
            ensure!(fits, "a window of {span} does not fit an axis of {input} padded by {pad_before} and {pad_after}");
        } else {
            output = input.div_ceil(stride as i64);
            let total = (&(&(&(&output - &one) * &stride.into()) + &span) - input).at_least(&zero);
            pad_before =
                if self.auto_pad == AutoPad::SameUpper { total.div_floor(&Dim::Known(2)) } else { total.div_ceil(2) };
            pad_after = &total - &pad_before;
        }
        let (input, kernel, output) = (input.clone(), kernel.clone(), output.at_least(&zero));
        Ok(WindowAxis { input, kernel, stride, dilation, pad_before, pad_after, output })
    }

    /// The sizes of a result with this many channels.
    pub(super) fn result(&self, batch: &Dim, channels: &Dim, axes: &[WindowAxis]) -> Dims {
        let mut dims: Dims = std::iter::once(batch).chain(axes.iter().map(|axis| &axis.output)).cloned().collect();
        dims.insert(if self.channels_last { dims.len() } else { 1 }, channels.clone());
        dims
    }

    /// Runs a reference that is written for channels first, whichever layout the node has.
    pub(super) fn eval(
        &self,
        cx: &Eval,
        kernel: &[usize],
        reference: impl FnOnce(&Tensor, &Taps) -> Result<Vec<f64>>,
    ) -> Result<Tensors> {
        let rank = cx.input(0).rank();
        let to_first = Transpose::moving(rank, if self.channels_last { rank - 1 } else { 1 }, 1);
        let (x, shape): (_, Shape) = (cx.input(0).permuted(&to_first.perm)?, to_first.reorder(&cx.shape()?));
        let dims = |sizes: &[usize]| sizes.iter().map(|&size| size.into()).collect::<Dims>();
        let axes = self.axes(&dims(&x.shape()[2..]), &dims(kernel))?;
        let taps = Taps(axes.iter().map(|axis| axis.map(|dim| dim.size().unwrap_or(0))).collect());
        let elements = if shape.contains(&0) { Vec::new() } else { reference(&x, &taps)? };
        one(Tensor::from_numbers(cx.dtype(), &shape, &elements)?.permuted(&to_first.inverse().perm)?)
    }
}

impl<T> WindowAxis<T> {
    /// The same geometry with its sizes in another form.
    pub fn map<U>(&self, mut convert: impl FnMut(&T) -> U) -> WindowAxis<U> {
        let [input, kernel, pad_before, pad_after, output] =
            [&self.input, &self.kernel, &self.pad_before, &self.pad_after, &self.output].map(&mut convert);
        WindowAxis { input, kernel, stride: self.stride, dilation: self.dilation, pad_before, pad_after, output }
    }
}

impl WindowAxis<usize> {
    /// The taps of one window that fall on some positions of the padded axis.
    fn taps_on(&self, output: usize, positions: Range<usize>) -> Range<usize> {
        let before =
            |position: usize| position.saturating_sub(output * self.stride).div_ceil(self.dilation).min(self.kernel);
        before(positions.start)..before(positions.end)
    }
}

/// A window's geometry with every size known.
pub(super) struct Taps(pub(super) Vec<WindowAxis<usize>>);

impl Taps {
    /// The number of elements in one channel of the input, in the kernel, and in one channel of the output.
    pub(super) fn lens(&self) -> (usize, usize, usize) {
        self.0.iter().fold((1, 1, 1), |(i, k, o), axis| (i * axis.input, k * axis.kernel, o * axis.output))
    }

    /// For each output position, the offset in a channel that one tap of the kernel reads, unless that is padding.
    pub(super) fn landings(&self, tap: usize) -> Vec<Option<usize>> {
        let tap_strides = strides_of(&self.0.iter().map(|axis| axis.kernel).collect::<Shape>());
        self.0.iter().zip(tap_strides).fold(vec![Some(0)], |outer, (axis, tap_stride)| {
            let first = tap / tap_stride as usize % axis.kernel * axis.dilation;
            let land = move |outer: Option<usize>, output: usize| {
                let at = (first + output * axis.stride).checked_sub(axis.pad_before).filter(|&at| at < axis.input)?;
                Some(outer? * axis.input + at)
            };
            outer.into_iter().flat_map(|outer| (0..axis.output).map(move |output| land(outer, output))).collect()
        })
    }

    /// The offsets in a channel that one output position reads, in order, and how many taps it has with the padding's.
    pub(super) fn window(&self, mut position: usize) -> (Offsets, usize) {
        let (mut counts, mut steps) = (Shape::from_elem(0, self.0.len()), Strides::from_elem(0, self.0.len()));
        let (mut start, mut pitch, mut padded) = (0, 1, 1);
        for (index, axis) in self.0.iter().enumerate().rev() {
            let (output, end) = (position % axis.output, axis.pad_before + axis.input);
            let inside = axis.taps_on(output, axis.pad_before..end);
            if !inside.is_empty() {
                start += (output * axis.stride + inside.start * axis.dilation - axis.pad_before) * pitch;
            }
            (counts[index], steps[index]) = (inside.len(), (axis.dilation * pitch) as isize);
            padded *= axis.taps_on(output, 0..end + axis.pad_after).len();
            (position, pitch) = (position / axis.output, pitch * axis.input);
        }
        (Offsets::new(start, &counts, &steps), padded)
    }
}
