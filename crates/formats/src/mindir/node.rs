//! What a translation sees of one MindIR node.

use std::cell::Cell;

use porcini_ir::{Attr, AttrValue, Attrs, Type};
use porcini_ops::{Builder, Expr, Exprs, Op, one};
use porcini_tensor::{Context, DType, Result, bail, ensure, error};

use super::literal;
use super::program::{Primitive, Program};
use super::value::Value;
use crate::idioms::{int_list, known_ints};

/// An attribute's position among the inputs.
pub(super) const NO_INPUT: usize = usize::MAX;

/// A node's operands. Options have moved from attributes to inputs release by release, so each is asked for by its
/// position and by its names, with spaces between them. An input that no translation reads is an error.
pub(super) struct MindNode<'b> {
    /// Where the translation builds.
    pub(super) b: &'b Builder<'b>,
    pub(super) program: &'b Program<'b>,
    pub(super) primitive: Primitive<'b>,
    /// What MindSpore inferred about each result.
    pub(super) recorded: &'b [Option<Type>],
    operands: &'b [Value],
    operands_read: Cell<usize>,
    is_tuple: Cell<bool>,
}

impl<'b> MindNode<'b> {
    pub(super) fn new(
        b: &'b Builder<'b>,
        program: &'b Program<'b>,
        primitive: Primitive<'b>,
        operands: &'b [Value],
        recorded: &'b [Option<Type>],
    ) -> Self {
        Self { b, program, primitive, recorded, operands, operands_read: Cell::new(0), is_tuple: Cell::new(false) }
    }

    /// Whether the result is a tuple.
    pub(super) fn finish(&self) -> Result<bool> {
        let (read, given) = (self.operands_read.get(), self.operands.len());
        ensure!(read >= given, Unsupported: "it has {given} inputs, and Porcini knows a form with {read}");
        Ok(self.is_tuple.get())
    }

    /// Results that form a tuple, even if there is one. Those that only gradients use may be left off the end.
    pub(super) fn tuple(&self, results: impl IntoIterator<Item = Expr<'b>>) -> Result<Exprs<'b>> {
        self.is_tuple.set(true);
        Ok(results.into_iter().collect())
    }

    /// Accepts the inputs up to this count, of which those not read cannot change the answer.
    pub(super) fn accept(&self, count: usize) {
        self.operands_read.set(self.operands_read.get().max(count));
    }

    /// All the operands.
    pub(super) fn operands(&self) -> &'b [Value] {
        self.accept(self.operands.len());
        self.operands
    }

    pub(super) fn value(&self, index: usize, names: &str) -> Result<Value> {
        if let Some(operand) = self.operands.get(index) {
            self.accept(index + 1);
            return Ok(operand.clone());
        }
        let named = |name| self.primitive.attributes.iter().find(|it| it.name == name && it.tensors.len() < 2);
        let Some(proto) = names.split_whitespace().find_map(named) else { return Ok(Value::None) };
        literal::attribute(self.program.file, proto).at(|| format!("the attribute `{}`", proto.name))
    }

