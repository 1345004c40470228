//! Ensembles of decision trees. The attributes are the very tables that a run walks, so nothing is built for it.

use std::borrow::Cow;

use super::prelude::*;

family!(primitive: [TreeEnsemble]);

op! {
    /// Takes each row of `x` down each tree, and combines the votes of the leaves that it reaches.
    ///
    /// A link is the index of a branch, or the bitwise complement of the index of a leaf.
    TreeEnsemble(x) -> (scores) {
        /// `i32[trees]`: a link to the top of each tree.
        roots: Tensor,
        /// `i32[branches, 4]`: the column that is tested, the outcomes that pass, and the links for failing and passing.
        branches: Tensor,
        /// `f64[branches]`: what the column is compared with or, in a test of membership, where its set begins.
        thresholds: Tensor,
        /// `f64[]`: the sets, each ended by a NaN.
        sets: Tensor,
        /// `i32[leaves + 1]`: where each leaf's votes begin.
        leaves: Tensor,
        /// `f64[votes, 2]`: the column of the result that a vote is for, and its weight.
        votes: Tensor,
        /// How many columns the result has. One that gets no vote is zero.
        width: usize,
        /// How the votes for one column are combined.
        combine: Combine = Combine::Sum,
    }
}

crate::choice! {
    /// How votes are combined.
    Combine {
        /// They are added.
        Sum = "SUM",
        /// They are added, and divided by the number of trees.
        Average = "AVERAGE",
        /// The least counts.
        Min = "MIN",
        /// The greatest counts.
        Max = "MAX",
    }
}

impl TreeEnsemble {
    /// The outcome that the value is below the threshold. A branch holds the sum of the outcomes that pass.
    pub const LESS: i32 = 1;
    /// The outcome that it is equal to the threshold.
    pub const EQUAL: i32 = 2;
    /// The outcome that it is above the threshold.
    pub const GREATER: i32 = 4;
    /// The outcome that it is a NaN.
    pub const MISSING: i32 = 8;
    /// The outcome that it is in the set.
    pub const MEMBER: i32 = 16;
}

/// Paths are followed this many at a time, so that the loads of one overlap those of the others.
const LANES: usize = 8;

/// A tree stays in the cache while this many rows go down it.
const BLOCK_ROWS: usize = 128;

/// The tables, in place. A method gives `None` if they point outside themselves or the row, or go round in a circle.
struct Forest<'a> {
    roots: &'a [i32],
    branches: &'a [[i32; 4]],
    thresholds: &'a [f64],
    sets: &'a [f64],
    leaves: &'a [i32],
    votes: &'a [[f64; 2]],
}

