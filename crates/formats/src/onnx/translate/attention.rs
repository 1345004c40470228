//! Softmax attention, and the rotation of its queries and keys.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("Attention", attention),
    ("RotaryEmbedding", rotary_embedding),
    ("ai.onnx.preview::FlexAttention", flex_attention),
];

/// (batch, sequence, heads * size) as (batch, sequence, heads, size).
pub(super) fn split_heads(x: Expr<'_>, heads: i64) -> Result<Expr<'_>> {
    ensure!(heads > 0, "needs at least one head, not {heads}");
    let (x, heads) = (with_rank(x, 3)?, x.builder().ints(&[heads]));
    Ok(x.reshape(&[x.sizes(0, 2), heads, x.size(2) / heads]))
}

/// (batch, heads, sequence, size) as (batch, sequence, heads * size).
pub(super) fn join_heads(x: Expr<'_>) -> Expr<'_> {
    x.transpose([0, 2, 1, 3]).reshape(&[x.size(0), x.size(2), x.size(1) * x.size(3)])
}

/// Repeats each head in place until there are `heads` along an axis.
pub(super) fn repeat_heads<'b>(x: Expr<'b>, axis: i64, heads: Expr<'b>) -> Expr<'b> {
    if x.size(axis).equal(heads).known_int() == Some(1) {
        return x;
    }
    let (before, own, after) = (x.sizes(0, axis), x.size(axis), x.sizes(axis + 1, END));
    let repeated = x.unsqueeze(&[axis + 1]).expand(Expr::concat(x.builder(), 0, &[before, own, heads / own, after]));
    repeated.reshape(&[before, heads, after])
}

/// The query and what its scores are still to be multiplied by, which is `1 / sqrt(size)` unless `scale` is given.
pub(super) fn scaled_query(query: Expr<'_>, scale: Option<f64>) -> (Expr<'_>, f64) {
    match scale.or(query.size(-1).known_int().map(|size| (size as f64).sqrt().recip())) {
        Some(scale) => (query, scale),
        None => (query / query.size(-1).cast(query.dtype()).sqrt(), 1.0),
    }
}

/// The operands of attention, each (batch, heads, sequence, size), with a key and a value for each query head.
pub(super) struct Heads<'b> {
    pub(super) query: Expr<'b>,
    pub(super) key: Expr<'b>,
    pub(super) value: Expr<'b>,
    scale: f64,
}

impl<'b> Heads<'b> {
    fn new(n: &OnnxNode<'b>, [query, key, value]: [Expr<'b>; 3]) -> Result<Self> {
        let is_double = n.dtype_attr("softmax_precision")? == Some(DType::F64);
        let query = if is_double { query.cast(DType::F64) } else { query.widened() };
        Ok(Self::scaled([query, key, value], n.attr("scale")?))
    }

    /// Works in the query's type.
    pub(super) fn scaled([query, key, value]: [Expr<'b>; 3], scale: Option<f64>) -> Self {
        let [key, value] = [key, value].map(|x| repeat_heads(x.cast(query.dtype()), 1, query.size(1)));
        let (query, scale) = scaled_query(query, scale);
        Self { query, key, value, scale }
    }

    pub(super) fn scores(&self) -> Expr<'b> {
        dense(self.query, self.key) * self.scale
    }

    pub(super) fn attend(&self, mask: Option<Expr<'b>>) -> Expr<'b> {
        let op = Attention { scale: self.scale, zero_masked_rows: mask.is_some() };
        self.query.apply_with(op, &Vec::from_iter([self.key, self.value].into_iter().chain(mask)))
    }
}

fn attention<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [query, key, value, _, past_key, past_value] = n.first();
    ensure!(past_key.is_absent() == past_value.is_absent(), "`past_key` and `past_value` must be given together");
    let is_packed = query.rank()? == 3;
    let by_head = |x: Expr<'b>, count: &str| {
        if is_packed {
            return Ok(split_heads(x, n.attr(count)?)?.transpose([0, 2, 1, 3]));
        }
        let (said, own) = (n.attr::<Option<i64>>(count)?, x.size(1).known_int());
        ensure!(said.zip(own).is_none_or(|(said, own)| said == own), "`{count}` does not fit {}", x.ty());
        with_rank(x, 4)
    };
    let after = |past: Expr<'b>, new| past.given().map_or(new, |past| Expr::concat(n.b, 2, &[past, new]));
    let key = after(past_key, by_head(key, "kv_num_heads")?);
    let value = after(past_value, by_head(value, "kv_num_heads")?);
    let heads = Heads::new(n, [by_head(query, "q_num_heads")?, key, value])?;
    let (mask, cap) = (mask(n, &heads)?, n.attr_or("softcap", 0.0)?);
    let shown_stage = n.attr_or("qk_matmul_output_mode", 0usize)?;
    ensure!(shown_stage <= 3, "`qk_matmul_output_mode` must be from 0 to 3, not {shown_stage}");

    let (mut y, shown) = if cap > 0.0 || n.wants_output(3) {
        let stages = score_stages(heads.scores(), cap, mask);
        (stages[3].matmul(heads.value), Some(stages[shown_stage].cast(query.dtype())))
    } else {
        (heads.attend(mask), None)
    };
    if is_packed {
        y = join_heads(y);
    }
    all([y.cast(query.dtype()), key, value].into_iter().chain(shown))
}

/// The scores as they are, then capped, then masked, then as weights.
pub(super) fn score_stages<'b>(scores: Expr<'b>, cap: f64, mask: Option<Expr<'b>>) -> [Expr<'b>; 4] {
    let capped = if cap > 0.0 { (scores / cap).tanh() * cap } else { scores };
    let masked = mask.map_or(capped, |mask| capped + mask);
    [scores, capped, masked, attention_weights(masked, mask.is_some())]
}

