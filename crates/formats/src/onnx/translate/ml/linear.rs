//! Linear models and support vector machines, as matrix products.

use super::super::prelude::*;
use super::scores::{Transform, best_label, classified, label_above};
use super::{floats, list, literal, numbers, samples};

pub(in super::super) const TABLE: Table = &[
    ("ai.onnx.ml::LinearClassifier", classify),
    ("ai.onnx.ml::LinearRegressor", regress),
    ("ai.onnx.ml::SVMClassifier", classify_by_support),
    ("ai.onnx.ml::SVMRegressor", regress_by_support),
];

const LABELS: &[&str] = &["classlabels_strings", "classlabels_ints"];

/// An attribute that lists the rows of a matrix.
fn matrix<'b>(n: &OnnxNode<'b>, name: &str, dtype: DType, rows: usize) -> Result<Expr<'b>> {
    let values = numbers(n, &[name])?;
    ensure!(
        rows > 0 && values.len().is_multiple_of(rows),
        "the {} values of `{name}` do not make {rows} rows",
        values.len()
    );
    literal(n, dtype, &[rows, values.len() / rows], &values)
}

/// `scores` plus an attribute, which has one value or one for each column.
fn offset<'b>(n: &OnnxNode<'b>, scores: Expr<'b>, name: &str) -> Result<Expr<'b>> {
    let values = numbers(n, &[name])?;
    Ok(if values.is_empty() { scores } else { scores + literal(n, scores.dtype(), &[values.len()], &values)? })
}

fn linear_scores<'b>(n: &OnnxNode<'b>, count: usize) -> Result<Expr<'b>> {
    let x = samples(floats(n));
    offset(n, dense(x, matrix(n, "coefficients", x.dtype(), count)?), "intercepts")
}

fn len(list: Expr) -> usize {
    list.ty().count().size().unwrap_or(0)
}

fn classify<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    // This says only how the model was trained.
    n.ignore(&["multi_class"]);
    let (labels, transform) = (list(n, LABELS)?, Transform::of(n)?);
    let count = Some(numbers(n, &["intercepts"])?.len()).filter(|&count| count > 0).unwrap_or(len(labels));
    let scores = linear_scores(n, count)?;
    match (count, len(labels)) {
        (1, 2) => classified(label_above(labels, scores, 0.0), transform.apply_to_second(scores, true)),
        (_, classes) if classes == count => classified(best_label(labels, scores), transform.apply(scores)),
        (_, classes) => bail!("has {count} scores for {classes} classes"),
    }
}

fn regress<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let targets = n.attr_or("targets", 1)?;
    one(Transform::of(n)?.apply_to_targets(linear_scores(n, targets)?, targets).cast(DType::F32))
}

/// The kernel of each sample with each of `count` vectors, in `f64` since distances are found by cancellation.
fn kernel<'b>(n: &OnnxNode<'b>, name: &str, count: usize) -> Result<Expr<'b>> {
    let (x, vectors) = (samples(n.input(0).cast(DType::F64)), matrix(n, name, DType::F64, count)?);
    let (kind, product) = (n.attr_or("kernel_type", "LINEAR".to_owned())?, dense(x, vectors));
    let [gamma, constant, degree] = numbers(n, &["kernel_params"])?.try_into().unwrap_or_default();
    Ok(match kind.as_str() {
        // A machine with no support vectors is linear, whatever it says.
        _ if name == "coefficients" => product,
        "LINEAR" => product,
        "POLY" => (product * gamma + constant).pow(x.like(degree)),
        "SIGMOID" => (product * gamma + constant).tanh(),
        "RBF" => ((product * 2.0 - (x * x).sum(&[1]) - (vectors * vectors).sum(&[1]).squeeze(&[1])) * gamma).exp(),
        other => bail!("there is no kernel {other:?}"),
    })
}

fn regress_by_support<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let scores = match n.attr_or("n_supports", 0)? {
        0 => kernel(n, "coefficients", 1)?,
        count => dense(kernel(n, "support_vectors", count)?, matrix(n, "coefficients", DType::F64, 1)?),
    };
    n.ignore(&["support_vectors"]);
    let scores = offset(n, scores, "rho")?;
    let scores = match n.attr_or("one_class", false)? {
        true => scores.like(0.0).less(scores).select(scores.like(1.0), scores.like(-1.0)),
        false => scores,
    };
    one(Transform::of(n)?.apply_to_targets(scores, 1).cast(DType::F32))
}

/// Each pair of classes has a machine, whose score is a vote for the first if it is positive.
fn classify_by_support<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (labels, transform, counts) =
        (list(n, LABELS)?, Transform::of(n)?, n.attr_or("vectors_per_class", Vec::<usize>::new())?);
    let (classes, vectors) = (len(labels), counts.iter().fold(0, |sum: usize, &count| sum.saturating_add(count)));
    let (slopes, biases) = (numbers(n, &["prob_a"])?, numbers(n, &["prob_b"])?);
    if vectors == 0 {
        let scores = offset(n, kernel(n, "coefficients", classes)?, "rho")?;
        return classified(best_label(labels, scores), transform.apply(scores));
    }
    let has_rho = numbers(n, &["rho"])?.len() == classes * (classes - 1) / 2;
    ensure!(
        classes > 1 && counts.len() == classes && has_rho,
        "`vectors_per_class` and `rho` do not fit {classes} classes"
    );
    let (kernel, coefficients) =
        (kernel(n, "support_vectors", vectors)?, matrix(n, "coefficients", DType::F64, classes - 1)?);
    ensure!(len(coefficients) == (classes - 1) * vectors, "`coefficients` does not fit {vectors} support vectors");

    // A class's vectors have a coefficient against each of the other classes.
    let mut end = 0;
    let against_others = counts.iter().map(|&count| {
        end += count as i64;
        dense(kernel.slice(1, end - count as i64, end), coefficients.slice(1, end - count as i64, end))
    });
    let halves = Expr::concat(n.b, 1, &against_others.collect::<Exprs>());
    let others = classes as i64 - 1;
    let pairs = (0..others).flat_map(|i| (i + 1..=others).map(move |j| (i * others + j - 1, j * others + i)));
    let (firsts, seconds): (Vec<i64>, Vec<i64>) = pairs.unzip();
    let scores = offset(n, halves.gather(1, n.b.ints(&firsts)) + halves.gather(1, n.b.ints(&seconds)), "rho")?;

    let wins = scores.like(0.0).less(scores).cast(DType::F32);
    let places =
        n.b.ints(&Vec::from_iter(0..others * (others + 1)))
            .apply_with(Lookup {}, &[n.b.ints(&[firsts, seconds].concat())]);
    let by_class =
        Expr::concat(n.b, 1, &[wins, 1.0 - wins]).gather(1, places.reshape(&[n.b.ints(&[others + 1, others])]));
    let label = best_label(labels, by_class.sum(&[2]).squeeze(&[2]));
    if slopes.is_empty() {
        let two = || transform.apply_to_second(scores, transform != Transform::None);
        return classified(label, if classes == 2 { two() } else { transform.apply(scores) });
    }
    let (slopes, biases) =
        (literal(n, DType::F64, &[slopes.len()], &slopes)?, literal(n, DType::F64, &[biases.len()], &biases)?);
    let chances = (-(scores * slopes + biases)).sigmoid().max(scores.like(1e-7)).min(scores.like(1.0 - 1e-7));
    classified(label, transform.apply(chances.apply(CouplePairs { classes })))
}
