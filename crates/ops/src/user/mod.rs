//! What users add: operators made of closures, rules for operators that exist, and readings of a file's nodes.

mod implementation;
mod import;
mod operator;
mod rules;

pub(crate) use implementation::checked;
pub use implementation::{Call, Implementation, Operand, Output, UserCode};
pub use import::{ImportRule, SourceNode};
pub use operator::{Operator, PortId};
pub(crate) use rules::Rules;
pub use rules::{Key, OpType, Rule};
