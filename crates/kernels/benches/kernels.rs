//! Times the kernels on the shapes of common models, and prints each one's share of the peak.
//!
//! `cargo bench -p porcini-kernels -- [--threads=N] [--isa=NAME] [FILTER]`. A time is the best of many.

use std::time::{Duration, Instant};

use porcini_kernels::*;

struct Bench {
    isa: Isa,
    pool: ThreadPool,
    peak: f64,
    filter: String,
}

/// What a kernel's speed is measured in.
enum Work {
    MultiplyAdds(usize),
    Elements(usize),
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let option = |name: &str| arguments.iter().find_map(|argument| argument.strip_prefix(name));
    let isa = option("--isa=").map_or(Isa::detect(), |name| name.parse().expect("an instruction set"));
    let threads = option("--threads=").map_or(1, |count| count.parse().expect("a number of threads"));
    let filter = arguments.iter().find(|argument| !argument.starts_with('-')).cloned().unwrap_or_default();
    let bench = Bench { isa, pool: ThreadPool::new(threads), peak: peak_gflops(isa) * threads as f64, filter };
    println!("{isa}, {threads} thread(s), peak {:.1} Gflop/s", bench.peak);

    let small = [[1, 32, 64], [1, 64, 64], [1, 2048, 1000], [16, 384, 1536], [12544, 16, 96], [3136, 144, 24]];
    let large = [[128, 384, 1536], [128, 1536, 384], [197, 768, 3072], [197, 3072, 768], [1500, 384, 384], [1024; 3]];
    small.into_iter().chain(large).chain([[3136, 64, 256], [49, 2048, 512]]).for_each(|shape| bench.dense(shape));
    [[1, 384, 1536], [16, 384, 1536], [128, 384, 1536]].into_iter().for_each(|shape| bench.cold_dense(shape));

    // Side, input channels, output channels, groups, kernel, stride.
    let dense = [[224, 3, 64, 1, 7, 2], [224, 3, 32, 1, 3, 2], [56, 64, 64, 1, 3, 1], [28, 128, 256, 1, 3, 2]];
    let deep = [[14, 256, 256, 1, 3, 1], [7, 512, 512, 1, 3, 1], [56, 128, 128, 32, 3, 1], [28, 256, 256, 32, 3, 1]];
    let depthwise = [
        [112, 32, 3, 1],
        [112, 96, 3, 2],
        [56, 144, 3, 1],
        [14, 384, 3, 1],
        [7, 960, 3, 1],
        [28, 240, 5, 1],
        [14, 384, 7, 1],
    ];
    let depthwise =
        depthwise.map(|[side, channels, kernel, stride]| [side, channels, channels, channels, kernel, stride]);
    dense.into_iter().chain(deep).chain(depthwise).for_each(|shape| bench.conv(shape));

    for shape in [[12, 128, 128, 32], [12, 197, 197, 64], [6, 1500, 1500, 64], [12, 16, 16, 32], [8, 1, 2048, 64]] {
        bench.attention(shape);
    }
    bench.elementwise();
    bench.rows();
    bench.movement();
}

fn noise(len: usize) -> AlignedBuffer {
    let (mut rng, mut buffer) = (fastrand::Rng::with_seed(1), AlignedBuffer::zeroed(len * size_of::<f32>()));
    floats_mut(&mut buffer).fill_with(|| rng.f32() - 0.5);
    buffer
}

fn floats(bytes: &[u8]) -> &[f32] {
    bytemuck::cast_slice(bytes)
}

fn floats_mut(bytes: &mut [u8]) -> &mut [f32] {
    bytemuck::cast_slice_mut(bytes)
}

