//! Tree ensembles. ONNX's newer operator has sets and `f64` results, and its older one has leaves with several votes.

use std::collections::BTreeMap;

use super::prelude::*;
use crate::onnx::translate::TREE_MODES;

/// The tables of a [`TreeEnsemble`].
struct Forest {
    roots: Vec<i64>,
    branches: Vec<Branch>,
    /// The column and the weight of each vote of each leaf.
    leaves: Vec<Vec<[f64; 2]>>,
}

struct Branch {
    column: i64,
    /// The position in [`TREE_MODES`].
    mode: usize,
    passes_missing: bool,
    /// Where failing and passing lead.
    links: [i64; 2],
    threshold: f64,
    set: Option<Vec<f64>>,
}

impl Forest {
    fn read(op: &TreeEnsemble) -> Option<Self> {
        let [thresholds, sets, votes] = [&op.thresholds, &op.sets, &op.votes].map(|x| x.numbers::<f64>().ok());
        let (thresholds, sets, votes) = (thresholds?, sets?, votes?);
        let branch = |(&[column, passing, failed, passed], threshold): (&[i64; 4], f64)| {
            let passing = passing as i32;
            let mode =
                TREE_MODES.iter().position(|&(_, own)| passing == own || passing == own | TreeEnsemble::MISSING)?;
            let members = sets.iter().copied().skip(threshold as usize).take_while(|member| !member.is_nan());
            let set = (passing & TreeEnsemble::MEMBER != 0).then(|| members.collect());
            let passes_missing = passing & TreeEnsemble::MISSING != 0;
            Some(Branch { column, mode, passes_missing, links: [failed, passed], threshold, set })
        };
        let leaf = |ends: &[i64]| Some(votes.as_chunks().0.get(ends[0] as usize..ends[1] as usize)?.to_vec());
        let forest = Self {
            roots: op.roots.ints().ok()?,
            branches: op
                .branches
                .ints()
                .ok()?
                .as_chunks()
                .0
                .iter()
                .zip(thresholds)
                .map(branch)
                .collect::<Option<_>>()?,
            leaves: op.leaves.ints().ok()?.windows(2).map(leaf).collect::<Option<_>>()?,
        };
        let valid = -(forest.leaves.len() as i64)..forest.branches.len() as i64;
        let mut links = forest.roots.iter().chain(forest.branches.iter().flat_map(|branch| &branch.links));
        links.all(|link| valid.contains(link)).then_some(forest)
    }

