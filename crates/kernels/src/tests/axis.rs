//! The kernels that work along one axis: softmax, the norms and the reductions.

use super::*;
use crate::*;

fn random_shape(rng: &mut Rng) -> [usize; 3] {
    let (n, inner) = (pick(rng, &[0, 1, 3, 8, 16, 37, 64, 300, 1100]), pick(rng, &[0, 1, 1, 1, 3, 16, 70]));
    [pick(rng, &[0, 1, 2, 9, if n * inner < 40 { 150 } else { 3 }]), n, inner]
}

/// The values along the middle axis, for each outer and inner position.
fn lines([outer, n, inner]: [usize; 3], x: &[f32]) -> Vec<Vec<f64>> {
    (0..outer * inner).map(|at| (0..n).map(|i| x[(at / inner * n + i) * inner + at % inner].into()).collect()).collect()
}

#[test]
fn softmaxes() {
    for_each_seed(200, |rng, machines| {
        let shape @ [_, n, inner] = random_shape(rng);
        let (gain, offset) = pick(rng, &[(1.0, 0.0), (60.0, 0.0), (1.0, -1000.0)]);
        let x: Vec<_> = spiked_noise(rng, shape.iter().product()).iter().map(|x| x * gain + offset).collect();
        let mut logs = vec![0.0; x.len()];
        for (at, line) in lines(shape, &x).iter().enumerate() {
            let max = line.iter().copied().fold(f64::NEG_INFINITY, nan_max);
            let total = line.iter().map(|x| (x - max).exp()).sum::<f64>().ln();
            (0..n).for_each(|i| logs[(at / inner * n + i) * inner + at % inner] = line[i] - max - total);
        }
        let plain: Vec<_> = logs.iter().map(|log| log.exp()).collect();
        for machine in machines {
            let mut out = vec![7.0; x.len()];
            softmax(&machine.cx(), shape, &x, &mut out);
            machine.assert_close(&out, &plain, 5e-7, shape);
            log_softmax(&machine.cx(), shape, &x, &mut out);
            machine.assert_close(&out, &logs, 1e-6, shape);
        }
    });
}

#[test]
fn norms() {
    for_each_seed(200, |rng, machines| {
        let shape @ [rows, n] = [pick(rng, &[0, 1, 50]), pick(rng, &[0, 1, 5, 16, 100, 384, 5000])];
        // With the offset, E[x²] - E[x]² would lose most of its digits.
        let (offset, tolerance) = pick(rng, &[(0.0, 2e-6), (100.0, 2e-4)]);
        let x: Vec<_> = spiked_noise(rng, rows * n).iter().map(|x| x + offset).collect();
        let [scale, bias] = [(); 2].map(|()| rng.bool().then(|| noise(rng, n)));
        let kind = pick(rng, &[NormKind::Layer, NormKind::Rms]);
        let norm = Norm { kind, epsilon: 1e-5, scale: scale.as_deref(), bias: bias.as_deref() };
        let mut expected = Vec::new();
        for row in lines([rows, n, 1], &x) {
            let mean = if kind == NormKind::Layer { row.iter().sum::<f64>() / n as f64 } else { 0.0 };
            let deviation = (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / n as f64 + 1e-5).sqrt();
            let or = |values: Option<&[f32]>, i: usize, default| values.map_or(default, |values| f64::from(values[i]));
            expected
                .extend((0..n).map(|i| (row[i] - mean) / deviation * or(norm.scale, i, 1.0) + or(norm.bias, i, 0.0)));
        }
        for machine in machines {
            let mut out = vec![7.0; x.len()];
            norm.run(&machine.cx(), shape, &x, &mut out);
            machine.assert_close(&out, &expected, tolerance, (kind, shape));
        }
    });
}

#[test]
fn reductions() {
    use Reduction::*;
    for_each_seed(150, |rng, machines| {
        let shape = random_shape(rng);
        let x: Vec<_> = spiked_noise(rng, shape.iter().product()).iter().map(|x| 1.0 + x / 8.0).collect();
        let lines = lines(shape, &x);
        for reduction in [Sum, Mean, SumOfSquares, MeanOfSquares, Max, Min, Product] {
            let fold = |line: &Vec<f64>| match reduction {
                Sum => line.iter().sum(),
                Mean => line.iter().sum::<f64>() / line.len() as f64,
                SumOfSquares => line.iter().map(|x| x * x).sum(),
                MeanOfSquares => line.iter().map(|x| x * x).sum::<f64>() / line.len() as f64,
                Max => line.iter().copied().fold(f64::NEG_INFINITY, nan_max),
                Min => line.iter().copied().fold(f64::INFINITY, nan_min),
                Product => line.iter().product(),
            };
            let expected: Vec<_> = lines.iter().map(fold).collect();
            for machine in machines {
                let mut out = vec![7.0; lines.len()];
                reduce(&machine.cx(), reduction, shape, &x, &mut out);
                machine.assert_close(&out, &expected, 5e-6, (reduction, shape));
            }
        }
    });
}

#[test]
fn long_sums_stay_accurate() {
    let x = vec![0.1; 1 << 24];
    for (machine, inner) in machines().iter().flat_map(|machine| [(machine, 1), (machine, 16)]) {
        let (n, mut out) = (x.len() / inner, vec![0.0; inner]);
        reduce(&machine.cx(), Reduction::Sum, [1, n, inner], &x, &mut out);
        machine.assert_close(&out, &vec![f64::from(x[0]) * n as f64; inner], 3e-6, inner);
    }
}

#[test]
fn positions_of_extremes() {
    for_each_seed(300, |rng, machines| {
        let (shape @ [outer, n, inner], [smallest, last]) = (random_shape(rng), [rng.bool(), rng.bool()]);
        if n == 0 {
            return;
        }
        // Few distinct values, so that there are ties.
        let steps = pick(rng, &[1.0, 50.0, 1e6]);
        let x: Vec<_> = spiked_noise(rng, outer * n * inner).iter().map(|x| (x * steps).round()).collect();
        let order = |a: f64, b: f64| a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
        let (lines, sign, k) = (lines(shape, &x), if smallest { -1.0 } else { 1.0 }, pick(rng, &[1, 5, 40, n]).min(n));
        let extreme = |line: &Vec<f64>| {
            let tie = |a: &usize, b: &usize| if last { a.cmp(b) } else { b.cmp(a) };
            (0..n).max_by(|a, b| order(line[*a] * sign, line[*b] * sign).then(tie(a, b))).unwrap() as i64
        };
        let mut best = vec![0; outer * k * inner];
        for (at, line) in lines.iter().enumerate() {
            let mut sorted = Vec::from_iter(0..n);
            sorted.sort_by(|&a, &b| if smallest { order(line[a], line[b]) } else { order(line[b], line[a]) });
            (0..k).for_each(|i| best[(at / inner * k + i) * inner + at % inner] = sorted[i] as i64);
        }
        for machine in machines {
            let mut out = vec![-1; lines.len()];
            ArgMax { shape, smallest, last }.run(&machine.cx(), &x, &mut out);
            assert_eq!(out, Vec::from_iter(lines.iter().map(extreme)), "{shape:?}");
            let (top, mut out) = (TopK { shape, k, smallest }, vec![-1; best.len()]);
            machine.with_scratch(top.scratch_bytes(machine.pool.threads()), |cx| top.run(cx, &x, &mut out));
            assert_eq!(out, best, "{top:?}");
        }
    });
}