impl Bench {
    fn cx(&self) -> Context<'_> {
        Context::new(self.isa, &self.pool, &mut [])
    }

    fn time(&self, name: &str, work: Work, scratch_bytes: usize, mut kernel: impl FnMut(&mut Context)) {
        if !name.contains(&self.filter) {
            return;
        }
        let mut scratch = AlignedBuffer::zeroed(scratch_bytes);
        let mut cx = Context::new(self.isa, &self.pool, &mut scratch);
        let (Work::MultiplyAdds(size) | Work::Elements(size)) = work;
        let (repeats, started, mut best) = (100_000usize.div_ceil(size), Instant::now(), f64::INFINITY);
        for _ in (0..).take_while(|&trial| trial < 5 || started.elapsed() < Duration::from_millis(120)) {
            let trial = Instant::now();
            (0..repeats).for_each(|_| kernel(&mut cx));
            best = best.min(trial.elapsed().as_secs_f64() / repeats as f64);
        }
        let rate = size as f64 / best / 1e9;
        let speed = match work {
            Work::MultiplyAdds(_) => format!("{:6.1} Gflop/s {:4.0}% of peak", 2.0 * rate, 200.0 * rate / self.peak),
            Work::Elements(_) => format!("{rate:6.2} G elements/s"),
        };
        println!("{name:44} {:10.2} us {speed}", best * 1e6);
    }

    fn dense(&self, shape @ [m, k, n]: [usize; 3]) {
        let (a, b, bias, mut out) = (noise(m * k), noise(k * n), noise(n), noise(m * n));
        let packed = Dense::new(&self.cx(), &b, [k, n], [n, 1], Exactness::Direct);
        let epilogue = Epilogue { bias: Some(floats(&bias)), clamp: Some((0.0, 6.0)), ..Epilogue::default() };
        self.time(&format!("gemm {shape:?}"), Work::MultiplyAdds(m * k * n), 0, |cx| {
            packed.run(cx, m, Rows::new(floats(&a), k), &epilogue, RowsMut::new(floats_mut(&mut out), n)).unwrap();
        });
    }

    /// Takes turns among more weights than the caches hold, as a model's layers do.
    fn cold_dense(&self, shape @ [m, k, n]: [usize; 3]) {
        let (a, b, mut out) = (noise(m * k), noise(k * n), noise(m * n));
        let layers: Vec<_> =
            (0..(128 << 20) / b.len()).map(|_| Dense::new(&self.cx(), &b, [k, n], [n, 1], Exactness::Direct)).collect();
        let mut layers = layers.iter().cycle();
        self.time(&format!("cold gemm {shape:?}"), Work::MultiplyAdds(m * k * n), 0, |cx| {
            let (layer, out) = (layers.next().expect("a cycle has no end"), RowsMut::new(floats_mut(&mut out), n));
            layer.run(cx, m, Rows::new(floats(&a), k), &Epilogue::default(), out).unwrap();
        });
    }

    fn conv(&self, case @ [side, in_channels, out_channels, groups, kernel, stride]: [usize; 6]) {
        let window = square_window(side, kernel, stride);
        let weights = out_channels * in_channels / groups * kernel * kernel;
        let (x, bias) = (noise(side * side * in_channels), noise(out_channels));
        let mut out = noise(window.output_pixels() * out_channels);
        let conv = Conv::new(
            &self.cx(),
            ConvShape { in_channels, out_channels, groups, kernel: &[kernel; 2] },
            &noise(weights),
            &ConvUse::DIRECT,
        );
        let epilogue = Epilogue { bias: Some(floats(&bias)), clamp: Some((0.0, 6.0)), ..Epilogue::default() };
        let name = format!("{} {case:?}", if groups == in_channels { "depthwise" } else { "conv" });
        self.time(
            &name,
            Work::MultiplyAdds(window.output_pixels() * weights),
            conv.scratch_bytes(&window, self.pool.threads()),
            |cx| {
                conv.run(cx, &window, floats(&x), &epilogue, RowsMut::new(floats_mut(&mut out), out_channels)).unwrap();
            },
        );
    }

    fn attention(&self, shape @ [heads, queries, keys, size]: [usize; 4]) {
        let op = Attention {
            batch: 1,
            heads,
            kv_heads: heads,
            queries,
            keys,
            cached: 0,
            head_size: size,
            value_size: size,
            scale: 0.125,
            zero_masked_rows: false,
            exactness: Exactness::Direct,
        };
        let [q, k, v, mut out] = [queries, keys, keys, queries].map(|rows| noise(rows * heads * size));
        let strides = [0, size, heads * size];
        let [q, k, v] = [&q, &k, &v].map(|data| Heads { data: floats(data), strides });
        let work = Work::MultiplyAdds(2 * heads * queries * keys * size);
        self.time(&format!("attention {shape:?}"), work, op.scratch_bytes(self.pool.threads()), |cx| {
            op.run(cx, q, [[k, v]; 2], None, Heads { data: floats_mut(&mut out), strides });
        });
    }

    fn elementwise(&self) {
        const LEN: usize = 24 * 1024;
        let (x, mut out) = (noise(LEN), noise(LEN));
        let mut run = |name: String, program: Program, shape: &[usize], other: &[usize]| {
            let inputs = [shape, other].map(|shape| Input {
                data: Data::F32(&floats(&x)[..shape.iter().product()]),
                shape,
                strides: None,
            });
            self.time(&name, Work::Elements(LEN), 0, |cx| {
                program.run(cx, &inputs, shape, Output::F32(floats_mut(&mut out)))
            });
        };
        for op in [UnaryOp::Abs, UnaryOp::Exp, UnaryOp::Gelu, UnaryOp::GeluTanh, UnaryOp::Silu, UnaryOp::Tanh] {
            let mut b = ProgramBuilder::new();
            let x = b.input(0);
            let y = b.unary(op, x);
            run(format!("program {op:?}"), b.finish(y).expect("a short program"), &[LEN], &[]);
        }
        for (shape, other) in [
            ([1024, 24], [1024, 24]),
            ([1024, 24], [1, 24]),
            ([8192, 3], [1, 3]),
            ([64, 384], [1, 384]),
            ([512, 48], [512, 1]),
        ] {
            let mut b = ProgramBuilder::new();
            let (x, gate) = (b.input(0), b.input(1));
            let y = b.binary(BinaryOp::Mul, x, gate);
            run(format!("program {shape:?} * {other:?}"), b.finish(y).expect("a short program"), &shape, &other);
        }
    }

    fn rows(&self) {
        let (x, mut out) = (noise(112 * 112 * 64), noise(112 * 112 * 64));
        let (x, out) = (floats(&x), floats_mut(&mut out));
        for shape @ [rows, n] in [[128, 384], [1, 8]] {
            let (x, out) = (&x[..rows * n], &mut out[..rows * n]);
            self.time(&format!("softmax {shape:?}"), Work::Elements(x.len()), 0, |cx| {
                softmax(cx, [rows, n, 1], x, out)
            });
            let norm = Norm { kind: NormKind::Layer, epsilon: 1e-5, scale: Some(&x[..n]), bias: Some(&x[..n]) };
            self.time(&format!("layer norm {shape:?}"), Work::Elements(x.len()), 0, |cx| norm.run(cx, shape, x, out));
        }
        for shape @ [outer, n, inner] in [[1, 49, 2048], [1, 3136, 96], [128, 384, 1]] {
            let (x, out) = (&x[..outer * n * inner], &mut out[..outer * inner]);
            self.time(&format!("mean {shape:?}"), Work::Elements(x.len()), 0, |cx| {
                reduce(cx, Reduction::Mean, shape, x, out)
            });
        }
        let (window, out) = (square_window(112, 3, 2), &mut out[..56 * 56 * 64]);
        self.time("max pool [112, 64, 3, 2]", Work::Elements(x.len()), 0, |cx| {
            pool(cx, Pooling::Max, &window, 64, x, out)
        });
    }

    fn movement(&self) {
        for dims @ [rows, columns] in [[224 * 224, 3], [3, 224 * 224], [3000, 80], [197, 768]] {
            let (x, mut out) = (noise(rows * columns), noise(rows * columns));
            let (src_strides, dst_strides) = (&[1, rows as isize], &[columns, 1]);
            let copy =
                StridedCopy { element_size: 4, dims: &dims, src_offset: 0, src_strides, dst_offset: 0, dst_strides };
            self.time(&format!("transpose to {dims:?}"), Work::Elements(rows * columns), 0, |cx| {
                copy.run(cx, &x, &mut out)
            });
        }
        let ([k, n], weights) = ([768, 3072], noise(768 * 3072));
        for strides in [[n, 1], [1, k]] {
            let name = format!("pack [{k}, {n}], strides {strides:?}");
            self.time(&name, Work::Elements(k * n), 0, |cx| {
                drop(Dense::new(cx, &weights, [k, n], strides, Exactness::Direct))
            });
        }
        let shape = ConvShape { in_channels: 512, out_channels: 512, groups: 1, kernel: &[3, 3] };
        self.time("pack [512, 512, 3, 3]", Work::Elements(k * n), 0, |cx| {
            drop(Conv::new(cx, shape, &weights, &ConvUse::DIRECT))
        });
    }
}

fn square_window(side: usize, kernel: usize, stride: usize) -> Window {
    let (output, pad) = (side.div_ceil(stride), kernel / 2);
    Window::new(
        1,
        &[WindowAxis { input: side, output, kernel, stride, dilation: 1, pad_before: pad, pad_after: pad }; 2],
    )
}
