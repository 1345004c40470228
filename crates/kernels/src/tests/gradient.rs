use super::gemm::EpilogueCase;
use super::window::{Tap, random_axes, taps};
use super::*;
use crate::*;

fn sources(taps: &[Tap]) -> impl Iterator<Item = (usize, usize)> {
    taps.iter().enumerate().filter_map(|(t, &tap)| if let Tap::Pixel(at) = tap { Some((t, at)) } else { None })
}

#[test]
fn convolution_gradients() {
    let channels =
        [(1, 3, 32), (1, 1, 1), (1, 20, 7), (1, 70, 90), (1, 43, 37), (3, 1, 1), (83, 1, 1), (2, 9, 10), (5, 1, 2)];
    for_each_seed(200, |rng, machines| {
        let ((groups, inputs, outputs), batch) = (pick(rng, &channels), pick(rng, &[0, 1, 1, 2, 4]));
        let (mut axes, exactness) = (random_axes(rng, false), pick(rng, &[Exactness::Direct, Exactness::Transformed]));
        for axis in axes.iter_mut().filter(|axis| exactness != Exactness::Direct && axis.output > 0) {
            let reach = (axis.kernel - 1) * axis.dilation;
            (axis.stride, axis.output) = (1, axis.input + axis.pad_before + axis.pad_after - reach);
        }
        check(rng, machines, (groups, inputs, outputs), batch, &axes, exactness);
    });
}

#[test]
fn wide_convolution_gradients() {
    let axis = |input: usize, kernel: usize| {
        let (pad_before, pad_after) = (kernel / 2, kernel / 2);
        WindowAxis { input, output: input, kernel, stride: 1, dilation: 1, pad_before, pad_after }
    };
    // Weights that are transformed piecemeal, in one chunk and in two; several blocks of tiles; a packed left operand.
    let cases = [
        (170, 203, 9, vec![axis(3, 3), axis(4, 3)]),
        (230, 250, 2, vec![axis(40, 7)]),
        (40, 33, 5, vec![axis(36, 3), axis(35, 3)]),
        (400, 130, 3, vec![axis(7, 1)]),
    ];
    for_each_seed(1, |rng, machines| {
        for (inputs, outputs, batch, axes) in &cases {
            check(rng, machines, (1, *inputs, *outputs), *batch, axes, Exactness::Transformed);
        }
    });
}

fn check(
    rng: &mut Rng,
    machines: &[Machine],
    (groups, inputs, outputs): (usize, usize, usize),
    batch: usize,
    axes: &[WindowAxis],
    exactness: Exactness,
) {
    let (kernel, window): (Vec<_>, _) = (axes.iter().map(|axis| axis.kernel).collect(), Window::new(batch, axes));
    let shape = ConvShape { in_channels: groups * inputs, out_channels: groups * outputs, groups, kernel: &kernel };
    let (taps, count) = (taps(batch, axes), window.taps());
    let pixels = batch * axes.iter().map(|axis| axis.input).product::<usize>();
    let [x, dy, weights] =
        [pixels * shape.in_channels, taps.len() * shape.out_channels, shape.out_channels * inputs * count]
            .map(|len| noise(rng, len));

    let (mut dx, mut dw) = (vec![0.0; x.len()], vec![0.0; weights.len()]);
    for (taps, dy) in taps.iter().zip(dy.chunks_exact(shape.out_channels)) {
        for (t, source) in sources(taps) {
            for (o, i) in (0..shape.out_channels).flat_map(|o| (0..inputs).map(move |i| (o, i))) {
                let at = source * shape.in_channels + o / outputs * inputs + i;
                dx[at] += f64::from(dy[o]) * f64::from(weights[(o * inputs + i) * count + t]);
                dw[(t * inputs + i) * shape.out_channels + o] += f64::from(dy[o]) * f64::from(x[at]);
            }
        }
    }
    let by_input = EpilogueCase::without_gaps(rng, [pixels, shape.in_channels]);
    let by_weight = EpilogueCase::without_gaps(rng, [count * inputs, shape.out_channels]);
    let dx = by_input.expected(|row, column| dx[row * shape.in_channels + column]);
    let dw = by_weight.expected(|row, column| dw[row * shape.out_channels + column]);
    let filters = Filters::plain(shape, bytemuck::cast_slice(&weights));
    let tolerance = if exactness == Exactness::Direct { 2e-4 } else { 1e-3 };
    for machine in machines {
        let out = by_input.run(|epilogue, out| {
            conv_input_gradient(&machine.cx(), &window, filters, &dy, exactness, epilogue, out.data)
        });
        machine.assert_close(&out, &dx, tolerance, ("input", shape, window));
        let out = by_weight.run(|epilogue, out| {
            conv_weight_gradient(&machine.cx(), &window, shape, [&x, &dy], exactness, epilogue, out.data)
        });
        machine.assert_close(&out, &dw, tolerance, ("weight", shape, window));
    }
}

#[test]
fn the_first_largest_element_takes_a_pool_s_gradient() {
    for_each_seed(150, |rng, machines| {
        let ceil_mode = rng.bool();
        let (batch, channels, axes) = (rng.usize(1..4), pick(rng, &[1, 3, 16, 37]), random_axes(rng, ceil_mode));
        let (taps, len) =
            (taps(batch, &axes), batch * channels * axes.iter().map(|axis| axis.input).product::<usize>());
        // Few different values, so that there are ties.
        let x: Vec<_> = noise(rng, len).iter().map(|x| (x * 3.0).round() + 0.0).collect();
        let (dy, mut expected) = (noise(rng, taps.len() * channels), vec![0.0; len]);
        for (index, &dy) in dy.iter().enumerate() {
            let places = sources(&taps[index / channels]).map(|(_, pixel)| pixel * channels + index % channels);
            if let Some(largest) = places.reduce(|best, at| if x[at] > x[best] { at } else { best }) {
                expected[largest] += f64::from(dy);
            }
        }
        for machine in machines {
            let mut out = vec![7.0; len];
            max_pool_gradient(&machine.cx(), &Window::new(batch, &axes), channels, [&x, &dy], &mut out);
            machine.assert_close(&out, &expected, 1e-5, (channels, &axes));
        }
    });
}
