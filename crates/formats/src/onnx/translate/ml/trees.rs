//! The three ways of writing an ensemble of trees, which all become the tables of [`TreeEnsemble`].

use rustc_hash::{FxHashMap, FxHashSet};

use super::super::prelude::*;
use super::scores::{Transform, best_label, classified, label_above};
use super::{floats, list, literal, numbers, samples};

pub(in super::super) const TABLE: Table = &[
    ("ai.onnx.ml::TreeEnsemble", ensemble),
    ("ai.onnx.ml::TreeEnsembleClassifier", classify),
    ("ai.onnx.ml::TreeEnsembleRegressor", regress),
];

/// Each kind of branch with the outcomes that pass it, in the order in which `TreeEnsemble` numbers them.
pub(in crate::onnx) const MODES: [(&str, i32); 7] = [
    ("BRANCH_LEQ", TreeEnsemble::LESS + TreeEnsemble::EQUAL),
    ("BRANCH_LT", TreeEnsemble::LESS),
    ("BRANCH_GTE", TreeEnsemble::GREATER + TreeEnsemble::EQUAL),
    ("BRANCH_GT", TreeEnsemble::GREATER),
    ("BRANCH_EQ", TreeEnsemble::EQUAL),
    ("BRANCH_NEQ", TreeEnsemble::LESS + TreeEnsemble::GREATER + TreeEnsemble::MISSING),
    ("BRANCH_MEMBER", TreeEnsemble::MEMBER),
];

/// The attributes of [`TreeEnsemble`], as they are gathered.
#[derive(Default)]
struct Tables {
    roots: Vec<i32>,
    branches: Vec<[i32; 4]>,
    thresholds: Vec<f64>,
    sets: Vec<f64>,
    leaves: Vec<Vec<[f64; 2]>>,
}

impl Tables {
    fn add_branch(
        &mut self,
        column: i64,
        passing: i32,
        passes_missing: bool,
        links: [i32; 2],
        threshold: f64,
    ) -> Result<()> {
        let passing = passing | if passes_missing { TreeEnsemble::MISSING } else { 0 };
        self.branches.push([index(column)?, passing, links[0], links[1]]);
        self.thresholds.push(threshold);
        Ok(())
    }

    fn scores<'b>(self, x: Expr<'b>, width: usize, combine: Combine) -> Result<Expr<'b>> {
        let ends = self.leaves.iter().scan(0, |end, votes| {
            *end += votes.len() as i32;
            Some(*end)
        });
        let (leaves, votes): (Vec<i32>, _) = (std::iter::once(0).chain(ends).collect(), self.leaves.concat());
        ensure!(
            votes.iter().all(|vote| (0.0..width as f64).contains(&vote[0])),
            "a leaf votes for none of the {width} targets"
        );
        Ok(samples(x).apply(TreeEnsemble {
            roots: Tensor::new(&[self.roots.len()], &self.roots)?,
            branches: Tensor::new(&[self.branches.len(), 4], self.branches.as_flattened())?,
            thresholds: Tensor::new(&[self.thresholds.len()], &self.thresholds)?,
            sets: Tensor::new(&[self.sets.len()], &self.sets)?,
            leaves: Tensor::new(&[leaves.len()], &leaves)?,
            votes: Tensor::new(&[votes.len(), 2], votes.as_flattened())?,
            width,
            combine,
        }))
    }
}

fn index(value: i64) -> Result<i32> {
    i32::try_from(value).ok().filter(|&index| index >= 0).ok_or_else(|| error!("{value} is no index"))
}

fn of_len<T>(values: Vec<T>, name: &str, len: usize) -> Result<Vec<T>> {
    ensure!(values.len() == len, "`{name}` must have {len} entries, not {}", values.len());
    Ok(values)
}

fn ints(n: &OnnxNode, name: &str, len: usize) -> Result<Vec<i64>> {
    of_len(n.attr_or(name, Vec::new())?, name, len)
}

/// An attribute that may also be given as a tensor, for the sake of `f64`.
fn reals(n: &OnnxNode, name: &str) -> Result<Vec<f64>> {
    numbers(n, &[name, &format!("{name}_as_tensor")])
}

fn passes_missing(n: &OnnxNode, len: usize) -> Result<Vec<i64>> {
    // These are hints for speed.
    n.ignore(&["nodes_hitrates", "nodes_hitrates_as_tensor"]);
    let flags: Vec<i64> = n.attr_or("nodes_missing_value_tracks_true", Vec::new())?;
    if flags.is_empty() { Ok(vec![0; len]) } else { of_len(flags, "nodes_missing_value_tracks_true", len) }
}

