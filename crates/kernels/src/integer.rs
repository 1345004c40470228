//! Element-wise arithmetic on integers and booleans. Each chunk is widened to a type that holds every operand and the
//! result, so that is exact, and wraps only as the result's type does.

use bytemuck::Pod;
use smallvec::SmallVec;

use crate::Context;
use crate::layout::{Axes, broadcast, check_len, for_each_offset};

const CHUNK: usize = 512;

/// How integers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the Rust type of that name")]
pub enum IntegerType {
    Bool,
    U8,
    I8,
    U16,
    I16,
    I32,
    I64,
}

/// A contiguous, aligned tensor that broadcasts to the output.
#[derive(Clone, Copy, Debug)]
pub struct IntegerInput<'a> {
    /// How its elements are stored.
    pub ty: IntegerType,
    /// Its elements.
    pub bytes: &'a [u8],
    /// Its own shape.
    pub shape: &'a [usize],
}

/// A function of one to three integers. Comparisons give 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "those without a comment are what their names say")]
pub enum IntegerOp {
    /// Only changes the type.
    Convert,
    Neg,
    Abs,
    Add,
    Sub,
    Mul,
    /// Rounds toward zero.
    Div,
    /// Takes the sign of the divisor.
    Mod,
    /// Whether neither is zero.
    And,
    /// Whether either is not zero.
    Or,
    /// Whether just one is zero.
    Xor,
    BitAnd,
    BitOr,
    BitXor,
    /// A count that is negative or too large shifts every bit out.
    ShiftLeft,
    /// The same, keeping the sign.
    ShiftRight,
    IsZero,
    Min,
    Max,
    Equal,
    Less,
    LessOrEqual,
    /// The second input where the first is not zero, and the third elsewhere.
    Select,
}

/// A divisor was zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("integer division by zero")]
pub struct DivisionByZero;

impl IntegerType {
    pub(crate) fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 => 2,
            Self::I32 => 4,
            Self::I64 => 8,
        }
    }

    /// Fills `out`, which must be aligned, from `values`. They wrap, or for booleans become 0 or 1.
    #[inline(always)]
    pub fn store(self, values: impl Iterator<Item = i64>, out: &mut [u8]) {
        #[inline(always)]
        fn fill<T: Pod>(out: &mut [u8], values: impl Iterator<Item = T>) {
            bytemuck::cast_slice_mut(out).iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
        }
        match self {
            Self::Bool => fill(out, values.map(|x| u8::from(x != 0))),
            Self::U8 | Self::I8 => fill(out, values.map(|x| x as u8)),
            Self::U16 | Self::I16 => fill(out, values.map(|x| x as u16)),
            Self::I32 => fill(out, values.map(|x| x as i32)),
            Self::I64 => fill(out, values),
        }
    }
}

/// A type to compute in.
trait Wide: Pod + Into<i64> {
    const TYPE: IntegerType;

    fn wrapping_from(x: i64) -> Self;

    fn apply(op: IntegerOp, operands: [&[Self]; 3], out: &mut [Self]);
}

