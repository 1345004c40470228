//! The interpreter. A register holds a whole chunk, so that decoding an instruction is paid once for hundreds of
//! elements.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::{ptr, slice};

use half::f16;

use super::ops::{self, Pass, Stream};
use super::{Data, Instruction, Operand, Program, Source, Step};
use crate::context::SharedMut;
use crate::isa::dispatch;
use crate::simd::*;
use crate::{IntegerType, Isa};

pub(super) const MAX_REGISTERS: usize = 64;
/// The floats that the registers share: half of a typical L1.
const WORKSPACE: usize = 4096;
const MAX_CHUNK: usize = 1024;

#[repr(align(64))]
struct Workspace([MaybeUninit<f32>; WORKSPACE]);

/// The whole output of a run.
pub(crate) enum Sink<'a> {
    F32(SharedMut<'a, f32>),
    F16(SharedMut<'a, f16>),
    Integers(IntegerType, SharedMut<'a, u8>),
}

impl Program {
    /// Computes the elements of `range`, and stores them in `sink` from `offset` on.
    ///
    /// # Safety
    /// That part of `sink` must be in bounds, and nothing else may use it meanwhile.
    pub(crate) unsafe fn evaluate(
        &self,
        isa: Isa,
        sources: &[Source],
        range: Range<usize>,
        sink: &Sink,
        offset: usize,
    ) {
        let mut workspace = Workspace([MaybeUninit::uninit(); WORKSPACE]);
        // Each register has a vector to spare, for sources that overshoot.
        let pitch = (WORKSPACE / self.registers / MAX_LANES * MAX_LANES).min(MAX_CHUNK + MAX_LANES);
        let mut machine = Machine {
            program: self,
            sources,
            sink,
            workspace: workspace.0.as_mut_ptr().cast(),
            pitch,
            contents: [MaybeUninit::uninit(); MAX_REGISTERS],
        };
        // A chunk that stays within one run of a broadcast input can read it where it lies.
        let run = sources.iter().filter_map(Source::long_run).min();
        let mut start = range.start;
        dispatch!(isa, V => while start < range.end {
            let room = run.map_or(pitch, |run| run - start % run).min(pitch - MAX_LANES);
            let chunk = start..range.end.min(start + room);
            // SAFETY: the chunk fits a register, and is part of what the caller vouches for.
            unsafe { machine.run::<V>(chunk.clone(), offset + (start - range.start)) };
            start = chunk.end;
        });
    }
}

struct Machine<'a> {
    program: &'a Program,
    sources: &'a [Source<'a>],
    sink: &'a Sink<'a>,
    workspace: *mut f32,
    pitch: usize,
    /// Where each register's values are: in its own buffer, or still in an input that needed no copy.
    contents: [MaybeUninit<Stream>; MAX_REGISTERS],
}

