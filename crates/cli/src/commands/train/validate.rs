//! The loss and the accuracy on held-out samples.

use std::fmt;

use porcini::train::Trainer;

use super::epochs::Epochs;
use super::interrupt::Interrupt;
use super::record::Mean;
use crate::data::Samples;
use crate::failure::Result;

#[derive(Default)]
pub struct Score {
    pub loss: Mean,
    /// Absent for a loss that has no classes.
    accuracy: Option<Mean>,
}

impl Score {
    pub fn of(trainer: &mut Trainer, samples: &Samples, epochs: &Epochs, interrupt: &Interrupt) -> Result<Self> {
        let (mut score, size) = (Self::default(), epochs.batch_size);
        for start in (0..samples.len()).step_by(size) {
            interrupt.check()?;
            let mut rows: Vec<_> = (start..samples.len().min(start + size)).collect();
            // A model with a fixed batch gets copies of one sample to fill it, whose share is then taken off again.
            if epochs.is_fixed && rows.len() < size {
                let filling = (size - rows.len()) as f64 / size as f64;
                score.add(trainer, samples, &vec![start; size], -filling)?;
                rows.resize(size, start);
            }
            score.add(trainer, samples, &rows, 1.0)?;
        }
        Ok(score)
    }

    fn add(&mut self, trainer: &mut Trainer, samples: &Samples, rows: &[usize], share: f64) -> Result<()> {
        let batch = samples.batch(rows)?;
        let (loss, outputs) = trainer.evaluate(&batch.inputs.borrowed(), Some(&batch.labels))?;
        let Some(tally) = trainer.tally(&outputs, &batch.labels)? else {
            self.loss.add(loss, rows.len() as f64 * share);
            return Ok(());
        };
        self.loss.add(loss, tally.total as f64 * share);
        self.accuracy
            .get_or_insert_default()
            .add(tally.right as f64 / tally.total.max(1) as f64, tally.total as f64 * share);
        Ok(())
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "validation loss {}", loss_text(self.loss.get()))?;
        self.accuracy.map_or(Ok(()), |accuracy| write!(f, ", accuracy {:.2}%", accuracy.get().abs() * 100.0))
    }
}

pub fn loss_text(loss: f64) -> String {
    if (1e-2..1e5).contains(&loss) { format!("{loss:.4}") } else { format!("{loss:.3e}") }
}
