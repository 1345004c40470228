//! Running sums, the positions of extremes, and reductions of integers.

use std::ops::Range;

use bytemuck::{Pod, cast_slice_mut};
use porcini_kernels::fold_lines;
use porcini_ops::builtin::{ArgMax, ArgTopK, CumSum, ReduceMax, ReduceMin, ReduceSum};

use super::axis::reduced_span;
use super::prelude::*;

pub(super) fn select(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let node = &selector.graph[id];
    let x = node.input(0)?;
    let (dtype, rank) = (selector.ty(x).dtype, selector.dims(x).len());
    let single = |axis| axis_index(axis, rank).ok().map(|axis| axis..axis + 1);
    let (axes, job) = match &*node.op {
        CumSum::NAME => {
            (single(selector.operand_type(node, 1)?.elements()?.first()?.known()?)?, Job::Running(CumSum::of(node)?))
        }
        ArgMax::NAME => ArgMax::of(node).and_then(|op| Some((single(op.axis)?, Job::Find(op))))?,
        ReduceSum::NAME => (reduced_span(selector, node)?, Job::Sum),
        ReduceMin::NAME => (reduced_span(selector, node)?, Job::Min),
        ReduceMax::NAME => (reduced_span(selector, node)?, Job::Max),
        _ => return None,
    };
    let takes_floats = matches!(job, Job::Running(_) | Job::Find(_));
    (matches!(dtype, DType::I32 | DType::I64) || dtype == DType::F32 && takes_floats).then_some(())?;
    selector.read(x);
    boxed(Scan { job, axes })
}

enum Job {
    Running(CumSum),
    Find(ArgMax),
    Sum,
    Min,
    Max,
}

struct Scan {
    job: Job,
    axes: Range<usize>,
}

impl Job {
    fn on_integers<T: Pod + Ord + Send + Sync>(
        &self,
        cx: &Context,
        (shape, x): ([usize; 3], &[T]),
        [least, most]: [T; 2],
        add: impl Fn(T, T) -> T + Sync,
        out: &mut [u8],
    ) {
        let zero = T::zeroed();
        match *self {
            Self::Running(CumSum { exclusive, reverse }) => {
                kernels::scan(cx, shape, [exclusive, reverse], (zero, add), x, cast_slice_mut(out))
            }
            Self::Find(ArgMax { smallest, last, .. }) => {
                let keep = |(best, at): (T, usize), index, x: T| {
                    let wins = if x == best { last } else { (x < best) == smallest };
                    if wins { (x, index) } else { (best, at) }
                };
                let start = (if smallest { most } else { least }, 0);
                fold_lines(cx, shape, (start, keep, |(_, at)| at as i64), x, cast_slice_mut(out));
            }
            Self::Sum => fold_lines(cx, shape, (zero, |a, _, b| add(a, b), T::from), x, cast_slice_mut(out)),
            Self::Min => fold_lines(cx, shape, (most, |a: T, _, b| a.min(b), T::from), x, cast_slice_mut(out)),
            Self::Max => fold_lines(cx, shape, (least, |a: T, _, b| a.max(b), T::from), x, cast_slice_mut(out)),
        }
    }
}

impl Kernel for Scan {
    fn name(&self) -> &'static str {
        "scan"
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        let shape = around(call.shapes.of(0), &self.axes);
        match (call.shapes.dtype(0), &self.job) {
            (DType::I32, job) => {
                job.on_integers(cx, (shape, call.get(0)), [i32::MIN, i32::MAX], i32::wrapping_add, out)
            }
            (DType::I64, job) => {
                job.on_integers(cx, (shape, call.get(0)), [i64::MIN, i64::MAX], i64::wrapping_add, out)
            }
            (_, &Job::Running(CumSum { exclusive, reverse })) => {
                kernels::scan(cx, shape, [exclusive, reverse], (0.0, |a, b| a + b), call.get(0), floats(out))
            }
            (_, &Job::Find(ArgMax { smallest, last, .. })) => {
                kernels::ArgMax { shape, smallest, last }.run(cx, call.get(0), cast_slice_mut(out))
            }
            _ => unreachable!("floats are reduced by another kernel"),
        }
        Ok(())
    }
}

pub(super) fn top_k(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let node = &selector.graph[id];
    let (op, x) = (ArgTopK::of(node)?, node.input(0).filter(|&x| selector.ty(x).dtype == DType::F32)?);
    let axis = axis_index(op.axis, selector.dims(x).len()).ok()?;
    selector.read(x);
    boxed(Best { axis, smallest: op.smallest })
}

struct Best {
    axis: usize,
    smallest: bool,
}

impl Best {
    fn shape(&self, shapes: &Shapes) -> kernels::TopK {
        kernels::TopK {
            shape: around(shapes.of(0), &(self.axis..self.axis + 1)),
            k: shapes.out()[self.axis],
            smallest: self.smallest,
        }
    }
}

impl Kernel for Best {
    fn name(&self) -> &'static str {
        "top-k"
    }

    fn scratch(&self, shapes: &Shapes, cpu: &Cpu) -> usize {
        self.shape(shapes).scratch_bytes(cpu.threads())
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        self.shape(&call.shapes).run(cx, call.get(0), cast_slice_mut(out));
        Ok(())
    }
}