/// The form of opset 5, in which branches and leaves are numbered by their positions.
fn ensemble<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (modes, weights) = (n.attr::<Tensor>("nodes_modes")?.ints()?, numbers(n, &["leaf_weights"])?);
    let (len, targets) = (modes.len(), ints(n, "leaf_targetids", weights.len())?);
    let (columns, missing) = (ints(n, "nodes_featureids", len)?, passes_missing(n, len)?);
    let splits = of_len(numbers(n, &["nodes_splits"])?, "nodes_splits", len)?;
    let links = |ids, is_leaf| {
        let link = |(id, is_leaf)| index(id).map(|id| if is_leaf == 0 { id } else { !id });
        ints(n, ids, len)?.into_iter().zip(ints(n, is_leaf, len)?).map(link).collect::<Result<Vec<_>>>()
    };
    let (failed, passed) =
        (links("nodes_falsenodeids", "nodes_falseleafs")?, links("nodes_truenodeids", "nodes_trueleafs")?);
    let mut tables = Tables {
        roots: n.attr::<Vec<i64>>("tree_roots")?.into_iter().map(index).collect::<Result<_>>()?,
        sets: numbers(n, &["membership_values"])?,
        leaves: targets.into_iter().zip(weights).map(|(target, weight)| vec![[target as f64, weight]]).collect(),
        ..Tables::default()
    };
    let ends = tables.sets.iter().zip(1..).filter(|(member, _)| member.is_nan()).map(|(_, next)| f64::from(next));
    let mut set_starts = std::iter::once(0.0).chain(ends.collect::<Vec<_>>());
    for i in 0..len {
        let (_, passing) = *MODES.get(modes[i] as usize).ok_or_else(|| error!("there is no mode {}", modes[i]))?;
        let threshold = if passing == TreeEnsemble::MEMBER { set_starts.next() } else { Some(splits[i]) };
        let threshold = threshold.ok_or_else(|| error!("`membership_values` has too few sets"))?;
        tables.add_branch(columns[i], passing, missing[i] != 0, [failed[i], passed[i]], threshold)?;
    }
    let combine =
        [Combine::Average, Combine::Sum, Combine::Min, Combine::Max].get(n.attr_or("aggregate_function", 1usize)?);
    let transform = Transform::ALL.get(n.attr_or("post_transform", 0usize)?);
    let (&combine, transform) =
        combine.zip(transform).ok_or_else(|| error!("no such `aggregate_function` or `post_transform`"))?;
    let width = n.attr("n_targets")?;
    one(transform.apply_to_targets(tables.scores(n.input(0), width, combine)?, width))
}

/// The older form, in which a node is known by its tree and an id. `prefix` begins the names of the votes' attributes.
fn tables_by_id(n: &OnnxNode, prefix: &str) -> Result<Tables> {
    let modes: Vec<String> = n.attr_or("nodes_modes", Vec::new())?;
    let len = modes.len();
    let (trees, ids, columns) =
        (ints(n, "nodes_treeids", len)?, ints(n, "nodes_nodeids", len)?, ints(n, "nodes_featureids", len)?);
    let (failed, passed) = (ints(n, "nodes_falsenodeids", len)?, ints(n, "nodes_truenodeids", len)?);
    let (values, missing) = (of_len(reals(n, "nodes_values")?, "nodes_values", len)?, passes_missing(n, len)?);

    let (mut tables, mut links, mut rooted) = (Tables::default(), FxHashMap::default(), FxHashSet::default());
    for i in 0..len {
        let leaves = tables.leaves.len() as i32;
        let link = if modes[i] == "LEAF" { !leaves } else { i as i32 - leaves };
        tables.leaves.extend((link < 0).then(Vec::new));
        tables.roots.extend(rooted.insert(trees[i]).then_some(link));
        ensure!(links.insert((trees[i], ids[i]), link).is_none(), "tree {} has node {} twice", trees[i], ids[i]);
    }
    let link =
        |tree: i64, id: i64| links.get(&(tree, id)).copied().ok_or_else(|| error!("tree {tree} has no node {id}"));
    for i in (0..len).filter(|&i| modes[i] != "LEAF") {
        let mode = MODES.iter().find(|(name, passing)| *name == modes[i] && *passing != TreeEnsemble::MEMBER);
        let (_, passing) = mode.ok_or_else(|| error!("there is no mode {:?}", modes[i]))?;
        let links = [link(trees[i], failed[i])?, link(trees[i], passed[i])?];
        tables.add_branch(columns[i], *passing, missing[i] != 0, links, values[i])?;
    }

    let weights = reals(n, &format!("{prefix}_weights"))?;
    let votes = |name| ints(n, &format!("{prefix}_{name}"), weights.len());
    let (trees, ids, targets) = (votes("treeids")?, votes("nodeids")?, votes("ids")?);
    for (i, &weight) in weights.iter().enumerate() {
        // Old converters give weights to branches too, and those never count.
        if let leaf @ ..0 = link(trees[i], ids[i])? {
            tables.leaves[!leaf as usize].push([targets[i] as f64, weight]);
        }
    }
    Ok(tables)
}

fn with_base<'b>(n: &OnnxNode<'b>, scores: Expr<'b>, base: &[f64]) -> Result<Expr<'b>> {
    Ok(if base.is_empty() { scores } else { scores + literal(n, scores.dtype(), &[base.len()], base)? })
}

fn regress<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (width, combine) = (n.attr("n_targets")?, n.attr_or("aggregate_function", Combine::Sum)?);
    let scores =
        with_base(n, tables_by_id(n, "target")?.scores(floats(n), width, combine)?, &reals(n, "base_values")?)?;
    one(Transform::of(n)?.apply_to_targets(scores, width).cast(DType::F32))
}

fn classify<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (labels, transform) = (list(n, &["classlabels_strings", "classlabels_int64s"])?, Transform::of(n)?);
    let (mut tables, base) = (tables_by_id(n, "class")?, reals(n, "base_values")?);
    let (classes, votes) = (labels.ty().count().size().unwrap_or(0), tables.leaves.concat());
    if classes != 2 || votes.iter().any(|vote| vote[0] != votes[0][0]) {
        let scores = with_base(n, tables.scores(floats(n), classes, Combine::Sum)?, &base)?;
        return classified(best_label(labels, scores), transform.apply(scores));
    }
    // If only one of two classes gets votes, they are the second's, whichever they name.
    tables.leaves.iter_mut().flatten().for_each(|vote| vote[0] = 0.0);
    let score = with_base(n, tables.scores(floats(n), 1, Combine::Sum)?, &base[..base.len().min(1)])?;
    let is_probability = votes.iter().all(|vote| vote[1] >= 0.0);
    classified(
        label_above(labels, score, if is_probability { 0.5 } else { 0.0 }),
        transform.apply_to_second(score, is_probability),
    )
}
