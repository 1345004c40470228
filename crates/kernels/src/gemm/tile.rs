//! The register tile: up to six rows by one panel, with the sums in registers from first to last.
//!
//! An element is a 32-bit word, which is one `f32` or two `i16`s. Only the multiply-add and the end tell them apart.

use std::ops::Range;

use crate::Isa;
use crate::isa::dispatch;
use crate::simd::*;

/// The rows of a full tile. Its sums, one row of the panel and one broadcast value fill AVX2's 16 registers.
pub(crate) const TILE_ROWS: usize = 6;
/// The steps of the inner loop that share one round of prefetching.
const UNROLL: usize = 2;

/// How a tile multiplies.
type Arithmetic = u8;
const FLOATS: Arithmetic = 0;
const PAIRS: Arithmetic = 1;
const FUSED_PAIRS: Arithmetic = 2;

/// What happens to the `i32` sums of a product of `i16` pairs, before they reach their [`Destination`].
#[derive(Clone, Copy)]
pub(crate) struct Pairs {
    /// Whether the output holds the sums of an earlier pass, to be added.
    pub(crate) resumes: bool,
    /// What turns them into floats. Without it they are stored as they are.
    pub(crate) scales: Option<Scales>,
}

/// A factor for each row and one for each column, from a strip's first on.
#[derive(Clone, Copy)]
pub(crate) struct Scales {
    pub(crate) rows: *const f32,
    /// Zero if the rows share a factor.
    pub(crate) row_step: usize,
    /// Padded to whole vectors.
    pub(crate) columns: *const f32,
}

/// A matrix to add to a result. A pitch of zero repeats one row.
#[derive(Clone, Copy)]
pub(crate) struct Addend {
    pub(crate) start: *const f32,
    pub(crate) pitch: usize,
}

/// Where a tile's sums go: `out = clamp(sums + addends)`.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub(crate) out: *mut f32,
    pub(crate) pitch: usize,
    /// One of them may be the output itself.
    pub(crate) addends: &'a [Addend],
    pub(crate) clamp: Option<(f32, f32)>,
}

impl Destination<'_> {
    /// Finishes and stores `sums` at `[row, column]`. Their last vector has `last_lanes` columns.
    ///
    /// # Safety
    /// That much of the addends must be readable, and of the output writable.
    #[inline(always)]
    pub(crate) unsafe fn store<V: Vector, const ROWS: usize, const VECTORS: usize>(
        self,
        mut sums: [[V; VECTORS]; ROWS],
        [row, column]: [usize; 2],
        last_lanes: usize,
    ) {
        let lanes = |v: usize| if v + 1 == VECTORS { last_lanes } else { V::LANES };
        for &Addend { start, pitch } in self.addends {
            for r in 0..ROWS {
                for v in 0..VECTORS {
                    // SAFETY: the caller vouches for these lanes.
                    sums[r][v] +=
                        unsafe { V::read_up_to(start.add((row + r) * pitch + column + v * V::LANES), lanes(v)) };
                }
            }
        }
        if let Some((low, high)) = self.clamp {
            for sum in sums.as_flattened_mut() {
                *sum = sum.clip(low, high);
            }
        }
        for r in 0..ROWS {
            for v in 0..VECTORS {
                // SAFETY: the caller vouches for these lanes.
                unsafe {
                    sums[r][v].write_up_to(self.out.add((row + r) * self.pitch + column + v * V::LANES), lanes(v))
                };
            }
        }
    }
}

/// A column of tiles: some rows of the left operand, times one panel of the right.
///
/// Row `i` is the concatenation, over each segment `s`, of `left[rows[i] + segments[s] + k * step]` for `k` below
/// `depth`. That reads a dense matrix, a transposed one or an image's patches where they lie.
pub(crate) struct Strip<'a> {
    pub(crate) left: *const f32,
    pub(crate) rows: &'a [usize],
    pub(crate) segments: &'a [usize],
    /// At least one, if there are any segments.
    pub(crate) depth: usize,
    pub(crate) step: usize,
    /// A row for each element of a left row, padded to whole vectors.
    pub(crate) panel: *const f32,
    pub(crate) panel_pitch: usize,
    /// At least one, and at most a tile's.
    pub(crate) columns: usize,
    /// The panel that will be needed next. Fetching it is spread over this strip's tiles.
    pub(crate) upcoming: Option<*const f32>,
    /// Set if the words are pairs of `i16`.
    pub(crate) pairs: Option<Pairs>,
    pub(crate) destination: Destination<'a>,
}

