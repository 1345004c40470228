use super::gemm::EpilogueCase;
use super::window::{Tap, convolved, random_axes, taps};
use super::*;
use crate::*;

/// Bytes that favour the extremes, at which a product would saturate.
fn extreme_bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    let options = pick(
        rng,
        &[&[0, 127, 128, 255, 77][..], &[255], &[0, 255], &[127, 128], &[0, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144]],
    );
    (0..len).map(|_| pick(rng, options)).collect()
}

fn number(byte: u8, is_signed: bool) -> i32 {
    if is_signed { (byte as i8).into() } else { byte.into() }
}

fn random_requantise(rng: &mut Rng, columns: usize, typical: f32) -> Requantise {
    let rescaling = match rng.bool() {
        true => Rescaling::Float {
            biases: (0..columns).map(|_| rng.i32(-500..500) as f32).collect(),
            factors: (0..columns).map(|_| pick(rng, &[0.5, 50.0 / typical, -70.0 / typical])).collect(),
        },
        false => Rescaling::Fixed {
            biases: (0..columns).map(|_| rng.i32(-500..500)).collect(),
            fractions: (0..columns).map(|_| if rng.bool() { 1 << 30 } else { rng.u32(1 << 30..1 << 31) }).collect(),
            shifts: (0..columns).map(|_| pick(rng, &[0, 1, 31, (typical / 50.0).max(1.0).log2() as u32])).collect(),
            rounds_twice: rng.bool(),
        },
    };
    let bounds = pick(rng, &[(-128, 127), (0, 255), (3, 200)]);
    Requantise { rescaling, zero: rng.i32(bounds.0..=bounds.1), bounds: bounds.into() }
}

fn requantised(Requantise { rescaling, zero, bounds }: &Requantise, sum: i32, column: usize) -> u8 {
    let steps = match rescaling {
        Rescaling::Float { biases, factors } => {
            ((sum as f32 + biases[column]) * factors[column]).round_ties_even() as i64
        }
        Rescaling::Fixed { biases, fractions, shifts, rounds_twice } => {
            let away = |x: i64, shift: u32| x.signum() * ((x.abs() + (1 << shift >> 1)) >> shift);
            let product = i64::from(sum + biases[column]) * i64::from(fractions[column]);
            if *rounds_twice {
                away((product + (1 << 30)) >> 31, shifts[column])
            } else {
                away(product, 31 + shifts[column])
            }
        }
    };
    (steps + i64::from(*zero)).clamp(bounds[0].into(), bounds[1].into()) as u8
}

