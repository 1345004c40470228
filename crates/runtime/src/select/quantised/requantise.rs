//! Making bytes of integer sums: as their product finishes if it can be, and else as a step of its own.

use porcini_kernels::{Requantise, Rescaling};
use porcini_ops::builtin::{ConvInteger, Requantize, Rescale, integer_bounds};

use super::super::prelude::*;
use super::product::{self, Ending};

/// The kernel keeps parameters for each column, even where one number in the file serves them all.
const MAX_COLUMNS: usize = 1 << 20;

/// What a node does to its sums, if that is constant and varies only along `axis`, counted from the last.
fn parameters(graph: &Graph, node: &Node, axis: usize) -> Option<Requantise> {
    let (floats, fixed) = (Requantize::of(node), Rescale::of(node));
    let bounds = floats.as_ref().map(|op| &op.bounds).or(fixed.as_ref().map(|op| &op.bounds))?;
    let (sums, result) = (graph.ty(node.input(0)?), graph.ty(node.outputs[0]));
    let columns =
        sums.dims.as_ref()?.iter().nth_back(axis)?.size().filter(|columns| (1..=MAX_COLUMNS).contains(columns))?;
    (sums.dtype == DType::I32 && matches!(result.dtype, DType::I8 | DType::U8) && sums.same_shape(result))
        .then_some(())?;
    let list = |index: usize| {
        let Some(value) = node.input(index) else { return Some(vec![0.0; columns]) };
        let fits = |x: &&porcini_tensor::Tensor| x.len() == 1 || x.shape().iter().nth_back(axis) == Some(&x.len());
        let numbers = graph.constant(value).filter(fits)?.numbers::<f64>().ok()?;
        numbers.iter().all(|x| x.is_finite()).then(|| numbers.into_iter().cycle().take(columns).collect::<Vec<_>>())
    };
    let rescaling = match &fixed {
        None => {
            let [factors, biases] = [list(1)?, list(3)?].map(|list| list.into_iter().map(|x| x as f32).collect());
            Rescaling::Float { biases, factors }
        }
        Some(op) => {
            let fraction = |x: f64| (0.0..2f64.powi(31)).contains(&x).then_some(x as u32);
            let shift = |divisor: f64| (0..32).find(|&shift| divisor == 2f64.powi(31 + shift as i32));
            Rescaling::Fixed {
                biases: list(4)?.into_iter().map(|x| i32::try_from(x as i64).ok()).collect::<Option<_>>()?,
                fractions: list(1)?.into_iter().map(fraction).collect::<Option<_>>()?,
                shifts: list(2)?.into_iter().map(shift).collect::<Option<_>>()?,
                rounds_twice: op.rounds_twice,
            }
        }
    };
    let zero = graph.constant(node.input(if fixed.is_some() { 3 } else { 2 })?).filter(|zero| zero.len() == 1)?;
    let bounds = integer_bounds(bounds, result.dtype).ok()?.map(|bound| bound as i32);
    Some(Requantise { rescaling, zero: zero.item::<i128>().ok()? as i32, bounds })
}

pub(super) fn has_kernel(graph: &Graph, node: &Node) -> bool {
    // A convolution's channels will be last by the time that kernels are chosen.
    let channels = || {
        let sums = node.input(0)?;
        ConvInteger::of(&graph[graph.producer(sums)?]).filter(|op| !op.channels_last)?;
        graph.ty(sums).rank()?.checked_sub(2)
    };
    parameters(graph, node, channels().unwrap_or(0)).is_some()
}

pub(in super::super) fn select(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let (graph, node) = (selector.graph, &selector.graph[id]);
    let (requantise, sums) = (parameters(graph, node, 0)?, node.input(0)?);
    let host = graph.sole_reader(sums).and_then(|_| selector.planned_producer(sums));
    if let Some(host) = host.filter(|&host| product::can_run(selector, host)) {
        selector.fused = vec![host, id];
        return product::select(selector, host, Ending::Bytes(requantise));
    }
    selector.read(sums);
    boxed(Apart(requantise))
}

struct Apart(Requantise);

impl Kernel for Apart {
    fn name(&self) -> &'static str {
        "requantise"
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        self.0.run(cx, call.get(0), out);
        Ok(())
    }
}
