//! Fuses a chain into the dense layer or convolution before it. A bias, a residual and a clamp are applied in
//! registers, and the rest of the chain while the result is still in the cache.

use porcini_kernels::{BinaryOp, Epilogue, Program, Rows, Tail, TailInput, UnaryOp};
use smallvec::SmallVec;

use super::chain::{Chain, Instruction};
use super::prelude::*;
use super::quantised::product::{self, Ending};
use super::{conv, dense, gradient, join};

/// Whether a node's kernel takes an epilogue.
fn is_host(selector: &Selector, id: NodeId) -> bool {
    dense::has_kernel(selector, id)
        || conv::has_kernel(selector, id)
        || is_integer_host(selector, id)
        || join::has_kernel(selector, id)
        || gradient::is_host(selector, id)
}

/// Integer sums take an epilogue if all that reads them is a conversion to `f32`.
fn is_integer_host(selector: &Selector, id: NodeId) -> bool {
    let reader =
        selector.graph.sole_reader(selector.result(id)).and_then(|reader| builtin::Cast::of(&selector.graph[reader]));
    reader.is_some_and(|cast| cast.to == DType::F32) && product::can_run(selector, id)
}

/// The latest of the products that only this chain reads.
pub(super) fn host_of(selector: &Selector, chain: &Chain) -> Option<NodeId> {
    let absorbable = chain.inputs(selector).into_iter().filter(|&value| chain.can_absorb(selector, value));
    let producers = absorbable.filter_map(|value| selector.planned_producer(value));
    producers.filter(|&id| is_host(selector, id)).max_by_key(|id| selector.positions[id])
}

/// A product and a chain that it can do all of.
pub(super) struct Fusion {
    pub(super) host: NodeId,
    chain: Chain,
    split: Split,
    program: Option<Program>,
    tail_inputs: Vec<(ValueId, Extent)>,
}

impl Fusion {
    pub(super) fn new(selector: &Selector, host: NodeId, chain: Chain) -> Option<Self> {
        (is_host(selector, host) && selector.ty(chain.result).dtype == DType::F32).then_some(())?;
        let split = Split::new(selector, host, &chain);
        let others: Vec<_> = split.rest.inputs(selector).into_iter().filter(|&value| value != split.reached).collect();
        let tail_inputs =
            others.iter().map(|&value| Some((value, extent(selector, value, chain.result)?))).collect::<Option<_>>()?;
        let program = match split.rest.links.is_empty() {
            true => None,
            false => Some(split.rest.program(selector, &[&[split.reached], &others[..]].concat())?),
        };
        Some(Self { host, chain, split, program, tail_inputs })
    }

    /// The fusion that computes a value which has one reader.
    pub(super) fn private(selector: &Selector, value: ValueId) -> Option<Self> {
        let last = selector.graph.sole_reader(value).and_then(|_| selector.planned_producer(value))?;
        match Chain::ending_in(selector, last) {
            Some(chain) => Self::new(selector, host_of(selector, &chain)?, chain),
            None => Self::new(selector, last, Chain::empty(selector, last)),
        }
    }

    /// [`Fusion::private`], if it treats every row alike.
    pub(super) fn feeding(selector: &Selector, value: ValueId) -> Option<Self> {
        let fusion = Self::private(selector, value)?;
        let is_uniform =
            fusion.tail_inputs.iter().all(|(_, extent)| matches!(extent, Extent::PerColumn | Extent::Single));
        (is_uniform && fusion.split.residual.is_none()).then_some(fusion)
    }

    pub(super) fn select(self, selector: &mut Selector) -> Option<Box<dyn Kernel>> {
        let (host, finish) = (self.host, self.read(selector));
        match &*selector.graph[host].op {
            _ if gradient::is_host(selector, host) => gradient::select(selector, host, finish),
            builtin::MatMul::NAME => dense::layer(selector, host, finish).map(|layer| layer as _),
            builtin::Concat::NAME => join::select(selector, host, finish),
            builtin::Conv::NAME => conv::select(selector, host, finish),
            _ => product::select(selector, host, Ending::Floats(finish)),
        }
    }

    /// Makes it part of the step being chosen.
    pub(super) fn read(self, selector: &mut Selector) -> Finish {
        selector.fused.extend(std::iter::once(self.host).chain(self.chain.links.iter().map(|(id, _)| *id)));
        Finish {
            factors: self.split.factors.map(|value| selector.read(value)),
            bias: self.split.bias.map(|value| selector.read(value)),
            residual: self.split.residual.map(|value| selector.read(value)),
            clamp: self.split.clamp,
            tail_inputs: self.tail_inputs.into_iter().map(|(value, extent)| (selector.read(value), extent)).collect(),
            program: self.program,
        }
    }
}

/// How much of the result an operand covers.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Full,
    PerColumn,
    PerRow,
    Single,
}