impl Forest<'_> {
    #[inline]
    fn next(&self, branch: usize, row: &[f64]) -> Option<i32> {
        let [column, passing, failed, passed] = *self.branches.get(branch)?;
        let (value, threshold) = (*row.get(column as usize)?, *self.thresholds.get(branch)?);
        let mut outcome = TreeEnsemble::LESS * i32::from(value < threshold)
            + TreeEnsemble::EQUAL * i32::from(value == threshold)
            + TreeEnsemble::GREATER * i32::from(value > threshold)
            + TreeEnsemble::MISSING * i32::from(value.is_nan());
        if passing & TreeEnsemble::MEMBER != 0 {
            let mut set = self.sets.get(threshold as usize..)?.iter().take_while(|member| !member.is_nan());
            outcome += TreeEnsemble::MEMBER * i32::from(set.any(|&member| member == value));
        }
        Some(std::hint::select_unpredictable(outcome & passing != 0, passed, failed))
    }

    /// Moves each link down to a leaf, for the row beside it.
    fn descend(&self, links: &mut [i32; LANES], rows: &[&[f64]; LANES]) -> Option<()> {
        for _ in 0..=self.branches.len() {
            if links.iter().fold(-1, |signs, link| signs & link) < 0 {
                return Some(());
            }
            for (link, row) in links.iter_mut().zip(rows) {
                // A path that has ended repeats the first branch in vain, which costs less than a wrong guess.
                *link = std::hint::select_unpredictable(*link < 0, *link, self.next((*link).max(0) as usize, row)?);
            }
        }
        None
    }

    /// Combines the votes for a block of rows into `scores`.
    fn vote(&self, rows: &[&[f64]], scores: &mut [f64], combine: impl Fn(f64, f64) -> f64) -> Option<()> {
        let width = scores.len() / rows.len();
        let mut paths = self.roots.iter().flat_map(|&root| (0..rows.len()).map(move |row| (root, row))).peekable();
        while paths.peek().is_some() {
            let (mut links, mut lanes, mut count) = ([-1; LANES], [0; LANES], 0);
            for (root, row) in paths.by_ref().take(LANES) {
                (links[count], lanes[count], count) = (root, row, count + 1);
            }
            self.descend(&mut links, &lanes.map(|row| rows[row]))?;
            for (&link, row) in links[..count].iter().zip(lanes) {
                let &[first, end] = self.leaves.get(!link as usize..)?.first_chunk()?;
                for &[column, weight] in self.votes.get(first as usize..end as usize)? {
                    let score = scores[row * width..][..width].get_mut(column as usize)?;
                    *score = combine(*score, weight);
                }
            }
        }
        Some(())
    }
}

impl Primitive for TreeEnsemble {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require(0, DType::is_float, "floats")?;
        let x = cx.input(0);
        let rows = match x.dims.as_deref() {
            Some([rows, _]) => rows.clone(),
            None => Dim::Unknown,
            Some(_) => bail!("needs a matrix, got {x}"),
        };
        one(x.with_dims([rows, self.width.into()]))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let [roots, branches, leaves]: [Cow<[i32]>; 3] =
            [self.roots.values()?, self.branches.values()?, self.leaves.values()?];
        let [thresholds, sets, votes]: [Cow<[f64]>; 3] =
            [self.thresholds.values()?, self.sets.values()?, self.votes.values()?];
        let (branches, votes) = (branches.as_chunks().0, votes.as_chunks().0);
        let forest = Forest { roots: &roots, branches, thresholds: &thresholds, sets: &sets, leaves: &leaves, votes };

        let (x, count, columns) = (cx.input(0).numbers::<f64>()?, cx.input(0).shape()[0], cx.input(0).shape()[1]);
        let (mut scores, is_extreme) =
            (f64::zeros(count * self.width)?, matches!(self.combine, Combine::Min | Combine::Max));
        if is_extreme {
            // `min` and `max` pass over a NaN.
            scores.fill(f64::NAN);
        }
        for (scores, first) in scores.chunks_mut(BLOCK_ROWS * self.width.max(1)).zip((0..).step_by(BLOCK_ROWS)) {
            let rows: Vec<&[f64]> =
                (first..count.min(first + BLOCK_ROWS)).map(|row| &x[row * columns..][..columns]).collect();
            let voted = match self.combine {
                Combine::Sum | Combine::Average => forest.vote(&rows, scores, |sum, weight| sum + weight),
                Combine::Min => forest.vote(&rows, scores, f64::min),
                Combine::Max => forest.vote(&rows, scores, f64::max),
            };
            voted.ok_or_else(|| match branches.iter().map(|branch| branch[0]).max() {
                Some(last) if last as usize >= columns => {
                    error!(Input: "a tree tests column {last}, but x has {columns}")
                }
                _ => error!("a tree has a cycle, or a link or a vote that leads nowhere"),
            })?;
        }
        match self.combine {
            Combine::Average => scores.iter_mut().for_each(|score| *score /= roots.len().max(1) as f64),
            _ => scores.iter_mut().filter(|score| is_extreme && score.is_nan()).for_each(|score| *score = 0.0),
        }
        cx.result(&scores)
    }
}

gradients! {
    TreeEnsemble: |_, g| [g.none()];
}
