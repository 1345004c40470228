//! One call of a plug-in's function: what it may reach, what it has been lent, and its first fault.

use std::ffi::{c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use porcini_ir::{Attrs, Type};
use porcini_tensor::{Result, bail, error};

use crate::abi::{self, Id, Opaque, Text};
use crate::api::{API, Api};
use crate::convert::Loans;
use crate::graph::Editing;
use crate::library::Library;
use crate::register::Host;

/// The header's `PorciniContext`, followed by what the plug-in does not see.
#[repr(C)]
pub struct Context<'a> {
    pub api: &'static Api,
    pub data: Opaque,
    pub state: Opaque,
    pub library: &'a Arc<Library>,
    pub scope: Scope<'a>,
    pub loans: Loans,
    pub fault: Option<porcini_tensor::Error>,
}

pub enum Scope<'a> {
    Loading(&'a mut dyn Host),
    /// One node's attributes, and during inference its operands.
    Node(&'a Attrs, &'a [Option<&'a Type>]),
    /// A pass, or a gradient rule.
    Pass(Editing<'a>),
}

/// What `fail` gives, for the plug-in to return.
#[repr(transparent)]
pub struct Failed(c_int);

impl Default for Failed {
    fn default() -> Self {
        Self(1)
    }
}

impl<'a> Context<'a> {
    #[inline(always)]
    pub fn new(library: &'a Arc<Library>, data: Opaque, scope: Scope<'a>) -> Self {
        Self { api: &API, data, state: Opaque::default(), library, scope, loans: Loans::default(), fault: None }
    }

    /// The outcome of a function that has returned `status`.
    pub fn outcome(&mut self, function: &str, status: c_int) -> Result<()> {
        match (self.fault.take(), status) {
            (None, 0) => Ok(()),
            (Some(fault), _) => Err(self.library.blame(fault)),
            (None, _) => Err(self.library.blame(error!(Callback: "its {function} function returned {status}"))),
        }
    }

    /// Answers a call from the plug-in, unless one has gone wrong. Neither an error nor a panic gets past this.
    pub fn serve<T>(&mut self, function: &str, answer: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        if self.fault.is_some() {
            return None;
        }
        let answer = catch_unwind(AssertUnwindSafe(|| answer(self))).unwrap_or_else(|_| bail!("Porcini panicked"));
        answer.map_err(|fault| self.fault = Some(fault.at(function.trim_start_matches("r#")))).ok()
    }

    pub fn fail(&mut self, message: Text) -> Result<Failed> {
        self.fault = Some(error!(Callback: "{}", message.c_str().unwrap_or(c"it failed").to_string_lossy()));
        Ok(Failed::default())
    }

    pub fn attr(&mut self, node: Id, name: Text, kind: i32) -> Result<abi::Attr> {
        let attrs = match &self.scope {
            Scope::Node(attrs, _) if node == abi::THIS_NODE => attrs,
            Scope::Pass(Editing { forward: Some(attrs), .. }) if node == abi::THIS_NODE => attrs,
            Scope::Pass(editing) => &editing.editor[editing.node(node)?].attrs,
            _ => bail!("there is no such node here"),
        };
        Ok(abi::Attr { name, ..self.loans.attr(attrs, name.get()?, kind)? })
    }

    pub fn constant(&mut self, value: Id) -> Result<abi::Tensor> {
        let ty = match &self.scope {
            Scope::Node(_, operands) => operands.get(value as usize).copied().flatten(),
            Scope::Pass(editing) => editing.optional_value(value)?.map(|value| editing.editor.ty(value)),
            Scope::Loading(_) => bail!("there are no values while loading"),
        };
        ty.and_then(Type::as_constant).map_or(Ok(abi::Tensor::default()), |tensor| self.loans.tensor(tensor))
    }

    pub fn combine_sizes(&mut self, a: i64, sign: c_char, b: i64) -> Result<i64> {
        let (a, b) = (self.loans.dim(a)?, self.loans.dim(b)?);
        let size = match char::from(sign as u8) {
            '+' => &a + &b,
            '-' => &a - &b,
            '*' => &a * &b,
            '/' if b.is(0) => bail!("{a} is divided by 0"),
            '/' => a.div_floor(&b),
            sign => bail!("{sign:?} is not one of + - * /"),
        };
        self.loans.size(&size)
    }
}