macro_rules! wide {
    ($($wide:ty: $ty:ident),+) => {$(
        impl Wide for $wide {
            const TYPE: IntegerType = IntegerType::$ty;

            fn wrapping_from(x: i64) -> Self {
                x as Self
            }

            #[inline(always)]
            fn apply(op: IntegerOp, [a, b, c]: [&[Self]; 3], out: &mut [Self]) {
                #[inline(always)]
                fn each(out: &mut [$wide], a: &[$wide], b: &[$wide], function: impl Fn($wide, $wide) -> $wide) {
                    for (out, (&a, &b)) in out.iter_mut().zip(a.iter().zip(b)) {
                        *out = function(a, b);
                    }
                }
                let fits = |count: Self| (0..Self::BITS as Self).contains(&count);
                match op {
                    IntegerOp::Convert => out.copy_from_slice(a),
                    IntegerOp::Neg => each(out, a, a, |a, _| a.wrapping_neg()),
                    IntegerOp::Abs => each(out, a, a, |a, _| a.wrapping_abs()),
                    IntegerOp::IsZero => each(out, a, a, |a, _| (a == 0).into()),
                    IntegerOp::Add => each(out, a, b, Self::wrapping_add),
                    IntegerOp::Sub => each(out, a, b, Self::wrapping_sub),
                    IntegerOp::Mul => each(out, a, b, Self::wrapping_mul),
                    // Doubles divide such integers exactly, and a vector at a time. The sum's low bits are the integer.
                    IntegerOp::Div if Self::BITS == 32 => {
                        each(out, a, b, |a, b| ((a as f64 / b as f64).trunc() + (3u64 << 51) as f64).to_bits() as Self)
                    }
                    IntegerOp::Div => each(out, a, b, Self::wrapping_div),
                    IntegerOp::Mod => each(out, a, b, |a, b| match a.wrapping_rem(b) {
                        rest if rest != 0 && (rest < 0) != (b < 0) => rest + b,
                        rest => rest,
                    }),
                    IntegerOp::And => each(out, a, b, |a, b| ((a != 0) & (b != 0)).into()),
                    IntegerOp::Or => each(out, a, b, |a, b| (a | b != 0).into()),
                    IntegerOp::Xor => each(out, a, b, |a, b| ((a == 0) ^ (b == 0)).into()),
                    IntegerOp::BitAnd => each(out, a, b, |a, b| a & b),
                    IntegerOp::BitOr => each(out, a, b, |a, b| a | b),
                    IntegerOp::BitXor => each(out, a, b, |a, b| a ^ b),
                    IntegerOp::ShiftLeft => each(out, a, b, |a, b| if fits(b) { a << b } else { 0 }),
                    IntegerOp::ShiftRight => each(out, a, b, |a, b| a >> if fits(b) { b as u32 } else { Self::BITS - 1 }),
                    IntegerOp::Min => each(out, a, b, Self::min),
                    IntegerOp::Max => each(out, a, b, Self::max),
                    IntegerOp::Equal => each(out, a, b, |a, b| (a == b).into()),
                    IntegerOp::Less => each(out, a, b, |a, b| (a < b).into()),
                    IntegerOp::LessOrEqual => each(out, a, b, |a, b| (a <= b).into()),
                    IntegerOp::Select => {
                        let choices = a.iter().zip(b.iter().zip(c));
                        out.iter_mut().zip(choices).for_each(|(out, (&a, (&b, &c)))| *out = if a != 0 { b } else { c });
                    }
                }
            }
        }
    )+};
}

wide!(i8: I8, i32: I32, i64: I64);

impl<'a> IntegerInput<'a> {
    fn has_zero(&self) -> bool {
        fn has_zero<const N: usize>(bytes: &[u8]) -> bool {
            bytes.as_chunks::<N>().0.iter().fold(false, |found, element| found | (*element == [0; N]))
        }
        [has_zero::<1>, has_zero::<2>, has_zero::<4>, has_zero::<8>][self.ty.size().ilog2() as usize](self.bytes)
    }

