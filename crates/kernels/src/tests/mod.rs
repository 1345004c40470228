//! Every kernel against a plain f64 loop, on each instruction set and the emulated wide one, with 1 and 3 threads.

mod attention;
mod axis;
mod elementwise;
mod gemm;
mod gradient;
mod movement;
mod quantised;
mod shortcuts;
mod threads;
mod window;

use std::fmt::Debug;

use fastrand::Rng;

use crate::{AlignedBuffer, Context, Isa, ThreadPool};

/// One combination of instruction set and threads.
struct Machine {
    isa: Isa,
    pool: ThreadPool,
}

impl Machine {
    fn cx(&self) -> Context<'_> {
        Context::new(self.isa, &self.pool, &mut [])
    }

    /// Runs `kernel` with exactly `bytes` of scratch, full of NaN.
    fn with_scratch(&self, bytes: usize, kernel: impl FnOnce(&mut Context)) {
        let mut scratch = AlignedBuffer::zeroed(bytes);
        scratch.fill(0xff);
        kernel(&mut Context::new(self.isa, &self.pool, &mut scratch));
    }

    /// Checks that each error is within `tolerance * (1 + |expected|)`, and that NaN and infinity match.
    #[track_caller]
    fn assert_close(&self, actual: &[f32], expected: &[f64], tolerance: f64, case: impl Debug) {
        assert_eq!(actual.len(), expected.len());
        for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
            let close =
                expected.is_finite() && (f64::from(actual) - expected).abs() <= tolerance * (1.0 + expected.abs());
            let same = actual == expected as f32 || (actual.is_nan() && expected.is_nan());
            assert!(
                close || same,
                "{} x{}: [{index}] is {actual}, not {expected}, in {case:?}",
                self.isa,
                self.pool.threads()
            );
        }
    }
}

fn machines() -> Vec<Machine> {
    let isas = Isa::available().chain([Isa::Wide]);
    isas.flat_map(|isa| [1, 3].map(|threads| Machine { isa, pool: ThreadPool::new(threads) })).collect()
}

/// Runs `case` with `count` different seeds.
fn for_each_seed(count: u64, case: impl Fn(&mut Rng, &[Machine])) {
    let machines = machines();
    (0..count).for_each(|seed| case(&mut Rng::with_seed(seed), &machines));
}

fn noise(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

/// Noise that sometimes holds a NaN and infinities.
fn spiked_noise(rng: &mut Rng, len: usize) -> Vec<f32> {
    let mut values = noise(rng, len);
    for spike in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        if len > 0 && rng.u8(..4) == 0 {
            values[rng.usize(..len)] = spike;
        }
    }
    values
}

fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

/// The bytes of `values` after one byte of padding, so that `[1..]` is misaligned.
fn misaligned(values: &[f32]) -> Vec<u8> {
    [&[0], bytemuck::cast_slice(values)].concat()
}

/// Every index of `shape`, in row-major order.
fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    let extend = |all: Vec<Vec<usize>>, &size| {
        all.iter().flat_map(|head| (0..size).map(move |i| [head, &[i][..]].concat())).collect()
    };
    shape.iter().fold(vec![vec![]], extend)
}

/// Where `index` falls in a contiguous tensor of `shape`, under broadcasting.
fn flat(shape: &[usize], index: &[usize]) -> usize {
    shape.iter().zip(&index[index.len() - shape.len()..]).fold(0, |at, (&size, &i)| at * size + i % size)
}

/// A random shape that broadcasts to `shape`.
fn broadcastable(rng: &mut Rng, shape: &[usize]) -> Vec<usize> {
    let dropped = if rng.bool() { 0 } else { rng.usize(..=shape.len()) };
    shape[dropped..].iter().map(|&size| if rng.u8(..3) == 0 { 1 } else { size }).collect()
}

fn nan_max(a: f64, b: f64) -> f64 {
    if a.is_nan() || a > b { a } else { b }
}

fn nan_min(a: f64, b: f64) -> f64 {
    -nan_max(-a, -b)
}

#[test]
fn instruction_sets_are_named_and_measured() {
    for isa in Isa::available() {
        assert_eq!(isa.name().to_uppercase().parse(), Ok(isa));
        assert!(isa <= Isa::detect());
        assert!(crate::peak_gflops(isa).is_normal());
    }
    assert!("sse9".parse::<Isa>().is_err());
}

#[test]
fn buffers_are_aligned_and_zeroed() {
    for len in [0, 1, 1000, 5 << 20] {
        let buffer = AlignedBuffer::zeroed(len);
        assert_eq!((buffer.len(), buffer.as_ptr().addr() % 64), (len, 0));
        assert!(buffer.iter().all(|&byte| byte == 0));
    }
}
