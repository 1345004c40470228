use std::f64::consts::{PI, SQRT_2};

use super::*;
use crate::*;

const SPECIAL: [f32; 16] = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1.0,
    -1.0,
    2.0,
    2.5,
    -3.0,
    88.7,
    1e-40,
    f32::MAX,
    f32::MIN,
    f32::INFINITY,
    f32::NEG_INFINITY,
    f32::NAN,
];

fn run(machine: &Machine, program: &Program, inputs: &[&[f32]]) -> Vec<f32> {
    let (shape, mut out) = (&[inputs[0].len()], vec![7.0; inputs[0].len()]);
    let inputs: Vec<_> = inputs.iter().map(|data| Input { data: Data::F32(data), shape, strides: None }).collect();
    program.run(&machine.cx(), &inputs, shape, Output::F32(&mut out));
    out
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn unary(op: UnaryOp, x: f64) -> f64 {
    use UnaryOp::*;
    match op {
        Neg => -x,
        Abs => x.abs(),
        Sqrt => x.sqrt(),
        Reciprocal => 1.0 / x,
        Exp => x.exp(),
        Log => x.ln(),
        Tanh => x.tanh(),
        Sigmoid => sigmoid(x),
        Erf => libm::erf(x),
        Sin => x.sin(),
        Cos => x.cos(),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Round => x.round_ties_even(),
        Sign if x == 0.0 => 0.0,
        Sign => x.signum(),
        Gelu | GeluRough => x * libm::erfc(-x / SQRT_2) / 2.0,
        GeluTanh => x * sigmoid(2.0 * (2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))),
        Silu => x * sigmoid(x),
        Softplus => nan_max(x, 0.0) + (-x.abs()).exp().ln_1p(),
        HardSigmoid { alpha, beta } => (f64::from(alpha) * x + f64::from(beta)).clamp(0.0, 1.0),
        HardSwish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
        LeakyRelu { alpha } => x * if x < 0.0 { alpha.into() } else { 1.0 },
        Clamp { min, max } => nan_min(nan_max(x, min.into()), max.into()),
        Dequantise { scale, zero } => (x - f64::from(zero)) * f64::from(scale),
        Quantise { scale, zero, bounds } => {
            ((x / f64::from(scale)).round_ties_even() + f64::from(zero)).clamp(bounds[0].into(), bounds[1].into())
        }
        IsNan => x.is_nan().into(),
        Not => (x == 0.0).into(),
        Each(function) => function(x as f32).into(),
    }
}

fn binary(op: BinaryOp, a: f64, b: f64) -> f64 {
    use BinaryOp::*;
    match op {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        Min => nan_min(a, b),
        Max => nan_max(a, b),
        Pow => a.powf(b),
        Equal => (a == b).into(),
        Less => (a < b).into(),
        LessOrEqual => (a <= b).into(),
        And => (a != 0.0 && b != 0.0).into(),
        Or => (a != 0.0 || b != 0.0).into(),
        Each(function) => function(a as f32, b as f32).into(),
    }
}

