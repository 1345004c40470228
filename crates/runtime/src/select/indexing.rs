//! Kernels that read or write elements at indices, whatever their type.

use porcini_kernels::{Addressing, IndexOutOfRange, Indices, StridedCopy};
use porcini_ops::builtin::*;
use porcini_tensor::{Error, strides_of};
use smallvec::SmallVec;

use super::prelude::*;

pub(super) fn select(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let node = &selector.graph[id];
    let (x, _) = (
        node.input(0)?,
        node.input(1).filter(|&indices| matches!(selector.ty(indices).dtype, DType::I32 | DType::I64))?,
    );
    let axis = || axis_index(node.attrs.read("axis").ok()?, selector.dims(x).len()).ok();
    let merge = node.attrs.read("merge").ok();
    let adds = merge == Some(Merge::Add) && selector.ty(x).dtype == DType::F32;
    let has_kernel = || adds || merge == Some(Merge::Replace);
    let picks = match &*node.op {
        Gather::NAME => Picks::Rows(axis()?),
        GatherElements::NAME => Picks::Elements(axis()?),
        ScatterElements::NAME if has_kernel() => Picks::Elements(axis()?),
        GatherND::NAME => Picks::Parts(GatherND::of(node)?.batch_dims),
        ScatterND::NAME if has_kernel() => Picks::Parts(0),
        _ => return None,
    };
    node.operands().for_each(|value| _ = selector.read(value));
    boxed(Indexed { picks, adds })
}

/// With a third operand, that is written or added at the picked places, in a copy of the first.
struct Indexed {
    picks: Picks,
    adds: bool,
}

/// What the indices pick.
#[derive(Clone, Copy)]
enum Picks {
    /// Whole entries along this axis.
    Rows(usize),
    /// One element each, along this axis.
    Elements(usize),
    /// Trailing parts, after this many batch axes.
    Parts(usize),
}

fn out_of_range(fault: IndexOutOfRange) -> Error {
    index_out_of_range(fault.index, fault.size)
}

impl Kernel for Indexed {
    fn name(&self) -> &'static str {
        "gather"
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        let indices =
            if call.shapes.dtype(1) == DType::I32 { Indices::I32(call.get(1)) } else { Indices::I64(call.get(1)) };
        let (element_size, shape, index_shape) = (call.shapes.dtype(0).size(), call.shapes.of(0), call.shapes.of(1));
        let own: SmallVec<[_; 6]> =
            shape.iter().zip(strides_of(shape)).map(|(&size, stride)| (size, stride as usize)).collect();
        let count = |sizes: &[usize]| sizes.iter().product::<usize>();
        let (places, indexed, run): (SmallVec<[_; 6]>, _, _) = match self.picks {
            Picks::Rows(axis) => {
                let shape = around(shape, &(axis..axis + 1));
                return kernels::gather(cx, element_size, shape, call.bytes[0], indices, out).map_err(out_of_range);
            }
            Picks::Elements(axis) => {
                let place = |(i, &size): (usize, &usize)| (size, if i == axis { 0 } else { own[i].1 });
                (index_shape.iter().enumerate().map(place).collect(), axis..axis + 1, 1)
            }
            Picks::Parts(batch) => {
                let (depth, listed) =
                    index_shape[batch..].split_last().expect("inference found an axis of coordinates");
                let places = own[..batch].iter().copied().chain([(count(listed), 0)]);
                (places.collect(), batch..batch + depth, count(&shape[batch + depth..]))
            }
        };
        let addressing = Addressing { element_size, places: &places, axes: &own[indexed], run, indices };
        let Some(updates) = call.bytes.get(2) else {
            return addressing.gather(cx, call.bytes[0], out).map_err(out_of_range);
        };
        let dims = &[out.len() / element_size];
        StridedCopy { element_size, dims, src_offset: 0, src_strides: &[1], dst_offset: 0, dst_strides: &[1] }.run(
            cx,
            call.bytes[0],
            out,
        );
        if self.adds { addressing.scatter_add(call.get(2), floats(out)) } else { addressing.scatter(updates, out) }
            .map_err(out_of_range)
    }
}
