//! Dense, normalising and recurrent layers.

use porcini_ir::Attrs;

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("BatchNorm", |n| require_channels_first(n, 8).and_then(|()| batch_norm(n, 6))),
    ("BatchNormExt", |n| batch_norm(n, 7)),
    ("BiasAdd", bias_add),
    ("Dense", dense),
    ("Dropout", dropout),
    ("GroupNorm", group_norm),
    ("L2Normalize", l2_normalize),
    ("LRN", local_response_norm),
    ("LSTM", lstm),
    ("LayerNorm LayerNormV3", |n| layer_norm(n, 1, n.get_or(3, "begin_norm_axis", 1)?, n.get_or(5, "epsilon", 1e-7)?)),
    ("LayerNormExt", |n| layer_norm(n, 2, -(n.ints(1, "normalized_shape")?.len() as i64), n.get(4, "eps")?)),
    ("RmsNorm", |n| {
        let op = RMSNormalization { axis: -(n.input(1).rank()? as i64), epsilon: n.get_or(2, "epsilon", 1e-6)? };
        n.tuple([n.b.apply(op, &n.first::<2>())])
    }),
];

fn bias_add<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    require_channels_first(n, 2)?;
    one(n.x() + along(n.input(1), 1, n.x().rank()? as i64))
}

fn dense<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let [x, weight, bias] = n.alike();
    let product = x.apply_with(MatMul { transpose_a: false, transpose_b: weight.rank()? > 1 }, &[weight]);
    one(biased(product, bias))
}

/// An operand with a number for each channel, or else `default` for each.
fn per_channel<'b>(n: &MindNode<'b>, index: usize, default: f64) -> Expr<'b> {
    n.input(index).given().unwrap_or_else(|| n.x().like(default).expand(n.x().size(1)))
}

/// In training mode it uses the batch's statistics. The stored ones stay as they are, since a model is immutable.
fn batch_norm<'b>(n: &MindNode<'b>, epsilon: usize) -> Result<Exprs<'b>> {
    let (x, op) = (n.x(), BatchNormalization { epsilon: n.get_or(epsilon, "epsilon", 1e-5)? });
    n.accept(8);
    let [mean, variance] = match n.flag(5, "is_training")? {
        true => moments(x.widened(), &[vec![0], Vec::from_iter(2..x.rank()? as i64)].concat()).map(Expr::flat),
        false => [n.input(3), n.input(4)],
    };
    n.tuple([x.apply_with(op, &[per_channel(n, 1, 1.0), per_channel(n, 2, 0.0), mean, variance])])
}

fn group_norm<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let op = GroupNormalization { groups: Some(n.get(1, "num_groups")?), epsilon: n.get_or(4, "eps", 1e-5)? };
    n.tuple([n.x().apply_with(op, &[per_channel(n, 2, 1.0), per_channel(n, 3, 0.0)])])
}

/// The scale is the operand at `index`, and the bias the next. Their shapes say which axes they span.
fn layer_norm<'b>(n: &MindNode<'b>, index: usize, axis: i64, epsilon: f64) -> Result<Exprs<'b>> {
    n.accept(5);
    n.tuple([n.x().apply_with(LayerNormalization { axis, epsilon }, &[n.input(index), n.input(index + 1)])])
}

fn l2_normalize<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let (axes, epsilon) = (n.ints(1, "axis")?, n.get_or(2, "epsilon", 1e-4)?);
    n.formula(|x| x / square(x).sum(&axes).max(x.like(epsilon)).sqrt())
}

fn local_response_norm<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let size = n.get_or(NO_INPUT, "depth_radius", 5i64)?.saturating_mul(2).saturating_add(1);
    let numbers = [n.get(NO_INPUT, "bias")?, n.get(NO_INPUT, "alpha")?, n.get(NO_INPUT, "beta")?];
    one(response_norm(n.x().widened(), size, numbers)?)
}

/// Only a model exported in training mode has this.
fn dropout<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let (x, ratio) = (n.x().cast(DType::F32), 1.0 - n.get_or(1, "keep_prob", 0.5)?);
    let seed = n.get_or(2, "Seed0", 0i64)?.rotate_left(32) ^ n.get_or(3, "Seed1", 0i64)?;
    let draw = x.shape().apply(Random { dtype: DType::F32, seed: (seed != 0).then_some(seed) });
    n.tuple(drop_out(x, x.like(ratio), draw).into_iter().take(1))
}

/// One layer in one direction. Its weights come as one list: those of the input, those of the state, then one bias.
fn lstm<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let is_simple = n.get_or(NO_INPUT, "num_layers", 1i64)? == 1 && n.get_or(NO_INPUT, "proj_size", 0i64)? == 0;
    ensure!(is_simple && !n.flag(NO_INPUT, "bidirectional")?, Unsupported: "it must be one plain layer, as `nn.LSTM` exports");
    let [x, h, c, weights] = n.first();
    let [inputs, hidden] =
        [n.get(NO_INPUT, "input_size")?, n.get(NO_INPUT, "hidden_size")?].map(|size| n.b.ints(&[size]));
    let (mut start, ones) = (n.b.ints(&[0]), n.b.ints(&[1]));
    let mut next = |columns: Expr<'b>| {
        let end = start + hidden * columns * 4.0;
        let gates = weights.flat().slice_between(0, std::mem::replace(&mut start, end), end);
        // MindSpore's order is input, forget, cell, output.
        let gates = gates.reshape(&[n.b.ints(&[4]), hidden, columns]);
        Expr::concat(n.b, 1, &[0, 3, 1, 2].map(|gate| gates.slice(0, gate, gate + 1)))
    };
    let [weight, recurrence] = [next(inputs), next(hidden)];
    let bias = n.get_or(NO_INPUT, "has_bias", true)?.then(|| next(ones).squeeze(&[2]));
    let bias =
        bias.map_or(Expr::absent(n.b), |bias| Expr::concat(n.b, 1, &[bias, bias.like(0.0).expand(bias.shape())]));
    let operands = [x, weight, recurrence, bias, Expr::absent(n.b), h, c];
    let results = n.b.apply_all(LSTM::from_attrs(&Attrs::default())?, &operands, Vec::new());
    n.tuple(results.iter().enumerate().map(|(index, y)| if index == 0 { y.squeeze(&[1]) } else { *y }))
}
