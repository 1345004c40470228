//! Direct convolution in 16 bits. Patches overlap, so each image has one scale, which suits its largest patch.

use std::sync::atomic::{AtomicU32, Ordering};

use super::tiled::{Tiled, pad, padded_size};
use super::{ConvShape, Filters};
use crate::gemm::{Finisher, Magnitude, Words, scale_into};
use crate::isa::dispatch;
use crate::simd::MAX_LANES;
use crate::{Context, NotFinite, Window};

#[derive(Debug)]
pub(super) struct Narrow {
    pub(super) tiled: Tiled,
    channels: usize,
    /// The terms of each sum.
    depth: usize,
}

impl Narrow {
    /// Pairs may not straddle pixels or groups, and few channels say too little of a patch to scale it well.
    pub(super) fn suits(shape: ConvShape) -> bool {
        let inputs = shape.in_channels / shape.groups;
        inputs >= 8 && inputs.is_multiple_of(2)
    }

    pub(super) fn new(cx: &Context, filters: Filters) -> Self {
        let shape = filters.shape;
        let depth = shape.in_channels / shape.groups * shape.kernel.iter().product::<usize>();
        Self { tiled: Tiled::new(cx, filters, true), channels: shape.in_channels, depth }
    }

    pub(super) fn scratch_bytes(&self, window: &Window) -> usize {
        let scales = (window.batch + window.output_pixels()).next_multiple_of(MAX_LANES);
        self.tiled.padded_bytes(window) + scales * size_of::<f32>()
    }

    pub(super) fn run(
        &self,
        cx: &mut Context,
        window: &Window,
        x: &[f32],
        finisher: &Finisher,
    ) -> Result<(), NotFinite> {
        let (scratch, cx) = cx.take_scratch(self.scratch_bytes(window));
        let (words, rest) = scratch.split_at_mut(self.tiled.padded_bytes(window) / size_of::<f32>());
        let (factors, scales) = rest.split_at_mut(window.batch);
        let (image_len, scales) = (x.len() / window.batch, &mut scales[..window.output_pixels()]);
        for (image, (factor, scales)) in
            factors.iter_mut().zip(scales.chunks_mut(window.output_pixels() / window.batch)).enumerate()
        {
            let pixel = self.largest_pixel(&cx, &x[image * image_len..][..image_len]);
            *factor = Magnitude { squares: pixel.squares * window.taps() as f32, ..pixel }.factor(self.depth);
            scales.fill(factor.recip());
        }
        let weights = self.tiled.weights();
        let columns = weights
            .scales()
            .filter(|_| weights.is_finite() && !factors.iter().any(|factor| factor.is_nan()))
            .ok_or(NotFinite)?;
        pad(&cx, window, self.tiled.channels, (words, 0.0), |first, out| {
            let (x, factor) =
                (&x[first * self.channels..][..2 * out.len()], factors[first * self.channels / image_len]);
            dispatch!(cx.isa(), _V => scale_into(x, factor, out));
        });
        self.tiled.multiply(
            &cx,
            window,
            (words, padded_size(window)),
            Words::Scaled { rows: scales, columns },
            (finisher, 0),
        );
        Ok(())
    }

    fn largest_pixel(&self, cx: &Context, image: &[f32]) -> Magnitude {
        // The bits of floats that are not negative are in the floats' own order, with NaN last.
        let shared = [AtomicU32::new(0), AtomicU32::new(0)];
        cx.for_each_range(image.len() / self.channels, self.channels, |pixels, _| {
            let mut own = [0; 2];
            dispatch!(cx.isa(), V => for pixel in pixels {
                let Magnitude { squares, largest } = Magnitude::of::<V>(&image[pixel * self.channels..][..self.channels]);
                own = [own[0].max(squares.to_bits()), own[1].max(largest.to_bits())];
            });
            shared.iter().zip(own).for_each(|(shared, own)| _ = shared.fetch_max(own, Ordering::Relaxed));
        });
        let [squares, largest] = shared.map(|bits| f32::from_bits(bits.into_inner()));
        Magnitude { squares, largest }
    }
}
