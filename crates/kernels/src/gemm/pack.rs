//! Packs a right operand into panels that a tile reads from start to end.

use std::fmt::Debug;
use std::ops::Range;

use bytes::Bytes;

use crate::layout::{Axis, check_fits, offset_of, pieces, points, volume};
use crate::movement::Plane;
use crate::store::LAYOUT_VERSION;
use crate::{Context, Isa};

/// A row-major source is packed in blocks of this many panels by [`STRETCH_ROWS`] rows.
const GROUP_PANELS: usize = 32;
const STRETCH_ROWS: usize = 16;

/// Constant matrices of one shape, packed once for one instruction set.
#[derive(Debug)]
pub(crate) struct Weights {
    pub(crate) panels: Panels,
    /// The panels and then, if they are narrow, the scale of each column.
    data: Bytes,
    words: usize,
    is_finite: bool,
}

impl Weights {
    /// Has `fill` write the panels of `matrices` matrices, all of them, and narrows them if asked.
    ///
    /// Stored weights are used instead if they have the same `recipe`, which must therefore show all that `fill`
    /// depends on, besides the source's bytes and the panels.
    pub(crate) fn new(
        cx: &Context,
        recipe: &dyn Debug,
        panels: Panels,
        matrices: usize,
        is_narrow: bool,
        fill: impl FnOnce(&mut [f32]),
    ) -> Self {
        if is_narrow {
            Self::narrow(cx, recipe, panels, matrices, fill)
        } else {
            Self::build(cx, recipe, panels, matrices, 0, |words, _| fill(words))
        }
    }

    pub(super) fn build(
        cx: &Context,
        recipe: &dyn Debug,
        panels: Panels,
        matrices: usize,
        scales: usize,
        fill: impl FnOnce(&mut [f32], &mut [f32]),
    ) -> Self {
        let words = panels.len(matrices);
        let len = volume(&[words + scales, size_of::<f32>()]);
        let pack = || {
            let mut data = cx.memory_for_weights(words + scales);
            let (packed, scales) = data.floats_mut().split_at_mut(words);
            scales.fill(0.0);
            fill(packed, scales);
            Bytes::from_owner(data)
        };
        let layout = || format!("v{LAYOUT_VERSION} {recipe:?} {matrices} of {panels:?} with {scales} scales");
        let data = match cx.store {
            Some(store) => store.get_or_pack(layout(), len, Box::new(pack)),
            None => pack(),
        };
        let is_finite = bytemuck::cast_slice::<_, f32>(&data)[words..].iter().all(|scale| scale.is_finite());
        Self { panels, data, words, is_finite }
    }

    pub(crate) fn words(&self) -> &[f32] {
        &bytemuck::cast_slice(&self.data)[..self.words]
    }

    /// The scale of each column, with a vector to spare, if the words are scaled pairs.
    pub(crate) fn scales(&self) -> Option<&[f32]> {
        Some(&bytemuck::cast_slice::<_, f32>(&self.data)[self.words..]).filter(|scales| !scales.is_empty())
    }

    /// False if narrowing met a column that was not finite.
    pub(crate) fn is_finite(&self) -> bool {
        self.is_finite
    }

    pub(crate) fn bytes(&self) -> usize {
        self.data.len()
    }
}

/// The layout of a packed matrix: `[panel, depth, width]`, with zeros after the last column.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Panels {
    pub(crate) isa: Isa,
    pub(crate) depth: usize,
    pub(crate) columns: usize,
    /// A tile's columns, or fewer whole vectors for a narrow matrix.
    pub(crate) width: usize,
}

impl Panels {
    pub(crate) fn new(isa: Isa, depth: usize, columns: usize) -> Self {
        Self { isa, depth, columns, width: isa.tile_columns().min(columns.max(1).next_multiple_of(isa.lanes())) }
    }

    pub(crate) fn count(&self) -> usize {
        self.columns.div_ceil(self.width)
    }

    pub(crate) fn panel_len(&self) -> usize {
        self.depth * self.width
    }

    /// The floats in `matrices` packed matrices.
    pub(crate) fn len(&self, matrices: usize) -> usize {
        volume(&[matrices, self.count(), self.depth, self.width])
    }
}