impl Strip<'_> {
    /// # Safety
    /// All that the fields describe must be readable, and the output writable by this thread alone.
    pub(crate) unsafe fn run(&self, isa: Isa) {
        // SAFETY: the caller vouches for the strip, and pairs are fused only where the CPU can.
        unsafe {
            dispatch!(isa, V => match self.pairs {
                None => self.split_columns::<V, FLOATS>(),
                Some(_) if const { V::LANES == 8 } && has_fused_products() => self.split_columns::<V, FUSED_PAIRS>(),
                Some(_) => self.split_columns::<V, PAIRS>(),
            });
        }
    }

    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(always)]
    unsafe fn split_columns<V: Vector, const A: Arithmetic>(&self) {
        // SAFETY: each arm's vectors just cover the columns.
        unsafe {
            match self.columns.div_ceil(V::LANES) {
                1 => self.split_rows::<V, A, 1>(),
                2 => self.split_rows::<V, A, 2>(),
                3 if const { V::TILE_VECTORS >= 3 } => self.split_rows::<V, A, 3>(),
                4 if const { V::TILE_VECTORS >= 4 } => self.split_rows::<V, A, 4>(),
                _ => unreachable!("a strip is no wider than a tile"),
            }
        }
    }

    /// # Safety
    /// As for [`run`](Self::run), and the columns must end in the last of `VECTORS`.
    #[inline(always)]
    unsafe fn split_rows<V: Vector, const A: Arithmetic, const VECTORS: usize>(&self) {
        for (height, rows) in tile_heights(self.rows.len()) {
            // SAFETY: the rows are the strip's, and a multiple of the height.
            unsafe {
                match height {
                    1 => self.tiles::<V, A, 1, VECTORS>(rows),
                    2 => self.tiles::<V, A, 2, VECTORS>(rows),
                    3 => self.tiles::<V, A, 3, VECTORS>(rows),
                    4 => self.tiles::<V, A, 4, VECTORS>(rows),
                    5 => self.tiles::<V, A, 5, VECTORS>(rows),
                    _ => self.tiles::<V, A, TILE_ROWS, VECTORS>(rows),
                }
            }
        }
    }

    /// Out of line, so that each shape of tile has the registers to itself.
    ///
    /// # Safety
    /// As for [`split_rows`](Self::split_rows), and `rows` must be a multiple of `ROWS` long.
    #[inline(never)]
    unsafe fn tiles<V: Vector, const A: Arithmetic, const ROWS: usize, const VECTORS: usize>(
        &self,
        rows: Range<usize>,
    ) {
        V::with_features(
            #[inline(always)]
            || {
                let last_lanes = self.columns - (VECTORS - 1) * V::LANES;
                let mut lookahead = self.lookahead(rows.start, ROWS, Lookahead::lines::<V, VECTORS>());
                for tile in 0..rows.len() / ROWS {
                    let first_row = rows.start + tile * ROWS;
                    // SAFETY: the tile is part of the strip. Whole vectors have their own copy, free of masks.
                    unsafe {
                        let sums = self.multiply::<V, A, ROWS, VECTORS>(first_row, &mut lookahead);
                        if last_lanes == V::LANES {
                            self.finish::<V, A, ROWS, VECTORS>(sums, first_row, V::LANES);
                        } else {
                            self.finish::<V, A, ROWS, VECTORS>(sums, first_row, last_lanes.min(V::LANES - 1));
                        }
                    }
                }
            },
        );
    }

    /// # Safety
    /// As for [`tiles`](Self::tiles).
    #[inline(always)]
    unsafe fn multiply<V: Vector, const A: Arithmetic, const ROWS: usize, const VECTORS: usize>(
        &self,
        first_row: usize,
        lookahead: &mut Lookahead,
    ) -> [[V; VECTORS]; ROWS] {
        let mut tile = Tile { sums: [[V::of(0.0); VECTORS]; ROWS], rows: [self.left; ROWS], at: 0, panel: self.panel };
        for (row, &offset) in tile.rows.iter_mut().zip(&self.rows[first_row..][..ROWS]) {
            *row = self.left.wrapping_add(offset);
        }
        for &segment in self.segments {
            tile.at = segment;
            let end = tile.panel.wrapping_add(self.depth * self.panel_pitch);
            // One loop with several exits. A second, for the remainder, makes LLVM pass the sums through memory.
            'segment: loop {
                for _ in 0..Lookahead::lines::<V, VECTORS>() {
                    prefetch(lookahead.next);
                    lookahead.next = lookahead.next.wrapping_byte_add(lookahead.pace);
                }
                for _ in 0..UNROLL {
                    // SAFETY: this is one of the segment's `depth` steps.
                    unsafe { tile.step::<A>(self.step, self.panel_pitch) };
                    if tile.panel == end {
                        break 'segment;
                    }
                }
            }
        }
        tile.sums
    }

    /// # Safety
    /// As for [`tiles`](Self::tiles).
    #[inline(always)]
    unsafe fn finish<V: Vector, const A: Arithmetic, const ROWS: usize, const VECTORS: usize>(
        &self,
        mut sums: [[V; VECTORS]; ROWS],
        first_row: usize,
        last_lanes: usize,
    ) {
        let Destination { out, pitch, .. } = self.destination;
        // SAFETY: the tile is part of the strip, whose output and scales the caller vouches for.
        unsafe {
            if A != FLOATS
                && let Some(Pairs { resumes, scales }) = self.pairs
            {
                if resumes {
                    for r in 0..ROWS {
                        for v in 0..VECTORS {
                            let lanes = if v + 1 == VECTORS { last_lanes } else { V::LANES };
                            let earlier = V::read_up_to(out.add((first_row + r) * pitch + v * V::LANES), lanes);
                            sums[r][v] = V::from_bits(sums[r][v].to_bits() + earlier.to_bits());
                        }
                    }
                }
                if let Some(Scales { rows, row_step, columns }) = scales {
                    for r in 0..ROWS {
                        let factor = V::of(*rows.add((first_row + r) * row_step));
                        for v in 0..VECTORS {
                            sums[r][v] = sums[r][v].ints_to_floats() * factor * V::read(columns.add(v * V::LANES));
                        }
                    }
                }
            }
            self.destination.store(sums, [first_row, 0], last_lanes);
        }
    }

    /// Each row of the strip answers for an equal part of the upcoming panel, so that memory is busy throughout.
    #[inline(always)]
    fn lookahead(&self, first_row: usize, tile_rows: usize, lines: usize) -> Lookahead {
        let Some(panel) = self.upcoming else { return Lookahead { next: self.panel, pace: 0 } };
        let part = self.segments.len() * self.depth * self.panel_pitch * first_row / self.rows.len();
        let round = UNROLL * self.panel_pitch * size_of::<f32>() * tile_rows;
        Lookahead { next: panel.wrapping_add(part), pace: round.div_ceil(lines * self.rows.len()) }
    }
}

