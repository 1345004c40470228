//! The ways in which a command ends early, and their exit codes.

use std::fmt::Display;
use std::io;
use std::path::Path;

pub type Result<T> = std::result::Result<T, Failure>;

pub enum Failure {
    /// A model, a file or an input cannot be used.
    Refusal(String),
    /// The arguments make no sense.
    WrongCall(String),
    /// The signal with this number asked the command to stop, and it has said how to go on.
    Interrupted(u8),
    /// Standard output took no more.
    Output(io::Error),
}

impl Failure {
    /// A refusal that names its file.
    pub fn in_file(path: &Path, reason: impl Display) -> Self {
        Self::Refusal(format!("{}: {reason}", path.display()))
    }

    /// Explains the failure on standard error, and returns the exit code.
    pub fn report(self) -> u8 {
        let (code, message) = match self {
            // The reader has seen enough, as in `porcini ops | head`.
            Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => return 0,
            Self::Interrupted(signal) => return 128 + signal,
            Self::Output(error) => (1, format!("cannot write to standard output: {error}")),
            Self::Refusal(message) => (1, message),
            Self::WrongCall(message) => (2, message),
        };
        crate::note(&format!("error: {message}"));
        code
    }
}

impl From<porcini::Error> for Failure {
    fn from(error: porcini::Error) -> Self {
        // A cause may have more to say in its alternate form, as a Python exception has its traceback.
        let detail = std::error::Error::source(&error).map(|cause| format!("{cause:#}"));
        Self::Refusal(match detail.filter(|detail| !error.to_string().contains(detail)) {
            Some(detail) => format!("{error}\n{detail}"),
            None => error.to_string(),
        })
    }
}

/// For the callers that are not the command.
impl From<Failure> for porcini::Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refusal(message) | Failure::WrongCall(message) => Self::new(porcini::ErrorKind::Input, message),
            Failure::Interrupted(_) => io::Error::from(io::ErrorKind::Interrupted).into(),
            Failure::Output(error) => error.into(),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}
