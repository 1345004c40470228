//! The classes that a model scores highest.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use porcini::{DType, Name, Tensor};
use serde_json::{Value, json};

use super::labels::Labels;
use super::preview;
use crate::failure::{Failure, Result};
use crate::json;
use crate::text::{Table, described, escaped, joined};

const USUAL_TOP: usize = 5;

#[derive(clap::Args)]
#[command(next_help_heading = "Classes")]
pub struct ClassArgs {
    /// Show the top classes, by the names in this file: one to a line, or JSON
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,

    /// How many classes to show [default: 5]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,

    /// The output that holds the scores [default: the first that fits]
    #[arg(long, value_name = "NAME")]
    scores: Option<String>,

    /// Turn the scores into probabilities, for a model that gives logits
    #[arg(long)]
    softmax: bool,
}

/// The top classes of one sample, best first.
pub struct Ranking<'a> {
    image: Option<&'a PathBuf>,
    classes: Vec<Class<'a>>,
}

struct Class<'a> {
    index: usize,
    label: Option<&'a str>,
    score: f64,
}

impl ClassArgs {
    pub fn are_given(&self) -> bool {
        self.labels.is_some() || self.top.is_some() || self.scores.is_some() || self.softmax
    }

    /// A ranking for each sample. `images` are the files that the inputs came from.
    pub fn rank<'a>(
        &self,
        outputs: &[(Name, Tensor)],
        labels: Option<&'a Labels>,
        images: &'a [PathBuf],
    ) -> Result<Vec<Ranking<'a>>> {
        let (name, scores, width) = self.choose(outputs, labels)?;
        let names = labels.map(|labels| labels.for_classes(width, name)).transpose()?;
        let mut scores = scores.numbers::<f64>()?;
        let has_images = images.len() * width == scores.len();
        let rank = |(sample, scores): (usize, &mut [f64])| {
            if self.softmax {
                softmax(scores);
            }
            let mut order = Vec::from_iter(0..width);
            order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            order.truncate(self.top.map_or(USUAL_TOP, NonZeroUsize::get));
            let class = |index: usize| Class { index, label: names.map(|names| &*names[index]), score: scores[index] };
            Ranking { image: has_images.then(|| &images[sample]), classes: order.into_iter().map(class).collect() }
        };
        Ok(scores.chunks_exact_mut(width).enumerate().map(rank).collect())
    }

    /// The output with the scores, and its number of classes.
    fn choose<'a>(
        &self,
        outputs: &'a [(Name, Tensor)],
        labels: Option<&Labels>,
    ) -> Result<(&'a str, &'a Tensor, usize)> {
        let named = outputs.iter().filter(|(name, _)| self.scores.as_ref().is_none_or(|wanted| **wanted == **name));
        let mut candidates = named.filter_map(|(name, tensor)| Some((&**name, tensor, class_count(tensor)?)));
        let fitting = candidates.clone().find(|(.., width)| Some(*width) == labels.map(Labels::count));
        fitting.or_else(|| candidates.next()).ok_or_else(|| {
            let name = self.scores.as_ref().map_or(String::new(), |name| format!(" named {name:?}"));
            let gives = joined(outputs.iter().map(|(name, tensor)| described(name, tensor)));
            Failure::Refusal(format!("no output{name} has scores as [batch, classes]; the model gives {gives}"))
        })
    }
}

/// The length of the one axis besides the batch, if the tensor may hold scores. Wider integers are class numbers.
fn class_count(tensor: &Tensor) -> Option<usize> {
    let is_score = tensor.dtype().is_float() || matches!(tensor.dtype(), DType::U8 | DType::I8);
    let sample = &tensor.shape()[usize::from(tensor.rank() > 1)..];
    let width = *sample.iter().max()?;
    (is_score && width > 1 && sample.iter().product::<usize>() == width).then_some(width)
}

fn softmax(scores: &mut [f64]) {
    let highest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = scores.iter().map(|score| (score - highest).exp()).sum();
    scores.iter_mut().for_each(|score| *score = (*score - highest).exp() / sum);
}

pub fn write(out: &mut dyn Write, rankings: &[Ranking]) -> io::Result<()> {
    for (sample, Ranking { image, classes }) in rankings.iter().enumerate() {
        let heading = image.map_or_else(|| format!("Sample {sample}"), |image| escaped(image.display()));
        writeln!(out, "{heading}")?;
        let mut table = Table::new(3);
        for Class { index, label, score } in classes {
            let label = label.map_or_else(|| format!("class {index}"), str::to_owned);
            table.row([String::new(), label, preview::float(*score)]);
        }
        table.write(out)?;
    }
    Ok(())
}

pub fn to_json(rankings: &[Ranking]) -> Value {
    let class = |class: &Class| json!({"index": class.index, "label": class.label, "score": json::float(class.score)});
    let sample = |Ranking { image, classes }: &Ranking| {
        let top = Value::from_iter(classes.iter().map(class));
        json!({"image": image.map(|image| image.to_string_lossy()), "top": top})
    };
    rankings.iter().map(sample).collect()
}
