use super::*;
use crate::*;

/// A random epilogue for a `[rows, columns]` result, and an output with gaps between its rows.
pub(super) struct EpilogueCase {
    shape: [usize; 2],
    pitch: usize,
    bias: Option<Vec<f32>>,
    residual: Option<Vec<f32>>,
    clamp: Option<(f32, f32)>,
    /// `tanh(y) * per_column + full`.
    tail: Option<(Program, Vec<f32>, Vec<f32>)>,
}

impl EpilogueCase {
    const GAP: f32 = 77.0;

    pub(super) fn new(rng: &mut Rng, [rows, columns]: [usize; 2]) -> Self {
        let mut b = ProgramBuilder::new();
        let [y, per_column, full] = [0, 1, 2].map(|index| b.input(index));
        let y = b.unary(UnaryOp::Tanh, y);
        let y = b.binary(BinaryOp::Mul, y, per_column);
        let y = b.binary(BinaryOp::Add, y, full);
        Self {
            shape: [rows, columns],
            pitch: columns + pick(rng, &[0, 0, 3]),
            bias: rng.bool().then(|| noise(rng, columns)),
            residual: rng.bool().then(|| noise(rng, rows * (columns + 1))),
            clamp: rng.bool().then_some((-0.5, 6.0)),
            tail: (rng.u8(..3) == 0)
                .then(|| (b.finish(y).unwrap(), noise(rng, columns), noise(rng, rows * (columns + 2)))),
        }
    }

    pub(super) fn without_gaps(rng: &mut Rng, shape: [usize; 2]) -> Self {
        Self { pitch: shape[1], ..Self::new(rng, shape) }
    }

    pub(super) fn expected(&self, product: impl Fn(usize, usize) -> f64) -> Vec<f64> {
        let [rows, columns] = self.shape;
        let mut out = vec![Self::GAP.into(); rows * self.pitch];
        for (i, j) in (0..rows).flat_map(|i| (0..columns).map(move |j| (i, j))) {
            let mut y = product(i, j);
            y += self.bias.as_ref().map_or(0.0, |bias| bias[j].into());
            y += self.residual.as_ref().map_or(0.0, |residual| residual[i * (columns + 1) + j].into());
            y = self.clamp.map_or(y, |(low, high)| y.clamp(low.into(), high.into()));
            if let Some((_, per_column, full)) = &self.tail {
                y = y.tanh() * f64::from(per_column[j]) + f64::from(full[i * (columns + 2) + j]);
            }
            out[i * self.pitch + j] = y;
        }
        out
    }

    pub(super) fn run(&self, kernel: impl FnOnce(&Epilogue, RowsMut)) -> Vec<f32> {
        let [rows, columns] = self.shape;
        let tail = self.tail.as_ref().map(|(program, per_column, full)| {
            (program, [TailInput::PerColumn(per_column), TailInput::Full(Rows::new(full, columns + 2))])
        });
        let epilogue = Epilogue {
            bias: self.bias.as_deref(),
            residual: self.residual.as_ref().map(|residual| Rows::new(residual, columns + 1)),
            clamp: self.clamp,
            tail: tail.as_ref().map(|(program, inputs)| Tail { program, inputs }),
        };
        let mut out = vec![Self::GAP; rows * self.pitch];
        kernel(&epilogue, RowsMut::new(&mut out, self.pitch));
        out
    }
}