/// Checks each kernel that can take the layer, with each kind of output, and gives their names.
fn check_convolution(
    rng: &mut Rng,
    machines: &[Machine],
    [groups, inputs, outputs]: [usize; 3],
    (batch, axes): (usize, &[WindowAxis]),
    weights: &[i16],
) -> Vec<&'static str> {
    let kernel: Vec<_> = axes.iter().map(|axis| axis.kernel).collect();
    let shape = ConvShape { in_channels: groups * inputs, out_channels: groups * outputs, groups, kernel: &kernel };
    let (taps, count, columns) = (taps(batch, axes), kernel.iter().product::<usize>(), shape.out_channels);
    let bytes = extreme_bytes(rng, batch * shape.in_channels * axes.iter().map(|axis| axis.input).product::<usize>());
    let is_signed = rng.bool();
    let x = Quantised { bytes: &bytes, is_signed, zero: number(rng.u8(..), is_signed) as i16 };
    let centred: Vec<_> = bytes.iter().map(|&byte| (number(byte, is_signed) - i32::from(x.zero)) as f32).collect();
    let floats: Vec<f32> = weights.iter().map(|&weight| weight.into()).collect();
    let sum = |at: usize| convolved(shape, &taps[at / columns], &centred, &floats, at % columns) as i32;
    let expected: Vec<i32> = (0..taps.len() * columns).map(sum).collect();

    let typical = expected.iter().map(|sum| sum.abs()).max().unwrap_or(0).max(1) as f32;
    let (case, requantise) = (EpilogueCase::new(rng, [taps.len(), columns]), random_requantise(rng, columns, typical));
    let factors: Vec<f32> = (0..pick(rng, &[1, columns])).map(|_| rng.f32() / typical).collect();
    let finished =
        case.expected(|pixel, o| f64::from(expected[pixel * columns + o]) * f64::from(factors[o % factors.len()]));
    let narrowed: Vec<u8> =
        expected.iter().enumerate().map(|(at, &sum)| requantised(&requantise, sum, at % columns)).collect();
    let weight = |o: usize, i: usize, t: usize| weights[(o * inputs + i) * count + t];
    let has_unit_strides = axes.iter().all(|axis| axis.stride == 1);
    let in_each_form = |machine| {
        std::iter::repeat(machine).zip(IntegerConv::in_each_form(
            &Machine::cx(machine),
            shape,
            has_unit_strides,
            weight,
        ))
    };
    let mut methods = Vec::new();
    for (machine, conv) in machines.iter().flat_map(in_each_form) {
        methods.push(conv.method());
        let window = Window::new(batch, axes);
        let run = |out: IntegerOutput| {
            let scratch = conv.scratch_bytes(&window, machine.pool.threads());
            machine.with_scratch(scratch, |cx| conv.run(cx, &window, x, out));
        };
        let (mut sums, mut fused, mut apart) =
            (vec![-1; expected.len()], vec![9; expected.len()], vec![9; expected.len()]);
        run(IntegerOutput::Sums(&mut sums));
        assert!(sums == expected, "{}: {shape:?} {axes:?}", machine.isa);
        run(IntegerOutput::Bytes(&requantise, &mut fused));
        requantise.run(&machine.cx(), &sums, &mut apart);
        assert!(fused == narrowed && apart == narrowed, "{}: {shape:?} {requantise:?}", machine.isa);
        let out = case.run(|epilogue, out| run(IntegerOutput::Floats(&factors, epilogue, out)));
        machine.assert_close(&out, &finished, 1e-5, shape);
    }
    methods
}

#[test]
fn integer_convolutions_are_exact() {
    let shapes =
        [(1, 3, 32), (1, 1, 1), (1, 21, 7), (1, 24, 70), (1, 300, 18), (3, 1, 1), (43, 1, 1), (2, 5, 10), (4, 1, 2)];
    for_each_seed(200, |rng, machines| {
        let (groups, inputs, outputs) = pick(rng, &shapes);
        let (batch, axes) = (pick(rng, &[0, 1, 1, 2]), random_axes(rng, false));
        let (low, high) = pick(rng, &[(-255, 255), (-128, 127), (-30, 30), (60, 65), (-128, -128), (0, 0), (-9, 1)]);
        let len = groups * outputs * inputs * axes.iter().map(|axis| axis.kernel).product::<usize>();
        let weights: Vec<i16> = (0..len).map(|_| rng.i16(low..=high)).collect();
        check_convolution(rng, machines, [groups, inputs, outputs], (batch, &axes), &weights);
    });
}

fn three_taps(input: usize, dilation: usize, [pad_before, pad_after]: [usize; 2]) -> WindowAxis {
    let output = (input + pad_before + pad_after).saturating_sub(2 * dilation);
    WindowAxis { input, output, kernel: 3, stride: 1, dilation, pad_before, pad_after }
}

#[test]
fn integer_winograd_is_exact() {
    for_each_seed(30, |rng, machines| {
        let (inputs, outputs) = pick(rng, &[(16, 16), (17, 3), (39, 21), (32, 70)]);
        let axes = [0; 2].map(|_| three_taps(rng.usize(..22), pick(rng, &[1, 1, 2]), [rng.usize(..4), rng.usize(..4)]));
        let options = pick(rng, &[&[-255, 255][..], &[255], &[-128, -3, 0, 41, 127]]);
        let (weights, batch): (Vec<i16>, _) =
            ((0..9 * inputs * outputs).map(|_| pick(rng, options)).collect(), rng.usize(..4));
        assert!(
            check_convolution(rng, machines, [1, inputs, outputs], (batch, &axes), &weights).contains(&"winograd i8")
        );
    });
}

