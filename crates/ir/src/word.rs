//! How the text form writes a name.

use std::fmt::{self, Display, Formatter};

/// A name, in quotes unless it is one plain word.
pub(crate) struct Word<'a> {
    text: &'a str,
    plain: bool,
}

impl<'a> Word<'a> {
    pub(crate) fn value(text: &'a str) -> Self {
        Self { text, plain: !text.is_empty() && text.chars().all(is_word_char) }
    }

    /// A name that must not be mistaken for a number.
    pub(crate) fn symbol(text: &'a str) -> Self {
        Self { text, plain: Self::value(text).plain && text.starts_with(|c: char| c.is_ascii_alphabetic()) }
    }
}

impl Display for Word<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.plain { f.write_str(self.text) } else { write!(f, "{:?}", self.text) }
    }
}

pub(crate) fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '.')
}
