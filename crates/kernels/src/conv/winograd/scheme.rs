//! Which transform a convolution gets, if any, by a model of what each would cost.

use crate::gemm::TILE_ROWS;
use crate::{ConvShape, ConvUse, Exactness};

/// The multiply-adds in a cycle of f32 and of 16 bits, near enough on any CPU, since only the ratios matter.
const RATES: [f64; 2] = [16.0, 28.0];
/// The bytes of weights that a core gets from memory in a cycle.
const BYTES_PER_CYCLE: f64 = 4.5;
/// The cycles that one element takes to go through the transform of one axis, and to be narrowed.
const TRANSFORM_CYCLES: f64 = 0.3;
const NARROWING_CYCLES: f64 = 0.5;
/// The cycles that it takes to make one transformed weight, of f32 and of 16 bits.
const WEIGHT_CYCLES: [f64; 2] = [0.4, 1.2];
/// Transformed weights are larger, so a transform must cost less than this share of the direct sum.
const WORTHWHILE: f64 = 0.87;

/// The transform along one axis. A long kernel is cut into chunks, whose sums meet in the product.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::conv) struct Tiling {
    /// The points, which is also the inputs that a chunk reads. One means no transform.
    pub(super) size: usize,
    pub(super) taps: usize,
    pub(super) chunks: usize,
}

impl Tiling {
    pub(super) fn outputs(self) -> usize {
        self.size + 1 - self.taps
    }

    /// The tiles that cover `len` outputs. Dilation interleaves that many separate signals.
    pub(super) fn tiles(self, len: usize, dilation: usize) -> usize {
        let group = self.outputs() * dilation;
        len / group * dilation + (len % group).min(dilation)
    }

    /// The first output of a tile. The others follow at steps of the dilation.
    pub(super) fn start(self, tile: usize, dilation: usize) -> usize {
        tile / dilation * self.outputs() * dilation + tile % dilation
    }

    fn options(kernel: usize, largest: usize) -> Vec<Self> {
        if kernel == 1 {
            return vec![Self { size: 1, taps: 1, chunks: 1 }];
        }
        let all = [4, 6, 8].into_iter().flat_map(|size| (3..size).map(move |taps| (size, taps)));
        all.filter(|&(size, _)| size <= largest)
            .map(|(size, taps)| Self { size, taps, chunks: kernel.div_ceil(taps) })
            .collect()
    }
}

/// The transforms along the height and the width, and whether the products are narrow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scheme {
    pub(super) axes: [Tiling; 2],
    pub(super) is_narrow: bool,
}

impl Scheme {
    /// Four outputs of three taps along each axis, in 16 bits.
    pub(crate) const FOUR_BY_THREE: Self = Self { axes: [Tiling { size: 6, taps: 3, chunks: 1 }; 2], is_narrow: true };

    pub(super) fn points(&self) -> usize {
        self.axes[0].size * self.axes[1].size
    }

    pub(super) fn chunks(&self) -> usize {
        self.axes[0].chunks * self.axes[1].chunks
    }

    /// The axis that reads the image and writes the output, which is the width if that is transformed at all, and the
    /// other one. Points are numbered with the width innermost, which is thus always the first of these.
    pub(super) fn roles(&self) -> [usize; 2] {
        if self.axes[1].size > 1 { [1, 0] } else { [0, 1] }
    }

    /// Where a chunk starts in the kernel.
    pub(super) fn first_taps(&self, chunk: usize) -> [usize; 2] {
        let [height, width] = self.axes;
        [chunk / width.chunks * height.taps, chunk % width.chunks * width.taps]
    }

    /// Every scheme for a kernel. Errors multiply across axes, so the largest transform is for one axis alone.
    pub(in crate::conv) fn all([height, width]: [usize; 2], is_narrow: bool) -> Vec<Self> {
        let largest = if height.min(width) == 1 && !is_narrow { 8 } else { 6 };
        let widths = Tiling::options(width, largest);
        let pairs = Tiling::options(height, largest).into_iter().flat_map(|h| widths.iter().map(move |&w| [h, w]));
        pairs.map(|axes| Self { axes, is_narrow }).filter(|scheme| scheme.points() > 1).collect()
    }

    /// The cheapest scheme, if any beats the direct sum.
    pub(crate) fn choose(shape: ConvShape, [depth, height, width]: [usize; 3], usage: &ConvUse) -> Option<Self> {
        let (inputs, outputs) = (shape.in_channels, shape.out_channels);
        let suits = usage.exactness != Exactness::Direct && usage.has_unit_strides && shape.groups == 1 && depth == 1;
        (suits && inputs.min(outputs) >= 8 && height.max(width) <= 32).then_some(())?;
        let len = |axis: usize| usage.expected_output(shape)[axis];
        let images = usage.once_for.unwrap_or(1);
        let product = |rows: usize, depth: usize, is_narrow: bool| {
            let weights = (depth * outputs) as f64;
            let (sums, bytes) = (weights * rows.max(TILE_ROWS / 2) as f64, weights * if is_narrow { 2.0 } else { 4.0 });
            // Weights that were only just packed are still in the caches.
            let fetching = if usage.once_for.is_some() { 0.0 } else { bytes / BYTES_PER_CYCLE };
            (sums / RATES[usize::from(is_narrow)]).hypot(fetching)
        };
        let cost = |scheme: &Self| {
            let tiles = images
                * (0..2).map(|axis| scheme.axes[axis].tiles(len(axis), usage.dilations[axis])).product::<usize>();
            let (depth, passes) = (scheme.chunks() * inputs, scheme.axes.iter().filter(|axis| axis.size > 1).count());
            let narrowing = if scheme.is_narrow { NARROWING_CYCLES * (depth + 64) as f64 } else { 0.0 };
            let transforms = tiles as f64 * (TRANSFORM_CYCLES * (passes * (depth + outputs + 32)) as f64 + narrowing);
            let repacking = usage.once_for.map_or(0.0, |_| WEIGHT_CYCLES[usize::from(scheme.is_narrow)]);
            scheme.points() as f64
                * (product(tiles, depth, scheme.is_narrow) + transforms + repacking * (depth * outputs) as f64)
        };
        let taps = height * width * inputs;
        let direct = product(images * len(0) * len(1), taps, usage.exactness.narrows(taps, outputs));
        let narrow = usage.exactness.narrows(inputs, outputs).then(|| Self::all([height, width], true));
        let schemes = Self::all([height, width], false).into_iter().chain(narrow.into_iter().flatten());
        schemes.min_by(|a, b| cost(a).total_cmp(&cost(b))).filter(|best| cost(best) < WORTHWHILE * direct)
    }
}
