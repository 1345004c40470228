//! Cuts the text form into words, numbers, strings and punctuation.

use std::fmt::Display;

use porcini_tensor::{Error, Result, error};

use crate::word::is_word_char;

/// A position in the text, always at the start of a token.
pub(super) struct Scanner<'a> {
    whole: &'a str,
    rest: &'a str,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let mut scanner = Self { whole: text, rest: text };
        scanner.advance(0);
        scanner
    }

    /// Consumes `len` bytes and any space and comments after them.
    fn advance(&mut self, len: usize) -> &'a str {
        let token = &self.rest[..len];
        self.rest = self.rest[len..].trim_start();
        while self.rest.starts_with('#') {
            self.rest = self.rest.split_once('\n').map_or("", |(_, next_line)| next_line).trim_start();
        }
        token
    }

    pub(super) fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    /// The word that comes next, which is empty if something else does.
    pub(super) fn peek_word(&self) -> &'a str {
        &self.rest[..self.rest.find(|c| !is_word_char(c)).unwrap_or(self.rest.len())]
    }

    /// Consumes a keyword or a punctuation mark if it comes next.
    pub(super) fn eat(&mut self, token: &str) -> bool {
        let found =
            if token.starts_with(is_word_char) { self.peek_word() == token } else { self.rest.starts_with(token) };
        if found {
            self.advance(token.len());
        }
        found
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(format_args!("`{token}`"))) }
    }

    /// A plain word or a quoted string.
    pub(super) fn name(&mut self) -> Result<String> {
        match self.peek_word() {
            _ if self.peek() == Some('"') => self.string(),
            "" => Err(self.expected("a name")),
            word => Ok(self.advance(word.len()).to_owned()),
        }
    }

    /// The text of a number, `inf` and `NaN` included.
    pub(super) fn number_text(&mut self) -> &'a str {
        self.advance(self.rest.find(|c| !is_word_char(c) && c != '-' && c != '+').unwrap_or(self.rest.len()))
    }

    pub(super) fn number<T: std::str::FromStr>(&mut self) -> Result<T> {
        let text = self.number_text();
        text.parse().map_err(|_| self.fault(format_args!("`{text}` is not a number of the kind that is needed here")))
    }

    /// A string with Rust's escapes.
    pub(super) fn string(&mut self) -> Result<String> {
        let (text, rest) = self.rest.strip_prefix('"').and_then(unescape).ok_or_else(|| self.expected("a string"))?;
        self.advance(self.rest.len() - rest.len());
        Ok(text)
    }

    pub(super) fn expected(&self, what: impl Display) -> Error {
        match self.rest.split_whitespace().next() {
            Some(next) => {
                self.fault(format_args!("expected {what}, found `{}`", next.chars().take(20).collect::<String>()))
            }
            None => self.fault(format_args!("expected {what}, but the text ends")),
        }
    }

    pub(super) fn fault(&self, message: impl Display) -> Error {
        let read = &self.whole[..self.whole.len() - self.rest.len()];
        error!("line {}: {message}", read.matches('\n').count() + 1)
    }
}

/// Reads up to the closing quote, and returns what follows it too.
fn unescape(quoted: &str) -> Option<(String, &str)> {
    let (mut text, mut chars) = (String::new(), quoted.chars());
    loop {
        text.push(match chars.next()? {
            '"' => return Some((text, chars.as_str())),
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                '0' => '\0',
                'u' => {
                    let (digits, rest) = chars.as_str().strip_prefix('{')?.split_once('}')?;
                    chars = rest.chars();
                    char::from_u32(u32::from_str_radix(digits, 16).ok()?)?
                }
                other => other,
            },
            other => other,
        });
    }
}