#[test]
fn unary_operations_are_within_a_few_ulp() {
    use UnaryOp::*;
    let mut rng = Rng::with_seed(1);
    let mut x: Vec<_> = (0..40_000).map(|_| f32::from_bits(rng.u32(..))).chain(SPECIAL).collect();
    x.extend(
        [1.0, 6.0, 110.0, 7000.0].iter().flat_map(|gain| noise(&mut rng, 20_000).into_iter().map(move |x| x * gain)),
    );
    x.extend((1..4000).map(|turns| (f64::from(turns) * PI / 2.0) as f32));
    let exact = [Neg, Abs, Sqrt, Reciprocal, Floor, Ceil, Round, Sign, IsNan, Not, LeakyRelu { alpha: 0.1 }];
    let clamps = [Clamp { min: 0.0, max: f32::INFINITY }, Clamp { min: 2.0, max: 1.0 }];
    let grids = [Dequantise { scale: 0.3, zero: 7.0 }, Quantise { scale: 2.0, zero: 7.0, bounds: [-128.0, 127.0] }];
    let gates = [Gelu, GeluRough, GeluTanh, Silu, Softplus, HardSwish, HardSigmoid { alpha: 0.2, beta: 0.5 }];
    for op in exact.into_iter().chain(clamps).chain(grids).chain([Exp, Log, Tanh, Sigmoid, Erf, Sin, Cos]).chain(gates)
    {
        let mut b = ProgramBuilder::new();
        let input = b.input(0);
        let result = b.unary(op, input);
        let program = b.finish(result).unwrap();
        for machine in machines().iter().step_by(2) {
            for (&x, actual) in x.iter().zip(run(machine, &program, &[&x])) {
                let expected = unary(op, x.into());
                let is_fused = cfg!(target_arch = "aarch64") || matches!(machine.isa, Isa::Avx2 | Isa::Avx512);
                // In the far tails, rounding the exponential's argument costs as many ulp as that argument is large.
                let ulps = match op {
                    GeluTanh if x < 0.0 => 4.0 + 3.0 * -(expected / f64::from(x)).ln().max(-100.0),
                    Gelu if x < 0.0 && !is_fused => 6.0 + f64::from(x * x).min(200.0) / 4.0,
                    Gelu => 6.0,
                    GeluRough => 16.0,
                    _ => 3.0,
                };
                // The hard gates cancel near their foot, and the smooth ones flush results that are all but subnormal.
                let floor = match op {
                    HardSwish | HardSigmoid { .. } => 3e-7,
                    GeluRough => 1e-5,
                    Sigmoid | Gelu | GeluTanh | Silu | Softplus => 2e-36,
                    _ => 2e-45,
                };
                let close =
                    (f64::from(actual) - expected).abs() <= ulps * f64::from(f32::EPSILON) * expected.abs() + floor;
                let same = actual == expected as f32 || (actual.is_nan() && expected.is_nan());
                assert!(
                    same || (close && expected.is_finite()),
                    "{}: {op:?}({x:e}) is {actual:e}, not {expected:e}",
                    machine.isa
                );
            }
        }
    }
}

#[test]
fn binary_operations() {
    use BinaryOp::*;
    let (a, b): (Vec<f32>, Vec<f32>) = SPECIAL.iter().flat_map(|&b| SPECIAL.map(|a| (a, b))).unzip();
    for op in [Add, Sub, Mul, Div, Min, Max, Pow, Equal, Less, LessOrEqual, And, Or] {
        let mut builder = ProgramBuilder::new();
        let (left, right) = (builder.input(0), builder.input(1));
        let result = builder.binary(op, left, right);
        let program = builder.finish(result).unwrap();
        let expected: Vec<_> = a.iter().zip(&b).map(|(&a, &b)| binary(op, a.into(), b.into())).collect();
        for machine in machines() {
            machine.assert_close(&run(&machine, &program, &[&a, &b]), &expected, 2e-7, op);
        }
    }
}

