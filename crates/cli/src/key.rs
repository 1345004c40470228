//! The key of an encrypted file. It is never an argument, since other users of a machine can read those.

use std::path::PathBuf;

use porcini::Key;

use crate::failure::Result;

#[derive(clap::Args, Default)]
pub struct KeyArgs {
    /// A file that holds the key of an encrypted model, as it is or in hexadecimal [default: the key in $PORCINI_KEY]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

impl KeyArgs {
    pub fn key(&self) -> Result<Option<Key>> {
        let from_environment = || std::env::var_os("PORCINI_KEY").filter(|text| !text.is_empty());
        Ok(match &self.key_file {
            Some(path) => Some(Key::read(path)?),
            None => from_environment().map(|text| Key::new(text.into_encoded_bytes())),
        })
    }
}
