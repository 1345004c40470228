//! The files that a run writes.

use std::path::{Path, PathBuf};

use crate::failure::{Failure, Result};
use crate::paths::has_extension;

#[derive(clap::Args)]
pub struct FileArgs {
    /// Where to save the trained model
    #[arg(short, long, value_name = "OUT.onnx|OUT.porcini")]
    pub output: PathBuf,

    /// Where to keep a checkpoint [default: OUT.checkpoint.safetensors, until the run ends]
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,

    /// How long to train between checkpoints
    #[arg(long, value_name = "SECONDS", default_value = "60")]
    pub checkpoint_every: u64,

    /// Go on from the checkpoint, if there is one
    #[arg(long)]
    pub resume: bool,

    /// Draw the loss here
    #[arg(long, value_name = "FILE.svg")]
    pub plot: Option<PathBuf>,
}

impl FileArgs {
    pub fn checkpoint(&self) -> PathBuf {
        self.checkpoint.clone().unwrap_or_else(|| self.output.with_extension("checkpoint.safetensors"))
    }

    /// Whether the checkpoint outlives the run.
    pub fn keeps_checkpoint(&self) -> bool {
        self.checkpoint.is_some()
    }

    pub fn class_names(&self) -> PathBuf {
        self.output.with_extension("classes.json")
    }

    /// Finds now what would otherwise fail, or destroy something, after hours of training.
    pub fn check(&self, sources: &[&Path]) -> Result<()> {
        let mut taken: Vec<_> = sources.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let checkpoint = self.checkpoint();
        for path in [&self.output, &checkpoint].into_iter().chain(&self.plot) {
            let resolved = path.canonicalize().or_else(|_| {
                let path = std::path::absolute(path)?;
                path.parent()
                    .unwrap_or(&path)
                    .canonicalize()
                    .map(|folder| folder.join(path.file_name().unwrap_or_default()))
            });
            let resolved =
                resolved.map_err(|error| Failure::in_file(path, format!("cannot use its folder: {error}")))?;
            if resolved.is_dir() {
                return Err(Failure::in_file(path, "this is a folder"));
            }
            if taken.contains(&resolved) {
                return Err(Failure::WrongCall(format!("{} would replace another file of this run", path.display())));
            }
            taken.push(resolved);
        }
        if self.plot.as_ref().is_some_and(|plot| !has_extension(plot, "svg")) {
            return Err(Failure::WrongCall("the plot is SVG, so its name must end in .svg".into()));
        }
        if checkpoint.exists() && !self.resume {
            return Err(Failure::in_file(&checkpoint, "this exists; add --resume to go on from it, or delete it"));
        }
        Ok(())
    }
}
