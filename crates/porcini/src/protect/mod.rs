//! Protecting a saved model. `docs/protection.md` says what each layer is worth.

mod branches;
mod predicates;
mod scramble;

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use porcini_formats::sealed::{self, Envelope, Header, Lock, Sealed, Secret};
use porcini_formats::{Imported, Key, Metadata, native};
use porcini_tensor::{Error, FileBytes, PackedWeights, Result, ensure, error};

use self::predicates::Answers;
use crate::compile::Compiler;
use crate::{Model, Options, Registry};

/// How [`Model::protect`] protects a file. The default encrypts it, and so needs a lock.
#[derive(Clone, Debug)]
pub struct Protection {
    /// The key or the passphrase.
    pub lock: Option<Lock>,
    /// Whether the file is encrypted. It is authenticated either way.
    pub encrypt: bool,
    /// The share of the layers that become branches between themselves and a decoy.
    pub obfuscate: Option<Ratio>,
    /// The [registered](Registry::add_predicate) functions whose answers are part of the secret.
    pub predicates: Vec<String>,
}

impl Default for Protection {
    fn default() -> Self {
        Self { lock: None, encrypt: true, obfuscate: None, predicates: Vec::new() }
    }
}

/// A share above 0 and up to 1. As text it may also be `small`, `medium` or `large`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratio(f64);

impl TryFrom<f64> for Ratio {
    type Error = Error;

    fn try_from(share: f64) -> Result<Self> {
        ensure!(share > 0.0 && share <= 1.0, "the ratio of obfuscation must be above 0 and at most 1, not {share}");
        Ok(Self(share))
    }
}

impl FromStr for Ratio {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::try_from(match &*text.trim().to_lowercase() {
            "small" => 0.1,
            "medium" => 0.3,
            "large" => 0.6,
            number => number.parse().map_err(|_| {
                error!("the ratio of obfuscation must be a number, small, medium or large, not {text:?}")
            })?,
        })
    }
}

/// How a loaded model's file was protected. All that is derived from the model shares this.
pub(crate) struct Protected {
    protection: Protection,
    answers: Answers,
    /// Whether the user has asked for what is derived to be unprotected.
    in_the_clear: bool,
}

impl Model {
    /// Writes a protected `.porcini` file, whole or not at all. [`Options::key`] and [`Options::registry`] open it.
    pub fn protect(&self, path: impl AsRef<Path>, protection: &Protection) -> Result<()> {
        let path = path.as_ref();
        ensure!(
            !crate::save::is_onnx(path),
            "a protected file is in Porcini's own format, so its name cannot end in .onnx"
        );
        sealed::write(path, &self.sealed(protection)?)
    }

    pub(crate) fn sealed(&self, protection: &Protection) -> Result<Envelope> {
        let Protection { lock, encrypt, obfuscate, predicates } = protection;
        ensure!(
            *encrypt || obfuscate.is_some(),
            "with neither encryption nor obfuscation, the file would not be protected"
        );
        ensure!(lock.is_some() || !encrypt, "encryption needs a key or a passphrase");
        ensure!(lock.is_some() || !predicates.is_empty(), "obfuscation needs a key, a passphrase or a predicate");
        let mut model = self.saved()?;
        let (header, secret, answers) = protection.close(&self.compiler.registry, model.graph.node_count())?;
        if let Some(Ratio(ratio)) = *obfuscate {
            model.graph = branches::obfuscate(&model.graph, ratio, &secret, &answers)?;
            model.metadata = Metadata::default();
        }
        // Packed weights would give away those that are scrambled, and take longer to decrypt than to make.
        let mut contents = Vec::new();
        native::encode(&mut contents, &model, &PackedWeights::default(), "")?;
        Ok(sealed::seal(&header, &secret, contents))
    }

    /// Whether its file was protected, so that all that is saved of it must be. See [`Options::in_the_clear`].
    pub fn is_protected(&self) -> bool {
        self.compiler.protection().is_some()
    }

    /// Refuses, for a [protected](Self::is_protected) model, something that would give it away, such as "an export".
    pub fn check_unprotected(&self, what: &str) -> Result<()> {
        ensure!(!self.is_protected(), "{}", refusal(what));
        Ok(())
    }
}

