//! The key of an encrypted file. It is never an argument, since other users of a machine can read those.

use std::path::{Path, PathBuf};

use porcini::Key;

use crate::failure::{Failure, Result};

#[derive(clap::Args, Default)]
pub struct KeyArgs {
    /// A file that holds the key of an encrypted model, as it is or in hexadecimal [default: the key in $PORCINI_KEY]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,

    /// Ask for the key or the passphrase on the terminal
    #[arg(long, conflicts_with = "key_file")]
    ask_key: bool,

    /// Let what is written of a protected model be unprotected
    #[arg(long)]
    pub in_the_clear: bool,
}

impl KeyArgs {
    pub fn key(&self) -> Result<Option<Key>> {
        opening(self.key_file.as_deref(), self.ask_key.then_some("Key or passphrase: "))
    }
}

/// The secret that opens a model: from a file, from the terminal, or else from the environment.
pub fn opening(file: Option<&Path>, prompt: Option<&str>) -> Result<Option<Key>> {
    Ok(match (file, prompt) {
        (Some(path), _) => Some(Key::read(path)?),
        (None, Some(prompt)) => Some(prompted(prompt)?),
        (None, None) => in_variable("PORCINI_KEY").or_else(|| in_variable("PORCINI_PASSPHRASE")),
    })
}

pub fn in_variable(name: &str) -> Option<Key> {
    std::env::var_os(name).filter(|text| !text.is_empty()).map(|text| Key::new(text.into_encoded_bytes()))
}

/// What the user types, unseen.
pub fn prompted(prompt: &str) -> Result<Key> {
    let typed = rpassword::prompt_password(prompt);
    typed.map(Key::new).map_err(|error| Failure::Refusal(format!("cannot ask on the terminal: {error}")))
}