/// Covers rows with stretches of tiles of one height each. It avoids tiles of under four rows, which have too few sums
/// to hide latency.
#[inline(always)]
pub(crate) fn tile_heights(rows: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let (height, count) = match rows - start {
            0 => return None,
            left @ ..=TILE_ROWS => (left, 1),
            left @ ..10 => (left.div_ceil(2), 1),
            left if left.is_multiple_of(TILE_ROWS) => (TILE_ROWS, left / TILE_ROWS),
            left => (TILE_ROWS, (left - 4) / TILE_ROWS),
        };
        start += height * count;
        Some((height, start - height * count..start))
    })
}

/// The prefetches that walk the upcoming panel, `pace` bytes apart.
struct Lookahead {
    next: *const f32,
    pace: usize,
}

impl Lookahead {
    /// The prefetches in each round: half the cache lines that it reads, so that two tiles cover a panel.
    #[inline(always)]
    fn lines<V: Vector, const VECTORS: usize>() -> usize {
        (UNROLL * VECTORS * V::LANES).div_ceil(2 * MAX_LANES)
    }
}

/// What the inner loop keeps in registers.
struct Tile<V, const ROWS: usize, const VECTORS: usize> {
    sums: [[V; VECTORS]; ROWS],
    rows: [*const f32; ROWS],
    at: usize,
    panel: *const f32,
}

impl<V: Vector, const ROWS: usize, const VECTORS: usize> Tile<V, ROWS, VECTORS> {
    /// Adds the outer product of a column of the left operand and a row of the panel, and moves on to the next.
    ///
    /// # Safety
    /// Both must be readable.
    #[inline(always)]
    unsafe fn step<const A: Arithmetic>(&mut self, step: usize, panel_pitch: usize) {
        let mut weights = [V::of(0.0); VECTORS];
        for v in 0..VECTORS {
            // SAFETY: the caller vouches for the panel's row.
            weights[v] = unsafe { V::read(self.panel.add(v * V::LANES)) };
        }
        for r in 0..ROWS {
            // SAFETY: the caller vouches for the column.
            let x = V::of(unsafe { *self.rows[r].add(self.at) });
            for v in 0..VECTORS {
                self.sums[r][v] = match A {
                    FLOATS => x.mul_add(weights[v], self.sums[r][v]),
                    PAIRS => self.sums[r][v].add_pair_products::<false>(x, weights[v]),
                    _ => self.sums[r][v].add_pair_products::<true>(x, weights[v]),
                };
            }
        }
        self.at = opaque(self.at.wrapping_add(step));
        self.panel = self.panel.wrapping_add(panel_pitch);
    }
}
