//! Takes weights to the points.

use std::ops::Range;

use super::{Scheme, grid};
use crate::gemm::{Panels, Weights};
use crate::isa::dispatch;
use crate::layout::pieces;
use crate::{Context, Filters};

/// The floats of each point that go through both axes together, while they are in L1.
const PIECE: usize = 128;

/// Weights that are packed, but not yet transformed.
pub(super) struct Plain {
    scheme: Scheme,
    kernel: [usize; 2],
    in_channels: usize,
    weights: Weights,
}

impl Plain {
    pub(super) fn new(cx: &Context, filters: Filters, scheme: Scheme) -> Self {
        let kernel = match *filters.shape.kernel {
            [.., height, width] => [height, width],
            ref line => [1, line[0]],
        };
        let weights = filters.as_matrices(|source| source.pack(cx, false));
        Self { scheme, kernel, in_channels: filters.shape.in_channels, weights }
    }

    pub(super) fn panels(&self) -> Panels {
        self.weights.panels
    }

    /// Transforms some input channels of one panel and chunk. The points start at `to`, and lie `pitch` apart.
    ///
    /// # Safety
    /// Each point must have room for those rows of a panel, which nothing else may use meanwhile.
    pub(super) unsafe fn transform(&self, panel: usize, chunk: usize, rows: Range<usize>, to: *mut f32, pitch: usize) {
        let (panels, zeros) = (self.panels(), [0.0; PIECE]);
        let words = &self.weights.words()[panel * panels.panel_len()..][..panels.panel_len()];
        let (first, counts) = (self.scheme.first_taps(chunk), self.scheme.axes.map(|axis| axis.taps));
        dispatch!(panels.isa, V => for piece in pieces(0..rows.len() * panels.width, PIECE) {
            let tap = |at: [usize; 2]| match [first[0] + at[0], first[1] + at[1]] {
                [y, x] if y < self.kernel[0] && x < self.kernel[1] => {
                    let row = (y * self.kernel[1] + x) * self.in_channels + rows.start;
                    words[row * panels.width..][piece.clone()].as_ptr()
                }
                _ => zeros.as_ptr(),
            };
            // SAFETY: each tap holds the piece, and the caller vouches for the points.
            unsafe { grid::to_points::<V>(self.scheme, counts, tap, (to.add(piece.start), pitch), piece.len()) };
        });
    }
}
