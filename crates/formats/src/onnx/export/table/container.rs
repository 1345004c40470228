//! Control flow, sequences, optionals and maps.

use super::prelude::*;

pub(super) const LINES: Lines = &[
    ("ConcatFromSequence", ANY, |n| n.namesake(&["axis", "new_axis"]).done()),
    ("Fail", ANY, fail),
    ("If", ANY, same),
    ("Item", ANY, |n| match n.input(0).dtype() {
        DType::Sequence => Twin::new("SequenceAt", &[n.input(0), position(n, 1)]).done(),
        DType::Optional => Twin::new("OptionalGetElement", &[n.input(0)]).done(),
        _ => bail!(Unsupported: "no operator gives the keys or the values of a map"),
    }),
    ("Loop", ANY, repeat),
    ("Pack", ANY, pack),
    ("SequenceErase", ANY, |n| Twin::new("SequenceErase", &[n.input(0), position(n, 1)]).done()),
    ("SequenceInsert", ANY, |n| Twin::new("SequenceInsert", &[n.input(0), n.input(1), position(n, 2)]).done()),
    ("SplitToSequence", ANY, |n| {
        let SplitToSequence { axis, keep_dims } = n.op()?;
        let twin = Twin::new("SplitToSequence", &[n.input(0), n.indices(1)]).with("axis", axis);
        twin.unless("keepdims", keep_dims || !n.input(1).is_absent(), true).done()
    }),
    ("ZipMap", ANY, zip_map),
];

fn position<'b>(n: &OurNode<'b>, index: usize) -> Expr<'b> {
    n.scalar(index).cast(DType::I64)
}

fn pack<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let ty = n.result().ty();
    let item = ty.item().ok_or_else(|| error!("the type of the items is not known"))?;
    ensure!(ty.dtype == DType::Optional || !item.dtype.is_container(), Unsupported: "no operator builds a {ty}");
    match (ty.dtype, n.input(0).is_absent()) {
        (DType::Optional, true) => n.twin("Optional").with("type", item.to_string()),
        (DType::Optional, false) => n.twin("Optional"),
        (_, true) => n.twin("SequenceEmpty").with("dtype", item.dtype),
        (_, false) => n.twin("SequenceConstruct"),
    }
    .done()
}

fn zip_map<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let (x, keys) = (n.input(0), n.input(1).ty());
    let keys =
        keys.as_constant().filter(|keys| x.dtype() == DType::F32 && matches!(keys.dtype(), DType::I64 | DType::String));
    let keys = keys.ok_or_else(|| error!(Unsupported: "its twin maps only constant strings or i64 to f32"))?;
    let twin = Twin::new("ai.onnx.ml::ZipMap", &[x]);
    match keys.strings() {
        Ok(keys) => twin.with("classlabels_strings", Vec::from_iter(keys.into_iter().map(str::to_owned))),
        Err(_) => twin.with("classlabels_int64s", keys.ints()?),
    }
    .done()
}

fn repeat<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let mut twin = n.namesake(&["carried"]);
    (twin.inputs[0], twin.inputs[1]) = (position(n, 0), n.scalar(1));
    if !n.input(1).is_absent() {
        return twin.done();
    }
    // Runtimes heed the body's condition even if the loop has none, so the body passes on the one that it is given.
    let body = &n.node.regions[0];
    let region = n.b.region(body.inputs().iter().map(|&input| Some(body.ty(input).clone())), |inputs| {
        let mut results = inputs[0].builder().inline(body, inputs)?;
        results[0] = inputs[1];
        Ok(results)
    })?;
    twin.inputs[1] = n.b.scalar(DType::Bool, 1i128);
    Ok(Form::Formula(n.b.apply_all(n.op::<Loop>()?, &twin.inputs, vec![region])))
}

/// A gather out of range, which every result depends on. A random index keeps it from being run ahead of time.
fn fail<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let draw = n.b.ints(&[1]).apply(Random { dtype: DType::F32, seed: None });
    let never = n.b.ints(&[0]).gather(0, (draw + 1.0).cast(DType::I64));
    fn stand_in<'b>(never: Expr<'b>, ty: &Type) -> Expr<'b> {
        let b = never.builder();
        match (ty.item(), &ty.dims) {
            (Some(item), _) => b.apply(Pack { container: ty.dtype, item: None }, &[stand_in(never, item)]),
            (None, Some(dims)) => {
                let sizes = b.ints(&Vec::from_iter(dims.iter().map(|dim| dim.known().unwrap_or(1))));
                never.only().cast(ty.dtype).expand(sizes)
            }
            (None, None) => never.only().cast(ty.dtype).expand(never.count_up()),
        }
    }
    let results = n.op::<Fail>()?.types.into_iter().map(|ty| Ok(stand_in(never, &ty.parse()?)));
    results.collect::<Result<_>>().map(Form::Formula)
}
