//! Dense and grouped convolution of bytes, as a product whose left operand's rows are the image's patches.

use arrayvec::ArrayVec;

use super::Quantised;
use super::output::Sink;
use super::steps::{QUAD, Steps};
use super::tile::{Strip, needs_runs};
use crate::context::MULTIPLY_ADDS_PER_COST;
use crate::conv::{needs_padding, pad, padded_size};
use crate::gemm::{BLOCK_ROWS, Block, Grid, Panels, TILE_ROWS};
use crate::isa::dispatch;
use crate::layout::{check_fits, for_each_offset, points, volume};
use crate::{Context, ConvShape, Window};

#[derive(Debug)]
pub(super) struct IntegerProduct {
    channels: usize,
    groups: usize,
    /// The neighbouring taps whose bytes are read as one segment: a whole row of them, if it is contiguous.
    segment_taps: usize,
    /// The layout of one group, whose depth is in quads.
    panels: Panels,
    steps: Steps,
}

impl IntegerProduct {
    pub(super) fn new(
        cx: &Context,
        ConvShape { in_channels, out_channels, groups, kernel }: ConvShape,
        is_dilated: bool,
        weight: impl Fn(usize, usize, usize) -> i16 + Sync,
    ) -> Self {
        let (inputs, outputs, taps) = (in_channels / groups, out_channels / groups, volume(kernel));
        let segment_taps = if groups == 1 && !is_dilated { kernel[kernel.len() - 1] } else { 1 };
        let segment_quads = (segment_taps * inputs).div_ceil(QUAD);
        let panels = Panels::new(cx.isa(), taps / segment_taps * segment_quads, outputs);
        let shape = [groups * panels.count(), panels.depth, panels.width];
        let steps = Steps::new(cx, shape, needs_runs(cx.isa()), |index, weights| {
            let (group, first) = (index / panels.count(), index % panels.count() * panels.width);
            for tap in 0..taps {
                let start = tap / segment_taps * segment_quads * QUAD + tap % segment_taps * inputs;
                for (input, byte) in (start..start + inputs).enumerate() {
                    let row = &mut weights[byte / QUAD * panels.width * QUAD + byte % QUAD..];
                    for column in 0..panels.width.min(outputs - first) {
                        row[column * QUAD] = weight(group * outputs + first + column, input, tap);
                    }
                }
            }
        });
        Self { channels: in_channels, groups, segment_taps, panels, steps }
    }

    pub(super) fn bytes(&self) -> usize {
        self.steps.rows.len()
    }

    fn segment_len(&self) -> usize {
        self.segment_taps * self.channels / self.groups
    }

    /// The size of the copy that the tiles read, if they cannot read the input. A segment's last quad may overshoot.
    fn copy_bytes(&self, window: &Window, is_signed: bool) -> Option<usize> {
        let is_needed = needs_padding(window) || is_signed || !self.segment_len().is_multiple_of(QUAD);
        is_needed.then(|| (volume(&[window.padded_pixels(), self.channels]) + QUAD).next_multiple_of(64))
    }

    pub(super) fn scratch_bytes(&self, window: &Window, is_signed: bool) -> usize {
        self.copy_bytes(window, is_signed).unwrap_or(0) + (self.panels.depth + 1) * size_of::<usize>()
    }

    pub(super) fn run(&self, cx: &mut Context, window: &Window, x: Quantised, sink: &Sink) {
        assert!(cx.isa() == self.panels.isa, "weights packed for {} cannot run on {}", self.panels.isa, cx.isa());
        assert!(self.segment_taps == 1 || window.axes[2].dilation == 1, "the weights were packed for no dilation");
        let (copy_bytes, (flip, zero)) = (self.copy_bytes(window, x.is_signed), x.unsigned());
        let (scratch, cx) = cx.take_scratch(self.scratch_bytes(window, x.is_signed));
        let (copy, quads) = bytemuck::cast_slice_mut::<_, u8>(scratch).split_at_mut(copy_bytes.unwrap_or(0));
        let (left, size) = match copy_bytes {
            None => (x.bytes, window.axes.map(|axis| axis.input)),
            Some(_) => {
                pad(
                    &cx,
                    window,
                    self.channels,
                    (&mut copy[..window.padded_pixels() * self.channels], zero),
                    |first, out| {
                        let bytes = &x.bytes[first * self.channels..];
                        dispatch!(cx.isa(), _V => out.iter_mut().zip(bytes).for_each(|(out, byte)| *out = byte ^ flip));
                    },
                );
                (&*copy, padded_size(window))
            }
        };

        let (rows, mut segments) = window.patches(size, self.channels);
        segments[2].0 /= self.segment_taps;
        let (quads, segment_quads) = (bytemuck::cast_slice_mut(quads), self.segment_len().div_ceil(QUAD));
        let (axes, mut count) = ([segments[0], segments[1], segments[2], (segment_quads, QUAD)], 0);
        for_each_offset(&axes, 0..points(&axes), |offset| (quads[count], count) = (offset, count + 1));
        assert_eq!(count, self.panels.depth, "the window does not match the weights");
        let rest = [(self.groups, self.channels / self.groups), (QUAD, 1)];
        check_fits("the left operand", left.len(), rows.iter().copied().chain(axes).chain(rest));

        let m = window.output_pixels();
        let multiply_adds = m.max(TILE_ROWS).saturating_mul(2 * self.panels.depth);
        let cost = (multiply_adds / MULTIPLY_ADDS_PER_COST + m * sink.cost())
            .saturating_mul(self.groups * self.panels.columns);
        let wanted = cx.tasks_for(cost);
        let grid = Grid::new(m, self.panels, wanted.div_ceil(self.groups), cx.threads());
        let compute = |task: usize, _| {
            let Block { batch: group, rows: own, panels } = grid.block(task % self.groups, task / self.groups);
            let mut offsets = ArrayVec::<usize, BLOCK_ROWS>::new();
            for_each_offset(&rows, own.clone(), |offset| offsets.push(offset));
            let Panels { isa, columns, width, .. } = self.panels;
            let column = |panel: usize| group * columns + columns.min(panel * width);
            for index in panels.clone() {
                let panel = &self.steps.panels[group * self.panels.count() + index];
                let strip = Strip {
                    left: left.as_ptr().wrapping_add(group * (self.channels / self.groups)),
                    rows: &offsets,
                    quads,
                    zero,
                    panel,
                    weights: self.steps.rows[panel.start..].as_ptr().cast(),
                    width,
                    corner: [own.start, column(index)],
                    columns: column(index + 1) - column(index),
                };
                // SAFETY: the left operand was checked above, and the blocks are disjoint parts of the output.
                unsafe { strip.run(isa, sink) };
            }
            // SAFETY: this is the block.
            unsafe { sink.run_tail(isa, own, column(panels.start)..column(panels.end)) };
        };
        if wanted == 1 { cx.alone() } else { cx.with_scratch(&mut []) }.run(self.groups * grid.len(), compute);
    }
}
