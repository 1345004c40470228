//! Dense layers, norms, attention and recurrent layers.

use super::prelude::*;

pub(super) const LINES: Lines = &[
    ("Attention", FLOATS, attention),
    ("BatchNormalization", FLOATS, |n| {
        let fits = n.inputs[1..].iter().all(|list| list.ty().rank() == Some(1));
        norm(n, fits.then(|| n.namesake(&["epsilon"])))
    }),
    ("GroupNormalization", FLOATS, group_norm),
    ("LayerNormalization", FLOATS, |n| last_axes_norm(n, 18)),
    ("MatMul", WIDE, matmul),
    ("RMSNormalization", FLOATS, |n| last_axes_norm(n, 23)),
    ("RNN GRU LSTM", FLOATS, recurrent),
    ("Softmax LogSoftmax", FLOATS, |n| n.namesake(&["axis"]).done()),
];

/// A product of float matrices as a `Gemm`.
fn product<'b>(op: &MatMul, operands: &[Expr<'b>]) -> Option<Twin<'b>> {
    operands[..2].iter().all(|x| x.ty().rank() == Some(2) && FLOATS.contains(&x.dtype())).then(|| {
        Twin::new("Gemm", operands).unless("transA", op.transpose_a, false).unless("transB", op.transpose_b, false)
    })
}

/// An `Add` that is the bias of a product.
pub(super) fn gemm<'b>(n: &OurNode<'b>) -> Option<Twin<'b>> {
    let [a, b] = n.first();
    [(a, b), (b, a)].into_iter().find_map(|(y, bias)| {
        let (op, operands) = solely_made_by::<MatMul>(y).filter(|_| y.ty().same_shape(&n.result().ty()))?;
        product(&op, &[operands[0], operands[1], bias])
    })
}

fn matmul<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let op = n.op::<MatMul>()?;
    if !op.transpose_a && !op.transpose_b {
        return same(n);
    }
    let swapped = |x: Expr<'b>, is_swapped: bool| {
        let rank = if is_swapped { x.rank()? } else { 0 };
        Result::<_>::Ok(if rank < 2 { x } else { x.apply(Transpose::moving(rank, rank - 1, rank - 2)) })
    };
    match product(&op, &n.inputs) {
        Some(twin) => twin.done(),
        None => {
            Twin::new("MatMul", &[swapped(n.input(0), op.transpose_a)?, swapped(n.input(1), op.transpose_b)?]).done()
        }
    }
}

/// An `Add` that ends a constant scale and shift of each channel.
pub(super) fn batch_norm<'b>(n: &OurNode<'b>) -> Option<Twin<'b>> {
    let result = n.result().ty();
    let (channels, spatial) = result.dims.as_ref().filter(|_| result.dtype == DType::F32)?.get(1..)?.split_first()?;
    let shape = [vec![channels.size()?], vec![1; spatial.len()]].concat();
    let by_channel = |list: Expr<'b>| {
        let tensor = list.ty().as_constant().filter(|x| x.len() == shape[0] && x.shape().ends_with(&shape))?.clone();
        Some(n.b.constant(tensor.reshaped(&shape[..1]).ok()?))
    };
    let with_constant = |[a, b]: [Expr<'b>; 2]| by_channel(b).map(|b| (a, b)).or_else(|| Some((b, by_channel(a)?)));
    let (scaled, shift) = with_constant(n.first())?;
    let (_, factors) = solely_made_by::<Mul>(scaled)?;
    let (x, scale) = with_constant([factors[0], factors[1]]).filter(|(x, _)| x.ty().same_shape(&result))?;
    // Some runtimes refuse an epsilon of zero. This one and the variance add up to exactly one.
    let epsilon = 2f64.powi(-16);
    let [mean, variance] = [0.0, 1.0 - epsilon].map(|value| x.like(value).expand(scale.shape()));
    Some(Twin::new("BatchNormalization", &[x, scale, shift, mean, variance]).with("epsilon", epsilon))
}

/// ONNX's norms take one element type, and keep their statistics in `f32`.
fn norm<'b>(n: &OurNode<'b>, twin: Option<Twin<'b>>) -> Result<Form<'b>> {
    let dtype = n.input(0).dtype();
    let fits = dtype != DType::F64 && n.inputs.iter().all(|x| x.is_absent() || x.dtype() == dtype);
    twin.filter(|_| fits).map_or_else(|| n.expansion(), Twin::done)
}

fn group_norm<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let (GroupNormalization { groups, epsilon }, x) = (n.op()?, n.input(0));
    let twin = match groups {
        Some(groups) => n.twin("GroupNormalization").with("num_groups", groups).since(21),
        None => n.twin("InstanceNormalization"),
    };
    let channels = x.size(1).known_int();
    let is_full = |list: &Expr| channels.is_none() || list.ty().count().known().is_none_or(|len| Some(len) == channels);
    norm(n, (x.rank()? > 2 && n.inputs[1..].iter().all(is_full)).then(|| twin.with("epsilon", epsilon)))
}

fn last_axes_norm<'b>(n: &OurNode<'b>, since: i64) -> Result<Form<'b>> {
    let ([x, scale, bias], axis) = (n.first(), n.attr("axis")?);
    let sizes = x.sizes(axis, END);
    let fits = |weight: Expr| weight.is_absent() || weight.ty().dims.map(|dims| dims.to_vec()) == sizes.ty().elements();
    if !(fits(scale) && fits(bias)) {
        let (unit, dtype) = (n.reapply(&[x.widened()]), x.widened().dtype());
        let scaled = scale.given().map_or(unit, |scale| unit * scale.cast(dtype));
        return formula(bias.given().map_or(scaled, |bias| scaled + bias.cast(dtype)).cast(x.dtype()));
    }
    let mut twin = n.namesake(&["axis", "epsilon"]).since(since);
    twin.inputs[1] = scale.given().unwrap_or_else(|| x.like(1.0).expand(sizes));
    norm(n, Some(twin))
}

/// ONNX Runtime's operator takes the lowest float in a mask for minus infinity, so only unmasked attention is one node.
fn attention<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let ([query, key, value, mask], Attention { scale, .. }) = (n.first(), n.op()?);
    let heads = |x: Expr| x.ty().dims.filter(|dims| dims.len() == 4).map(|dims| (x.dtype(), dims[..2].to_vec()));
    let are_alike = heads(query).is_some() && [key, value].iter().all(|&x| heads(x) == heads(query));
    // The standard scales both the query and the key by a square root.
    if !(mask.is_absent() && are_alike && scale > 0.0 && query.dtype() != DType::F64) {
        return n.expansion();
    }
    n.namesake(&["scale"]).since(23).done()
}

fn recurrent<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let hidden = n.input(2).size(-1).known_int();
    if hidden.is_none() || n.input(0).dtype() == DType::F64 {
        return n.expansion();
    }
    let mut twin =
        n.namesake(&["direction", "clip", "linear_before_reset", "input_forget"]).with("hidden_size", hidden);
    twin.inputs[4] = n.input(4).cast(DType::I32);
    twin.list::<String>("activations", n.attr("activations")?)
        .list::<f64>("activation_alpha", n.attr("activation_alpha")?)
        .list::<f64>("activation_beta", n.attr("activation_beta")?)
        .done()
}