#[test]
fn integer_winograd_takes_only_sums_that_fit() {
    let (kernel, axes) = ([3, 3], [three_taps(6, 1, [0, 0]); 2]);
    let shape = ConvShape { in_channels: 2400, out_channels: 1, groups: 1, kernel: &kernel };
    for_each_seed(1, |_, machines| {
        for (total, is_taken) in [(131_586, true), (131_587, false)] {
            // The total is spread evenly, and every input is as far from the zero point as can be.
            let (count, bytes) = (9 * shape.in_channels, vec![255; 36 * shape.in_channels]);
            let weight = |_, input, tap| (total / count + usize::from(input * 9 + tap < total % count)) as i16;
            for machine in machines {
                let (window, convs) =
                    (Window::new(1, &axes), IntegerConv::in_each_form(&machine.cx(), shape, true, weight));
                assert_eq!(convs.iter().any(|conv| conv.method() == "winograd i8"), is_taken);
                for conv in convs {
                    let (mut sums, x) = ([0; 16], Quantised { bytes: &bytes, is_signed: false, zero: 0 });
                    let scratch = conv.scratch_bytes(&window, machine.pool.threads());
                    machine.with_scratch(scratch, |cx| conv.run(cx, &window, x, IntegerOutput::Sums(&mut sums)));
                    assert_eq!(sums, [255 * total as i32; 16], "{}: {}", machine.isa, conv.method());
                }
            }
        }
    });
}

#[test]
fn block_weights_multiply_as_their_floats_do() {
    for_each_seed(120, |rng, machines| {
        let (m, depth, columns) =
            (pick(rng, &[0, 1, 1, 3, 4, 50]), pick(rng, &[1usize, 37, 64, 700]), pick(rng, &[1, 16, 45, 300]));
        let (block, bits, is_shared) = (pick(rng, &[8, 32, 128, depth]), pick(rng, &[4, 8, 16]), rng.bool());
        let mut code = |_| if bits == 16 { (rng.f32() - 0.5).to_bits() >> 16 } else { rng.u32(..1 << bits) } as u16;
        let codes: Vec<u16> = (0..depth * columns).map(&mut code).collect();
        let number = |code: u16| if bits == 16 { f32::from_bits(u32::from(code) << 16) } else { code.into() };
        let mut parameter = |_| match bits {
            16 => [1.0, 0.0],
            _ => [(rng.f32() - 0.3) / (1 << bits) as f32, if is_shared { 8.0 } else { rng.u8(..16).into() }],
        };
        let parameters: Vec<[f32; 2]> = (0..depth.div_ceil(block) * columns).map(&mut parameter).collect();
        let (x, case) = (noise(rng, m * (depth + 3)), EpilogueCase::new(rng, [m, columns]));
        let expected = case.expected(|row, column| {
            let term = |k: usize| {
                let [scale, zero] = parameters[k / block * columns + column].map(f64::from);
                f64::from(x[row * (depth + 3) + k]) * (f64::from(number(codes[k * columns + column])) - zero) * scale
            };
            (0..depth).map(term).sum()
        });
        for machine in machines {
            let shape = BlockShape { depth, columns, block, bits };
            let layer = BlockDense::new(
                &machine.cx(),
                shape,
                |k, n| codes[k * columns + n],
                |b, n| parameters[b * columns + n],
            );
            let out = case.run(|epilogue, out| {
                let scratch = layer.scratch_bytes(m, machine.pool.threads());
                machine.with_scratch(scratch, |cx| layer.run(cx, m, Rows::new(&x, depth + 3), epilogue, out));
            });
            machine.assert_close(&out, &expected, 5e-5, (m, shape));
        }
    });
}

