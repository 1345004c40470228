//! Exact products of 8-bit integers by constant weights. A dense layer is a convolution with one tap.

use porcini_kernels::{ConvShape, ConvUse, IntegerConv, IntegerOutput, IntegerUse, Quantised, Requantise, RowsMut};
use porcini_ops::builtin::{ConvInteger, MatMulInteger, WindowAxis};
use porcini_tensor::Tensor;

use super::super::conv::{Sliding, conv_shape, conv_use, geometry};
use super::super::epilogue::Finish;
use super::super::prelude::*;

/// How far above the lowest byte the zero point of a rectifier's result may lie, as a SiLU's or a GELU's does.
const RECTIFIED_ZERO: i128 = 24;

/// The constant weights of an integer product, and the zero point of each output.
fn weights<'g>(graph: &'g Graph, node: &Node) -> Option<(&'g Tensor, Vec<i64>)> {
    let is_dense = *node.op == *MatMulInteger::NAME;
    let weight = graph.constant(node.input(1).filter(|_| is_dense || *node.op == *ConvInteger::NAME)?)?;
    let outputs = match *weight.shape() {
        [_, columns] if is_dense => columns,
        [filters, _, ref kernel @ ..] if !is_dense && kernel.len() <= 3 => filters,
        _ => return None,
    };
    let is_single = |zero| graph.ty(zero).count().is(1) && graph.ty(zero).rank() <= Some(1);
    let zeros = node
        .input(3)
        .map_or(Some(vec![0]), |zero| graph.constant(zero).filter(|zero| zero.rank() <= 1)?.ints().ok())?;
    let fits = node.input(2).is_none_or(is_single) && [1, outputs].contains(&zeros.len()) && !weight.is_empty();
    fits.then(|| (weight, zeros.into_iter().cycle().take(outputs).collect()))
}

pub(super) fn has_kernel(graph: &Graph, node: &Node) -> bool {
    weights(graph, node).is_some()
}

fn axes(selector: &Selector, node: &Node, op: &ConvInteger) -> Option<Vec<WindowAxis>> {
    geometry(selector, node, op.conv().window(), &selector.dims(node.input(1)?)[2..])
}

pub(in super::super) fn can_run(selector: &Selector, id: NodeId) -> bool {
    let node = &selector.graph[id];
    has_kernel(selector.graph, node) && ConvInteger::of(node).is_none_or(|op| axes(selector, node, &op).is_some())
}

/// What becomes of the sums.
pub(in super::super) enum Ending {
    Sums,
    Floats(Finish),
    Bytes(Requantise),
}

/// The kernel that stores the sums as they are.
pub(in super::super) fn sums(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    select(selector, id, Ending::Sums)
}

pub(in super::super) fn select(selector: &mut Selector, id: NodeId, ending: Ending) -> Option<Box<dyn Kernel>> {
    let (node, cx) = (&selector.graph[id], selector.target.cpu.context(&mut []));
    let ((weight, zeros), x) = (weights(selector.graph, node)?, node.input(0)?);
    let (bytes, is_signed) = (weight.bytes(), weight.dtype() == DType::I8);
    let centred = |at: usize, output: usize| number(bytes[at], is_signed) - zeros[output] as i16;
    let depth = weight.len() / zeros.len();
    let lowest = selector.ty(x).dtype.int_range().map_or(0, |range| *range.start());
    let zero = node.input(2).map_or(Some(0), |zero| selector.graph.constant(zero)?.item::<i128>().ok());
    let usage = IntegerUse {
        conv: ConvUse::DIRECT,
        is_rectified: zero.is_some_and(|zero| zero - lowest <= RECTIFIED_ZERO),
        is_one_row: selector.ty(selector.result(id)).count().is(zeros.len() as i64),
    };
    let (packed, input) = match ConvInteger::of(node) {
        Some(conv) => {
            let axes = axes(selector, node, &conv)?;
            let (taps, usage) = (depth / weight.shape()[1], IntegerUse { conv: conv_use(&axes), ..usage });
            let element = |output, input, tap| centred(output * depth + input * taps + tap, output);
            (
                IntegerConv::new(&cx, conv_shape(weight.shape(), conv.groups), usage, element),
                Input::Image(Sliding::new(selector, x, &axes)),
            )
        }
        None => {
            let shape = ConvShape { in_channels: depth, out_channels: zeros.len(), groups: 1, kernel: &[1] };
            let packed =
                IntegerConv::new(&cx, shape, usage, |output, input, _| centred(input * zeros.len() + output, output));
            (packed, Input::Rows(selector.read(x)))
        }
    };
    weight.release_pages();
    let zero = node.input(2).map(|zero| selector.read(zero));
    boxed(IntegerProduct { packed, input, zero, depth, outputs: zeros.len(), ending })
}

fn number(byte: u8, is_signed: bool) -> i16 {
    if is_signed { (byte as i8).into() } else { byte.into() }
}

enum Input {
    Rows(usize),
    Image(Sliding),
}

struct IntegerProduct {
    packed: IntegerConv,
    input: Input,
    zero: Option<usize>,
    depth: usize,
    outputs: usize,
    ending: Ending,
}

impl IntegerProduct {
    fn window(&self, shapes: &Shapes) -> (usize, kernels::Window) {
        match &self.input {
            Input::Rows(x) => (*x, kernels::Window::dense(shapes.out_len() / self.outputs)),
            Input::Image(sliding) => (sliding.x, sliding.window(shapes)),
        }
    }
}

impl Kernel for IntegerProduct {
    fn name(&self) -> &'static str {
        self.packed.method()
    }

    fn scratch(&self, shapes: &Shapes, cpu: &Cpu) -> usize {
        self.packed.scratch_bytes(&self.window(shapes).1, cpu.threads())
    }

    fn flops(&self, shapes: &Shapes) -> usize {
        2 * shapes.out_len() * self.depth
    }

    fn weight_bytes(&self) -> usize {
        self.packed.bytes()
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        let ((x, window), is_signed) = (self.window(&call.shapes), |index| call.shapes.dtype(index) == DType::I8);
        let zero = self.zero.map_or(0, |zero| number(call.bytes[zero][0], is_signed(zero)));
        let x = Quantised { bytes: call.bytes[x], is_signed: is_signed(x), zero };
        let mut run = |out: IntegerOutput| self.packed.run(cx, &window, x, out);
        match &self.ending {
            Ending::Sums => run(IntegerOutput::Sums(bytemuck::cast_slice_mut(out))),
            Ending::Floats(finish) => finish.with(call, self.outputs, |epilogue| {
                run(IntegerOutput::Floats(finish.factors(call), epilogue, RowsMut::new(floats(out), self.outputs)));
            }),
            Ending::Bytes(requantise) => run(IntegerOutput::Bytes(requantise, out)),
        }
        Ok(())
    }
}
