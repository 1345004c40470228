use super::gemm::EpilogueCase;
use super::*;
use crate::*;

pub(super) fn random_axes(rng: &mut Rng, ceil_mode: bool) -> Vec<WindowAxis> {
    let rank = pick(rng, &[1, 2, 2, 3]);
    let is_pointwise = rng.u8(..6) == 0;
    let mut axis = || {
        let kernel = pick(rng, [&[1, 3, 4, 31][..], &[1, 2, 3, 3, 5, 7], &[1, 2, 3]][rank - 1]);
        let (stride, dilation) = (pick(rng, &[1, 1, 1, 2, 3]), pick(rng, &[1, 1, 1, 2]));
        let input = rng.usize(..[if kernel < 5 { 400 } else { 70 }, 19, 7][rank - 1]);
        let (pad_before, pad_after) = (rng.usize(..=kernel), rng.usize(..=kernel));
        let (kernel, pad_before, pad_after) = if is_pointwise { (1, 0, 0) } else { (kernel, pad_before, pad_after) };
        let room = (input + pad_before + pad_after).checked_sub((kernel - 1) * dilation + 1);
        let output = room.map_or(0, |room| 1 + if ceil_mode { room.div_ceil(stride) } else { room / stride });
        WindowAxis { input, output, kernel, stride, dilation, pad_before, pad_after }
    };
    (0..rank).map(|_| axis()).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tap {
    Pixel(usize),
    Padding,
    Overhang,
}

/// What each tap of each output pixel falls on.
pub(super) fn taps(batch: usize, axes: &[WindowAxis]) -> Vec<Vec<Tap>> {
    let outputs: Vec<_> = [batch].into_iter().chain(axes.iter().map(|axis| axis.output)).collect();
    let kernel = indices(&axes.iter().map(|axis| axis.kernel).collect::<Vec<_>>());
    let locate = |pixel: &[usize], tap: &[usize]| {
        axes.iter().enumerate().fold(Tap::Pixel(pixel[0]), |outer, (i, axis)| {
            let at = (pixel[i + 1] * axis.stride + tap[i] * axis.dilation) as isize - axis.pad_before as isize;
            match outer {
                _ if at >= (axis.input + axis.pad_after) as isize => Tap::Overhang,
                Tap::Pixel(outer) if (0..axis.input as isize).contains(&at) => {
                    Tap::Pixel(outer * axis.input + at as usize)
                }
                Tap::Overhang => Tap::Overhang,
                _ => Tap::Padding,
            }
        })
    };
    indices(&outputs).iter().map(|pixel| kernel.iter().map(|tap| locate(pixel, tap)).collect()).collect()
}

/// One channel of one output pixel.
pub(super) fn convolved(shape: ConvShape, taps: &[Tap], x: &[f32], weights: &[f32], o: usize) -> f64 {
    let (inputs, outputs) = (shape.in_channels / shape.groups, shape.out_channels / shape.groups);
    let mut sum = 0.0;
    for (t, &tap) in taps.iter().enumerate() {
        let Tap::Pixel(source) = tap else { continue };
        for i in 0..inputs {
            let x = x[source * shape.in_channels + o / outputs * inputs + i];
            sum += f64::from(x) * f64::from(weights[(o * inputs + i) * taps.len() + t]);
        }
    }
    sum
}

#[test]
fn convolutions() {
    let dense = [(1, 3, 32), (1, 1, 1), (1, 20, 7), (1, 70, 18), (1, 5, 70), (1, 0, 4), (1, 4, 0)];
    let depthwise = [(3, 1, 1), (24, 1, 1), (32, 1, 1), (83, 1, 1)];
    let grouped = [(2, 6, 10), (9, 4, 4), (19, 2, 2), (3, 8, 8), (5, 1, 2)];
    for_each_seed(500, |rng, machines| {
        let (groups, inputs, outputs) = pick(rng, &[&dense[..], &depthwise, &grouped].concat());
        let (batch, axes) = (pick(rng, &[0, 1, 1, 1, 1, 2, 2]), random_axes(rng, false));
        let kernel: Vec<_> = axes.iter().map(|axis| axis.kernel).collect();
        let shape = ConvShape { in_channels: groups * inputs, out_channels: groups * outputs, groups, kernel: &kernel };
        let (taps, count) = (taps(batch, &axes), kernel.iter().product::<usize>());
        let x = spiked_noise(rng, batch * shape.in_channels * axes.iter().map(|axis| axis.input).product::<usize>());
        let weights = noise(rng, shape.out_channels * inputs * count);
        let case = EpilogueCase::new(rng, [taps.len(), shape.out_channels]);
        let expected = case.expected(|pixel, o| convolved(shape, &taps[pixel], &x, &weights, o));
        for machine in machines {
            let (conv, window) = (
                Conv::new(&machine.cx(), shape, &misaligned(&weights)[1..], &ConvUse::DIRECT),
                Window::new(batch, &axes),
            );
            let out = case.run(|epilogue, out| {
                machine.with_scratch(conv.scratch_bytes(&window, 1), |cx| {
                    conv.run(cx, &window, &x, epilogue, out).unwrap()
                });
            });
            machine.assert_close(&out, &expected, 5e-5, (shape, window));
        }
    });
}

#[test]
fn pools() {
    for_each_seed(300, |rng, machines| {
        let (count_include_pad, ceil_mode) = (rng.bool(), rng.bool());
        let pooling = pick(rng, &[Pooling::Max, Pooling::Average { count_include_pad }]);
        let (batch, channels, axes) = (rng.usize(1..3), pick(rng, &[0, 1, 3, 16, 37, 85]), random_axes(rng, ceil_mode));
        let x = spiked_noise(rng, batch * channels * axes.iter().map(|axis| axis.input).product::<usize>());
        let mut expected = Vec::new();
        for taps in taps(batch, &axes) {
            let pixels: Vec<_> =
                taps.iter().filter_map(|&tap| if let Tap::Pixel(at) = tap { Some(at) } else { None }).collect();
            let pads = taps.iter().filter(|&&tap| count_include_pad && tap == Tap::Padding).count();
            expected.extend((0..channels).map(|channel| {
                let values = pixels.iter().map(|pixel| f64::from(x[pixel * channels + channel]));
                match pooling {
                    Pooling::Max => values.fold(f64::NEG_INFINITY, nan_max),
                    Pooling::Average { .. } => values.sum::<f64>() / (pixels.len() + pads) as f64,
                }
            }));
        }
        for machine in machines {
            let mut out = vec![7.0; expected.len()];
            pool(&machine.cx(), pooling, &Window::new(batch, &axes), channels, &x, &mut out);
            machine.assert_close(&out, &expected, 1e-6, (pooling, channels, &axes));
        }
    });
}
