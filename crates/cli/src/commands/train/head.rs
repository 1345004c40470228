//! How many outputs some labels need.

use porcini::train::{Loss, Trainer};

use crate::data::Labels;
use crate::failure::{Failure, Result};
use crate::text::joined;

/// How many classes a message lists.
const SHOWN: usize = 12;

pub fn width_for(loss: &Loss, labels: &Labels) -> Result<usize> {
    match (loss, labels.classes(), labels.tensor().shape()) {
        (_, Some([only]), _) => Err(Failure::Refusal(format!("the data has only the one class {only:?}"))),
        (Loss::CrossEntropy, ..) => Ok(labels.class_count()?),
        (_, Some(classes), _) if classes.len() > 2 => {
            Err(Failure::Refusal(format!("the data has {} classes, which need cross_entropy", classes.len())))
        }
        (_, _, [_, .., width]) => Ok(*width),
        _ => Ok(1),
    }
}

/// Refuses, before any time is spent, labels that the model's output cannot learn.
pub fn check(trainer: &Trainer, labels: &Labels) -> Result<()> {
    let (loss, output) = (&trainer.options().loss, trainer.output());
    let (needed, Some(width)) = (width_for(loss, labels)?, trainer.classes()) else { return Ok(()) };
    let is_table = labels.tensor().rank() == 2 && labels.tensor().dtype().is_float();
    let fits = match (loss, labels.classes()) {
        // Numbers say which outputs they mean, and need not use them all.
        (Loss::CrossEntropy, None) if !is_table => needed <= width,
        (Loss::CrossEntropy, _) => needed == width,
        _ => needed == width || output.shape.as_ref().is_none_or(|shape| shape.len() != 2),
    };
    if matches!(loss, Loss::CrossEntropy) && width == 1 {
        let advice = "use --loss binary_cross_entropy or --loss mse";
        return Err(Failure::Refusal(format!("cross-entropy is always zero for the output {output}; {advice}")));
    }
    if fits {
        return Ok(());
    }
    let names = labels.classes().map_or(String::new(), |classes| {
        format!(" ({}{})", joined(classes.iter().take(SHOWN)), if classes.len() > SHOWN { ", ..." } else { "" })
    });
    let advice = if trainer.options().head.is_none() { "; --new-head gives it a last layer that fits" } else { "" };
    Err(Failure::Refusal(format!("the labels need {needed} outputs{names}, and the model gives {output}{advice}")))
}