    /// The newer operator, whose tables are nearly ours.
    fn by_position<'b>(mut self, x: Expr<'b>, combine: Combine) -> Result<Twin<'b>> {
        for root in self.roots.iter_mut().filter(|root| **root < 0) {
            let links = [std::mem::replace(root, self.branches.len() as i64); 2];
            self.branches.push(Branch { column: 0, mode: 0, passes_missing: false, links, threshold: 0.0, set: None });
        }
        let reals = |dtype, list: Vec<f64>| Tensor::from_numbers(dtype, &[list.len()], &list);
        let each = |field: &dyn Fn(&Branch) -> i64| Vec::from_iter(self.branches.iter().map(field));
        let sets = self.branches.iter().filter_map(|branch| branch.set.as_ref());
        let members: Vec<f64> = sets.flat_map(|set| set.iter().copied().chain([f64::NAN])).collect();
        let mut twin = Twin::new("ai.onnx.ml::TreeEnsemble", &[x]).since(5);
        for (side, name) in ["false", "true"].into_iter().enumerate() {
            twin = twin
                .with(&format!("nodes_{name}nodeids"), each(&|branch| branch.links[side].max(!branch.links[side])))
                .with(&format!("nodes_{name}leafs"), each(&|branch| (branch.links[side] < 0).into()));
        }
        let combines = [Combine::Average, Combine::Sum, Combine::Min, Combine::Max];
        Ok(twin
            .with("aggregate_function", combines.iter().position(|&own| own == combine))
            .with("tree_roots", self.roots.clone())
            .with("nodes_featureids", each(&|branch| branch.column))
            .with("nodes_missing_value_tracks_true", each(&|branch| branch.passes_missing.into()))
            .with("nodes_modes", reals(DType::U8, self.branches.iter().map(|branch| branch.mode as f64).collect())?)
            .with("nodes_splits", reals(x.dtype(), self.branches.iter().map(|branch| branch.threshold).collect())?)
            .with("membership_values", (!members.is_empty()).then(|| reals(x.dtype(), members)).transpose()?)
            .with("leaf_targetids", Vec::from_iter(self.leaves.iter().map(|votes| votes[0][0] as i64)))
            .with("leaf_weights", reals(x.dtype(), self.leaves.iter().map(|votes| votes[0][1]).collect())?))
    }

    /// The older operator, in which each tree numbers its own nodes.
    fn by_id<'b>(&self, x: Expr<'b>, combine: Combine) -> Result<Twin<'b>> {
        let (mut ints, mut modes) = (BTreeMap::<&str, Vec<i64>>::new(), Vec::new());
        let (mut thresholds, mut weights) = (Vec::new(), Vec::new());
        let mut push =
            |row: &[(&'static str, i64)]| row.iter().for_each(|&(name, x)| ints.entry(name).or_default().push(x));
        for (tree, &root) in (0..).zip(&self.roots) {
            let (mut order, mut ids, mut id) = (vec![root], BTreeMap::from([(root, 0)]), 0);
            while let Some(&link) = order.get(id as usize) {
                let branch = self.branches.get(link as usize);
                let [failed, passed] = branch.map_or([0, 0], |branch| {
                    branch.links.map(|link| {
                        *ids.entry(link).or_insert_with(|| {
                            order.push(link);
                            order.len() as i64 - 1
                        })
                    })
                });
                push(&[
                    ("nodes_treeids", tree),
                    ("nodes_nodeids", id),
                    ("nodes_falsenodeids", failed),
                    ("nodes_truenodeids", passed),
                ]);
                push(&[("nodes_featureids", branch.map_or(0, |branch| branch.column))]);
                push(&[("nodes_missing_value_tracks_true", branch.is_some_and(|branch| branch.passes_missing).into())]);
                modes.push(branch.map_or("LEAF", |branch| TREE_MODES[branch.mode].0).to_owned());
                thresholds.push(branch.map_or(0.0, |branch| branch.threshold));
                for &[column, weight] in self.leaves.get(!link as usize).into_iter().flatten() {
                    push(&[("target_treeids", tree), ("target_nodeids", id), ("target_ids", column as i64)]);
                    weights.push(weight);
                }
                id += 1;
            }
        }
        let twin = Twin::new("ai.onnx.ml::TreeEnsembleRegressor", &[x]).since(3);
        let twin = ints.into_iter().fold(twin, |twin, (name, list)| twin.with(name, list));
        let twin = twin.with("nodes_modes", modes).with("aggregate_function", combine);
        if x.dtype() == DType::F32 {
            return Ok(twin.with("nodes_values", thresholds).list("target_weights", weights));
        }
        Ok(twin
            .with("nodes_values_as_tensor", Tensor::new(&[thresholds.len()], &thresholds)?)
            .with("target_weights_as_tensor", Tensor::new(&[weights.len()], &weights)?)
            .finish(Type::new(DType::F32, [Dim::Unknown, Dim::Unknown]), |y| y.cast(DType::F64)))
    }
}

pub(super) fn ensemble<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let (op, x) = (n.op::<TreeEnsemble>()?, n.input(0));
    let forest = Forest::read(&op).ok_or_else(|| error!(Unsupported: "a link leads nowhere, or a test has no twin"))?;
    if x.dtype() == DType::F32 && forest.branches.iter().any(|own| f64::from(own.threshold as f32) != own.threshold) {
        return formula(n.reapply(&[x.cast(DType::F64)]).cast(DType::F32));
    }
    let has_sets = forest.branches.iter().any(|branch| branch.set.is_some());
    let has_single_votes = forest.leaves.iter().all(|votes| votes.len() == 1);
    let twin = match (has_single_votes, has_sets) {
        (true, _) if has_sets || x.dtype() == DType::F64 => forest.by_position(x, op.combine)?,
        (_, false) => forest.by_id(x, op.combine)?,
        (_, true) => bail!(Unsupported: "no twin has both sets and leaves with several votes"),
    };
    twin.with("n_targets", op.width).done()
}
