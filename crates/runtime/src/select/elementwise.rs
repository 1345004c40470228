//! Element-wise chains: as the epilogue of the product that feeds them if they can be, and else on their own.

use bytemuck::cast_slice;
use porcini_kernels::{Data, Input, Output, Program};
use smallvec::SmallVec;

use super::chain::{Chain, Instruction};
use super::epilogue::{self, Fusion};
use super::integer::integer_type;
use super::prelude::*;

/// A view with rows this long is read where it lies, as the gates of a recurrent cell are. Others are copied first.
const MIN_ROW: usize = 16;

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
    let read = |value| {
        let view = selector.view(value);
        let has_long_rows = view.has_dense_rows() && view.dims.last().and_then(Dim::size) >= Some(MIN_ROW);
        if view.is_dense() || !has_long_rows {
            selector.read(value);
            return None;
        }
        Some(selector.read_strided(&view))
    };
    let views = inputs.into_iter().map(read).collect();
    selector.fused = chain.links.iter().map(|(id, _)| *id).collect();
    boxed(Elementwise { program, views })
}

struct Elementwise {
    program: Program,
    /// For each operand, where it lies if that is at strides.
    views: Vec<Option<Strided>>,
}

impl Kernel for Elementwise {
    fn name(&self) -> &'static str {
        "elementwise"
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        let input = |(index, view): (usize, &Option<Strided>)| {
            let (sizes, dtype) = (call.shapes.sizes, call.shapes.dtype(index));
            let bytes = &call.bytes[index][view.map_or(0, |view| sizes[view.offset] * dtype.size())..];
            let data = match dtype {
                DType::Bool | DType::U8 => Data::U8(bytes),
                DType::I8 => Data::I8(cast_slice(bytes)),
                DType::U4 => Data::U4(bytes),
                DType::I4 => Data::I4(cast_slice(bytes)),
                DType::U16 => Data::U16(cast_slice(bytes)),
                DType::I16 => Data::I16(cast_slice(bytes)),
                DType::F16 => Data::F16(cast_slice(bytes)),
                DType::I32 => Data::I32(cast_slice(bytes)),
                DType::I64 => Data::I64(cast_slice(bytes)),
                _ => Data::F32(cast_slice(bytes)),
            };
            let shape = view.map_or(call.shapes.of(index), |view| &sizes[view.shape]);
            Input { data, shape, strides: view.map(|view| &sizes[view.strides]) }
        };
        let inputs: SmallVec<[Input; 8]> = self.views.iter().enumerate().map(input).collect();
        let out = match (call.shapes.result.dtype, integer_type(call.shapes.result.dtype)) {
            (_, Some(ty)) => Output::Integers(ty, out),
            (DType::F16, _) => Output::F16(bytemuck::cast_slice_mut(out)),
            _ => Output::F32(floats(out)),
        };
        self.program.run(cx, &inputs, call.shapes.out(), out);
        Ok(())
    }
}