/// What is added to the scores: the node's mask, and minus infinity for each key that is out of a query's sight.
fn mask<'b>(n: &OnnxNode<'b>, heads: &Heads<'b>) -> Result<Option<Expr<'b>>> {
    let (zero, never) = (heads.query.like(0.0), heads.query.like(f64::NEG_INFINITY));
    let given = n.input(3).given().map(|mask| match mask.dtype() {
        DType::Bool => mask.select(zero, never),
        _ => mask.cast(zero.dtype()),
    });
    let given = match given {
        Some(mask) if n.opset >= 24 && mask.rank()? > 0 => {
            let missing = heads.key.size(2) - mask.size(-1);
            Some(pad_axis(mask, -1, [missing.like(0.0), missing.relu()], never)?)
        }
        given => given,
    };
    let visible = visible_keys(n, heads.query.size(2), heads.key.size(2))?;
    Ok(visible.map(|visible| visible.select(given.unwrap_or(zero), never)).or(given))
}

fn visible_keys<'b>(n: &OnnxNode<'b>, queries: Expr<'b>, keys: Expr<'b>) -> Result<Option<Expr<'b>>> {
    let (past, lengths) = (n.input(4).given(), n.input(6).given().map(|lengths| along(lengths, 0, 4)));
    ensure!(past.is_none() || lengths.is_none(), "`nonpad_kv_seqlen` cannot be given with `past_key`");
    let [left, right] = [n.attr_or("left_window_size", -1i64)?, n.attr_or("right_window_size", -1)?];
    ensure!(left >= -1 && right >= -1, "a window's size must be -1 or more, not {}", left.min(right));
    let right = if n.flag("is_causal")? { 0 } else { right };

    let earlier = past.map(|past| past.size(2)).or(lengths.map(|lengths| lengths - queries));
    let ahead = keys.count_up() - (queries.count_up().unsqueeze(&[1]) + earlier.unwrap_or(keys.like(0.0)));
    let conditions = [
        (left >= 0).then(|| n.b.ints(&[-left]).less_or_equal(ahead)),
        (right >= 0).then(|| ahead.less_or_equal(n.b.ints(&[right]))),
        lengths.map(|lengths| keys.count_up().less(lengths)),
    ];
    Ok(conditions.into_iter().flatten().reduce(Expr::and))
}

fn flex_attention<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [query, key, value] = n.first().map(|x| with_rank(x, 4));
    let heads = Heads::new(n, [query?, key?, value?])?;
    // The modifiers are written for this type.
    let precision = n.dtype_attr("softmax_precision")?.unwrap_or(heads.query.dtype());
    let modified = |x: Expr<'b>, name: &str| -> Result<Expr<'b>> {
        if !n.has(name) {
            return Ok(x);
        }
        // An `If` that is always taken is inlined, which calls the graph.
        let operands = [&[n.b.scalar(DType::Bool, 1.0), x.cast(precision)], &n.captures()[..]].concat();
        let regions = vec![n.region(name, &[operands[1].ty()])?; 2];
        let [y] = n.b.apply_all(If {}, &operands, regions)[..] else { bail!("`{name}` must give one result") };
        Ok(y.cast(x.dtype()))
    };
    let y = match n.has("score_mod") || n.has("prob_mod") {
        true => {
            let weights = attention_weights(modified(heads.scores(), "score_mod")?, true);
            modified(weights, "prob_mod")?.matmul(heads.value)
        }
        false => heads.attend(None),
    };
    one(y.cast(n.input(0).dtype()))
}

fn rotary_embedding<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [input, cos, sin, positions] = n.first();
    let (x, head_axis) = match input.rank()? {
        3 => (split_heads(input, n.attr("num_heads")?)?.widened(), 2),
        _ => (with_rank(input, 4)?.widened(), 1),
    };
    n.ignore(&["num_heads"]);
    let width = match n.attr_or("rotary_embedding_dim", 0usize)? {
        0 => x.size(3),
        width => n.b.ints(&[width as i64]),
    };
    let tables = [cos, sin].map(|table| positions.given().map_or(table, |positions| table.gather(0, positions)));
    one(rotate(x, head_axis, width, tables, n.flag("interleaved")?).reshape(&[input.shape()]).cast(input.dtype()))
}

/// Turns the first `width` elements of each head, in pairs, by each token's cosines and sines.
pub(super) fn rotate<'b>(
    x: Expr<'b>,
    head_axis: i64,
    width: Expr<'b>,
    tables: [Expr<'b>; 2],
    interleaved: bool,
) -> Expr<'b> {
    let b = x.builder();
    let [cos, sin] =
        tables.map(|by_token| by_token.widened().reshape(&[by_token.sizes(0, 2), width / 2.0]).unsqueeze(&[head_axis]));
    // The two of a pair are neighbours, or else lie half the width apart.
    let (two, half) = (b.ints(&[2]), width / 2.0);
    let (pair_axis, [outer, inner]) = if interleaved { (4, [half, two]) } else { (3, [two, half]) };
    let pairs = x.slice_between(3, b.ints(&[0]), width).reshape(&[x.sizes(0, 3), outer, inner]);
    let (real, imaginary) = (pairs.at(pair_axis, 0), pairs.at(pair_axis, 1));
    let mut y = stack([real * cos - imaginary * sin, real * sin + imaginary * cos], pair_axis);
    y = y.reshape(&[x.sizes(0, 3), width]);
    if width.equal(x.size(3)).known_int() != Some(1) {
        y = Expr::concat(b, 3, &[y, x.slice_between(3, width, x.size(3))]);
    }
    y
}
