use super::*;
use crate::*;

/// Strides for `[batch, heads, rows, len]`, stored that way or as `[batch, rows, heads * len]`.
fn layout(rng: &mut Rng, heads: usize, rows: usize, len: usize) -> [usize; 3] {
    pick(rng, &[[heads * rows * len, rows * len, len], [heads * rows * len, len, heads * len]])
}

fn random_mask(rng: &mut Rng, shape: [usize; 4]) -> (Vec<f32>, [usize; 4]) {
    let (mut strides, mut len) = ([0; 4], 1);
    for axis in (0..4).rev().filter(|&axis| rng.u8(..5) < [3, 2, 3, 4][axis]) {
        (strides[axis], len) = (len, len * shape[axis]);
    }
    let (blocked, mut terms) = (pick(rng, &[f32::NEG_INFINITY, f32::MIN]), noise(rng, len));
    for row in terms.chunks_mut(shape[3].max(1)) {
        // Nothing, scattered keys, whole leading chunks or the entire row.
        let (share, leading) = pick(rng, &[(0.0, 0), (0.5, 0), (0.0, 200), (1.0, 0)]);
        row.iter_mut()
            .enumerate()
            .filter(|(key, _)| *key < leading || rng.f32() < share)
            .for_each(|(_, term)| *term = blocked);
    }
    (terms, strides)
}

#[test]
fn attention() {
    check(Exactness::Direct, &[(32, 32), (5, 19), (0, 3), (3, 0), (17, 1), (8, 100)], 5e-6);
}

#[test]
fn narrow_attention() {
    check(Exactness::Narrow, &[(32, 32), (33, 7), (40, 100)], 2e-3);
}

fn check(exactness: Exactness, sizes: &[(usize, usize)], tolerance: f64) {
    for_each_seed(250, |rng, machines| {
        let (heads, kv_heads) = pick(rng, &[(1, 1), (2, 2), (4, 2), (3, 1)]);
        let queries = pick(rng, &[0, 1, 1, 3, 4, 16, 21, 70, 131]);
        let keys = pick(rng, &[0, 1, 5, 16, 97, 230, if queries < 5 { 2100 } else { 64 }]);
        let (head_size, value_size) = pick(rng, sizes);
        let (batch, scale, zero_masked_rows) = (rng.usize(1..3), pick(rng, &[0.3, 2.0]), rng.bool());
        let op = Attention {
            batch,
            heads,
            kv_heads,
            queries,
            keys,
            cached: if rng.u8(..3) == 0 { rng.usize(..=keys) } else { 0 },
            head_size,
            value_size,
            scale,
            zero_masked_rows,
            exactness,
        };
        let [q, k, v] = [(heads, queries, head_size), (kv_heads, keys, head_size), (kv_heads, keys, value_size)]
            .map(|(heads, rows, len)| (noise(rng, batch * heads * rows * len), layout(rng, heads, rows, len)));
        let mask = rng.bool().then(|| random_mask(rng, [batch, heads, queries, keys]));
        let strides = layout(rng, heads, queries, value_size);

        let dot = |strides: &[usize], index: &[usize]| strides.iter().zip(index).map(|(s, i)| s * i).sum::<usize>();
        let at = |(data, strides): &(Vec<f32>, [usize; 3]), row: [usize; 3], d: usize| {
            f64::from(data[dot(strides, &row) + d])
        };
        let mut expected = vec![0.0; batch * heads * queries * value_size];
        for index in indices(&[batch, heads, queries]) {
            let (b, h, i, g) = (index[0], index[1], index[2], index[1] / (heads / kv_heads));
            let score = |j: usize| {
                let product: f64 = (0..head_size).map(|d| at(&q, [b, h, i], d) * at(&k, [b, g, j], d)).sum();
                let term = mask.as_ref().map_or(0.0, |(terms, strides)| terms[dot(strides, &[b, h, i, j])]);
                product * f64::from(scale) + f64::from(term)
            };
            let scores: Vec<_> = (0..keys).map(score).collect();
            let max = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            if max == f64::NEG_INFINITY && zero_masked_rows {
                continue;
            }
            let weights: Vec<_> = scores.iter().map(|score| (score - max).exp()).collect();
            let total: f64 = weights.iter().sum();
            for d in 0..value_size {
                expected[dot(&strides, &index) + d] =
                    (0..keys).map(|j| weights[j] / total * at(&v, [b, g, j], d)).sum();
            }
        }
        for machine in machines {
            let [q, k, v] = [&q, &k, &v].map(|(data, strides)| Heads { data: &data[..], strides: *strides });
            let rest =
                [k, v].map(|all| Heads { data: all.data.get(op.cached * all.strides[2]..).unwrap_or_default(), ..all });
            let mask = mask.as_ref().map(|(data, strides)| AttentionMask { data, strides: *strides });
            let mut out = vec![7.0; expected.len()];
            let bytes = op.scratch_bytes(machine.pool.threads());
            machine.with_scratch(bytes, |cx| op.run(cx, q, [[k, v], rest], mask, Heads { data: &mut out, strides }));
            machine.assert_close(&out, &expected, tolerance, (op, mask.map(|mask| mask.strides)));
        }
    });
}
