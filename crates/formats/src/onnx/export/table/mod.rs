//! How each of Porcini's operators is said in ONNX. Most take one line. A composite with no line becomes its formula.

mod classical;
mod container;
mod elementwise;
mod idioms;
mod indexing;
mod layers;
mod movement;
mod quantised;
mod reduce;
mod resample;
mod sizes;
mod trees;
mod types;
mod window;

use porcini_ops::Signature;
use porcini_tensor::{Result, bail, ensure};
use rustc_hash::FxHashMap;

use self::types::Types;
use super::node::{Form, OurNode};
use crate::onnx::user;

type Translate = for<'b> fn(&OurNode<'b>) -> Result<Form<'b>>;

/// Operators, separated by spaces, the element types that their twins take, and how they are exported.
type Lines = &'static [(&'static str, Types, Translate)];

const FAMILIES: &[Lines] = &[
    classical::LINES,
    container::LINES,
    elementwise::LINES,
    indexing::LINES,
    layers::LINES,
    movement::LINES,
    quantised::LINES,
    reduce::LINES,
    resample::LINES,
    sizes::LINES,
    window::LINES,
];

/// Every line, by operator.
pub(super) struct Table(FxHashMap<&'static str, (Types, Translate)>);

impl Table {
    pub(super) fn new() -> Self {
        let lines = FAMILIES.iter().copied().flatten();
        Self(lines.flat_map(|&(names, types, how)| names.split(' ').map(move |name| (name, (types, how)))).collect())
    }

    pub(super) fn translate<'b>(&self, n: &OurNode<'b>) -> Result<Form<'b>> {
        let def = n.b.registry().get(&n.node.op)?;
        match self.0.get(&*n.node.op).filter(|_| def.is_builtin()) {
            Some(&(types, translate)) => match idioms::find(n) {
                Some(twin) => twin.done(),
                None => types::in_wider_type(n, types)?.map_or_else(|| translate(n), Ok),
            },
            None if def.is_composite => n.expansion(),
            None if def.is_builtin() => bail!(Unsupported: "it has neither a twin nor a formula"),
            None => users_operator(n, &def.signature),
        }
    }
}

/// A node of the user's own domain.
fn users_operator<'b>(n: &OurNode<'b>, signature: &Signature) -> Result<Form<'b>> {
    ensure!(n.node.regions.is_empty(), Unsupported: "it has regions");
    let name = &n.node.op;
    let mut twin = if name.contains("::") { n.twin(name) } else { n.twin(&format!("{}::{name}", user::DOMAIN)) };
    twin.spec.attrs = n.node.attrs.clone();
    signature.inputs.iter().filter(|port| port.is_const_input).for_each(|port| _ = twin.spec.attrs.remove(&port.name));
    twin.done()
}

/// What nearly every line needs.
mod prelude {
    pub(super) use porcini_ir::{Dim, Type};
    pub(super) use porcini_ops::builtin::*;
    pub(super) use porcini_ops::{Expr, Exprs, Op, axis_index};
    pub(super) use porcini_tensor::{DType, Result, Tensor, bail, ensure, error};

    pub(super) use super::super::node::{Form, OurNode, Twin, as_list, formula, made_by, solely_made_by};
    pub(super) use super::Lines;
    pub(super) use super::types::*;
    pub(super) use crate::idioms::END;

    /// The elements of a constant list of integers.
    pub(super) fn constant_ints(x: Expr) -> Option<Vec<i64>> {
        x.ty().as_constant()?.ints().ok()
    }

    /// The only element of a constant.
    pub(super) fn constant_number(x: Expr) -> Option<f64> {
        x.ty().as_constant().filter(|tensor| tensor.len() == 1)?.item().ok()
    }

    /// The ONNX operator of the same name, on the same operands.
    pub(super) fn same<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
        n.namesake(&[]).done()
    }
}
