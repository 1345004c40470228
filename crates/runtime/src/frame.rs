//! The state of one run, and how tensors enter and leave it.

use std::borrow::Cow;

use porcini_ir::{Dim, Graph, NodeId, Symbol, Type, ValueId};
use porcini_ops::Op;
use porcini_ops::builtin::{And, Not, Or, Xor};
use porcini_tensor::{DType, Recycler, Result, Shape, Tensor, bail, checked_len, ensure};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::kernel::Place;

/// The tensors that live outside the arena, and the number that each symbol stands for.
pub(crate) struct Frame<'a> {
    pub(crate) literals: &'a [Tensor],
    pub(crate) slots: SmallVec<[Option<Cow<'a, Tensor>>; 8]>,
    pub(crate) symbols: SmallVec<[Option<usize>; 8]>,
    /// By slot, for those that are outputs.
    pub(crate) recyclers: &'a [Option<Recycler>],
    /// By slot, the caller's tensors whose memory may be used again. It is empty if there are none.
    pub(crate) spare: Vec<Option<&'a mut Option<Tensor>>>,
}

/// A size that is a number or a symbol, or that inference has already derived from those.
#[derive(Clone, Debug)]
enum Extent {
    Fixed(usize),
    Symbol(usize),
    Derived,
}

/// A slot that is filled with a tensor from outside the plan: an input, or the result of a dynamic step.
pub(crate) struct Entry {
    slot: usize,
    pub(crate) ty: Type,
    extents: Option<Vec<Extent>>,
    /// Whether it is read only by logic, which takes any byte but zero as true.
    is_only_tested: bool,
}

impl Entry {
    pub(crate) fn new(slot: usize, graph: &Graph, value: ValueId, symbols: &FxHashMap<Symbol, usize>) -> Self {
        let is_logic = |node: NodeId| [And::NAME, Or::NAME, Xor::NAME, Not::NAME].contains(&&*graph[node].op);
        let is_only_tested = graph.ty(value).dtype == DType::Bool
            && !graph.is_output(value)
            && graph.uses(value).all(|reader| is_logic(reader.node));
        let ty = graph.ty(value);
        let extent = |dim: &Dim| match (dim.size(), dim.as_symbol().and_then(|symbol| symbols.get(symbol))) {
            (Some(size), _) => Extent::Fixed(size),
            (_, Some(&index)) => Extent::Symbol(index),
            _ => Extent::Derived,
        };
        let extents = ty.dims.as_ref().map(|dims| dims.iter().map(extent).collect());
        Self { slot, ty: ty.without_value(), extents, is_only_tested }
    }
}

/// A tensor that is wanted whole: an output, or an operand of a dynamic step.
pub(crate) struct Exit {
    pub(crate) place: Place,
    /// The shape that the stored elements are wanted in, if it is not their own.
    pub(crate) reshape: Option<Vec<Dim>>,
}

/// A tensor as kernels need it: aligned, and with each boolean 0 or 1. It is copied only if it is not so already.
pub(crate) fn for_kernels(tensor: Cow<'_, Tensor>) -> Result<Cow<'_, Tensor>> {
    if tensor.dtype() == DType::Bool && tensor.bytes().iter().fold(0, |bits, byte| bits | byte) > 1 {
        return tensor.map(DType::Bool, |truth: i128| truth).map(Cow::Owned);
    }
    Ok(if tensor.is_aligned() { tensor } else { Cow::Owned(tensor.to_owned_memory()?) })
}

impl<'a> Frame<'a> {
    /// Checks a tensor against its type, binds the symbols that it is the first to have, and stores it.
    pub(crate) fn enter(&mut self, entry: &Entry, tensor: Cow<'a, Tensor>) -> Result<()> {
        let (expected, given) = (&entry.ty, || Type::fixed(tensor.dtype(), tensor.shape()));
        let is_like = tensor.dtype() == expected.dtype && expected.rank().is_none_or(|rank| rank == tensor.rank());
        ensure!(is_like, Input: "expected {expected}, got {}", given());
        for (axis, (extent, &size)) in entry.extents.iter().flatten().zip(tensor.shape()).enumerate() {
            match *extent {
                Extent::Fixed(fixed) => ensure!(size == fixed, Input: "expected {expected}, got {}", given()),
                Extent::Symbol(index) => match *self.symbols[index].get_or_insert(size) {
                    bound if bound == size => {}
                    bound => {
                        let name = expected.dims.as_ref().map_or(String::new(), |dims| dims[axis].label());
                        bail!(Input: "expected {expected} with {name} = {bound}, got {}", given());
                    }
                },
                Extent::Derived => {}
            }
        }
        self.slots[entry.slot] = Some(if entry.is_only_tested { tensor } else { for_kernels(tensor)? });
        Ok(())
    }

    /// Memory for the result that will fill a slot.
    pub(crate) fn memory_for(&mut self, slot: usize, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let spare = self.spare.get_mut(slot).and_then(|spare| spare.as_mut()?.take());
        let fitting = spare.filter(|spare| spare.dtype() == dtype).and_then(|spare| spare.reshaped(shape).ok());
        match (fitting, &self.recyclers[slot]) {
            (Some(spare), _) => Ok(spare),
            (None, Some(recycler)) => {
                Tensor::from_buffer(dtype, shape, recycler.buffer(checked_len(dtype, shape)? * dtype.size())?)
            }
            (None, None) => Tensor::zeros(dtype, shape),
        }
    }

    /// Frees the tensors at those of these places that are slots.
    pub(crate) fn release(&mut self, places: &[Place]) {
        for place in places {
            if let Place::Slot(slot) = *place {
                self.slots[slot] = None;
            }
        }
    }

    /// The tensor at a place outside the arena.
    pub(crate) fn tensor(&self, place: Place) -> &Tensor {
        match place {
            Place::Literal(index) => &self.literals[index],
            Place::Slot(slot) => self.slots[slot].as_deref().expect("a slot is filled before it is read"),
            Place::Arena(_) => unreachable!("the schedule keeps whole tensors out of the arena"),
        }
    }

    pub(crate) fn exit(&self, exit: &Exit, symbols: &FxHashMap<Symbol, usize>) -> Result<Cow<'_, Tensor>> {
        let tensor = self.tensor(exit.place);
        let Some(dims) = &exit.reshape else { return Ok(Cow::Borrowed(tensor)) };
        let size = |dim: &Dim| dim.substitute(&|symbol| self.bound(symbol, symbols)).size().unwrap_or(usize::MAX);
        tensor.reshaped(&dims.iter().map(size).collect::<Shape>()).map(Cow::Owned)
    }

    /// What a symbol stands for in this run.
    pub(crate) fn bound(&self, symbol: &Symbol, symbols: &FxHashMap<Symbol, usize>) -> Dim {
        symbols.get(symbol).and_then(|&index| self.symbols[index]).map_or(Dim::Unknown, Dim::from)
    }
}
