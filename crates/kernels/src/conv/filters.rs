//! A convolution's weights, where they lie.

use super::ConvShape;
use crate::gemm::Unpacked;
use crate::layout::{check_fits, volume};

/// Weights of some shape, as little-endian f32 numbers that need not be aligned.
#[derive(Clone, Copy, Debug)]
pub struct Filters<'a> {
    pub(crate) shape: ConvShape<'a>,
    pub(crate) bytes: &'a [u8],
    /// The steps from one group, output channel, input channel and tap to the next.
    pub(crate) steps: [usize; 4],
    /// Whether the taps are read last first.
    pub(crate) is_reversed: bool,
}

impl<'a> Filters<'a> {
    /// Weights in row-major order.
    pub fn plain(shape: ConvShape<'a>, bytes: &'a [u8]) -> Self {
        let taps = volume(shape.kernel);
        Self::strided(shape, bytes, [shape.in_channels / shape.groups.max(1) * taps, taps, 1])
    }

    /// Weights at these steps from one output channel, input channel and tap to the next.
    pub fn strided(shape: ConvShape<'a>, bytes: &'a [u8], [output, input, tap]: [usize; 3]) -> Self {
        let ConvShape { in_channels, out_channels, groups, kernel } = shape;
        assert!((1..=3).contains(&kernel.len()), "a convolution has 1 to 3 axes, not {}", kernel.len());
        assert!(groups > 0 && in_channels % groups == 0 && out_channels % groups == 0, "{shape:?} has uneven groups");
        let axes = [(out_channels, output), (in_channels / groups, input), (volume(kernel), tap)];
        check_fits("the weights", bytes.len() / size_of::<f32>(), axes);
        Self { shape, bytes, steps: [out_channels / groups * output, output, input, tap], is_reversed: false }
    }

    /// The weights of the convolution that takes this one's output back to its input.
    pub(crate) fn transposed(self) -> Self {
        let ([group, output, input, tap], ConvShape { in_channels, out_channels, .. }) = (self.steps, self.shape);
        let shape = ConvShape { in_channels: out_channels, out_channels: in_channels, ..self.shape };
        Self { shape, steps: [group, input, output, tap], is_reversed: !self.is_reversed, ..self }
    }

    /// Calls `pack` with a matrix for each group, of `[tap, input channel]` by output channel.
    pub(crate) fn as_matrices<T>(&self, pack: impl FnOnce(Unpacked) -> T) -> T {
        let (ConvShape { in_channels, out_channels, groups, kernel }, [group, output, input, tap]) =
            (self.shape, self.steps);
        pack(Unpacked {
            bytes: self.bytes,
            matrices: &[(groups, group)],
            segments: &[(volume(kernel), tap)],
            reverses_segments: self.is_reversed,
            rows: (in_channels / groups, input),
            columns: (out_channels / groups, output),
        })
    }
}
