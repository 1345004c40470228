//! `--plugin`

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use porcini::{Error, ErrorKind, Registry};

use crate::failure::Result;
use crate::paths::has_extension;

/// Runs a Python file, and adds what it defines to a registry.
pub type PythonLoader<'a> = &'a dyn Fn(&Path, &mut Registry) -> porcini::Result<()>;

#[derive(clap::Args, Default)]
pub struct PluginArgs {
    /// A shared library or a Python file that adds operators and passes. Its code is run
    #[arg(id = "plugin", long, value_name = "FILE")]
    pub paths: Vec<PathBuf>,
}

impl PluginArgs {
    /// The built-ins, and what each plug-in adds in turn. One that is named twice is loaded once.
    pub fn registry(&self, python: Option<PythonLoader>) -> Result<Registry> {
        let (mut registry, mut loaded) = (Registry::new(), HashSet::new());
        for path in &self.paths {
            let place = |error: Error| error.at(format!("plug-in {}", path.display()));
            if !loaded.insert(path.canonicalize().map_err(|error| place(error.into()))?) {
                continue;
            }
            if has_extension(path, "py") {
                let message = "a Python plug-in needs the porcini command that pip installs";
                let load = python.ok_or_else(|| Error::new(ErrorKind::Unsupported, message));
                load.and_then(|load| load(path, &mut registry)).map_err(place)?;
            } else {
                registry.load_plugin(path)?;
            }
        }
        Ok(registry)
    }
}
