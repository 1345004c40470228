//! Packs integer weights as steps, each of which multiplies one word of a row by a word of weights for every column.
//!
//! A step says which word it reads, so weights that are too large for one can be split over several. That keeps AVX2's
//! byte product from saturating, and lets a weight less its zero point exceed a byte.
//!
//! Widening that product's 16-bit sums costs more than the product, so it is put off for a *run* of steps: for as long
//! as no input could make a lane span more than 16 bits.

use super::form::Form;
use crate::simd::MAX_LANES;
use crate::{AlignedBuffer, Context, Isa};

/// The bytes of a word.
pub(super) const WORD: usize = 4;
/// The most columns in a panel.
pub(super) const MAX_WIDTH: usize = 4 * MAX_LANES;

/// The steps of one panel of columns.
#[derive(Debug, Default)]
pub(super) struct Panel {
    /// Where its rows start among all the panels'. Each is a word for each column: a step's weights or, before a run,
    /// what its 16-bit sums start from so that they end within an `i16`.
    pub(super) start: usize,
    pub(super) bytes: usize,
    /// Where in the left operand's row each step reads. There is at least one for each word.
    pub(super) reads: Vec<u32>,
    /// The steps in each run, if the form has runs.
    pub(super) runs: Vec<u32>,
    /// For capped runs, which of the rows each step's weights are.
    pub(super) places: Vec<u32>,
    /// For each column, the sum of its weights, and of what its runs start from.
    pub(super) totals: [Vec<i32>; 2],
}

/// Panels of one width.
#[derive(Debug)]
pub(super) struct Steps {
    pub(super) panels: Vec<Panel>,
    pub(super) rows: AlignedBuffer,
}

impl Steps {
    /// `pack(index)` gives each of `count` panels, which takes about `cost`.
    pub(super) fn new(cx: &Context, count: usize, cost: usize, pack: impl Fn(usize) -> Packer + Sync) -> Self {
        let mut packers: Vec<_> = (0..count).map(|_| Packer::default()).collect();
        cx.for_each_part(&mut packers, 1, cost, |indices, packers| {
            indices.zip(packers).for_each(|(index, packer)| *packer = pack(index));
        });
        let (mut rows, mut start) = (AlignedBuffer::zeroed(packers.iter().map(|packer| packer.rows.len()).sum()), 0);
        let place = |Packer { panel, rows: own, .. }| {
            rows[start..][..own.len()].copy_from_slice(&own);
            start += own.len();
            Panel { start: start - own.len(), bytes: own.len(), ..panel }
        };
        Self { panels: packers.into_iter().map(place).collect(), rows }
    }
}

/// One panel, with its rows.
#[derive(Default)]
pub(super) struct Packer {
    pub(super) panel: Panel,
    rows: Vec<u8>,
    /// The largest input, if there are runs.
    largest: Option<u8>,
    /// For each 16-bit lane, what the weights of the run so far come to: all of them, and the negative ones.
    sizes: Vec<i16>,
    negatives: Vec<i16>,
    /// Where the run's first row starts, and its steps.
    run: (usize, u32),
}

impl Packer {
    /// Packs weights that are laid out as `[word, column, input within the word]`.
    pub(super) fn pack(isa: Isa, form: Form, weights: Vec<i16>, width: usize) -> Self {
        isa.vectorising(
            #[inline(always)]
            || Self::pack_words(form, weights, width),
        )
    }

    #[inline(always)]
    fn pack_words(form: Form, mut weights: Vec<i16>, width: usize) -> Self {
        let [sizes, negatives] = [0; 2].map(|zero| vec![zero; 2 * width]);
        let mut this = Self { largest: form.largest_in_run(), sizes, negatives, ..Self::default() };
        this.panel.totals = [0; 2].map(|zero| vec![zero; width]);
        this.rows.reserve(2 * weights.len());
        let mut step = [[0; 2]; 2 * MAX_WIDTH];
        let (step, limit) =
            (&mut step[..2 * width], this.largest.map_or(256, |largest| 32768 / i32::from(largest)) as i16);
        for (word, rest) in weights.chunks_exact_mut(width * form.per_word()).enumerate() {
            match form.per_word() {
                2 => add_columns::<2>(&mut this.panel.totals[0], rest),
                _ => add_columns::<4>(&mut this.panel.totals[0], rest),
            }
            loop {
                this.panel.reads.push((word * WORD) as u32);
                if form == Form::Pairs {
                    this.rows.extend_from_slice(bytemuck::cast_slice(rest));
                    break;
                }
                step.iter_mut().zip(rest.as_chunks_mut().0).for_each(|(taken, rest)| *taken = take_pair(rest, limit));
                this.extend_run(step);
                this.panel
                    .places
                    .extend((form == Form::CappedRuns).then_some((this.rows.len() / (width * WORD)) as u32));
                this.rows.extend(step.as_flattened().iter().map(|&weight| weight as u8));
                if rest.iter().fold(0, |any, weight| any | weight) == 0 {
                    break;
                }
            }
        }
        this.end_run();
        this
    }

    /// Adds a step to the run, or to a new one if it does not fit.
    #[inline(always)]
    fn extend_run(&mut self, step: &[[i16; 2]]) {
        let Some(largest) = self.largest else { return };
        let size = self.sizes.iter().zip(step).map(|(size, [a, b])| size + a.abs() + b.abs()).fold(0, i16::max);
        if i32::from(size) * i32::from(largest) > u16::MAX.into() {
            self.end_run();
        }
        if self.run.1 == 0 {
            self.run.0 = self.rows.len();
            self.rows.resize(self.rows.len() + 2 * step.len(), 0);
        }
        self.run.1 += 1;
        for ((size, negative), &[a, b]) in self.sizes.iter_mut().zip(&mut self.negatives).zip(step) {
            (*size, *negative) = (*size + a.abs() + b.abs(), *negative - a.min(0) - b.min(0));
        }
    }

    /// Starts each lane where the lowest sum that it could reach is the lowest `i16`.
    fn end_run(&mut self) {
        let ((first, steps @ 1..), Some(largest)) = (std::mem::take(&mut self.run), self.largest) else { return };
        let lanes = self.rows[first..].as_chunks_mut().0.iter_mut().zip(&self.negatives);
        for (lane, (bytes, &negative)) in lanes.enumerate() {
            let (start, total) =
                (i32::from(largest) * i32::from(negative) - 32768, &mut self.panel.totals[1][lane / 2]);
            (*bytes, *total) = ((start as i16).to_le_bytes(), total.wrapping_add(start));
        }
        self.panel.runs.push(steps);
        self.sizes.fill(0);
        self.negatives.fill(0);
    }
}

/// Adds each column's `N` weights to its total.
#[inline(always)]
fn add_columns<const N: usize>(totals: &mut [i32], weights: &[i16]) {
    for (total, weights) in totals.iter_mut().zip(weights.as_chunks::<N>().0) {
        *total = total.wrapping_add(weights.iter().sum::<i16>().into());
    }
}

/// Takes as much of two neighbouring weights as one step can multiply. Two of one sign may come to `limit`.
#[inline(always)]
fn take_pair(rest: &mut [i16; 2], limit: i16) -> [i16; 2] {
    let [first, second] = rest.map(|weight| weight.clamp(i8::MIN.into(), i8::MAX.into()));
    let second = second.min(limit - first.max(0)).max(-limit - first.min(0));
    *rest = [rest[0] - first, rest[1] - second];
    [first, second]
}
