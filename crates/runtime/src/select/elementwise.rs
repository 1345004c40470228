//! Element-wise chains: as the epilogue of the product that feeds them if they can be, and else on their own.

use porcini_kernels::{Data, Input, Output, Program};
use smallvec::SmallVec;

use super::chain::{Chain, Instruction};
use super::epilogue::{self, Fusion};
use super::integer::integer_type;
use super::prelude::*;

pub(super) fn select(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let mut chain = Chain::ending_in(selector, id)?;
    if let Some(host) = epilogue::host_of(selector, &chain) {
        if let Some(fusion) = Fusion::new(selector, host, chain.clone()) {
            return fusion.select(selector);
        }
        // The host cannot take it all, so what it can take is left for a step of its own.
        chain = match chain.links.last() {
            Some(&last @ (_, Instruction::Narrow)) => Chain { links: vec![last], ..chain },
            _ => epilogue::Split::new(selector, host, &chain).rest,
        };
    }
    let inputs = chain.inputs(selector);
    let program = chain.program(selector, &inputs)?;
    inputs.into_iter().for_each(|value| _ = selector.read(value));
    selector.fused = chain.links.iter().map(|(id, _)| *id).collect();
    boxed(Elementwise(program))
}

struct Elementwise(Program);

impl Kernel for Elementwise {
    fn name(&self) -> &'static str {
        "elementwise"
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        let input = |index| {
            let data = match call.shapes.dtype(index) {
                DType::Bool | DType::U8 => Data::U8(call.get(index)),
                DType::I8 => Data::I8(call.get(index)),
                DType::U4 => Data::U4(call.get(index)),
                DType::I4 => Data::I4(call.get(index)),
                DType::U16 => Data::U16(call.get(index)),
                DType::I16 => Data::I16(call.get(index)),
                DType::F16 => Data::F16(call.get(index)),
                DType::I32 => Data::I32(call.get(index)),
                DType::I64 => Data::I64(call.get(index)),
                _ => Data::F32(call.get(index)),
            };
            Input { data, shape: call.shapes.of(index) }
        };
        let inputs: SmallVec<[Input; 8]> = (0..call.bytes.len()).map(input).collect();
        let out = match (call.shapes.result.dtype, integer_type(call.shapes.result.dtype)) {
            (_, Some(ty)) => Output::Integers(ty, out),
            (DType::F16, _) => Output::F16(bytemuck::cast_slice_mut(out)),
            _ => Output::F32(floats(out)),
        };
        self.0.run(cx, &inputs, call.shapes.out(), out);
        Ok(())
    }
}
