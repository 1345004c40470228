//! A depthwise convolution with the pointwise ones around it, a few rows at a time, so that the wide tensors between
//! them never leave the cache.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use smallvec::SmallVec;

use crate::context::{Blocks, SharedMut};
use crate::simd::MAX_LANES;
use crate::{Context, Conv, Epilogue, NotFinite, RowsMut, Window, WindowAxis};

/// The floats of wide rows that one thread keeps in L2.
const BAND_FLOATS: usize = 64 * 1024;
/// Each thread reads all the weights for each band, which it needs this many pixels to repay.
const MIN_BAND_PIXELS: usize = 48;

/// The layers, of which the first and the last may be missing. Only the last one that is there may have an epilogue
/// with an operand that differs from pixel to pixel.
#[derive(Clone, Copy)]
pub struct Separable<'a> {
    /// A pointwise convolution of the input.
    pub expand: Option<&'a Conv>,
    /// The convolution that the window belongs to. It has two spatial axes.
    pub depthwise: &'a Conv,
    /// A pointwise convolution of its result.
    pub project: Option<&'a Conv>,
}

/// How a run is cut up.
struct Bands {
    /// The output lines in a band.
    lines: usize,
    /// Whether each thread goes through a part of the image alone, and not all of them together through the whole.
    is_divided: bool,
    /// The floats for the expanded lines, the filtered ones, and the layers' own scratch.
    lens: [usize; 3],
}

impl Separable<'_> {
    /// The scratch that [`run`](Self::run) needs on a pool of `threads`.
    pub fn scratch_bytes(&self, window: &Window, threads: usize) -> usize {
        self.blocks(window, &self.bands(window, threads), threads).scratch_bytes()
    }

    /// Runs the layers, each with its entry of `epilogues`, into dense rows.
    pub fn run(
        &self,
        cx: &mut Context,
        window: &Window,
        x: &[f32],
        epilogues: [&Epilogue; 3],
        out: &mut [f32],
    ) -> Result<(), NotFinite> {
        let (bands, [_, height, width]) = (self.bands(window, cx.threads()), window.axes);
        let line_len = width.output * self.project.unwrap_or(self.depthwise).out_channels;
        let image_len = height.input * width.input * self.expand.unwrap_or(self.depthwise).in_channels;
        let (out, is_finite) = (SharedMut::new(out), AtomicBool::new(true));
        self.blocks(window, &bands, cx.threads()).run(cx, |cx, lines, scratch| {
            for image in lines.start / height.output..lines.end.div_ceil(height.output) {
                let first = image * height.output;
                let own = lines.start.max(first)..lines.end.min(first + height.output);
                // SAFETY: each block has its own lines of the output.
                let out = unsafe { out.slice(own.start * line_len..own.end * line_len) };
                let part =
                    Part { layers: *self, bands: &bands, height, width, epilogues, first_pixel: first * width.output };
                if part
                    .run(cx, &x[image * image_len..][..image_len], own.start - first..own.end - first, scratch, out)
                    .is_err()
                {
                    is_finite.store(false, Ordering::Relaxed);
                }
            }
        });
        if is_finite.into_inner() { Ok(()) } else { Err(NotFinite) }
    }

    fn blocks(&self, window: &Window, bands: &Bands, threads: usize) -> Blocks {
        let lines = window.batch * window.axes[1].output;
        let own = bands.is_divided.then(|| lines.div_ceil(threads));
        Blocks::new(lines, threads, own, lines, 0).with_extra(bands.lens.iter().sum())
    }

    fn bands(&self, window: &Window, threads: usize) -> Bands {
        let ([_, height, width], channels) = (window.axes, self.depthwise.in_channels);
        let inputs = |lines: usize| WindowAxis { output: lines, ..height }.reach().min(height.input);
        let lens = |lines| {
            let expanded = self.expand.map_or(0, |_| inputs(lines) * width.input * channels);
            [expanded, self.project.map_or(0, |_| lines * width.output * channels)]
                .map(|len| len.next_multiple_of(MAX_LANES))
        };
        let fitting = (1..=height.output).take_while(|&lines| lens(lines).iter().sum::<usize>() <= BAND_FLOATS).count();
        let least = MIN_BAND_PIXELS.div_ceil(width.output.max(1));
        let is_divided = window.batch * height.output >= threads * least && (height.output >= least || threads == 1);
        let lines = if is_divided { fitting.max(least).min(height.output) } else { height.output };
        let inner_threads = if is_divided { 1 } else { threads };
        let pointwise = [(self.expand, inputs(lines) * width.input), (self.project, lines * width.output)];
        let own = pointwise
            .into_iter()
            .filter_map(|(conv, pixels)| Some(conv?.most_pointwise_scratch(pixels, inner_threads)));
        let [expanded, filtered] = lens(lines);
        Bands { lines: lines.max(1), is_divided, lens: [expanded, filtered, own.max().unwrap_or(0) / size_of::<f32>()] }
    }
}

