//! Dense and grouped convolution of bytes, as a product whose left operand's rows are the image's patches.

use std::ops::Range;

use super::Quantised;
use super::form::{Form, IntegerUse};
use super::output::Sink;
use super::patches::{self, Patches};
use super::steps::{Packer, Steps};
use super::tile::Block;
use crate::context::{MULTIPLY_ADDS_PER_COST, SharedMut};
use crate::conv::{needs_padding, pad, padded_size};
use crate::gemm::{BLOCK_ROWS, Panels, TILE_ROWS};
use crate::layout::{coalesce, pieces, share, volume};
use crate::{Context, ConvShape, Window};

/// The bytes of gathered rows that one thread keeps in L2.
const BLOCK_BYTES: usize = 192 * 1024;
/// The rows that repay a thread for reading all the weights.
const OWN_ROWS: usize = 8 * TILE_ROWS;
/// The panels that repay a task for gathering its rows.
const OWN_PANELS: usize = 6;

#[derive(Debug)]
pub(super) struct IntegerProduct {
    channels: usize,
    groups: usize,
    form: Form,
    /// The layout of one group, whose depth is in inputs.
    panels: Panels,
    steps: Steps,
}

impl IntegerProduct {
    /// Packs the weights in whichever of `forms` is quickest.
    pub(super) fn new(
        cx: &Context,
        ConvShape { in_channels, out_channels, groups, kernel }: ConvShape,
        (forms, usage): (&[Form], IntegerUse),
        weight: impl Fn(usize, usize, usize) -> i16 + Sync,
    ) -> Self {
        let (inputs, outputs, taps) = (in_channels / groups, out_channels / groups, volume(kernel));
        let panels @ Panels { depth, width, .. } = Panels::new(cx.isa(), taps * inputs, outputs);
        assert!(depth > 0 && outputs > 0, "there are no weights");
        let pack = |form: Form, index: usize| {
            let (group, first, shift) =
                (index / panels.count(), index % panels.count() * width, form.per_word().ilog2());
            let mut weights = vec![0; depth.next_multiple_of(form.per_word()) * width];
            for tap in 0..taps {
                for (input, k) in (tap * inputs..(tap + 1) * inputs).enumerate() {
                    let row = &mut weights[(((k >> shift) * width) << shift) + (k & (form.per_word() - 1))..];
                    for column in 0..width.min(outputs - first) {
                        row[column << shift] = weight(group * outputs + first + column, input, tap);
                    }
                }
            }
            Packer::pack(cx.isa(), form, weights, width)
        };
        let cost = |form: Form| {
            let sample = pack(form, groups * panels.count() / 2).panel;
            form.cost(usage, panels.count(), sample.reads.len(), sample.runs.len())
        };
        let mut ranked = forms.to_vec();
        ranked.sort_by_cached_key(|&form| cost(form));
        let packed = ranked
            .into_iter()
            .map(|form| (form, Steps::new(cx, groups * panels.count(), 4 * depth * width, |index| pack(form, index))));
        // An excess meets its weights in one step, so none may have been split.
        let is_usable = |(form, steps): &(Form, Steps)| {
            *form != Form::CappedRuns
                || steps.panels.iter().all(|panel| panel.reads.len() == depth.div_ceil(form.per_word()))
        };
        let (form, steps) = { packed }.find(is_usable).expect("some form takes any weights");
        Self { channels: in_channels, groups, form, panels, steps }
    }

    pub(super) fn bytes(&self) -> usize {
        self.steps.rows.len()
    }

    fn block_rows(&self, window: &Window) -> usize {
        // Few weights are cheap to read again, so the rows may stay in L1 instead.
        let fitting =
            (2 * self.bytes()).clamp(BLOCK_BYTES / 16, BLOCK_BYTES) / (self.panels.depth * (4 / self.form.per_word()));
        (fitting / TILE_ROWS * TILE_ROWS)
            .clamp(4 * TILE_ROWS, BLOCK_ROWS)
            .min(window.output_pixels().next_multiple_of(TILE_ROWS))
    }

    /// The bytes for the padded image, and for each thread's rows.
    fn lens(&self, window: &Window) -> [usize; 2] {
        let padded = if needs_padding(window) { volume(&[window.padded_pixels(), self.channels]) } else { 0 };
        [padded.next_multiple_of(64), patches::scratch_bytes(self.form, self.block_rows(window), self.panels.depth)]
    }

