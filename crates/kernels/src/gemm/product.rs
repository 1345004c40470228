//! Cuts a product into blocks for the threads and the caches, and each block into strips.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::tile::TILE_ROWS;
use super::{Addend, Destination, Finisher, Pairs, Panels, Scales, Strip};
use crate::Context;
use crate::context::MULTIPLY_ADDS_PER_COST;
use crate::layout::{Axis, check_fits, even_piece, for_each_offset, offset_of, pieces, points, share};
use crate::simd::MAX_LANES;

/// The most rows in a block. Each weight that is fetched serves this many.
pub(crate) const BLOCK_ROWS: usize = 24 * TILE_ROWS;
/// The most columns in a block, so that its results are still in L2 for the next pass and for the tail.
const BLOCK_COLUMNS: usize = 384;
/// The floats of the left operand that one pass over a block keeps in L2.
const LEFT_BUDGET: usize = 48 * 1024;
/// The floats of a panel that one pass uses. It shares L2 with the one that is being fetched.
const PANEL_BUDGET: usize = 16 * 1024;
const PASS_SEGMENTS: usize = 64;
/// The floats of weights that every thread can keep in its own L2.
const OWN_WEIGHTS: usize = 64 * 1024;

/// A left operand that is read in place. See [`Strip`] for how a row is made of segments.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a> {
    pub(crate) data: &'a [f32],
    pub(crate) rows: &'a [Axis],
    pub(crate) segments: &'a [Axis],
    pub(crate) depth: usize,
    pub(crate) step: usize,
}

/// Independent products of one shape.
#[derive(Clone, Copy)]
pub(crate) struct Batches<'a> {
    /// Where each one's left operand starts.
    pub(crate) left: &'a [Axis],
    /// Which packed matrix each one uses.
    pub(crate) right: &'a [Axis],
    /// Whether the results lie side by side, as a convolution's groups do, or one below another.
    pub(crate) side_by_side: bool,
}

impl Batches<'_> {
    pub(crate) const SINGLE: Self = Self { left: &[], right: &[], side_by_side: false };
}

/// What the words of both operands are, and so what their sums are.
#[derive(Clone, Copy)]
pub(crate) enum Words<'a> {
    Floats,
    /// Pairs of `i16`, whose sums are stored as they are.
    Pairs,
    /// Pairs of `i16`, whose sums are multiplied by a factor for each row, and by one for each column of the output.
    /// Batches, or all rows, may share the former. The latter have a vector's room to spare.
    Scaled {
        rows: &'a [f32],
        columns: &'a [f32],
    },
}

/// Left operands times packed right operands.
pub(crate) struct Product<'a> {
    pub(crate) left: Left<'a>,
    pub(crate) panels: Panels,
    pub(crate) right: &'a [f32],
    pub(crate) batches: Batches<'a>,
    pub(crate) words: Words<'a>,
}

/// One task's part of the result.
struct Block {
    batch: usize,
    rows: Range<usize>,
    panels: Range<usize>,
}

