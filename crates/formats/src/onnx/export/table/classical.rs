//! Strings, vocabularies and support vector classifiers.

use std::collections::BTreeMap;

use super::prelude::*;

pub(super) const LINES: Lines = &[
    ("CountNgrams", &[DType::I64, DType::String], count_ngrams),
    ("CouplePairs", ANY, couple_pairs),
    ("Lookup", ANY, lookup),
    ("RegexFullMatch", ANY, |n| n.namesake(&["pattern"]).since(20).done()),
    ("StringConcat", ANY, |n| n.namesake(&[]).since(20).done()),
    ("StringEqual", ANY, |n| n.twin("Equal").since(19).done()),
    ("StringNormalizer", ANY, |n| {
        let StringNormalizer { case, stop_words, is_case_sensitive } = n.op()?;
        let twin = n.namesake(&[]).with("case_change_action", case).with("is_case_sensitive", is_case_sensitive);
        twin.list("stopwords", stop_words).done()
    }),
    ("StringSplit", ANY, |n| {
        let StringSplit { delimiter, max_splits } = n.op()?;
        n.namesake(&[]).unless("delimiter", delimiter, String::new()).with("maxsplit", max_splits).since(20).done()
    }),
    ("TreeEnsemble", &[DType::F32, DType::F64], super::trees::ensemble),
];

/// `twin` with a constant list as the attribute `<prefix>_strings` or `<prefix>_int64s`, in the order of `picked`.
fn with_tokens<'b>(twin: Twin<'b>, prefix: &str, list: &Tensor, picked: &[usize]) -> Result<Twin<'b>> {
    if let Ok(all) = list.strings() {
        return Ok(twin.with(&format!("{prefix}_strings"), Vec::from_iter(picked.iter().map(|&at| all[at].to_owned()))));
    }
    let all = list.ints()?;
    Ok(twin.with(&format!("{prefix}_int64s"), Vec::from_iter(picked.iter().map(|&at| all[at]))))
}

/// Where each distinct key last occurs.
fn last_positions<K: Ord>(keys: Vec<K>) -> Vec<usize> {
    let mut positions = Vec::from_iter(keys.into_iter().zip(0..).collect::<BTreeMap<K, usize>>().into_values());
    positions.sort_unstable();
    positions
}

fn lookup<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let [x, keys] = n.first();
    if x.dtype().is_int() && x.dtype() != DType::I64 {
        return formula(n.reapply(&[x, keys].map(|own| own.cast(DType::I64))));
    }
    if let Some(keys) =
        keys.ty().as_constant().filter(|keys| !keys.is_empty() && matches!(keys.dtype(), DType::I64 | DType::String))
    {
        let positions = keys.strings().map(last_positions).or_else(|_| keys.ints().map(last_positions))?;
        let twin = with_tokens(Twin::new("ai.onnx.ml::LabelEncoder", &[x]), "keys", keys, &positions)?;
        return twin.with("values_int64s", positions).with("default_int64", -1i64).since(2).done();
    }
    let (x, keys, none) = (x.unsqueeze(&[-1]), keys.flat(), n.b.scalar(DType::I64, -1i128));
    let matches = match x.dtype() {
        DType::String => x.apply_with(StringEqual {}, &[keys]),
        dtype if dtype.is_float() => x.equal(keys).or(x.is_nan().and(keys.is_nan())),
        _ => x.equal(keys),
    };
    formula(matches.select(keys.size(0).count_up(), none).largest(&[-1]).squeeze(&[-1]).max(none))
}

