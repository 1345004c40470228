//! Adds what each output pixel owes to the input pixels under its window. One image is one thread's.

use std::ops::Range;

use smallvec::SmallVec;

use crate::fold::{Fold, Max};
use crate::isa::dispatch;
use crate::layout::{check_len, volume};
use crate::simd::*;
use crate::{Context, Isa, Window};

/// The taps of one window that fall on the input: the number of each, and where its pixel starts in the image.
type Taps = [(usize, usize)];

/// What a window gives to each of its taps.
pub(super) trait Shares {
    /// Adds the shares of output pixel number `pixel` of an image to that image's gradient.
    ///
    /// # Safety
    /// `dx` must hold `channels` at each of the taps, and the pixel and the taps must be among the window's.
    unsafe fn add<V: Vector>(&self, pixel: usize, taps: &Taps, channels: usize, dx: *mut f32);
}

/// Shares that are worked out already, as `[pixel, tap, channel]`.
pub(super) struct Listed<'a>(pub(super) &'a [f32], pub(super) usize);

/// The cotangent, and a weight for each `[tap, channel]`.
pub(super) struct Weighted<'a>(pub(super) &'a [f32], pub(super) &'a [f32]);

/// The cotangent, and the input whose largest element takes it.
struct Largest<'a>(&'a [f32], &'a [f32]);

/// # Safety
/// `to` must hold `lanes` elements.
#[inline(always)]
unsafe fn add_to<V: Vector>(to: *mut f32, lanes: usize, share: V) {
    // SAFETY: the caller vouches for the lanes.
    unsafe { (V::read_up_to(to, lanes) + share).write_up_to(to, lanes) }
}

impl Shares for Listed<'_> {
    #[inline(always)]
    unsafe fn add<V: Vector>(&self, pixel: usize, taps: &Taps, channels: usize, dx: *mut f32) {
        // Neighbouring taps are added as one, which fills the vectors where there are few channels.
        for run in taps.chunk_by(|a, b| (a.0 + 1, a.1 + channels) == *b) {
            let (tap, at) = run[0];
            let shares = &self.0[(pixel * self.1 + tap) * channels..][..run.len() * channels];
            for_each_vector!(V, span in shares.len() => {
                // SAFETY: the caller vouches for the taps' channels.
                unsafe { add_to(dx.add(at + span.start), span.len(), V::load(&shares[span])) }
            });
        }
    }
}

impl Shares for Weighted<'_> {
    #[inline(always)]
    unsafe fn add<V: Vector>(&self, pixel: usize, taps: &Taps, channels: usize, dx: *mut f32) {
        let dy = &self.0[pixel * channels..][..channels];
        for &(tap, at) in taps {
            let weights = &self.1[tap * channels..][..channels];
            for_each_vector!(V, span in channels => {
                let share = V::load(&dy[span.clone()]) * V::load(&weights[span.clone()]);
                // SAFETY: the caller vouches for the tap's channels.
                unsafe { add_to(dx.add(at + span.start), span.len(), share) }
            });
        }
    }
}

impl Shares for Largest<'_> {
    #[inline(always)]
    unsafe fn add<V: Vector>(&self, pixel: usize, taps: &Taps, channels: usize, dx: *mut f32) {
        let (dy, x, zero) = (&self.0[pixel * channels..][..channels], self.1.as_ptr(), V::of(0.0));
        for_each_vector!(V, span in channels => {
            let (mut best, mut left) = (V::of(Max::IDENTITY), V::load(&dy[span.clone()]));
            // SAFETY: the caller vouches for the taps' channels, and `x` is as long as `dx`.
            unsafe {
                for &(_, at) in taps {
                    best = Max::combine(best, V::read_up_to(x.add(at + span.start), span.len()));
                }
                for &(_, at) in taps {
                    let own = V::read_up_to(x.add(at + span.start), span.len());
                    let wins = own.simd_eq(best) | own.is_nan();
                    add_to(dx.add(at + span.start), span.len(), wins.select(left, zero));
                    left = wins.select(zero, left);
                }
            }
        });
    }
}

/// Writes one image's gradient. `finish` is given each stretch of its pixels once no later window reaches them, and
/// they are cleared only just before the first does, so that they are in the cache throughout.
///
/// # Safety
/// `dx` must hold the image, and nothing else may use it meanwhile.
pub(super) unsafe fn spread(
    isa: Isa,
    window: &Window,
    channels: usize,
    shares: &impl Shares,
    dx: *mut f32,
    mut finish: impl FnMut(Range<usize>),
) {
    let ([depth, height, width], pixels) = (window.axes, volume(&window.axes.map(|axis| axis.input)));
    let (mut cleared, mut finished, mut taps) = (0, 0, SmallVec::<[(usize, usize); 32]>::new());
    let mut clear_to = |end: usize| {
        // SAFETY: these pixels are the image's.
        unsafe { dx.add(cleared * channels).write_bytes(0, (end.max(cleared) - cleared) * channels) };
        cleared = end.max(cleared);
    };
    let rows_before = |padded_row: usize| padded_row.saturating_sub(height.pad_before).min(height.input) * width.input;
    let is_flat = depth.input == 1 && depth.output == 1;
    for index in 0..depth.output * height.output {
        let line = window.line(index);
        clear_to(if is_flat {
            rows_before(line.y * height.stride + (height.kernel - 1) * height.dilation + 1)
        } else {
            pixels
        });
        let mut listed = None;
        dispatch!(isa, V => for column in 0..width.output {
            let across = width.taps(column);
            if listed.replace(across.clone()).is_some_and(|listed| listed == across) {
                taps.iter_mut().for_each(|(_, at)| *at += width.stride * channels);
            } else {
                taps.clear();
                for z in line.depth_taps.clone() {
                    for y in line.height_taps.clone() {
                        let (first_tap, first_pixel) = ((z * height.kernel + y) * width.kernel, line.source(z, y));
                        taps.extend(across.clone().map(|x| (first_tap + x, (first_pixel + width.source(column, x)) * channels)));
                    }
                }
            }
            // SAFETY: these are the window's own taps, and they fall on the image.
            unsafe { shares.add::<V>(index * width.output + column, &taps, channels, dx) };
        });
        let done = if is_flat { rows_before((line.y + 1) * height.stride) } else { 0 };
        if done > finished {
            clear_to(done);
            finish(std::mem::replace(&mut finished, done)..done);
        }
    }
    clear_to(pixels);
    finish(finished..pixels);
}

/// Gives each window's element of `dy` to its first largest element of `x`, or to its first NaN.
pub fn max_pool_gradient(cx: &Context, window: &Window, channels: usize, [x, dy]: [&[f32]; 2], dx: &mut [f32]) {
    window.check_input(x, channels);
    window.check_input(dx, channels);
    check_len("the cotangent", dy.len(), &[window.output_pixels(), channels]);
    let [image_len, result_len] = [x.len(), dy.len()].map(|len| len / window.batch.max(1));
    cx.for_each_part(dx, image_len, image_len + 4 * result_len * window.taps(), |images, dx| {
        for (image, dx) in images.zip(dx.chunks_exact_mut(image_len)) {
            let shares = Largest(&dy[image * result_len..], &x[image * image_len..][..image_len]);
            // SAFETY: this part holds the image.
            unsafe { spread(cx.isa(), window, channels, &shares, dx.as_mut_ptr(), |_| {}) };
        }
    });
}