#[test]
fn bytes_are_pooled() {
    for_each_seed(150, |rng, machines| {
        let (ceil_mode, is_signed, is_max) = (rng.bool(), rng.bool(), rng.bool());
        let (batch, channels, axes) = (rng.usize(1..3), pick(rng, &[1, 3, 16, 69]), random_axes(rng, ceil_mode));
        let bytes: Vec<u8> =
            (0..batch * channels * axes.iter().map(|axis| axis.input).product::<usize>()).map(|_| rng.u8(..)).collect();
        let x = Quantised { bytes: &bytes, is_signed, zero: number(rng.u8(..), is_signed) as i16 };
        let pool =
            BytePool { x, factor: pick(rng, &[1.0, 0.5, 2.0]), zero: 3, bounds: pick(rng, &[[-128, 127], [0, 255]]) };
        let mut expected = Vec::new();
        for taps in taps(batch, &axes) {
            let pixels = || taps.iter().filter_map(|&tap| if let Tap::Pixel(at) = tap { Some(at) } else { None });
            let count = taps.iter().filter(|&&tap| tap != Tap::Overhang).count() as f64;
            expected.extend((0..channels).map(|channel| {
                let values =
                    pixels().map(|at| f64::from(number(bytes[at * channels + channel], is_signed) - i32::from(x.zero)));
                let pooled =
                    if is_max { values.fold(f64::NEG_INFINITY, f64::max) } else { values.sum::<f64>() / count };
                let steps = (pooled * f64::from(pool.factor)).round_ties_even() + 3.0;
                (!steps.is_nan()).then(|| (steps as i32).clamp(pool.bounds[0], pool.bounds[1]) as u8)
            }));
        }
        let pooling = if is_max { Pooling::Max } else { Pooling::Average { count_include_pad: true } };
        for machine in machines {
            let mut out = vec![7; expected.len()];
            pool.run(&machine.cx(), pooling, &Window::new(batch, &axes), channels, &mut out);
            let agrees = out.iter().zip(&expected).all(|(&out, expected)| expected.is_none_or(|byte| byte == out));
            assert!(agrees, "{}: {pooling:?} {axes:?}", machine.isa);
        }
    });
}

#[test]
fn bytes_are_added_made_and_looked_up() {
    for_each_seed(40, |rng, machines| {
        let len = pick(rng, &[0, 1, 37, 40_000]);
        let [a, b]: [Vec<u8>; 2] = [0; 2].map(|_| (0..len).map(|_| rng.u8(..)).collect());
        let terms =
            [&a, &b].map(|bytes| (bytes, rng.bool())).map(|(bytes, is_signed)| Quantised { bytes, is_signed, zero: 9 });
        let sum = ByteSum {
            scales: [0.5, rng.f32(), pick(rng, &[1.0, 0.7])],
            zero: 7,
            bounds: pick(rng, &[[7, 255], [-128, 127]]),
        };
        let real = |term: usize, at: usize| {
            (number(terms[term].bytes[at], terms[term].is_signed) - 9) as f32 * sum.scales[term]
        };
        let steps = |at| ((real(0, at) + real(1, at)) / sum.scales[2]).round_ties_even() as i32 + 7;
        let expected: Vec<u8> = (0..len).map(|at| steps(at).clamp(sum.bounds[0], sum.bounds[1]) as u8).collect();
        for machine in machines {
            let mut out = vec![1; len];
            sum.run(&machine.cx(), terms, &mut out);
            assert!(out == expected, "{}: {sum:?}", machine.isa);
            let floats: Vec<f32> = (0..len).map(|at| real(0, at) + real(1, at)).collect();
            out.fill(1);
            quantise(&machine.cx(), &floats, sum.scales[2], sum.zero, sum.bounds, &mut out);
            assert!(out == expected, "{}: {sum:?}", machine.isa);
            look_up(&machine.cx(), &std::array::from_fn(|byte| !(byte as u8)), &a, &mut out);
            assert!(out.iter().zip(&a).all(|(out, byte)| *out == !byte));
        }
    });
}
