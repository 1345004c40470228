//! How many of a batch's predictions are right.

use porcini_ops::Op;
use porcini_ops::builtin::Sigmoid;
use porcini_tensor::{Result, Tensor, ensure, error};

use super::{Loss, Trainer};
use crate::Outputs;

/// A count of predictions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Those that agree with their labels.
    pub right: usize,
    /// Those that have a label.
    pub total: usize,
}

impl Trainer {
    /// The size of the output's axis of classes, if it is fixed. An output that is a list of samples has one.
    pub fn classes(&self) -> Option<usize> {
        let objective = &self.network.objective;
        match objective.ty.dims.as_deref()? {
            [_] => Some(1),
            dims => dims[objective.axis().ok()?].size(),
        }
    }

    /// Compares what [`evaluate`](Self::evaluate) gave with its labels, if the loss is one of classes.
    pub fn tally(&self, outputs: &Outputs, labels: &Tensor) -> Result<Option<Tally>> {
        let (objective, graph, name) = (&self.network.objective, &self.network.graph, self.output().name);
        let output = outputs.get(&name).ok_or_else(|| error!(Input: "the output {name:?} is missing"))?;
        let decisions = |tensor: &Tensor, threshold: f64| {
            Ok::<_, crate::Error>(
                tensor.numbers::<f64>()?.into_iter().map(|x| Some(usize::from(x > threshold))).collect(),
            )
        };
        let (predicted, expected): (Vec<_>, Vec<_>) = match (&objective.loss, &objective.targets(Some(labels))?[..]) {
            (Loss::CrossEntropy, [classes, shares]) => {
                let labelled = classes.ints()?.into_iter().zip(shares.numbers::<f64>()?);
                let expected = labelled.map(|(class, share)| (share > 0.0).then_some(class as usize));
                (likeliest(output, objective.axis()?)?, expected.collect())
            }
            (Loss::CrossEntropy, [chances]) => {
                (likeliest(output, objective.axis()?)?, likeliest(chances, objective.axis()?)?)
            }
            (Loss::BinaryCrossEntropy, [chances]) => {
                let source = objective.source(graph)?;
                let is_squashed = source != graph.outputs()[objective.output].value
                    && graph.uses(source).any(|at| Sigmoid::of(&graph[at.node]).is_some());
                (decisions(output, if is_squashed { 0.5 } else { 0.0 })?, decisions(chances, 0.5)?)
            }
            _ => return Ok(None),
        };
        ensure!(predicted.len() == expected.len(), Input: "there are {} predictions for {} labels", predicted.len(), expected.len());
        let right = predicted.iter().zip(&expected).filter(|(ours, theirs)| theirs.is_some() && ours == theirs).count();
        Ok(Some(Tally { right, total: expected.iter().flatten().count() }))
    }
}

/// The place along `axis` of each first largest element. A NaN makes no prediction.
fn likeliest(scores: &Tensor, axis: usize) -> Result<Vec<Option<usize>>> {
    let order: Vec<_> = (0..scores.rank()).filter(|&other| other != axis).chain([axis]).collect();
    let rows = scores.permuted(&order)?.numbers::<f64>()?;
    let best = |row: &[f64]| {
        let largest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        row.iter().position(|&score| score == largest).filter(|_| !row.iter().any(|score| score.is_nan()))
    };
    Ok(rows.chunks(scores.shape()[axis].max(1)).map(best).collect())
}
