//! Loops.

use porcini_ir::Graph;
use porcini_ops::Builder;

use super::prelude::*;

/// A loop of `trips` steps. `step` takes its number, the state and the `operands`, of which some may be absent, and
/// gives the next state and then values to be stacked.
pub fn repeat<'b, const N: usize>(
    trips: Expr<'b>,
    state: Expr<'b>,
    operands: [Expr<'b>; N],
    step: impl for<'r> FnOnce(Expr<'r>, Expr<'r>, [Expr<'r>; N]) -> Exprs<'r>,
) -> Result<Exprs<'b>> {
    let (b, given) = (state.builder(), [state].into_iter().chain(operands).map(Expr::given));
    let counters = [DType::I64, DType::Bool].map(|dtype| Some(Type::fixed(dtype, &[])));
    let types = counters.into_iter().chain(given.clone().map(|x| Some(x?.ty().without_value())));
    let body = b.region(types, |inputs| {
        let results = step(inputs[0], inputs[2], std::array::from_fn(|i| inputs[3 + i]));
        Ok([inputs[1]].into_iter().chain(results).collect())
    })?;
    let inputs: Exprs = [trips.only(), Expr::absent(b)].into_iter().chain(given.flatten()).collect();
    Ok(b.apply_all(Loop { carried: 1 }, &inputs, vec![body]))
}

/// Adds a [`Loop`] whose region `step` builds.
pub fn build_loop<'b>(
    b: &'b Builder<'b>,
    trips: Expr<'b>,
    condition: Expr<'b>,
    carried: &[Expr<'b>],
    captures: &[Expr<'b>],
    step: impl for<'r> FnOnce(&[Expr<'r>]) -> Result<Exprs<'r>>,
) -> Result<Exprs<'b>> {
    let header = [Type::fixed(DType::I64, &[]), Type::fixed(DType::Bool, &[])];
    let inputs = header.into_iter().chain(types(carried).map(|ty| sizeless(&ty))).chain(types(captures));
    let region = b.region(inputs.map(Some), step)?;
    Ok(b.apply_all(Loop { carried: carried.len() }, &[&[trips, condition], carried, captures].concat(), vec![region]))
}

/// The type of each value.
pub fn types(values: &[Expr]) -> impl Iterator<Item = Type> {
    values.iter().map(|value| value.ty())
}

/// The type of each of a graph's outputs.
pub fn result_types(graph: &Graph) -> impl Iterator<Item = Type> {
    graph.outputs().iter().map(|output| graph.ty(output.value).clone())
}

/// Sizes may change from one iteration to the next. Inference finds those that do not.
pub fn sizeless(ty: &Type) -> Type {
    let dims = ty.dims.as_ref().map(|dims| dims.iter().map(|_| Dim::Unknown).collect());
    Type {
        dims,
        items: ty.items.as_ref().map(|items| items.iter().map(sizeless).collect()),
        ..Type::unranked(ty.dtype)
    }
}
