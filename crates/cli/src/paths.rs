//! What a command asks of the paths that it is given.

use std::path::Path;

use crate::failure::{Failure, Result};

/// Whether a file's name ends so, in either letter case.
pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// Refuses to write a file of another kind over `kept`, which `what` names.
pub fn refuse_replacing(output: Option<&Path>, kept: &Path, what: &str) -> Result<()> {
    let output = output.and_then(|path| path.canonicalize().ok());
    if output.is_some() && output == kept.canonicalize().ok() {
        return Err(Failure::WrongCall(format!("the output would replace {what}")));
    }
    Ok(())
}
