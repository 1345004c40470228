//! Element-wise work that reads or writes bytes.

use super::Quantised;
use crate::Context;
use crate::isa::dispatch;
use crate::simd::*;

/// The bytes in one item of work.
const LINE: usize = 64;

/// The sum of two tensors of one shape, each times its scale, quantised again.
#[derive(Clone, Copy, Debug)]
pub struct ByteSum {
    /// The scales of the two terms, and of the result.
    pub scales: [f32; 3],
    /// The result's zero point.
    pub zero: i32,
    /// Its lowest and highest integer.
    pub bounds: [i32; 2],
}

impl ByteSum {
    /// It rounds just as dequantising, adding and quantising would.
    pub fn run(self, cx: &Context, [a, b]: [Quantised; 2], out: &mut [u8]) {
        assert!([a, b].iter().all(|term| term.bytes.len() == out.len()), "the terms do not fit the output");
        cx.for_each_part(out, LINE, 2 * LINE, |lines, out| {
            dispatch!(cx.isa(), V => {
                // Copies, which the compiler knows that the stores leave alone.
                let Self { scales, zero, bounds } = self;
                let [a, b] = [a, b].map(|term| Quantised { bytes: &term.bytes[lines.start * LINE..][..out.len()], ..term });
                let (to, len) = (out.as_mut_ptr(), out.len());
                for_each_vector!(<V as Vector>::Paired, span in len => {
                    let sum = a.centred::<<V as Vector>::Paired>(span.clone()) * scales[0]
                        + b.centred::<<V as Vector>::Paired>(span.clone()) * scales[1];
                    // SAFETY: the span is at most a vector of the output.
                    unsafe { (sum / scales[2]).write_steps(zero, bounds, to.add(span.start), span.len()) }
                });
            });
        });
    }
}

/// `clamp(round(x / scale) + zero)`, with halves to even, as bytes within `bounds`.
pub fn quantise(cx: &Context, x: &[f32], scale: f32, zero: i32, bounds: [i32; 2], out: &mut [u8]) {
    assert_eq!(x.len(), out.len());
    cx.for_each_part(out, LINE, LINE, |lines, out| {
        dispatch!(cx.isa(), V => {
            let (x, to, (scale, zero, bounds)) = (&x[lines.start * LINE..][..out.len()], out.as_mut_ptr(), (scale, zero, bounds));
            for_each_vector!(<V as Vector>::Paired, span in x.len() => {
                let steps = <V as Vector>::Paired::load(&x[span.clone()]) / scale;
                // SAFETY: the span is at most a vector of the output.
                unsafe { steps.write_steps(zero, bounds, to.add(span.start), span.len()) }
            });
        });
    });
}

/// `out[i] = table[bytes[i]]`.
pub fn look_up<T: Copy + Send + Sync>(cx: &Context, table: &[T; 256], bytes: &[u8], out: &mut [T]) {
    assert_eq!(bytes.len(), out.len());
    cx.for_each_part(out, LINE, 2 * LINE, |lines, out| {
        out.iter_mut().zip(&bytes[lines.start * LINE..]).for_each(|(out, &byte)| *out = table[usize::from(byte)]);
    });
}