impl Product<'_> {
    pub(crate) fn run(&self, cx: &Context, finisher: &Finisher) {
        assert_eq!(finisher.shape, self.shape());
        // SAFETY: the finisher has the output to itself, and this is all of it.
        unsafe { self.run_at(cx, finisher, [0, 0]) }
    }

    fn shape(&self) -> [usize; 2] {
        let (m, n, batches) = (points(self.left.rows), self.panels.columns, points(self.batches.left));
        if self.batches.side_by_side { [m, batches * n] } else { [batches * m, n] }
    }

    /// Computes the part of the output that starts at `corner`.
    ///
    /// # Safety
    /// Nothing else may use that part meanwhile.
    pub(crate) unsafe fn run_at(&self, cx: &Context, finisher: &Finisher, corner: [usize; 2]) {
        let (m, n, batches) = (points(self.left.rows), self.panels.columns, points(self.batches.left));
        assert!(cx.isa() == self.panels.isa, "weights packed for {} cannot run on {}", self.panels.isa, cx.isa());
        let shape = self.shape();
        assert!((0..2).all(|axis| corner[axis] + shape[axis] <= finisher.shape[axis]), "the output does not fit");
        if shape.contains(&0) {
            return;
        }
        self.check_operands();
        if let Words::Scaled { rows, columns } = self.words {
            assert!([1, m, batches * m].contains(&rows.len()), "each row needs a factor");
            assert!(columns.len() >= corner[1] + shape[1] + MAX_LANES, "each column needs a factor");
        }

        // With few rows, the time goes on fetching the weights.
        let multiply_adds = m.max(TILE_ROWS).saturating_mul(self.panels.depth);
        let cost = (multiply_adds / MULTIPLY_ADDS_PER_COST + m * finisher.cost()).saturating_mul(batches * n);
        let wanted = cx.tasks_for(cost);
        let grid = match batches == 1 && wanted > 1 && Grid::keeps_rows(m, self.panels, cx.threads()) {
            true => Grid::by_rows(m, self.panels, cx.threads()),
            false => Grid::new(m, self.panels, wanted.div_ceil(batches), cx.threads()),
        };
        // Narrow groups share the cache lines of their pixels, so they take turns at each block.
        let take_turns = self.batches.side_by_side && self.panels.count() == 1;
        let block = |task| match take_turns {
            true => grid.block(task % batches, task / batches),
            false => grid.block(task / grid.len(), task % grid.len()),
        };
        // SAFETY: the operands were checked, and the blocks are disjoint parts of the output.
        let compute = |task, _| unsafe { self.compute(&block(task), finisher, corner) };
        if wanted == 1 {
            (0..batches * grid.len()).for_each(|task| compute(task, 0));
        } else {
            cx.run(batches * grid.len(), compute);
        }
    }

    fn check_operands(&self) {
        let Left { data, rows, segments, depth, step } = self.left;
        let axes = self.batches.left.iter().chain(rows).chain(segments).copied().chain([(depth, step)]);
        check_fits("the left operand", data.len(), axes);
        assert_eq!(points(segments) * depth, self.panels.depth);
    }

    /// # Safety
    /// The operands must have been checked, and nothing else may use the block's part of the output.
    unsafe fn compute(&self, block: &Block, finisher: &Finisher, [top, first]: [usize; 2]) {
        let Self { left, panels, batches, .. } = *self;
        let matrix_len = panels.count() * panels.panel_len();
        let matrix = self.right[offset_of(batches.right, block.batch) * matrix_len..][..matrix_len].as_ptr();
        let panel_at = |panel: usize, row: usize| matrix.wrapping_add(panel * panels.panel_len() + row * panels.width);
        let (out_row, out_column) = match batches.side_by_side {
            true => (top + block.rows.start, first + block.batch * panels.columns),
            false => (top + block.batch * points(left.rows) + block.rows.start, first),
        };
        let mut rows = ArrayVec::<usize, BLOCK_ROWS>::new();
        for_each_offset(left.rows, block.rows.clone(), |offset| rows.push(offset));
        let origin = offset_of(batches.left, block.batch);

        let limit = (LEFT_BUDGET / rows.len()).min(PANEL_BUDGET / panels.width);
        for_each_pass(left, limit, |pass| {
            let is_last = pass.panel_rows.end == panels.depth;
            for panel in block.panels.clone() {
                let column = out_column + panel * panels.width;
                let out = finisher.at(out_row, column);
                let mut addends = if is_last { finisher.addends(out_row, column) } else { ArrayVec::new() };
                let resumes = pass.panel_rows.start > 0 || finisher.accumulates;
                let pairs = self.words.pairs(resumes, is_last.then_some((block, column)), points(left.rows));
                if resumes && pairs.is_none() {
                    addends.insert(0, Addend { start: out, pitch: finisher.pitch });
                }
                let upcoming = match (panel + 1 < block.panels.end, is_last) {
                    (true, _) => panel_at(panel + 1, pass.panel_rows.start),
                    (false, false) => panel_at(block.panels.start, pass.panel_rows.end),
                    // After a batch's last panel comes the next batch's first.
                    (false, true) if self.right.len() > matrix_len => panel_at(panel + 1, 0),
                    (false, true) => panel_at((panel + 1) % panels.count(), 0),
                };
                let clamp = finisher.clamp().filter(|_| is_last);
                let strip = Strip {
                    left: left.data.as_ptr().wrapping_add(origin),
                    rows: &rows,
                    segments: pass.segments,
                    depth: pass.depth,
                    step: left.step,
                    panel: panel_at(panel, pass.panel_rows.start),
                    panel_pitch: panels.width,
                    columns: panels.width.min(panels.columns - panel * panels.width),
                    upcoming: (self.right.len() > PANEL_BUDGET).then_some(upcoming),
                    pairs,
                    destination: Destination { out, pitch: finisher.pitch, addends: &addends, clamp },
                };
                // SAFETY: the strip lies within the checked operands and within the block.
                unsafe { strip.run(panels.isa) };
            }
        });
        let end = panels.columns.min(block.panels.end * panels.width);
        let columns = out_column + block.panels.start * panels.width..out_column + end;
        // SAFETY: this is the block.
        unsafe { finisher.run_tail(panels.isa, out_row..out_row + rows.len(), columns) };
    }
}