/// Strided matrices of unaligned floats. A matrix's rows are `rows` repeated at each point of `segments`.
pub(crate) struct Unpacked<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) matrices: &'a [Axis],
    pub(crate) segments: &'a [Axis],
    /// Whether the segments are packed last first.
    pub(crate) reverses_segments: bool,
    pub(crate) rows: Axis,
    pub(crate) columns: Axis,
}

impl<'a> Unpacked<'a> {
    pub(crate) fn matrix(bytes: &'a [u8], rows: Axis, columns: Axis) -> Self {
        Self { bytes, matrices: &[], segments: &[], reverses_segments: false, rows, columns }
    }

    /// Packs the matrices into new memory.
    pub(crate) fn pack(&self, cx: &Context, is_narrow: bool) -> Weights {
        self.pack_from(cx, is_narrow, || self.bytes)
    }

    /// [`pack`](Self::pack) with other bytes, which are asked for only if the packed weights are not stored.
    pub(crate) fn pack_from<B: AsRef<[u8]>>(
        &self,
        cx: &Context,
        is_narrow: bool,
        bytes: impl FnOnce() -> B,
    ) -> Weights {
        let panels = Panels::new(cx.isa(), points(self.segments) * self.rows.0, self.columns.0);
        let fill = |out: &mut [f32]| Unpacked { bytes: bytes().as_ref(), ..*self }.pack_into(cx, panels, out);
        let recipe = (self.matrices, self.segments, self.rows, self.columns);
        Weights::new(cx, &recipe, panels, points(self.matrices), is_narrow, fill)
    }

    /// Packs the matrices one after another, writing all of `out`.
    pub(crate) fn pack_into(&self, cx: &Context, panels: Panels, out: &mut [f32]) {
        let axes = self.matrices.iter().chain(self.segments).copied().chain([self.rows, self.columns]);
        check_fits("the right operand", self.bytes.len() / size_of::<f32>(), axes);
        assert_eq!([panels.depth, panels.columns], [points(self.segments) * self.rows.0, self.columns.0]);
        assert_eq!(out.len(), panels.len(points(self.matrices)));
        cx.for_each_part(out, panels.panel_len(), 2 * panels.panel_len(), |items, out| {
            // Neighbouring panels share the source's cache lines and pages, so they are filled together.
            let stretch = if self.columns.1 == 1 { STRETCH_ROWS } else { self.rows.0 };
            for (group, out) in pieces(items, GROUP_PANELS).zip(out.chunks_mut(GROUP_PANELS * panels.panel_len())) {
                for rows in pieces(0..self.rows.0, stretch) {
                    for (index, panel) in group.clone().zip(out.chunks_exact_mut(panels.panel_len())) {
                        // SAFETY: the source was checked above.
                        unsafe { self.pack_rows(panels, index, rows.clone(), panel) };
                    }
                }
            }
        });
    }

    /// Packs the given rows of every segment into `panel`, which is number `index` over all the matrices.
    ///
    /// # Safety
    /// The source must hold all of its matrices, and the panel and the rows must be among theirs.
    unsafe fn pack_rows(&self, panels: Panels, index: usize, rows: Range<usize>, panel: &mut [f32]) {
        let (matrix, first) = (index / panels.count(), index % panels.count() * panels.width);
        let columns = panels.width.min(panels.columns - first);
        let start = offset_of(self.matrices, matrix) + rows.start * self.rows.1 + first * self.columns.1;
        for (segment, part) in panel.chunks_exact_mut(self.rows.0 * panels.width).enumerate() {
            let part = &mut part[rows.start * panels.width..rows.end * panels.width];
            if columns < panels.width {
                part.fill(0.0);
            }
            let segment = if self.reverses_segments { points(self.segments) - 1 - segment } else { segment };
            let plane = Plane {
                shape: [rows.len(), columns],
                from: self.bytes.as_ptr().cast::<f32>().wrapping_add(start + offset_of(self.segments, segment)),
                from_strides: [self.rows.1 as isize, self.columns.1 as isize],
                to: part.as_mut_ptr(),
                to_strides: [panels.width as isize, 1],
            };
            // SAFETY: the caller vouches for the source, and `part` holds the plane's rows at full width.
            unsafe { if self.columns.1 == 1 { plane.copy_short_rows(panels.isa) } else { plane.copy(panels.isa) } };
        }
    }
}
