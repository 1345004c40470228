//! Rules that are found by an operator's type, then by its name.

use std::any::TypeId;
use std::sync::atomic::{AtomicU64, Ordering};

use porcini_ir::Name;

use crate::{Gradient, Implementation, Op, OpDef};

/// The identity of one definition of an operator. Another definition under the same name has another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OpType(Identity);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Identity {
    Struct(TypeId),
    Numbered(u64),
}

impl OpType {
    pub(crate) fn of<T: Op>() -> Self {
        Self(Identity::Struct(TypeId::of::<T>()))
    }

    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(Identity::Numbered(NEXT.fetch_add(1, Ordering::Relaxed)))
    }
}

/// What a rule is registered for. Where both kinds of key have a rule, the type's wins.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// One definition of an operator.
    Type(OpType),
    /// Whichever operator has this name.
    Name(Name),
}

impl Key {
    /// The type of an operator that is a Rust struct.
    pub fn of<T: Op>() -> Self {
        Self::Type(OpType::of::<T>())
    }
}

impl From<&str> for Key {
    fn from(name: &str) -> Self {
        Self::Name(name.into())
    }
}

impl From<&OpDef> for Key {
    fn from(def: &OpDef) -> Self {
        Self::Type(def.ty)
    }
}

/// Something that can be said of an operator apart from its definition.
#[derive(Clone)]
#[non_exhaustive]
pub enum Rule {
    /// What folds constants, checks kernels, and runs where there is no kernel.
    Reference(Implementation),
    /// What runs.
    Kernel(Implementation),
    /// What differentiates it.
    Gradient(Gradient),
}

impl Rule {
    pub(crate) fn noun(&self) -> &'static str {
        match self {
            Self::Reference(_) => "reference implementation",
            Self::Kernel(_) => "kernel",
            Self::Gradient(_) => "gradient rule",
        }
    }
}

/// At most one rule of each kind.
#[derive(Clone, Default)]
pub(crate) struct Rules {
    pub(crate) reference: Option<Implementation>,
    pub(crate) kernel: Option<Implementation>,
    pub(crate) gradient: Option<Gradient>,
}

impl Rules {
    pub(crate) fn has_like(&self, rule: &Rule) -> bool {
        match rule {
            Rule::Reference(_) => self.reference.is_some(),
            Rule::Kernel(_) => self.kernel.is_some(),
            Rule::Gradient(_) => self.gradient.is_some(),
        }
    }

    pub(crate) fn set(&mut self, rule: Rule) {
        match rule {
            Rule::Reference(code) => self.reference = Some(code),
            Rule::Kernel(code) => self.kernel = Some(code),
            Rule::Gradient(rule) => self.gradient = Some(rule),
        }
    }
}