impl Words<'_> {
    /// What a strip does with integer sums. `finishes` is its block and first column, on the last pass.
    fn pairs(self, resumes: bool, finishes: Option<(&Block, usize)>, m: usize) -> Option<Pairs> {
        let scales = match (self, finishes) {
            (Self::Floats, _) => return None,
            (Self::Scaled { rows, columns }, Some((block, column))) => {
                let row_step = usize::from(rows.len() > 1);
                let first = if rows.len() > m { block.batch * m } else { 0 } + block.rows.start * row_step;
                Some(Scales { rows: rows[first..].as_ptr(), row_step, columns: columns[column..].as_ptr() })
            }
            _ => None,
        };
        Some(Pairs { resumes, scales })
    }
}

/// A stretch of the shared dimension that is summed in registers.
struct Pass<'a> {
    segments: &'a [usize],
    depth: usize,
    panel_rows: Range<usize>,
}

/// Cuts the shared dimension into passes of about `limit`: groups of short segments, or pieces of long ones.
/// An empty dimension still has one pass, which writes the zeros.
fn for_each_pass(left: Left, limit: usize, mut visit: impl FnMut(Pass)) {
    let count = points(left.segments);
    if count * left.depth == 0 {
        return visit(Pass { segments: &[], depth: 0, panel_rows: 0..0 });
    }
    for group in pieces(0..count, even_piece(count, (limit / left.depth).clamp(1, PASS_SEGMENTS))) {
        for part in pieces(0..left.depth, even_piece(left.depth, limit)) {
            let mut segments = ArrayVec::<usize, PASS_SEGMENTS>::new();
            for_each_offset(left.segments, group.clone(), |offset| segments.push(offset + part.start * left.step));
            let start = group.start * left.depth + part.start;
            visit(Pass { segments: &segments, depth: part.len(), panel_rows: start..start + group.len() * part.len() });
        }
    }
}

/// How one product is cut into blocks. Index 0 is for rows, and 1 is for panels.
struct Grid {
    rows: usize,
    /// The rows in a unit, which is never cut.
    unit_rows: usize,
    units: [usize; 2],
    parts: [usize; 2],
    /// The side that changes slowest from task to task, and so is divided between the threads.
    major: usize,
}

impl Grid {
    fn new(rows: usize, panels: Panels, wanted: usize, threads: usize) -> Self {
        let units = [rows.div_ceil(TILE_ROWS), panels.count()];
        let mut parts = [rows.div_ceil(BLOCK_ROWS), units[1].div_ceil(BLOCK_COLUMNS / panels.width)];
        // Every thread reads all of the operand that is not divided, so divide the larger.
        let major = usize::from(panels.columns > rows);
        let minor = 1 - major;
        if wanted > 1 {
            parts[major] = parts[major].max(wanted.div_ceil(parts[minor])).next_multiple_of(threads).min(units[major]);
            parts[minor] = parts[minor].max(wanted.min(threads).div_ceil(parts[major])).min(units[minor]);
        }
        Self { rows, unit_rows: TILE_ROWS, units, parts, major }
    }

    /// Whether each thread should take whole rows, though they are few. The steps before and after share out rows, and
    /// to move those between cores costs more than for all to read small weights, as in a recurrent layer.
    fn keeps_rows(rows: usize, panels: Panels, threads: usize) -> bool {
        (4 * threads..=8 * TILE_ROWS * threads).contains(&rows) && panels.len(1) <= OWN_WEIGHTS
    }

    fn by_rows(rows: usize, panels: Panels, threads: usize) -> Self {
        Self { rows, unit_rows: 1, units: [rows, panels.count()], parts: [threads, 1], major: 0 }
    }

    fn len(&self) -> usize {
        self.parts[0] * self.parts[1]
    }

    fn block(&self, batch: usize, within: usize) -> Block {
        let minor = 1 - self.major;
        let mut index = [within / self.parts[minor]; 2];
        index[minor] = within % self.parts[minor];
        let [units, panels] = [0, 1].map(|side| share(self.units[side], self.parts[side], index[side]));
        Block { batch, rows: units.start * self.unit_rows..self.rows.min(units.end * self.unit_rows), panels }
    }
}