fn extent(selector: &Selector, value: ValueId, result: ValueId) -> Option<Extent> {
    (selector.ty(value).dtype == DType::F32).then_some(())?;
    let (dims, whole) = (selector.dims(value), selector.dims(result));
    let all_one = |dims: &[Dim]| dims.iter().all(|dim| dim.is(1));
    let same = |a: &[Dim], b: &[Dim]| a.iter().skip_while(|dim| dim.is(1)).eq(b.iter().skip_while(|dim| dim.is(1)));
    match dims.split_last().zip(whole.split_last()) {
        Some(((last, leading), (width, _))) if last == width && all_one(leading) => Some(Extent::PerColumn),
        _ if all_one(dims) => Some(Extent::Single),
        Some(((last, leading), (_, rows))) if last.is(1) && same(leading, rows) => Some(Extent::PerRow),
        _ => same(dims, whole).then_some(Extent::Full),
    }
}

/// A chain, divided into what its host does in registers and the rest.
pub(super) struct Split {
    /// What integer sums are multiplied by.
    factors: Option<ValueId>,
    bias: Option<ValueId>,
    residual: Option<ValueId>,
    clamp: Option<(f32, f32)>,
    /// The value that those lead to.
    reached: ValueId,
    pub(super) rest: Chain,
}

impl Split {
    pub(super) fn new(selector: &Selector, host: NodeId, chain: &Chain) -> Self {
        let (graph, outside) = (selector.graph, chain.inputs(selector));
        // A convolution's third operand is its bias.
        let (bias, reached) = (builtin::Conv::of(&graph[host]).and(graph[host].input(2)), selector.result(host));
        let mut split = Self { factors: None, bias, residual: None, clamp: None, reached, rest: chain.clone() };
        // A join has no registers to finish anything in.
        while *graph[host].op != *builtin::Concat::NAME
            && split.clamp.is_none()
            && let Some(reader) = graph.sole_reader(split.reached)
            && let Some(index) = split.rest.links.iter().position(|(id, _)| *id == reader)
        {
            let is_outside = |value| outside.contains(&value) || graph.constant(value).is_some();
            let other = graph[reader].operands().find(|&value| value != split.reached && is_outside(value));
            let are_bare_sums =
                graph.ty(reached).dtype == DType::I32 && [split.factors, split.bias, split.residual] == [None; 3];
            let covers = other.and_then(|other| extent(selector, other, chain.result));
            let is_one_row = selector.dims(chain.result).iter().rev().skip(1).all(|dim| dim.is(1));
            match (split.rest.links[index].1, covers) {
                (Instruction::Binary(BinaryOp::Mul), Some(Extent::PerColumn | Extent::Single)) if are_bare_sums => {
                    split.factors = other
                }
                (Instruction::Binary(BinaryOp::Add), Some(Extent::PerColumn)) if split.bias.is_none() => {
                    split.bias = other
                }
                (Instruction::Binary(BinaryOp::Add), Some(covers))
                    if split.residual.is_none()
                        && (covers == Extent::Full || covers == Extent::PerColumn && is_one_row) =>
                {
                    split.residual = other
                }
                (Instruction::Unary(UnaryOp::Clamp { min, max }), _) => split.clamp = Some((min, max)),
                (Instruction::Keep, _) => {}
                _ => break,
            }
            split.rest.links.remove(index);
            split.reached = selector.result(reader);
        }
        split
    }
}

/// An epilogue whose operands are indices into a step's.
#[derive(Default)]
pub(super) struct Finish {
    factors: Option<usize>,
    bias: Option<usize>,
    residual: Option<usize>,
    clamp: Option<(f32, f32)>,
    program: Option<Program>,
    tail_inputs: Vec<(usize, Extent)>,
}

impl Finish {
    /// What integer sums are multiplied by before the epilogue.
    pub(super) fn factors<'a>(&self, call: &Call<'a>) -> &'a [f32] {
        self.factors.map_or(&[1.0], |index| call.get(index))
    }

    /// Calls `run` with the epilogue for a result whose rows are `columns` long.
    pub(super) fn with<T>(&self, call: &Call, columns: usize, run: impl FnOnce(&Epilogue) -> T) -> T {
        let rows = |index| Rows::new(call.get(index), columns);
        let tail_input = |&(index, extent): &(usize, Extent)| match extent {
            Extent::Full => TailInput::Full(rows(index)),
            Extent::PerColumn => TailInput::PerColumn(call.get(index)),
            Extent::PerRow => TailInput::PerRow(call.get(index)),
            Extent::Single => TailInput::Single(&call.get(index)[0]),
        };
        let inputs: SmallVec<[TailInput; 8]> = self.tail_inputs.iter().map(tail_input).collect();
        let tail = self.program.as_ref().map(|program| Tail { program, inputs: &inputs });
        run(&Epilogue {
            bias: self.bias.map(|index| call.get(index)),
            residual: self.residual.map(rows),
            clamp: self.clamp,
            tail,
        })
    }
}
