//! The error type. Whoever finds a fault says what is wrong; each caller adds where.

use std::fmt;
use std::sync::Arc;

/// A result whose error is Porcini's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of fault an [`Error`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file, a graph or a tensor breaks the rules of its format.
    Invalid,
    /// A run was given inputs that the model does not take.
    Input,
    /// The request is valid, but Porcini does not implement it.
    Unsupported,
    /// The request passes a documented limit, or memory ran out.
    Limit,
    /// The operating system refused to read or write.
    Io,
    /// Training met an infinity or a NaN.
    NotFinite,
    /// A user's own code, such as a host function or a pass, failed. [`std::error::Error::source`] gives its error.
    Callback,
}

/// A refusal, with a message that names the place and the numbers.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), cause: None }
    }

    /// An error of a user's own code, which stays reachable as this one's source.
    pub fn callback(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { kind: ErrorKind::Callback, message: cause.to_string(), cause: Some(Arc::new(cause)) }
    }

    /// What sort of fault this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts the place where the fault was found in front of the message.
    #[must_use]
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string())
    }
}

impl From<std::convert::Infallible> for Error {
    fn from(never: std::convert::Infallible) -> Self {
        match never {}
    }
}

/// Adds a place to the error of a result.
pub trait Context<T> {
    /// Calls [`Error::at`] with a place that is worked out only on failure.
    fn at<P: fmt::Display>(self, place: impl FnOnce() -> P) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn at<P: fmt::Display>(self, place: impl FnOnce() -> P) -> Result<T> {
        self.map_err(|error| error.into().at(place()))
    }
}

/// Formats an [`Error`]: `error!("...")` is of kind `Invalid`, and `error!(Limit: "...")` names another.
#[macro_export]
macro_rules! error {
    ($kind:ident: $($message:tt)+) => { $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)) };
    ($($message:tt)+) => { $crate::error!(Invalid: $($message)+) };
}

/// Returns early with an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

/// Returns early with an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => $crate::bail!($($error)+),
        }
    };
}