    /// The points of its walk from `first` on: where they lie if they can be read there, and else in `buffer`.
    fn load<W: Wide>(&self, walk: &Axes, first: usize, buffer: &'a mut [W]) -> &'a [W] {
        fn pick<T: Pod + Into<i64>, W: Wide>(bytes: &[u8], walk: &Axes, first: usize, wide: &mut [W]) {
            let (elements, points) = (bytemuck::cast_slice::<_, T>(bytes), first..first + wide.len());
            let widened = |x: T| W::wrapping_from(x.into());
            match walk[..] {
                [] | [(_, 0)] => wide.fill(widened(elements[0])),
                [(_, 1)] => wide.iter_mut().zip(&elements[points]).for_each(|(slot, &x)| *slot = widened(x)),
                _ => {
                    let mut slots = wide.iter_mut();
                    for_each_offset(walk, points, |at| {
                        *slots.next().expect("one for each point") = widened(elements[at])
                    });
                }
            }
        }
        match self.ty {
            ty if ty.size() == size_of::<W>() && matches!(walk[..], [(_, 1)]) => {
                return &bytemuck::cast_slice(self.bytes)[first..][..buffer.len()];
            }
            IntegerType::Bool | IntegerType::U8 => pick::<u8, W>(self.bytes, walk, first, buffer),
            IntegerType::I8 => pick::<i8, W>(self.bytes, walk, first, buffer),
            _ if size_of::<W>() == 1 => unreachable!("the type holds every operand"),
            IntegerType::U16 => pick::<u16, W>(self.bytes, walk, first, buffer),
            IntegerType::I16 => pick::<i16, W>(self.bytes, walk, first, buffer),
            IntegerType::I32 => pick::<i32, W>(self.bytes, walk, first, buffer),
            IntegerType::I64 => pick::<i64, W>(self.bytes, walk, first, buffer),
        }
        buffer
    }
}

impl IntegerOp {
    /// Computes every element of `out`, a contiguous and aligned tensor of `shape`.
    pub fn run(
        self,
        cx: &Context,
        inputs: &[IntegerInput],
        shape: &[usize],
        to: IntegerType,
        out: &mut [u8],
    ) -> Result<(), DivisionByZero> {
        check_len("the output", out.len() / to.size(), shape);
        if out.is_empty() {
            return Ok(());
        }
        if let (Self::Div | Self::Mod, [_, divisor]) = (self, inputs)
            && divisor.has_zero()
        {
            return Err(DivisionByZero);
        }
        let types = || inputs.iter().map(|input| input.ty).chain([to]);
        if types().all(|ty| matches!(ty, IntegerType::Bool | IntegerType::I8)) {
            self.run_in::<i8>(cx, inputs, shape, to, out);
        } else if types().all(|ty| ty != IntegerType::I64) {
            self.run_in::<i32>(cx, inputs, shape, to, out);
        } else {
            self.run_in::<i64>(cx, inputs, shape, to, out);
        }
        Ok(())
    }

    fn gives_truth(self) -> bool {
        matches!(self, Self::And | Self::Or | Self::Xor | Self::IsZero | Self::Equal | Self::Less | Self::LessOrEqual)
    }

    fn run_in<W: Wide>(self, cx: &Context, inputs: &[IntegerInput], shape: &[usize], to: IntegerType, out: &mut [u8]) {
        let walks: SmallVec<[Axes; 3]> = inputs.iter().map(|input| broadcast(input.shape, shape)).collect();
        cx.for_each_part(out, CHUNK * to.size(), CHUNK * (1 + inputs.len()) * size_of::<W>() / 4, |chunks, out| {
            let (mut buffers, mut results) = ([[W::zeroed(); CHUNK]; 3], [W::zeroed(); CHUNK]);
            for (chunk, out) in chunks.zip(out.chunks_mut(CHUNK * to.size())) {
                let (len, mut operands) = (out.len() / to.size(), [&[][..]; 3]);
                for (((input, walk), buffer), operand) in inputs.iter().zip(&walks).zip(&mut buffers).zip(&mut operands)
                {
                    *operand = input.load(walk, chunk * CHUNK, &mut buffer[..len]);
                }
                let is_as_stored = to == W::TYPE || self.gives_truth() && to.size() == size_of::<W>();
                cx.isa().vectorising(
                    #[inline(always)]
                    || {
                        W::apply(
                            self,
                            operands,
                            if is_as_stored { bytemuck::cast_slice_mut(out) } else { &mut results[..len] },
                        );
                        if !is_as_stored {
                            to.store(results.iter().map(|&x| x.into()), out);
                        }
                    },
                );
            }
        });
    }
}
