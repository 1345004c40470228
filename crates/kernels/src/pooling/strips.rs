//! Pooling for so few channels that the lanes run along the line instead.
//!
//! The input's lines under a window are folded into one strip, that is folded along itself at every pixel, and the
//! pixels that are wanted are picked. Each stage takes several lines, since reading at an offset what has only just
//! been written stalls.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::{Pooler, Pooling};
use crate::fold::{Fold, Max, Sum};
use crate::isa::dispatch;
use crate::layout::pieces;
use crate::simd::*;
use crate::window::Line;
use crate::{Context, Window};

const MAX_CHANNELS: usize = 3;
/// A longer stride would leave too many pixels unpicked.
const MAX_STRIDE: usize = 4;
/// The most floats of a strip that its windows start in, and that one window spans.
const HALF_STRIP: usize = 256;
/// What whole vectors may overshoot a strip by.
const SPARE: usize = 2 * MAX_LANES;
const LINES: usize = 8;

pub(super) fn suits(window: &Window, channels: usize) -> bool {
    let width = window.axes[2];
    channels <= MAX_CHANNELS && width.stride <= MAX_STRIDE && width.span() <= HALF_STRIP / MAX_CHANNELS
}

impl Pooler<'_, &[f32]> {
    pub(super) fn run_in_strips(self, cx: &Context, out: &mut [f32]) {
        let interior = self.window.axes[2].interior();
        self.share_lines(cx, out, |lines, out| {
            let mut strips = [0.0; LINES * (2 * HALF_STRIP + SPARE)];
            for (group, out) in pieces(lines, LINES).zip(out.chunks_mut(LINES * self.line_len())) {
                let lines: ArrayVec<Line, LINES> = group.map(|index| self.window.line(index)).collect();
                match self.pooling {
                    Pooling::Max => dispatch!(cx.isa(), V => self.lines::<V, Max>(&lines, &mut strips, out)),
                    Pooling::Average { .. } => dispatch!(cx.isa(), V => {
                        self.lines::<V, Sum>(&lines, &mut strips, out);
                        for (line, out) in lines.iter().zip(out.chunks_mut(self.line_len())) {
                            self.divide::<V>(line, &interior, out);
                        }
                    }),
                }
            }
        });
    }

    #[inline(always)]
    fn lines<V: Vector, F: Fold>(self, lines: &[Line], strips: &mut [f32], out: &mut [f32]) {
        let (width, channels) = (&self.window.axes[2], self.channels);
        let step = width.stride * channels;
        for columns in pieces(0..width.output, HALF_STRIP / step) {
            let (inputs, own) = width.part(columns.clone());
            let [before, reach] = [own.pad_before.min(own.reach()), own.reach()].map(|pixels| pixels * channels);
            let pitch = reach.next_multiple_of(V::LANES);
            let strips = &mut strips[..lines.len() * pitch + SPARE];
            strips.fill(F::IDENTITY);
            for (index, line) in lines.iter().enumerate() {
                self.fold_lines::<V, F>(
                    line,
                    inputs.start,
                    &mut strips[index * pitch + before..],
                    inputs.len() * channels,
                );
            }
            for at in (0..lines.len() * pitch - (width.span() - 1) * channels).step_by(V::LANES) {
                // SAFETY: the last tap of the last vector ends within the strips, which have room to spare.
                unsafe {
                    let place = strips.as_mut_ptr().add(at);
                    let mut total = V::read(place);
                    for tap in 1..width.kernel {
                        total = F::combine(total, V::read(place.add(tap * width.dilation * channels)));
                    }
                    total.write(place);
                }
            }
            for index in 0..lines.len() {
                let out = &mut out[index * self.line_len()..][columns.start * channels..columns.end * channels];
                pick::<V>(&strips[index * pitch..], channels, step, out);
            }
        }
    }

    /// Turns a line's sums into means. The windows of the `interior` columns all have as many taps.
    #[inline(always)]
    fn divide<V: Vector>(self, line: &Line, interior: &Range<usize>, out: &mut [f32]) {
        let mut start = 0;
        while start < self.window.axes[2].output {
            let end = if start == interior.start { interior.end.max(start + 1) } else { start + 1 };
            let factor = (self.divisor(line, start) as f32).recip();
            let mut totals = out[start * self.channels..end * self.channels].chunks_exact_mut(V::LANES);
            (&mut totals).for_each(
                #[inline(always)]
                |totals| (V::load(totals) * factor).store(totals),
            );
            totals.into_remainder().iter_mut().for_each(|total| *total *= factor);
            start = end;
        }
    }

    /// Folds `len` floats of each line under the window, from `column` on. `strip` has a vector to spare.
    #[inline(always)]
    fn fold_lines<V: Vector, F: Fold>(self, line: &Line, column: usize, strip: &mut [f32], len: usize) {
        let [_, height, width] = &self.window.axes;
        let (taps, pitch) = (line.height_taps.len(), height.dilation * width.input * self.channels);
        for depth_tap in line.depth_taps.clone().filter(|_| taps > 0 && len > 0) {
            let x = &self.x[(line.source(depth_tap, line.height_taps.start) + column) * self.channels..];
            assert!((taps - 1) * pitch + len <= x.len());
            for_each_vector!(V, span in len => {
                let (place, lanes) = (&mut strip[span.start..][..V::LANES], span.len());
                let mut total = V::load(place);
                for tap in 0..taps {
                    // SAFETY: the span is part of a line, and the last of those was checked.
                    total = F::combine(total, unsafe { V::read_up_to(x.as_ptr().add(tap * pitch + span.start), lanes) });
                }
                if lanes == V::LANES { total } else { total.first_or(lanes, F::IDENTITY) }.store(place);
            });
        }
    }
}

/// Fills `out` with the first `channels` of every `step` floats.
#[inline(always)]
fn pick<V: Vector>(strip: &[f32], channels: usize, step: usize, out: &mut [f32]) {
    if step == channels {
        out.copy_from_slice(&strip[..out.len()]);
    } else if let (1, 2, Some(last)) = (channels, step, out.len().checked_sub(V::LANES)) {
        for at in (0..out.len()).step_by(V::LANES).map(|at| at.min(last)) {
            let pairs = &strip[2 * at..][..2 * V::LANES];
            V::load(pairs).deinterleave(V::load(&pairs[V::LANES..])).0.store(&mut out[at..][..V::LANES]);
        }
    } else {
        for channel in 0..channels {
            let totals = strip[channel..].iter().step_by(step);
            out[channel..].iter_mut().step_by(channels).zip(totals).for_each(|(out, &total)| *out = total);
        }
    }
}
