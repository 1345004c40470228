//! `porcini completions`

use std::io::Write;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::Cli;
use crate::failure::Result;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that is to read the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        // The generator panics if a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "porcini", &mut script);
        Ok(out.write_all(&script)?)
    }
}
