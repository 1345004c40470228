//! Where the tiles lie, in the input and in the output.

use super::Scheme;
use crate::{Window, WindowAxis};

/// The tiles that cover a window's output.
pub(crate) struct Cover {
    pub(super) scheme: Scheme,
    images: usize,
    pub(crate) axes: [WindowAxis; 2],
    counts: [usize; 2],
}

/// Where a grid goes. Along each axis it has `counts`, of which the first `kept` are stored, `steps` rows apart.
#[derive(Clone, Copy)]
pub(crate) struct Placing {
    pub(crate) counts: [usize; 2],
    pub(crate) kept: [usize; 2],
    pub(crate) steps: [usize; 2],
}

impl Placing {
    /// How many stretches of neighbouring rows are stored along an axis, and how long each is.
    pub(crate) fn runs(&self, axis: usize) -> (usize, usize) {
        if self.steps[axis] == 1 { (1, self.kept[axis]) } else { (self.kept[axis], 1) }
    }
}

impl Cover {
    pub(crate) fn new(scheme: Scheme, window: &Window) -> Self {
        let [depth, height, width] = window.axes;
        assert!(depth.input == depth.output && depth.pad_before == 0, "the weights were transformed for two axes");
        assert!(window.axes.iter().all(|axis| axis.stride == 1), "the weights were transformed for unit strides");
        let axes = [height, width];
        let counts = [0, 1].map(|axis| scheme.axes[axis].tiles(axes[axis].output, axes[axis].dilation));
        Self { scheme, images: window.batch * depth.input, axes, counts }
    }

    pub(crate) fn count(&self) -> usize {
        self.images * self.counts[0] * self.counts[1]
    }

    /// A tile's image, and its first output along each axis.
    #[inline(always)]
    pub(crate) fn locate(&self, tile: usize) -> (usize, [usize; 2]) {
        let (line, across) = (tile / self.counts[1], tile % self.counts[1]);
        let start = |axis: usize, index| self.scheme.axes[axis].start(index, self.axes[axis].dilation);
        (line / self.counts[0], [start(0, line % self.counts[0]), start(1, across)])
    }

    /// Input number `index` along an axis, of a tile whose first outputs are `starts`, unless it is padding.
    #[inline(always)]
    pub(crate) fn input(&self, starts: [usize; 2], axis: usize, index: usize) -> Option<usize> {
        let WindowAxis { input, dilation, pad_before, .. } = self.axes[axis];
        let at = (starts[axis] + index * dilation).wrapping_sub(pad_before);
        (at < input).then_some(at)
    }

    /// A tile's first pixel of the output, and where its others are.
    #[inline(always)]
    pub(crate) fn place(&self, tile: usize) -> (usize, Placing) {
        let ((image, starts), [height, width]) = (self.locate(tile), self.axes);
        let counts = self.scheme.axes.map(|axis| axis.outputs());
        let kept = [0, 1]
            .map(|axis| counts[axis].min((self.axes[axis].output - starts[axis]).div_ceil(self.axes[axis].dilation)));
        let placing = Placing { counts, kept, steps: [height.dilation * width.output, width.dilation] };
        ((image * height.output + starts[0]) * width.output + starts[1], placing)
    }
}
