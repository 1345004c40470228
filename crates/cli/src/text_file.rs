//! Text files that people write.

use std::path::Path;

use crate::failure::{Failure, Result};

/// A file's text, with no byte-order mark and with `\n` for every line end.
pub fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|error| Failure::in_file(path, error))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(Failure::in_file(path, "this is not UTF-8 text; save it as UTF-8"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
