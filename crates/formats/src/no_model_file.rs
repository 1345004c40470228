//! What stands for a model in another program's format, in a build that reads none.

use std::path::Path;

use porcini_ops::OpRegistry;
use porcini_tensor::{FileBytes, Result, bail};

use crate::{Imported, Key, Variant};

/// There is never one.
pub enum ModelFile {}

impl ModelFile {
    /// Refuses the file.
    pub fn with_key(_: FileBytes, _: Option<&Path>, _: Option<&Key>) -> Result<Self> {
        bail!(Unsupported: "this build of Porcini loads only .porcini files; make one with `porcini compile`")
    }

    /// Cannot be called.
    pub fn import(&self, _: &OpRegistry, _: &Variant) -> Result<Imported> {
        match *self {}
    }
}
