//! What a translation sees of one TFLite operator.

use std::cell::RefCell;

use porcini_ir::{Attrs, Graph, Name, Type, ValueId};
use porcini_ops::{Builder, Expr, Exprs};
use porcini_tensor::{Context, DType, Result, bail, ensure, error};

use super::fixed_point::Grid;
use super::schema::{Operator, Subgraph, TensorInfo};
use super::scope::{Scope, Variables};
use super::translate::Translate;
use super::{Importer, flex};
use crate::idioms::{Quantisation, known_ints};

/// The operators that know that a complex tensor has an axis of parts.
const TAKE_COMPLEX: &[&str] = &["CAST", "COMPLEX_ABS", "IMAG", "REAL", "RESHAPE", "SQUEEZE"];

pub(super) struct Node<'b> {
    pub(super) b: &'b Builder<'b>,
    pub(super) importer: &'b Importer<'b>,
    pub(super) subgraph: &'b Subgraph<'b>,
    pub(super) operator: &'b Operator<'b>,
    pub(super) depth: usize,
    pub(super) inputs: Exprs<'b>,
    pub(super) variables: &'b RefCell<Variables>,
    /// The states among its operands that it has changed.
    pub(super) written: RefCell<Vec<(usize, ValueId)>>,
}

impl<'b> Node<'b> {
    /// Its results, in the types that the file declares. A translation may give real numbers for quantised ones.
    pub(super) fn translate(&self, translate: Translate) -> Result<Exprs<'b>> {
        let (code, outputs) = (self.operator.code, &self.operator.outputs);
        let has_complex = (0..self.inputs.len()).any(|index| self.info(index).is_some_and(TensorInfo::is_complex));
        ensure!(!has_complex || code.is_custom || TAKE_COMPLEX.contains(&code.name), Unsupported: "it does not take complex numbers");
        let results = translate(self)?;
        ensure!(results.len() >= outputs.len(), "it has {} results, not {}", results.len(), outputs.len());
        outputs.iter().zip(results).map(|(&at, result)| stored(result, &self.subgraph.tensors[at])).collect()
    }

    /// An operand as it is stored, which is absent if the operator leaves it out.
    pub(super) fn input(&self, index: usize) -> Expr<'b> {
        self.inputs.get(index).copied().unwrap_or(Expr::absent(self.b))
    }

    /// The first `N` operands.
    pub(super) fn first<const N: usize>(&self) -> [Expr<'b>; N] {
        std::array::from_fn(|index| self.input(index))
    }

    /// The numbers that an operand stands for.
    pub(super) fn real(&self, index: usize) -> Expr<'b> {
        let x = self.input(index);
        self.quantisation(index).map_or(Ok(x), |own| own.dequantise(x)).unwrap_or_else(|fault| self.b.fail(fault))
    }

    /// [`Node::real`] for a weight, which may be stored as a narrower float than the layer's input.
    pub(super) fn weight(&self, index: usize) -> Expr<'b> {
        let dtype = self.input(0).dtype();
        self.real(index).cast(if dtype.is_float() { dtype } else { DType::F32 })
    }

    /// An operand that must be a list of integers that is known now.
    pub(super) fn ints(&self, index: usize) -> Result<Vec<i64>> {
        known_ints(self.input(index), &format!("operand {index}"))
    }

    /// The same, for one integer.
    pub(super) fn int(&self, index: usize) -> Result<i64> {
        let list = self.ints(index)?;
        if let [only] = list[..] { Ok(only) } else { bail!("operand {index} must be one integer, not {}", list.len()) }
    }

    pub(super) fn info(&self, index: usize) -> Option<&'b TensorInfo<'b>> {
        Some(&self.subgraph.tensors[(*self.operator.inputs.get(index)?)?])
    }

    pub(super) fn quantisation(&self, index: usize) -> Option<&'b Quantisation> {
        self.info(index)?.quantisation.as_ref()
    }

    /// What the file declares of the first result.
    pub(super) fn output(&self) -> Result<&'b TensorInfo<'b>> {
        self.operator.outputs.first().map(|&at| &self.subgraph.tensors[at]).ok_or_else(|| error!("it has no result"))
    }

    /// The grids of the first `N` operands and of the result, if they all have one.
    pub(super) fn grids<const N: usize>(&self) -> Option<([Grid; N], Grid)> {
        let operands: Option<Vec<Grid>> = (0..N).map(|index| Grid::of(self.info(index)?)).collect();
        Some((operands?.try_into().ok()?, Grid::of(self.output().ok()?)?))
    }

    /// An option that is a 32-bit integer.
    pub(super) fn option(&self, slot: usize) -> Result<i64> {
        Ok(self.operator.options.scalar(slot, 0i32)?.into())
    }

    /// An option that is an enumeration.
    pub(super) fn choice(&self, slot: usize) -> Result<u8> {
        self.operator.options.scalar(slot, 0)
    }

    pub(super) fn flag(&self, slot: usize) -> Result<bool> {
        self.operator.options.flag(slot, false)
    }

    pub(super) fn number(&self, slot: usize) -> Result<f64> {
        Ok(self.operator.options.scalar(slot, 0f32)?.into())
    }

    /// Options that must be positive, such as strides.
    pub(super) fn steps(&self, slots: &[usize], default: i32) -> Result<Vec<usize>> {
        let step = |&slot: &usize| match self.operator.options.scalar(slot, default)? {
            step @ 1.. => Ok(step as usize),
            step => bail!("a stride, a dilation or a window's size is {step}"),
        };
        slots.iter().map(step).collect()
    }

    /// A custom operator's options.
    pub(super) fn attrs(&self) -> Result<Attrs> {
        let bytes = self.operator.custom_options.bytes();
        self.importer.flat.charge(bytes.len())?;
        flex::attrs(bytes)
    }

    /// Stores the next value of an operand that holds a state.
    pub(super) fn write_state(&self, index: usize, next: Expr<'b>) -> Result<()> {
        if let Some(info) = self.info(index).filter(|info| info.is_variable) {
            let next = stored(next.reshape(&[self.input(index).shape()]), info)?;
            self.written.borrow_mut().extend(self.operator.inputs[index].zip(next.value()));
        }
        Ok(())
    }

    /// See [`Scope::function`].
    pub(super) fn function(
        &self,
        index: i32,
        inputs: &[Type],
        variables: Variables<Type>,
    ) -> Result<(Graph, Vec<Name>)> {
        Scope::function(self.importer, index, self.depth + 1, inputs, variables).at(|| format!("subgraph {index}"))
    }
}

fn stored<'b>(x: Expr<'b>, info: &TensorInfo) -> Result<Expr<'b>> {
    match (&info.quantisation, Grid::of_any_width(info)) {
        (_, Some(grid)) if x.dtype().is_float() => Ok(grid.nearest(x)),
        (Some(by_channel), None) if x.dtype().is_float() => by_channel.quantise(x, info.dtype()?),
        _ => Ok(x.cast(info.dtype()?)),
    }
}