/// What to say of something that would give a protected model away.
pub fn refusal(what: &str) -> String {
    format!(
        "this model is protected, and {what} would not be; to allow that, load it with `in_the_clear=True` or --in-the-clear"
    )
}

impl Protection {
    /// A new file's header and secret.
    fn close(&self, registry: &Registry, branches: usize) -> Result<(Header, Secret, Answers)> {
        let mut header = Header::fresh()?;
        (header.is_encrypted, header.ratio) = (self.encrypt, self.obfuscate.map_or(0.0, |ratio| ratio.0));
        (header.predicates, header.challenges) = (self.predicates.clone(), predicates::challenges_for(branches));
        let answers = Answers::ask(registry, &header)?;
        answers.check_fitness(self.lock.is_some())?;
        let secret = header.close(self.lock.as_ref(), &answers.all)?;
        Ok((header, secret, answers))
    }
}

/// What a protected file holds, with how it was protected.
struct Opened {
    contents: FileBytes,
    secret: Secret,
    protection: Protection,
    answers: Answers,
}

impl Compiler {
    /// What must protect anything that is saved.
    pub(crate) fn protection(&self) -> Option<&Protection> {
        self.protected.as_deref().filter(|protected| !protected.in_the_clear).map(|protected| &protected.protection)
    }

    /// Asks any predicates whether a run may go ahead.
    #[inline]
    pub(crate) fn consent(&self) -> Result<()> {
        self.protected.as_ref().map_or(Ok(()), |protected| protected.answers.ask_again())
    }

    /// Reads a protected model, with its branches resolved, and takes on its protection.
    pub(crate) fn read_protected(&mut self, file: &FileBytes, options: &Options) -> Result<Imported> {
        let Opened { contents, secret, protection, answers } = self.open(file, options.key.as_ref())?;
        ensure!(native::has_signature(contents.bytes()), "this protected file holds a checkpoint, not a model");
        let resolve = |graph| {
            if protection.obfuscate.is_some() { branches::resolve(&graph, &secret, &answers) } else { Ok(graph) }
        };
        let (model, _) = native::read_through(contents, self.ops(), &self.target(), self.cpu.threads(), resolve)?;
        self.protected = Some(Arc::new(Protected { protection, answers, in_the_clear: options.in_the_clear }));
        Ok(model)
    }

    /// Writes a checkpoint. It has no branches to hide in, so it is always encrypted.
    pub(crate) fn write_protected(&self, path: &Path, protection: &Protection, contents: Vec<u8>) -> Result<()> {
        self.consent()?;
        let (header, secret, _) =
            Protection { encrypt: true, obfuscate: None, ..protection.clone() }.close(&self.registry, 0)?;
        sealed::write(path, &sealed::seal(&header, &secret, contents))
    }

    /// What a checkpoint holds, which is the file itself unless it is protected, as its model is.
    pub(crate) fn opened(&self, file: FileBytes) -> Result<FileBytes> {
        if !sealed::has_signature(file.bytes()) {
            return Ok(file);
        }
        let protected = self.protected.as_ref().ok_or_else(|| error!("it is protected, so it is of another model"))?;
        let key = protected.protection.lock.as_ref().map(|(Lock::Key(key) | Lock::Passphrase(key))| key);
        Ok(self.open(&file, key)?.contents)
    }

    fn open(&self, file: &FileBytes, key: Option<&Key>) -> Result<Opened> {
        let sealed = Sealed::new(file)?;
        let (lock, answers) = (sealed.header.lock(key)?, Answers::ask(&self.registry, &sealed.header)?);
        let secret = sealed.header.unlock(lock.as_ref(), &answers.all)?;
        let contents = sealed.open(&secret, self.cpu.threads())?;
        let Header { is_encrypted: encrypt, ratio, predicates, .. } = sealed.header;
        let protection = Protection { lock, encrypt, obfuscate: ratio.try_into().ok(), predicates };
        Ok(Opened { contents, secret, protection, answers })
    }
}