/// Some lines of one image.
#[derive(Clone, Copy)]
struct Part<'a> {
    layers: Separable<'a>,
    bands: &'a Bands,
    height: WindowAxis,
    width: WindowAxis,
    epilogues: [&'a Epilogue<'a>; 3],
    /// The number of the image's first output pixel in the batch.
    first_pixel: usize,
}

impl Part<'_> {
    fn run(
        &self,
        cx: &Context,
        x: &[f32],
        lines: Range<usize>,
        scratch: &mut [f32],
        mut out: &mut [f32],
    ) -> Result<(), NotFinite> {
        let (Self { layers, height, width, epilogues, .. }, channels) = (*self, self.layers.depthwise.in_channels);
        let (expanded, rest) = scratch.split_at_mut(self.bands.lens[0]);
        let (filtered, rest) = rest.split_at_mut(self.bands.lens[1]);
        let (mut cx, wide_line) = (cx.with_scratch(rest), width.input * channels);
        // The input lines whose expansion is at hand.
        let mut held: Range<usize> = 0..0;
        for band in crate::layout::pieces(lines.clone(), crate::layout::even_piece(lines.len(), self.bands.lines)) {
            let (Range { start, end }, axis) = height.part(band.clone());
            let wide = match layers.expand {
                None => &x[start * wide_line..end * wide_line],
                Some(expand) => {
                    let kept = held.end.saturating_sub(start);
                    expanded.copy_within((held.len() - kept) * wide_line..held.len() * wide_line, 0);
                    let (first, count) = ((start + kept) * width.input, (end - start - kept) * width.input);
                    let x = &x[first * expand.in_channels..][..count * expand.in_channels];
                    expand.run(
                        &mut cx,
                        &Window::dense(count),
                        x,
                        epilogues[0],
                        RowsMut::new(&mut expanded[kept * wide_line..], channels),
                    )?;
                    held = start..end;
                    &expanded[..held.len() * wide_line]
                }
            };
            let window = Window::new(1, &[axis, width]);
            let (pixels, last) = (band.len() * width.output, layers.project.unwrap_or(layers.depthwise));
            let out = RowsMut::new(
                out.split_off_mut(..pixels * last.out_channels).expect("the part holds its lines"),
                last.out_channels,
            );
            let mut tail_inputs = SmallVec::new();
            let own = epilogues[1 + usize::from(layers.project.is_some())];
            let epilogue = own.skip_rows(self.first_pixel + band.start * width.output, &mut tail_inputs);
            match layers.project {
                None => layers.depthwise.run(&mut cx, &window, wide, &epilogue, out)?,
                Some(project) => {
                    let filtered = &mut filtered[..pixels * channels];
                    layers.depthwise.run(&mut cx, &window, wide, epilogues[1], RowsMut::new(filtered, channels))?;
                    project.run(&mut cx, &Window::dense(pixels), filtered, &epilogue, out)?;
                }
            }
        }
        Ok(())
    }
}
