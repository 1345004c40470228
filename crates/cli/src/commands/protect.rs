//! `porcini protect`

use std::path::PathBuf;

use porcini::protect::{Protection, Ratio};
use porcini::{Key, Lock, Options};

use crate::failure::{Failure, Result};
use crate::key::{self, prompted};
use crate::paths::refuse_replacing;
use crate::plugins::PluginArgs;
use crate::{PythonLoader, model_args, note};

#[derive(clap::Args)]
pub struct Protect {
    /// The model file, or hf://OWNER/NAME/FILE on the Hugging Face hub
    #[arg(value_name = "MODEL")]
    pub(super) path: PathBuf,

    /// Where to save the protected model
    #[arg(short, long, value_name = "OUT.porcini")]
    output: PathBuf,

    #[command(flatten)]
    lock: LockArgs,

    /// A file that holds the key or the passphrase of MODEL, if that is encrypted [default: $PORCINI_KEY]
    #[arg(long, value_name = "FILE")]
    source_key_file: Option<PathBuf>,

    /// Ask for the key or the passphrase of MODEL on the terminal
    #[arg(long, conflicts_with = "source_key_file")]
    ask_source_key: bool,

    /// Hide this share of the layers among decoys: a number up to 1, or small, medium or large
    #[arg(long, value_name = "RATIO")]
    obfuscate: Option<Ratio>,

    /// Only obfuscate
    #[arg(long, requires = "obfuscate")]
    no_encrypt: bool,

    /// A plug-in's function, whose answers become part of the secret and are asked for again at each run
    #[arg(long = "predicate", value_name = "NAME")]
    predicates: Vec<String>,

    #[command(flatten)]
    plugins: PluginArgs,
}

#[derive(clap::Args)]
#[group(multiple = false)]
struct LockArgs {
    /// A file that holds the key: 32 bytes, or 64 hexadecimal digits [default: $PORCINI_KEY]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,

    /// Make a new key, and write it to this file, which must not exist
    #[arg(long, value_name = "FILE")]
    generate_key: Option<PathBuf>,

    /// A file that holds a passphrase [default: $PORCINI_PASSPHRASE]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,

    /// Ask for a passphrase on the terminal
    #[arg(long)]
    ask_passphrase: bool,
}

impl Protect {
    pub fn execute(self, python: Option<PythonLoader>) -> Result<()> {
        let prompt = self.ask_source_key.then_some("The source's key or passphrase: ");
        let key = key::opening(self.source_key_file.as_deref(), prompt)?;
        let options = Options { registry: Some(self.plugins.registry(python)?.into()), key, ..Options::default() };
        let model = model_args::load(&self.path, &options).map_err(|error| match Failure::from(error) {
            // The advice names the flags of the other commands, which here are for the new key.
            Failure::Refusal(text) => Failure::Refusal(
                text.replace("--key-file", "--source-key-file").replace("--ask-key", "--ask-source-key"),
            ),
            other => other,
        })?;
        let Self { obfuscate, predicates, .. } = self;
        let protection = Protection { lock: self.lock.lock()?, encrypt: !self.no_encrypt, obfuscate, predicates };
        if protection.lock.is_none() && (protection.encrypt || protection.predicates.is_empty()) {
            let ways =
                "--generate-key, --key-file, --passphrase-file, --ask-passphrase, PORCINI_KEY or PORCINI_PASSPHRASE";
            return Err(Failure::WrongCall(format!("it needs a key or a passphrase, from {ways}")));
        }
        let LockArgs { key_file, generate_key, passphrase_file, .. } = &self.lock;
        let written = [key_file, generate_key, passphrase_file, &self.source_key_file]
            .into_iter()
            .flatten()
            .try_for_each(|secret| refuse_replacing(Some(&self.output), secret, "a key"))
            .and_then(|()| Ok(model.protect(&self.output, &protection)?));
        match (&written, generate_key) {
            // It opens nothing, and would stand in the way of another try.
            (Err(_), Some(path)) => drop(std::fs::remove_file(path)),
            (Ok(()), Some(path)) => note(&format!("wrote the key to {}; without it the model is lost", path.display())),
            _ => {}
        }
        written
    }
}

impl LockArgs {
    fn lock(&self) -> Result<Option<Lock>> {
        Ok(Some(if let Some(path) = &self.key_file {
            Lock::Key(Key::read(path)?)
        } else if let Some(path) = &self.generate_key {
            Lock::Key(Key::generate(path)?)
        } else if let Some(path) = &self.passphrase_file {
            Lock::Passphrase(Key::read(path)?)
        } else if self.ask_passphrase {
            let [first, second] = [prompted("Passphrase: ")?, prompted("Again: ")?];
            if first != second {
                return Err(Failure::Refusal("the two passphrases differ".into()));
            }
            Lock::Passphrase(first)
        } else {
            let key = key::in_variable("PORCINI_KEY").map(Lock::Key);
            return Ok(key.or_else(|| key::in_variable("PORCINI_PASSPHRASE").map(Lock::Passphrase)));
        }))
    }
}
