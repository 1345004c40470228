//! The arguments that decide which passes run.

use std::path::PathBuf;

use porcini::Registry;
use porcini::transform::Position;

use crate::PythonLoader;
use crate::config::{Config, lite};
use crate::failure::Result;
use crate::plugins::PluginArgs;

#[derive(clap::Args, Default)]
pub struct PipelineArgs {
    #[command(flatten)]
    plugins: PluginArgs,

    /// Passes to run on the graph as it was imported
    #[arg(long, value_name = "PASS,...", value_delimiter = ',')]
    begin: Vec<String>,

    /// Passes to run on the optimised graph
    #[arg(long, value_name = "PASS,...", value_delimiter = ',')]
    end: Vec<String>,

    /// Passes to switch off
    #[arg(long, value_name = "PASS,...", value_delimiter = ',')]
    disable: Vec<String>,

    /// Switch off the built-in passes that make one operator of several
    #[arg(long)]
    no_fusion: bool,

    /// An INI file with these settings under [compile], or MindSpore Lite's under [registry]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl PipelineArgs {
    pub fn from_config(config: Option<PathBuf>, no_fusion: bool) -> Self {
        Self { config, no_fusion, ..Self::default() }
    }

    /// Puts the config file's settings ahead of the flags', and gives what else the file holds.
    pub fn read_config(&mut self) -> Result<Config> {
        let mut config = self.config.as_deref().map_or_else(|| Ok(Config::default()), Config::read)?;
        let plugins = [config.paths("registry", "plugin_path")?, config.paths("compile", "plugin")?];
        self.plugins.paths.splice(..0, plugins.concat());
        self.begin.splice(..0, config.names("compile", "begin")?);
        self.end.splice(..0, config.names("compile", "end")?);
        self.disable.extend(config.names("compile", "disable")?);
        self.disable.extend(lite::blacklisted_passes(config.names("registry", "fusion_blacklists")?));
        self.no_fusion |= config.switch("compile", "no_fusion")? == Some(true);
        self.no_fusion |= config.switch("registry", "disable_fusion")? == Some(true);
        Ok(config)
    }

    pub fn registry(&self, python: Option<PythonLoader>) -> Result<Registry> {
        let mut registry = self.plugins.registry(python)?;
        registry.schedule(Position::Begin, &trimmed(&self.begin))?;
        registry.schedule(Position::End, &trimmed(&self.end))?;
        registry.disable(&trimmed(&self.disable))?;
        if self.no_fusion {
            registry.disable_fusion();
        }
        Ok(registry)
    }
}

fn trimmed(names: &[String]) -> Vec<&str> {
    names.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).collect()
}