fn count_ngrams<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let (op, [tokens, pool]) = (n.op::<CountNgrams>()?, n.first());
    let (rows, width) = (tokens.sizes(0, -1), n.b.ints(&[op.width as i64]));
    let Some(counted) = op.columns.iter().max().map(|last| last + 1) else {
        return formula(n.b.scalar(DType::F32, 0.0).expand(Expr::concat(n.b, 0, &[rows, width])));
    };
    if counted < op.width || tokens.ty().rank().is_some_and(|rank| rank > 2) {
        let pads = n.b.ints(&[0, 0, 0, (op.width - counted) as i64]);
        let counts = tokens
            .reshape(&[rows.product(), tokens.size(-1)])
            .apply_with(CountNgrams { width: counted, ..op }, &[pool]);
        return formula(counts.apply_with(Pad { mode: PadMode::Constant }, &[pads]).reshape(&[rows, width]));
    }
    let pool =
        pool.ty().as_constant().cloned().ok_or_else(|| error!(Unsupported: "its twin takes only constant n-grams"))?;
    // ONNX lists the 1-grams, then the 2-grams, and so on.
    let starts = op.lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length)));
    let mut ngrams: Vec<_> =
        op.lengths.iter().zip(starts).zip(&op.columns).map(|((&len, at), &column)| (len, at, column)).collect();
    ngrams.sort_unstable();
    ensure!(ngrams.iter().all(|(len, at, _)| at + len <= pool.len()), "`ngrams` is shorter than `lengths` says");
    let longest = ngrams[ngrams.len() - 1].0;
    let before = |length| ngrams.iter().map(|ngram| ngram.0).filter(|&own| own < length).sum::<usize>();
    let picked = Vec::from_iter(ngrams.iter().flat_map(|&(len, at, _)| at..at + len));
    with_tokens(Twin::new("TfIdfVectorizer", &[tokens]), "pool", &pool, &picked)?
        .with("mode", "TF".to_owned())
        .with("min_gram_length", ngrams[0].0)
        .with("max_gram_length", longest)
        .with("max_skip_count", op.max_skip)
        .with("ngram_counts", Vec::from_iter((1..=longest).map(before)))
        .with("ngram_indexes", Vec::from_iter(ngrams.iter().map(|ngram| ngram.2)))
        .done()
}

/// The same descent as the reference's, for all rows at once. A row that has settled takes steps of zero.
fn couple_pairs<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let (b, k, wins) = (n.b, n.op::<CouplePairs>()?.classes as i64, n.input(0).cast(DType::F64));
    let pair = |i: i64, j: i64| (i * (2 * k - i - 1) / 2 + j - i - 1).max(0);
    let table = |entry: &dyn Fn(i64, i64) -> i64| {
        b.ints(&Vec::from_iter((0..k * k).map(|at| entry(at / k, at % k)))).reshape(&[b.ints(&[k, k])])
    };
    let [above, diagonal] =
        [table(&|i, j| (i < j).into()), table(&|i, j| (i == j).into())].map(|mask| mask.cast(DType::Bool));
    let paired = wins.gather(1, table(&|i, j| if i == j { 0 } else { pair(i.min(j), i.max(j)) }));
    let loses = diagonal.select(wins.like(0.0), above.select(1.0 - paired, paired));
    let q = diagonal.select((loses * loses).sum(&[2]), -loses * loses.transpose([0, 2, 1]));
    let start = wins.like(1.0 / k as f64).expand(Expr::concat(b, 0, &[wins.size(0), b.ints(&[k, 1])]));
    let inputs = [Type::fixed(DType::I64, &[]), Type::fixed(DType::Bool, &[]), start.ty().without_value(), q.ty()];
    let body = b.region(inputs.map(Some), |inputs| {
        let (b, mut p, q) = (inputs[0].builder(), inputs[2], inputs[3]);
        let mut slopes = q.matmul(p);
        let has_settled = (slopes - (slopes * p).sum(&[1])).abs().largest(&[1]).less(p.like(0.005 / k as f64));
        for i in 0..k {
            let (own, column) = (|x: Expr<'_>| b.expr(x.value()).slice(1, i, i + 1), q.slice(2, i, i + 1));
            let step = has_settled.select(p.like(0.0), ((slopes * p).sum(&[1]) - own(slopes)) / own(column));
            let unit = b.ints(&Vec::from_iter((0..k).map(|j| i64::from(i == j)))).cast(p.dtype()).unsqueeze(&[1]);
            (p, slopes) = ((p + unit * step) / (step + 1.0), (slopes + column * step) / (step + 1.0));
        }
        Ok([(!has_settled).apply(ReduceMax { keep_dims: false }), p].into_iter().collect())
    })?;
    let operands = [b.scalar(DType::I64, 100i128), b.scalar(DType::Bool, 1i128), start, q];
    let p = b.apply_all(Loop { carried: 1 }, &operands, vec![body]).first().copied().unwrap_or(start);
    formula(p.squeeze(&[2]).cast(n.input(0).dtype()))
}
