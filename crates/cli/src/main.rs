//! The `porcini` binary.

use std::process::ExitCode;

fn main() -> ExitCode {
    porcini_cli::run(std::env::args_os().skip(1), None, &porcini_cli::hub::download_with_hf_command).into()
}