impl Machine<'_> {
    /// Runs the program on one chunk. A ragged chunk goes through the registers' buffers, padded with zeros, so that
    /// the operations see only whole vectors.
    ///
    /// # Safety
    /// As for [`Program::evaluate`], and `chunk` must be shorter than the pitch by at least a vector.
    #[inline(always)]
    unsafe fn run<V: Vector>(&mut self, chunk: Range<usize>, offset: usize) {
        let (len, padded) = (chunk.len(), chunk.len().next_multiple_of(MAX_LANES));
        let instructions = &self.program.instructions;
        let mut result = ptr::null_mut();
        // SAFETY: every register is loaded or computed, for `padded` values, before it is read. Buffers are disjoint,
        // and the output is used directly only when the chunk has no padding.
        unsafe {
            for (index, &Instruction { step, target }) in instructions.iter().enumerate() {
                result = match self.sink {
                    Sink::F32(out) if index + 1 == instructions.len() && len == padded => out.at(offset),
                    _ => self.workspace.add(target * self.pitch),
                };
                match step {
                    Step::Load(input) => {
                        if let (Sink::F32(out), [_, Instruction { step: Step::Copy(_), .. }]) =
                            (self.sink, &instructions[..])
                            && len == padded
                            && self.sources[input].is_converted_in_order()
                        {
                            result = out.at(offset);
                        }
                        let loaded = self.load::<V>(&self.sources[input], chunk.clone(), offset, result);
                        self.contents[target].write(loaded);
                        continue;
                    }
                    Step::Copy(x) => match self.streams([x])[0].as_chunk() {
                        Some(values) if values == result => {}
                        // Storing another type makes its own copy.
                        Some(values) if !matches!(self.sink, Sink::F32(_)) => result = values.cast_mut(),
                        _ => ops::copy::<V>(Pass::new(self.streams([x]), result, padded)),
                    },
                    Step::Unary(op, x) => ops::unary::<V::Paired>(op, Pass::new(self.streams([x]), result, padded)),
                    Step::Binary(op, operands) => {
                        ops::binary::<V::Paired>(op, Pass::new(self.streams(operands), result, padded))
                    }
                    Step::Ternary(op, operands) => {
                        ops::ternary::<V>(op, Pass::new(self.streams(operands), result, padded))
                    }
                }
                self.contents[target].write(Stream::chunk(result));
            }
            match self.sink {
                Sink::F32(_) if len == padded => {}
                Sink::F32(out) => out.at(offset).copy_from_nonoverlapping(result, len),
                Sink::F16(out) => {
                    V::narrow_to_halves(slice::from_raw_parts(result, len), out.slice(offset..offset + len))
                }
                Sink::Integers(ty, out) => {
                    let out = out.slice(offset * ty.size()..(offset + len) * ty.size());
                    store_integers::<V>(*ty, slice::from_raw_parts(result, len), out);
                }
            }
        }
    }

    /// Returns where the chunk of `source` is, having copied it to `buffer` if need be.
    ///
    /// # Safety
    /// As for [`run`](Self::run), and `buffer` must be a register's or, for a whole chunk of a source that is converted
    /// in order, the output's.
    #[inline(always)]
    unsafe fn load<V: Vector>(&self, source: &Source, chunk: Range<usize>, offset: usize, buffer: *mut f32) -> Stream {
        let len = chunk.len();
        if let Some(value) = source.only_value(chunk.clone()) {
            // SAFETY: there is a vector's room after the longest chunk.
            unsafe {
                // An operation may write its result over the start of an operand's buffer.
                let spare = buffer.add(self.pitch - MAX_LANES);
                spare.cast::<[f32; MAX_LANES]>().write([value; MAX_LANES]);
                return Stream::constant(spare);
            }
        }
        let in_place = match (source.data, self.sink) {
            (Data::Output, Sink::F32(out)) => Some(out.at(offset).cast_const()),
            (Data::Output, _) => panic!("a program can read only an f32 output"),
            _ => source.in_place(chunk.clone()).map(<[f32]>::as_ptr),
        };
        // SAFETY: `in_place` points to `len` values, and the buffer holds `pitch`, which is at least a vector more.
        unsafe {
            match in_place {
                Some(values) if len.is_multiple_of(MAX_LANES) => return Stream::chunk(values),
                // In whole vectors, which the next operation can read without waiting for smaller stores to land.
                Some(values) => {
                    for at in (0..len.next_multiple_of(MAX_LANES)).step_by(V::LANES) {
                        let lanes = len.saturating_sub(at).min(V::LANES);
                        if lanes == 0 { V::of(0.0) } else { V::read_up_to(values.add(at), lanes) }
                            .write(buffer.add(at));
                    }
                    return Stream::chunk(buffer);
                }
                None => {
                    let room = if source.is_converted_in_order() { len } else { self.pitch };
                    source.gather::<V>(chunk, slice::from_raw_parts_mut(buffer.cast(), room));
                }
            }
            if !len.is_multiple_of(MAX_LANES) {
                buffer.add(len).write_bytes(0, MAX_LANES);
            }
        }
        Stream::chunk(buffer)
    }

    /// # Safety
    /// The registers must have been loaded or computed.
    #[inline(always)]
    unsafe fn streams<const N: usize>(&self, operands: [Operand; N]) -> [Stream; N] {
        operands.map(|operand| match operand {
            // SAFETY: the caller vouches for the register.
            Operand::Register(register) => unsafe { self.contents[register].assume_init() },
            Operand::Constant(constant) => Stream::constant(self.program.constants[constant].as_ptr()),
        })
    }
}

#[inline(always)]
fn store_integers<V: Vector>(ty: IntegerType, values: &[f32], out: &mut [u8]) {
    match ty {
        IntegerType::Bool => V::store_truths(values, out),
        IntegerType::U8 | IntegerType::I8 => {
            // This vectorises, where a saturating cast does not.
            out.iter_mut().zip(values).for_each(|(out, &x)| *out = (x.trunc() + ROUNDER).to_bits() as u8);
        }
        // A saturating cast does not vectorise, and is needed only for what an `i32` cannot hold.
        _ if values.iter().fold(true, |fit, x| fit & (x.abs() < i32::MAX as f32)) => {
            // SAFETY: every value was just seen to fit.
            ty.store(values.iter().map(|&x| unsafe { x.to_int_unchecked::<i32>() }.into()), out);
        }
        _ => ty.store(values.iter().map(|&x| x as i64), out),
    }
}
