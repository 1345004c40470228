//! Pooling.

use super::prelude::*;
use super::window::Taps;
use super::{AutoPad, Window};

family!(primitive: [MaxPool, ArgMaxPool, SumPool, AveragePool]);

/// The most taps in a window.
const MAX_TAPS: usize = 1 << 24;

macro_rules! pools {
    ($($(#[doc = $doc:literal])+ $name:ident $(-> $dtype:path)? { $($own:tt)* })+) => {$(
        op! {
            $(#[doc = $doc])+
            $name(x) -> (y) {
                /// The window's size along each spatial axis.
                kernel: Vec<usize>,
                /// See [`Window`].
                strides: Vec<usize> = Vec::new(),
                /// See [`Window`].
                dilations: Vec<usize> = Vec::new(),
                /// See [`Window`].
                pads: Vec<usize> = Vec::new(),
                /// See [`Window`].
                auto_pad: AutoPad = AutoPad::Explicit,
                /// See [`Window`].
                ceil_mode: bool = false,
                /// See [`Window`].
                channels_last: bool = false,
                $($own)*
            }
        }

        impl $name {
            /// Its window.
            pub fn window(&self) -> Window<'_> {
                let Self { ref strides, ref dilations, ref pads, auto_pad, ceil_mode, channels_last, .. } = *self;
                Window { strides, dilations, pads, auto_pad, ceil_mode, channels_last }
            }
        }

        impl Primitive for $name {
            fn infer(&self, cx: &mut Infer) -> Result<Types> {
                one(infer(cx, self.window(), &self.kernel)?$(.with_dtype($dtype))?)
            }

            fn eval(&self, cx: &Eval) -> Result<Tensors> {
                self.window().eval(cx, &self.kernel, |x, taps| self.pool(x, taps))
            }
        }
    )+};
}

pools! {
    /// The largest element of each window. Padding never wins, and NaN always does.
    MaxPool {}

    /// The offset of the first element that [`MaxPool`] could give, in `x` with its channels first.
    ArgMaxPool -> DType::I64 {}

    /// The sum of each window.
    SumPool {}

    /// The mean of each window.
    AveragePool {
        /// Whether padding counts, as zeros.
        count_padding: bool = false,
    }
}

fn infer(cx: &Infer, window: Window, kernel: &[usize]) -> Result<Type> {
    cx.require(0, DType::is_number, "numbers")?;
    let taps = kernel.iter().fold(1usize, |taps, &size| taps.saturating_mul(size));
    ensure!(taps <= MAX_TAPS, Limit: "a window of {kernel:?} is over the limit of {MAX_TAPS} elements");
    let x = cx.input(0);
    let dims = x.dims.clone().unwrap_or_else(|| unknown_dims(kernel.len() + 2).collect());
    let (batch, channels, spatial) = window.split(&dims)?;
    let kernel: Dims = kernel.iter().map(|&size| size.into()).collect();
    Ok(x.with_dims(window.result(batch, channels, &window.axes(spatial, &kernel)?)))
}

/// Folds the offsets of the elements under each window of each channel.
fn fold_windows(x: &Tensor, taps: &Taps, start: f64, fold: impl Fn(f64, usize) -> f64) -> Result<Vec<f64>> {
    let (input_len, _, output_len) = taps.lens();
    let mut totals = f64::zeros(x.shape()[0] * x.shape()[1] * output_len)?;
    for position in 0..output_len {
        let offsets: Vec<usize> = taps.window(position).0.collect();
        for (channel, total) in totals[position..].iter_mut().step_by(output_len).enumerate() {
            *total = offsets.iter().fold(start, |total, at| fold(total, channel * input_len + at));
        }
    }
    Ok(totals)
}

fn sum_windows(x: &Tensor, taps: &Taps) -> Result<Vec<f64>> {
    let elements = x.numbers::<f64>()?;
    fold_windows(x, taps, 0.0, |sum, at| sum + elements[at])
}

fn beats(x: f64, best: f64) -> bool {
    x > best || (x.is_nan() && !best.is_nan())
}

impl MaxPool {
    fn pool(&self, x: &Tensor, taps: &Taps) -> Result<Vec<f64>> {
        let least = x.dtype().int_range().map_or(f64::NEG_INFINITY, |range| *range.start() as f64);
        let elements = x.numbers::<f64>()?;
        fold_windows(x, taps, least, |best, at| if beats(elements[at], best) { elements[at] } else { best })
    }
}

impl ArgMaxPool {
    fn pool(&self, x: &Tensor, taps: &Taps) -> Result<Vec<f64>> {
        let elements = x.numbers::<f64>()?;
        let is_better = |best: f64, at: usize| best < 0.0 || beats(elements[at], elements[best as usize]);
        fold_windows(x, taps, -1.0, |best, at| if is_better(best, at) { at as f64 } else { best })
    }
}

impl SumPool {
    fn pool(&self, x: &Tensor, taps: &Taps) -> Result<Vec<f64>> {
        sum_windows(x, taps)
    }
}

impl AveragePool {
    fn pool(&self, x: &Tensor, taps: &Taps) -> Result<Vec<f64>> {
        let count = |(inside, padded): (Offsets, usize)| if self.count_padding { padded } else { inside.len() } as f64;
        let counts: Vec<f64> = (0..taps.lens().2).map(|position| count(taps.window(position))).collect();
        let mut sums = sum_windows(x, taps)?;
        sums.iter_mut().zip(counts.iter().cycle()).for_each(|(sum, count)| *sum /= count);
        Ok(sums)
    }
}
