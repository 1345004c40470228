//! Files that name a model's classes.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::failure::{Failure, Result};
use crate::paths::has_extension;
use crate::{note, text_file};

pub struct Labels {
    path: PathBuf,
    names: Vec<String>,
    /// The number of the first empty line that has a name after it.
    first_gap: Option<usize>,
}

impl Labels {
    pub fn read(path: &Path) -> Result<Self> {
        let text = text_file::read(path)?;
        if has_extension(path, "json") {
            let document = serde_json::from_str(&text).map_err(|error| Failure::in_file(path, error))?;
            let forms = "expected a list of names, or names by number from 0, which may be under \"id2label\"";
            let names = names_in(&document).ok_or_else(|| Failure::in_file(path, forms))?;
            return Ok(Self { path: path.to_owned(), names, first_gap: None });
        }
        let lines = text.trim_end().lines().map(str::trim);
        let first_gap = lines.clone().position(str::is_empty).map(|index| index + 1);
        let names = lines.filter(|line| !line.is_empty()).map(str::to_owned).collect();
        Ok(Self { path: path.to_owned(), names, first_gap })
    }

    pub fn count(&self) -> usize {
        self.names.len()
    }

    /// The names, if there is exactly one for each class. With any other number there is no telling which is which.
    pub fn for_classes(&self, classes: usize, output: &str) -> Result<&[String]> {
        if self.count() != classes {
            let advice = match self.first_gap {
                Some(line) => format!("line {line} is empty, so if it stands for a class, give that a name"),
                None => "it needs one for each, in order, and no heading".into(),
            };
            let reason = format!("it has {} names, and {output:?} has {classes} classes; {advice}", self.count());
            return Err(Failure::in_file(&self.path, reason));
        }
        if let Some(line) = self.first_gap {
            note(&format!("note: {}: empty lines, such as line {line}, name no class", self.path.display()));
        }
        Ok(&self.names)
    }
}

fn names_in(document: &Value) -> Option<Vec<String>> {
    let name = |value: &Value| value.as_str().map(|name| name.trim().to_owned());
    match document.get("id2label").unwrap_or(document) {
        Value::Array(names) => names.iter().map(name).collect(),
        Value::Object(names) => (0..names.len()).map(|number| name(names.get(&number.to_string())?)).collect(),
        _ => None,
    }
}