    /// An operand as a tensor, which is absent if the node leaves it out.
    pub(super) fn operand(&self, index: usize, names: &str) -> Expr<'b> {
        self.value(index, names).and_then(|value| value.expr(self.b)).unwrap_or_else(|fault| self.b.fail(fault))
    }

    pub(super) fn input(&self, index: usize) -> Expr<'b> {
        self.operand(index, "")
    }

    pub(super) fn first<const N: usize>(&self) -> [Expr<'b>; N] {
        std::array::from_fn(|index| self.input(index))
    }

    /// The first operand.
    pub(super) fn x(&self) -> Expr<'b> {
        self.input(0)
    }

    /// The element type of the result, or else of the first operand.
    pub(super) fn dtype(&self) -> DType {
        self.recorded.first().and_then(Option::as_ref).map_or_else(|| self.x().dtype(), |ty| ty.dtype)
    }

    /// An operand in the result's element type, which is the one that MindSpore promoted it to.
    pub(super) fn promoted(&self, index: usize, names: &str) -> Expr<'b> {
        let literal = self.value(index, names).ok().and_then(|value| value.literal()?.cast(self.dtype()).ok());
        literal.map_or_else(|| self.operand(index, names).cast(self.dtype()), |tensor| self.b.constant(tensor))
    }

    /// The first `N` operands, promoted.
    pub(super) fn alike<const N: usize>(&self) -> [Expr<'b>; N] {
        std::array::from_fn(|index| self.promoted(index, ""))
    }

    /// Applies an operator to the first operand.
    pub(super) fn unary(&self, op: impl Op) -> Result<Exprs<'b>> {
        one(self.promoted(0, "").apply(op))
    }

    /// Applies an operator to the first two.
    pub(super) fn binary(&self, op: impl Op) -> Result<Exprs<'b>> {
        one(self.b.apply(op, &self.alike::<2>()))
    }

    /// A formula of the first operand, which narrow floats go through at `f32`.
    pub(super) fn formula(&self, formula: impl FnOnce(Expr<'b>) -> Expr<'b>) -> Result<Exprs<'b>> {
        one(formula(self.promoted(0, "").widened()).cast(self.dtype()))
    }

    /// The tensors of a tuple, which 1.x may also give as separate inputs.
    pub(super) fn tensors(&self) -> Result<Exprs<'b>> {
        let first = self.value(0, "")?;
        let parts = first.items().unwrap_or_else(|| self.operands());
        ensure!(!parts.is_empty(), "needs at least one tensor");
        parts.iter().map(|part| part.expr(self.b)).collect()
    }

    /// One integer or several as a list, which need not be known until the model runs. It is absent if left out.
    pub(super) fn list(&self, index: usize, names: &str) -> Expr<'b> {
        let list = self.operand(index, names);
        list.given().map_or(list, int_list)
    }

    /// The same, known when the model loads. It is empty if left out.
    pub(super) fn ints(&self, index: usize, names: &str) -> Result<Vec<i64>> {
        self.list(index, names).given().map_or(Ok(Vec::new()), |list| known_ints(list, &format!("`{names}`")))
    }

    /// An option that is known when the model loads. Asked for as an `Option`, it may be missing.
    pub(super) fn get<T: AttrValue>(&self, index: usize, names: &str) -> Result<T> {
        let name = names.split(' ').next().unwrap_or_default();
        let value = match self.value(index, names)? {
            Value::None => return Attrs::default().read(name),
            Value::Computed(value) => {
                let x = self.b.expr(value);
                let counted = x.known_int().map(|int| porcini_tensor::Tensor::new(&[], &[int])).transpose()?;
                counted.or(x.ty().as_constant().cloned()).map_or(Value::Never, Value::Constant)
            }
            value => value,
        };
        let attr = value.attr().ok_or_else(|| error!(Unsupported: "`{name}` must be known when the model loads"))?;
        let mut attrs = Attrs::default();
        attrs.set(name, attr);
        attrs.read(name)
    }

    pub(super) fn get_or<T: AttrValue>(&self, index: usize, names: &str, default: T) -> Result<T> {
        Ok(self.get::<Option<T>>(index, names)?.unwrap_or(default))
    }

    /// An option that is off unless it is set.
    pub(super) fn flag(&self, index: usize, names: &str) -> Result<bool> {
        self.get_or(index, names, false)
    }

    /// An enumeration, which is a word in either case or that word's position. The default is `default`.
    pub(super) fn choice(
        &self,
        index: usize,
        names: &str,
        words: &[&'static str],
        default: &'static str,
    ) -> Result<&'static str> {
        let (attr, name) = (self.value(index, names)?.attr(), names.split(' ').next().unwrap_or_default());
        let word = match &attr {
            None => return Ok(default),
            Some(Attr::Int(number)) => usize::try_from(*number).ok().and_then(|number| words.get(number)),
            Some(Attr::Text(text)) => words.iter().find(|word| word.eq_ignore_ascii_case(text)),
            Some(_) => None,
        };
        let given = attr.map(|attr| attr.to_string()).unwrap_or_default();
        word.copied().ok_or_else(|| error!(Unsupported: "`{name}` must be one of {words:?}, not {given}"))
    }

    /// An element type, or else that of the result.
    pub(super) fn dtype_option(&self, index: usize, names: &str) -> Result<DType> {
        match self.value(index, names)?.attr() {
            None => Ok(self.dtype()),
            Some(Attr::DType(dtype)) => Ok(dtype),
            // The numbers differ from release to release, so what was recorded is the safer guide.
            Some(Attr::Int(_)) if !self.recorded.is_empty() => Ok(self.dtype()),
            Some(Attr::Int(id)) => literal::dtype_with_id(id),
            Some(other) => bail!("{other} is no element type"),
        }
    }
}