    pub(super) fn scratch_bytes(&self, window: &Window, threads: usize) -> usize {
        let [padded, own] = self.lens(window);
        padded + threads * own
    }

    pub(super) fn run(&self, cx: &mut Context, window: &Window, x: Quantised, sink: &Sink) {
        let Panels { isa, depth, columns, width } = self.panels;
        assert!(cx.isa() == isa, "weights packed for {isa} cannot run on {}", cx.isa());
        let ([padded_len, own_len], (flip, zero), inputs) =
            (self.lens(window), self.form.reading(&x), self.channels / self.groups);
        assert_eq!(window.taps() * inputs, depth, "the window does not match the weights");
        let (scratch, cx) = cx.take_scratch(self.scratch_bytes(window, cx.threads()));
        let (padded, scratch) = bytemuck::cast_slice_mut::<_, u8>(scratch).split_at_mut(padded_len);
        let (bytes, size) = if needs_padding(window) {
            let out = &mut padded[..window.padded_pixels() * self.channels];
            pad(&cx, window, self.channels, (out, x.zero as u8), |first, out| {
                out.copy_from_slice(&x.bytes[first * self.channels..][..out.len()]);
            });
            (&*padded, padded_size(window))
        } else {
            (x.bytes, window.axes.map(|axis| axis.input))
        };
        let (rows, taps) = window.patches(size, self.channels);
        let mut segments = coalesce(taps.into_iter().chain([(inputs, 1)]));
        let segment_len =
            if segments.last().is_some_and(|last| last.1 == 1) { segments.remove(segments.len() - 1).0 } else { 1 };
        let (patches, scratch) =
            (Patches { bytes, flip, rows: &rows, segments: &segments, segment_len }, SharedMut::new(scratch));

        let (m, count, block_rows) = (window.output_pixels(), self.panels.count(), self.block_rows(window));
        let multiply = |own: Range<usize>, panels: Range<usize>, thread: usize| {
            let block_rows = own.len().div_ceil(own.len().div_ceil(block_rows)).next_multiple_of(TILE_ROWS);
            for rows in pieces(own, block_rows) {
                for group in panels.start / count..panels.end.div_ceil(count) {
                    // SAFETY: no two tasks run with the same thread number at once.
                    let scratch = unsafe { scratch.slice(thread * own_len..(thread + 1) * own_len) };
                    let left = patches.gather(isa, self.form, group * inputs, rows.clone(), scratch);
                    let own = panels.start.max(group * count)..panels.end.min((group + 1) * count);
                    let column = |panel: usize| group * columns + columns.min((panel - group * count) * width);
                    let (columns, form, weights) =
                        (column(own.start)..column(own.end), self.form, &self.steps.rows[..]);
                    let (corner, shape) = ([rows.start, columns.start], [rows.len(), columns.len()]);
                    let block =
                        Block { form, left, zero, panels: &self.steps.panels[own], weights, width, corner, shape };
                    // SAFETY: the rows have the weights' depth, and each task has its own part of the output.
                    unsafe {
                        block.run(isa, sink);
                        sink.run_tail(isa, rows.clone(), columns);
                    }
                }
            }
        };
        let cost = m.max(TILE_ROWS).saturating_mul(depth) / (2 * MULTIPLY_ADDS_PER_COST) + m * sink.cost();
        let (tiles, panels) = (m.div_ceil(TILE_ROWS), self.groups * count);
        let [down, across] = self.parts(m, cx.tasks_for(cost.saturating_mul(self.groups * columns)), cx.threads());
        cx.run(down * across, |task, thread| {
            let own = share(tiles, down, task / across);
            multiply(own.start * TILE_ROWS..m.min(own.end * TILE_ROWS), share(panels, across, task % across), thread);
        });
    }

    /// The parts that `m` rows are cut into, and that the panels are, for about `wanted` tasks.
    ///
    /// Threads take rows if there are enough, as the steps before and after do, so that those stay in their caches.
    /// Further cuts let one that falls behind be helped.
    fn parts(&self, m: usize, wanted: usize, threads: usize) -> [usize; 2] {
        let panels = self.groups * self.panels.count();
        if m < OWN_ROWS * threads && self.groups * self.panels.columns > m && panels >= threads {
            return [1, wanted.min((panels / OWN_PANELS / threads).max(1) * threads)];
        }
        let down = wanted.min(m.div_ceil(BLOCK_ROWS).next_multiple_of(threads)).min(m.div_ceil(TILE_ROWS));
        [down, (wanted / down).min(panels / OWN_PANELS).max(1)]
    }
}