#[test]
fn random_programs_over_broadcast_inputs() {
    let shapes: [&[usize]; 10] = [
        &[3, 2101],
        &[],
        &[3, 0],
        &[1000],
        &[700, 3],
        &[5, 1024],
        &[2, 9, 11, 24],
        &[2, 40, 7, 7],
        &[3, 33, 600],
        &[2, 3, 2, 3, 2, 3, 2, 2],
    ];
    for_each_seed(300, |rng, machines| {
        let shape = pick(rng, &shapes);
        let points = indices(shape);
        // Small integers keep every step exact.
        let shapes = [(); 5].map(|()| broadcastable(rng, shape));
        let shapes = [&shapes[0], &shapes[1], &shapes[2], &shapes[3], &shapes[4], shape];
        let values = shapes.map(|shape| (0..shape.iter().product()).map(|_| rng.u8(..2)).collect::<Vec<_>>());
        let floats = values.each_ref().map(|values| values.iter().map(|&x| f32::from(x)).collect::<Vec<_>>());
        let (ints, longs): (Vec<_>, Vec<_>) =
            (values[3].iter().map(|&x| x.into()).collect(), values[4].iter().map(|&x| x.into()).collect());

        let mut b = ProgramBuilder::new();
        let mut nodes = vec![(b.constant(3.0), vec![3.0; points.len()])];
        for input in 0..6 {
            nodes.push((
                b.input(input),
                points.iter().map(|at| values[input][flat(shapes[input], at)].into()).collect(),
            ));
        }
        for _ in 0..rng.usize(..12) {
            let [(x, xs), (y, ys), (z, zs)] =
                [nodes.len() - 1, rng.usize(..nodes.len()), rng.usize(..nodes.len())].map(|i| &nodes[i]);
            let op = pick(rng, &[BinaryOp::Add, BinaryOp::Sub, BinaryOp::Max]);
            nodes.push(match rng.u8(..7) {
                2 => {
                    let (input, factors) = &nodes[rng.usize(1..7)];
                    let (product, sums) =
                        (b.binary(BinaryOp::Mul, *x, *input), (0..xs.len()).map(|i| xs[i] * factors[i] + zs[i]));
                    let [left, right] = if rng.bool() { [product, *z] } else { [*z, product] };
                    (b.binary(BinaryOp::Add, left, right), sums.collect())
                }
                3 => {
                    let (input, slopes) = &nodes[rng.usize(1..7)];
                    let (test, scaled) = (b.binary(BinaryOp::Less, *x, *y), b.binary(BinaryOp::Mul, *x, *input));
                    let results = (0..xs.len()).map(|i| if xs[i] < ys[i] { xs[i] * slopes[i] } else { xs[i] });
                    (b.select(test, scaled, *x), results.collect())
                }
                0 => (b.unary(UnaryOp::Neg, *y), ys.iter().map(|y| -y).collect()),
                1 => (b.select(*y, *x, *z), (0..xs.len()).map(|i| if ys[i] != 0.0 { xs[i] } else { zs[i] }).collect()),
                _ => (b.binary(op, *y, *x), ys.iter().zip(xs).map(|(&y, &x)| binary(op, y, x)).collect()),
            });
        }
        let (result, expected) = &nodes[if nodes.len() == 7 { rng.usize(..7) } else { nodes.len() - 1 }];
        let program = b.finish(*result).unwrap();

        let inputs = |last| {
            let data = [
                Data::F32(&floats[0]),
                Data::F32(&floats[1]),
                Data::U8(&values[2]),
                Data::I32(&ints),
                Data::I64(&longs),
                last,
            ];
            data.into_iter().zip(shapes).map(|(data, shape)| Input { data, shape, strides: None }).collect::<Vec<_>>()
        };
        for machine in machines {
            let (mut out, mut truths) = (floats[5].clone(), vec![7; points.len()]);
            program.run(&machine.cx(), &inputs(Data::Output), shape, Output::F32(&mut out));
            machine.assert_close(&out, expected, 0.0, (&program, shapes));
            program.run(
                &machine.cx(),
                &inputs(Data::F32(&floats[5])),
                shape,
                Output::Integers(IntegerType::Bool, &mut truths),
            );
            assert!(truths.iter().zip(expected).all(|(&truth, &value)| truth == u8::from(value != 0.0)));
        }
    });
}

#[test]
fn registers_are_reused_up_to_a_limit() {
    let sum_of_copies = |count: usize| {
        let mut b = ProgramBuilder::new();
        let copies: Vec<_> = (0..count).map(|_| b.input(0)).collect();
        let sum = copies.into_iter().reduce(|sum, copy| b.binary(BinaryOp::Add, sum, copy)).unwrap();
        let result = (0..1000).fold(sum, |x, _| b.unary(UnaryOp::Neg, x));
        b.finish(result)
    };
    assert_eq!(run(&machines()[0], &sum_of_copies(64).unwrap(), &[&[1.0; 333]]), [64.0; 333]);
    assert_eq!(sum_of_copies(65).unwrap_err(), TooManyRegisters);
}
