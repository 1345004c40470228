//! The `porcini` command, as a library, so that the binary and the Python package run the same code.
//!
//! This crate reaches the engine only through the `porcini` facade.

mod bars;
mod commands;
mod compile_args;
mod config;
mod data;
mod failure;
mod generate;
pub mod hub;
mod images;
mod inputs;
mod json;
mod key;
mod model_args;
mod paths;
mod pipeline_args;
mod plugins;
mod progress;
mod shapes;
mod text;
mod text_file;
mod weights;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use clap::Parser;

use crate::commands::Command;
pub use crate::commands::quantisation_summary;
pub use crate::data::CalibrationData;
use crate::hub::Downloader;
pub use crate::plugins::PythonLoader;

/// Compiles trained neural networks and runs them on this machine's CPU.
#[derive(Parser)]
#[command(name = "porcini", bin_name = "porcini", version, no_binary_name = true)]
#[command(
    after_help = "Exits with 0 on success, 1 when a model or an input is refused or a check fails, and 2 for a wrong call."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// Runs the command with `args`, which leave out the program's own name, and returns its exit code.
///
/// `python` loads plug-ins that are Python files. Without it they are refused. `download` fetches from the hub.
pub fn run(args: impl IntoIterator<Item = OsString>, python: Option<PythonLoader>, download: Downloader) -> u8 {
    let command = match Cli::try_parse_from(args) {
        Ok(cli) => cli.command,
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    let mut out = BufWriter::new(io::stdout());
    match command.execute(&mut out, python, download).and_then(|()| Ok(out.flush()?)) {
        Ok(()) => 0,
        Err(failure) => failure.report(),
    }
}

/// Tells the user something on standard error. If that is closed there is nobody to tell.
fn note(message: &str) {
    for line in message.lines() {
        let _ = writeln!(io::stderr(), "{}", text::escaped(line));
    }
}
