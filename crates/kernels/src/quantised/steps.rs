//! Packs integer weights as steps, each of which multiplies four bytes of a row by four weights of every column.
//!
//! A step says which four bytes it reads. So weights that are too large for one are split over several, and those
//! that are all zero have none. That makes exact sums of AVX2's byte product, which adds pairs in 16 bits and would
//! saturate, and it lets a weight less its zero point exceed a byte.
//!
//! Widening those 16-bit sums costs as much as the product, so it is put off for a *run* of steps: for as long as the
//! weights are small enough that no input could make a lane span more than 16 bits.

use crate::simd::MAX_LANES;
use crate::{AlignedBuffer, Context};

/// The bytes of a row that one step reads.
pub(super) const QUAD: usize = 4;
/// The most columns in a panel.
pub(super) const MAX_WIDTH: usize = 4 * MAX_LANES;
/// The most that two weights of one sign may come to: 255 times this fits an `i16`.
const PAIR_LIMIT: i16 = 128;
/// The most that a lane's weights may come to in a run, whatever their signs: 255 times this fits a `u16`.
const RUN_LIMIT: i16 = 257;

/// The steps of one panel of columns.
#[derive(Debug, Default)]
pub(super) struct Panel {
    /// Where its rows start among all the panels'. Each is a word for each column: a step's weights or, before a run,
    /// what its 16-bit sums start from so that they end within an `i16`.
    pub(super) start: usize,
    pub(super) bytes: usize,
    /// Which quad of the row each step reads.
    pub(super) quads: Vec<u32>,
    /// The steps in each run. It is empty where sums are wide from the start.
    pub(super) runs: Vec<u32>,
    /// For each column, the sum of its weights, and of what its runs start from.
    pub(super) totals: Vec<[i32; 2]>,
}

/// Panels of one width.
#[derive(Debug)]
pub(super) struct Steps {
    pub(super) panels: Vec<Panel>,
    pub(super) rows: AlignedBuffer,
}

impl Steps {
    /// `fill(panel, weights)` writes a panel's weights, as `[quad, column, byte]`, over zeros.
    pub(super) fn new(
        cx: &Context,
        [count, quads, width]: [usize; 3],
        has_runs: bool,
        fill: impl Fn(usize, &mut [i16]) + Sync,
    ) -> Self {
        let mut packers: Vec<_> = (0..count).map(|_| Packer::default()).collect();
        cx.for_each_part(&mut packers, 1, 16 * quads * width, |indices, packers| {
            let mut weights = vec![0; quads * width * QUAD];
            for (index, packer) in indices.zip(packers) {
                // Packing uses the weights up, and so leaves zeros for the next panel.
                fill(index, &mut weights);
                *packer = Packer::pack(&mut weights, width, has_runs);
            }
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

#[derive(Default)]
struct Packer {
    panel: Panel,
    rows: Vec<u8>,
    /// For each 16-bit lane, what the weights of the run so far come to: all of them, and the negative ones.
    sizes: Vec<i16>,
    negatives: Vec<i16>,
    /// The run's first row, and its steps.
    run: (usize, u32),
}

impl Packer {
    fn pack(weights: &mut [i16], width: usize, has_runs: bool) -> Self {
        let mut this = Self { sizes: vec![0; 2 * width], negatives: vec![0; 2 * width], ..Self::default() };
        this.panel.totals = vec![[0; 2]; width];
        this.rows.reserve(weights.len() * 3 / 2);
        let mut step = [[0; 2]; 2 * MAX_WIDTH];
        let step = &mut step[..2 * width];
        for (quad, rest) in weights.chunks_exact_mut(width * QUAD).enumerate() {
            for (totals, weights) in this.panel.totals.iter_mut().zip(rest.as_chunks::<QUAD>().0) {
                totals[0] = totals[0].wrapping_add(weights.iter().sum::<i16>().into());
            }
            while rest.iter().fold(0, |any, weight| any | weight) != 0 {
                for (taken, rest) in step.iter_mut().zip(rest.as_chunks_mut().0) {
                    *taken = take_pair(rest, has_runs);
                }
                if has_runs {
                    this.extend_run(step);
                }
                this.rows.extend(step.as_flattened().iter().map(|&weight| weight as u8));
                this.panel.quads.push(quad as u32);
            }
        }
        this.end_run();
        this
    }

    /// Adds a step to the run, or to a new one if it does not fit.
    fn extend_run(&mut self, step: &[[i16; 2]]) {
        let largest = self.sizes.iter().zip(step).map(|(size, [a, b])| size + a.abs() + b.abs()).max();
        if largest > Some(RUN_LIMIT) {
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
        let (first, steps @ 1..) = std::mem::take(&mut self.run) else { return };
        for (lane, (bytes, &negative)) in
            self.rows[first..].as_chunks_mut().0.iter_mut().zip(&self.negatives).enumerate()
        {
            let (start, totals) = (255 * i32::from(negative) + i32::from(i16::MIN), &mut self.panel.totals[lane / 2]);
            (*bytes, totals[1]) = ((start as i16).to_le_bytes(), totals[1].wrapping_add(start));
        }
        self.panel.runs.push(steps);
        self.sizes.fill(0);
        self.negatives.fill(0);
    }
}

/// Takes as much of two neighbouring weights as one step can multiply.
#[inline(always)]
fn take_pair(rest: &mut [i16; 2], may_saturate: bool) -> [i16; 2] {
    let [first, mut second] = rest.map(|weight| weight.clamp(i8::MIN.into(), i8::MAX.into()));
    if may_saturate {
        second = second.min(PAIR_LIMIT - first.max(0)).max(-PAIR_LIMIT - first.min(0));
    }
    *rest = [rest[0] - first, rest[1] - second];
    [first, second]
}
