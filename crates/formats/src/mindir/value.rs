//! What a name in a MindIR graph stands for. All but tensors are resolved while the model loads.

use std::rc::Rc;

use porcini_ir::{Attr, ValueId};
use porcini_ops::{Builder, Expr};
use porcini_tensor::{DType, Result, Tensor, bail, ensure};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    /// A value of the graph being built. A Python number is a tensor with no axes.
    Computed(ValueId),
    /// A literal, which any region can use without capturing it.
    Constant(Tensor),
    Text(Rc<str>),
    DType(DType),
    None,
    /// A token that orders effects. Nodes keep their order here, so it carries nothing.
    Monad,
    Group(Rc<Group>),
    /// The result of a branch that is known not to be taken.
    Never,
}

/// Values that travel together.
#[derive(Debug, PartialEq)]
pub(super) struct Group {
    pub(super) kind: Kind,
    pub(super) items: Vec<Value>,
    leaves: usize,
    depth: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// A tuple or a list.
    Tuple,
    /// The function with this index, and its first arguments.
    Closure(usize),
    /// A condition, and the closures that are called if it holds and if it does not.
    Choice,
}

impl Value {
    pub(super) fn group(kind: Kind, items: Vec<Self>) -> Result<Self> {
        /// A tuple may hold another twice, so a small file could describe a vast one.
        const MAX_LEAVES: usize = 1 << 16;
        const MAX_DEPTH: usize = 64;
        let measures = items.iter().map(|item| if let Self::Group(it) = item { (it.leaves, it.depth) } else { (1, 0) });
        let (leaves, depth) = measures.fold((1, 1), |(leaves, depth), it| (leaves + it.0, depth.max(it.1 + 1)));
        let fits = leaves <= MAX_LEAVES && depth <= MAX_DEPTH;
        ensure!(fits, Limit: "a tuple holds more than {MAX_LEAVES} values, or nests more than {MAX_DEPTH} deep");
        Ok(Self::Group(Rc::new(Group { kind, items, leaves, depth })))
    }

    pub(super) fn tuple(items: impl IntoIterator<Item = Self>) -> Result<Self> {
        Self::group(Kind::Tuple, items.into_iter().collect())
    }

    pub(super) fn computed(&self) -> Option<ValueId> {
        if let Self::Computed(value) = self { Some(*value) } else { None }
    }

    /// Its items, if it is a tuple.
    pub(super) fn items(&self) -> Option<&[Self]> {
        match self {
            Self::Group(group) if group.kind == Kind::Tuple => Some(&group.items),
            _ => None,
        }
    }

    /// Whether it is a function, or holds one.
    pub(super) fn has_function(&self) -> bool {
        matches!(self, Self::Group(group) if group.kind != Kind::Tuple || group.items.iter().any(Self::has_function))
    }

    /// How many values it is made of.
    pub(super) fn size(&self) -> usize {
        if let Self::Group(group) = self { group.leaves } else { 1 }
    }

    /// What is left when groups are taken apart.
    pub(super) fn leaves(&self) -> Vec<&Self> {
        if let Self::Group(group) = self { group.items.iter().flat_map(Self::leaves).collect() } else { vec![self] }
    }

    /// The same groups, around other leaves.
    pub(super) fn with_leaves(&self, leaves: &mut impl Iterator<Item = Self>) -> Self {
        let Self::Group(group) = self else { return leaves.next().unwrap_or(Self::Never) };
        let items = group.items.iter().map(|item| item.with_leaves(leaves)).collect();
        Self::Group(Rc::new(Group { items, ..**group }))
    }

    pub(super) fn is_grouped_like(&self, other: &Self) -> bool {
        let outline = |value: &Self| value.with_leaves(&mut std::iter::empty());
        outline(self) == outline(other)
    }

    /// It as a tensor. `None` is absent, and a tuple of numbers is a list.
    pub(super) fn expr<'b>(&self, b: &'b Builder<'b>) -> Result<Expr<'b>> {
        if let Some(tensor) = self.literal() {
            return Ok(b.constant(tensor));
        }
        match (self, self.items()) {
            (Self::Computed(value), _) => Ok(b.expr(*value)),
            (Self::None, _) => Ok(Expr::absent(b)),
            (_, Some(items)) => {
                let entry = |item: &Self| {
                    let x = item.expr(b)?;
                    let x = if x.dtype().is_int() { x.cast(DType::I64) } else { x };
                    Ok(if item.items().is_some() { x.unsqueeze(&[0]) } else { x.reshape(&[b.ints(&[1])]) })
                };
                Ok(Expr::concat(b, 0, &items.iter().map(entry).collect::<Result<Vec<_>>>()?))
            }
            _ => bail!("expected a tensor, got {}", self.description()),
        }
    }

    /// It as a tensor, if it is a literal or a tuple of literal numbers.
    pub(super) fn literal(&self) -> Option<Tensor> {
        match (self, self.attr()?) {
            (Self::Constant(tensor), _) => Some(tensor.clone()),
            (_, Attr::Ints(list)) => Tensor::new(&[list.len()], &list).ok(),
            (_, Attr::Floats(list)) => Tensor::new(&[list.len()], &list).ok(),
            _ => None,
        }
    }

    /// It as an attribute, if there is such a kind.
    pub(super) fn attr(&self) -> Option<Attr> {
        match self {
            Self::Constant(tensor) if tensor.rank() > 0 => Some(Attr::Tensor(tensor.clone())),
            Self::Constant(tensor) if tensor.dtype().is_float() => tensor.item().ok().map(Attr::Float),
            Self::Constant(tensor) => {
                let number = tensor.item::<i128>().ok()?.try_into().ok()?;
                Some(if tensor.dtype() == DType::Bool { Attr::Bool(number != 0) } else { Attr::Int(number) })
            }
            Self::Text(text) => Some(Attr::Text(text.to_string())),
            Self::DType(dtype) => Some(Attr::DType(*dtype)),
            _ => {
                use porcini_ir::AttrValue;
                fn each<T: AttrValue>(items: &[Attr]) -> Option<Vec<T>> {
                    items.iter().map(T::from_attr).collect()
                }
                let items = self.items()?.iter().map(Self::attr).collect::<Option<Vec<_>>>()?;
                let numbers = each(&items).map(Attr::Ints).or_else(|| each(&items).map(Attr::Floats));
                numbers.or_else(|| each(&items).map(Attr::Texts))
            }
        }
    }

    /// What it is, for a message.
    pub(super) fn description(&self) -> &'static str {
        match self {
            Self::Computed(_) | Self::Constant(_) => "a tensor",
            Self::Text(_) => "a string",
            Self::DType(_) => "an element type",
            Self::Group(group) if group.kind == Kind::Tuple => "a tuple",
            Self::Group(_) => "a function",
            Self::None | Self::Monad | Self::Never => "nothing",
        }
    }
}