#[test]
fn dense_layers() {
    for_each_seed(400, |rng, machines| {
        let m = pick(rng, &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 16, 50, 301]);
        let k = pick(rng, &[0, 1, 3, 8, 33, 70, if m < 100 { 1100 } else { 400 }]);
        let n = pick(rng, &[0, 1, 5, 8, 16, 23, 40, 64, 77, if m * k < 30_000 { 530 } else { 17 }]);
        let (pitch, strides) = (k + rng.usize(..2), pick(rng, &[[n, 1], [1, k], [2 * n, 2]]));
        let (a, b) = (spiked_noise(rng, m * pitch), noise(rng, 2 * k * n));
        let case = EpilogueCase::new(rng, [m, n]);
        let term = |i, j, l| f64::from(a[i * pitch + l]) * f64::from(b[l * strides[0] + j * strides[1]]);
        let expected = case.expected(|i, j| (0..k).map(|l| term(i, j, l)).sum());
        for machine in machines {
            let packed = Dense::new(&machine.cx(), &misaligned(&b)[1..], [k, n], strides, Exactness::Direct);
            let out = case
                .run(|epilogue, out| packed.run(&mut machine.cx(), m, Rows::new(&a, pitch), epilogue, out).unwrap());
            machine.assert_close(&out, &expected, 5e-5, [m, k, n]);
        }
    });
}

#[test]
fn batched_products() {
    for_each_seed(400, |rng, machines| {
        let full = pick(rng, &[&[][..], &[3], &[2, 3], &[2, 1, 2], &[0, 2]]);
        let (a_batch, b_batch) = (broadcastable(rng, full), broadcastable(rng, full));
        let size =
            |axes: &[usize], axis: usize| (axis + axes.len()).checked_sub(full.len()).map_or(1, |axis| axes[axis]);
        let batch: Vec<_> =
            (0..full.len()).map(|i| if size(&a_batch, i) == 1 { size(&b_batch, i) } else { full[i] }).collect();
        let [m, k, n] =
            [&[0, 1, 1, 2, 19, 70], &[0, 1, 7, 16, 45, 130], &[0, 1, 3, 16, 37, 300]].map(|sizes| pick(rng, sizes));
        let op =
            MatMul { a_batch: &a_batch, b_batch: &b_batch, m, k, n, transpose_a: rng.bool(), transpose_b: rng.bool() };
        let a = spiked_noise(rng, a_batch.iter().product::<usize>() * m * k);
        let b = noise(rng, b_batch.iter().product::<usize>() * k * n);
        let mut expected = Vec::new();
        for index in indices(&batch) {
            let (a, b) = (&a[flat(&a_batch, &index) * m * k..], &b[flat(&b_batch, &index) * k * n..]);
            let a = |i, l| f64::from(a[if op.transpose_a { l * m + i } else { i * k + l }]);
            let b = |l, j| f64::from(b[if op.transpose_b { j * k + l } else { l * n + j }]);
            expected.extend((0..m * n).map(|at| (0..k).map(|l| a(at / n, l) * b(l, at % n)).sum::<f64>()));
        }
        for machine in machines {
            let mut out = vec![f32::NAN; expected.len()];
            machine.with_scratch(op.scratch_bytes(machine.isa), |cx| op.run(cx, &a, &b, &mut out));
            machine.assert_close(&out, &expected, 1e-5, op);
        }
    });
}

#[test]
fn a_single_row_may_have_any_pitch() {
    let mut b = ProgramBuilder::new();
    let y = b.input(0);
    let y = b.unary(UnaryOp::Neg, y);
    let program = &b.finish(y).unwrap();
    let epilogue = Epilogue { tail: Some(Tail { program, inputs: &[] }), ..Epilogue::default() };
    for machine in machines() {
        let packed = Dense::new(&machine.cx(), &2f32.to_le_bytes(), [1, 1024], [0, 0], Exactness::Direct);
        for pitch in (0..1024).step_by(8) {
            let mut out = [0.0; 1024];
            packed.run(&mut machine.cx(), 1, Rows::new(&[3.0], 0), &epilogue, RowsMut::new(&mut out, pitch)).unwrap();
            assert_eq!(out, [-6.0; 1024]);
        }
    }
}

#[test]
#[should_panic(expected = "the left operand has 5 elements")]
fn a_short_operand_is_refused() {
    let machine = &machines()[0];
    let packed = Dense::new(&machine.cx(), &[0; 12], [3, 1], [1, 1], Exactness::Direct);
    packed
        .run(&mut machine.cx(), 2, Rows::new(&[0.0; 5], 3), &Epilogue::default(), RowsMut::new(&mut [0.0; 2], 1))
        .unwrap();
}
