//! The primitives that arrange values and compute nothing: tuples, closures and the order of effects.

use porcini_ir::Dim;
use porcini_ops::one;
use porcini_tensor::{DType, Result, Tensor, bail, ensure, error};

use super::scope::Scope;
use super::value::{Kind, Value};

pub(super) type Resolve = fn(&mut Scope, &[Value]) -> Result<Value>;

const TABLE: &[(&str, Resolve)] = &[
    ("Depend Load mutable ListToTuple TupleToList", |_, inputs| Ok(first::<1>(inputs)?[0].clone())),
    // What a model prints or logs is no part of its results.
    ("UpdateState Print ScalarSummary TensorSummary HistogramSummary ImageSummary", |_, _| Ok(Value::Monad)),
    ("MakeTuple RealMakeTuple make_tuple MakeList make_list", |_, inputs| Value::tuple(inputs.to_vec())),
    ("TupleGetItem RealTupleGetItem tuple_getitem ListGetItem list_getitem", item),
    ("tuple_setitem list_setitem", with_item),
    ("SequenceAdd", |_, inputs| Value::tuple(inputs.iter().map(items).collect::<Result<Vec<_>>>()?.concat())),
    ("ListAppend", |_, inputs| Value::tuple([items(&first::<2>(inputs)?[0])?, &inputs[1..2]].concat())),
    ("sequence_len", length),
    ("Partial", partial),
    ("Switch", |scope, inputs| switch(scope, first(inputs)?.clone())),
    ("switch_layer", switch_layer),
];

pub(super) fn all() -> impl Iterator<Item = (&'static str, Resolve)> {
    TABLE.iter().flat_map(|&(names, resolve)| names.split(' ').map(move |name| (name, resolve)))
}

fn first<const N: usize>(inputs: &[Value]) -> Result<&[Value; N]> {
    inputs.first_chunk().ok_or_else(|| error!("needs {N} inputs, got {}", inputs.len()))
}

fn items(tuple: &Value) -> Result<&[Value]> {
    tuple.items().ok_or_else(|| error!("expected a tuple, got {}", tuple.description()))
}

/// The place that an index names, if that is known when the model loads.
fn place(scope: &mut Scope, index: &Value, len: usize) -> Result<Option<usize>> {
    let index = scope.tensor(index)?;
    let Some([Dim::Known(index)]) = scope.graph.ty(index).elements().and_then(|it| <[Dim; 1]>::try_from(it).ok())
    else {
        return Ok(None);
    };
    let place = usize::try_from(if index < 0 { index + len as i64 } else { index }).ok().filter(|&place| place < len);
    place.map(Some).ok_or_else(|| error!(Unsupported: "there is no item {index} among {len} results"))
}

fn item(scope: &mut Scope, inputs: &[Value]) -> Result<Value> {
    let [tuple, index] = first(inputs)?;
    if let Some(items) = tuple.items()
        && let Some(place) = place(scope, index, items.len())?
    {
        return Ok(items[place].clone());
    }
    // A tuple of numbers whose length, or whose index, only a run knows.
    Ok(Value::Computed(scope.build(|b| one(tuple.expr(b)?.gather(0, index.expr(b)?.only())))?[0]))
}

fn with_item(scope: &mut Scope, inputs: &[Value]) -> Result<Value> {
    let [tuple, index, item] = first(inputs)?;
    let mut items = items(tuple)?.to_vec();
    let Some(place) = place(scope, index, items.len())? else { bail!(Unsupported: "the index must be a constant") };
    items[place] = item.clone();
    Value::tuple(items)
}

fn length(scope: &mut Scope, inputs: &[Value]) -> Result<Value> {
    let [tuple] = first(inputs)?;
    match tuple.items() {
        Some(items) => Tensor::new(&[], &[items.len() as i64]).map(Value::Constant),
        None => Ok(Value::Computed(scope.build(|b| one(tuple.expr(b)?.size(0).only()))?[0])),
    }
}

fn partial(_: &mut Scope, inputs: &[Value]) -> Result<Value> {
    match inputs {
        [Value::Group(group), more @ ..] if matches!(group.kind, Kind::Closure(_)) => {
            Value::group(group.kind, [&group.items[..], more].concat())
        }
        _ => bail!(Unsupported: "only a function of the model can be given arguments in advance"),
    }
}

fn switch(scope: &mut Scope, [condition, then, otherwise]: [Value; 3]) -> Result<Value> {
    let condition = Value::Computed(scope.build(|b| one(condition.expr(b)?.cast(DType::Bool)))?[0]);
    match then.has_function() {
        true => Value::group(Kind::Choice, vec![condition, then, otherwise]),
        false => scope.select(&condition, [then, otherwise]),
    }
}

/// Picks a cell from a list, by an index that may count from the end.
fn switch_layer(scope: &mut Scope, inputs: &[Value]) -> Result<Value> {
    let [index, cells] = first(inputs)?;
    let cells = items(cells)?;
    ensure!(!cells.is_empty(), "there is nothing to pick from");
    // Gathering checks the index when the model runs.
    let places = Vec::from_iter(0..cells.len() as i64);
    let place = scope.build(|b| one(b.ints(&places).gather(0, index.expr(b)?.only())))?[0];
    bisect(scope, &Value::Computed(place), cells, 0)
}

fn bisect(scope: &mut Scope, place: &Value, cells: &[Value], start: usize) -> Result<Value> {
    let (low, high) = cells.split_at(cells.len() / 2);
    if low.is_empty() {
        return Ok(high[0].clone());
    }
    let middle = start + low.len();
    let is_low = scope.build(|b| one(place.expr(b)?.less(b.scalar(DType::I64, middle as i128))))?[0];
    let halves = [bisect(scope, place, low, start)?, bisect(scope, place, high, middle)?];
    Value::group(Kind::Choice, [Value::Computed(is_low)].into_iter().chain(halves).collect())
}
