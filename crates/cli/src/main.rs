//! The `porcini` binary.

use std::process::ExitCode;

fn main() -> ExitCode {
    porcini_cli::run(std::env::args_os().skip(1), None).into()
}
