//! Config files, in INI form. A command takes the keys that it knows, and [`Config::finish`] refuses any others.

pub mod lite;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use ini_roundtrip::{Item, Parser};

use crate::failure::{Failure, Result};
use crate::text::joined;
use crate::text_file;

/// The settings that have not been taken yet. The default stands for no file.
#[derive(Default)]
pub struct Config {
    path: PathBuf,
    entries: Vec<Entry>,
    sections: Vec<String>,
    /// The keys that have been asked for, by section.
    known: BTreeMap<&'static str, Vec<&'static str>>,
}

struct Entry {
    line: usize,
    section: String,
    key: String,
    value: String,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let text = text_file::read(path)?;
        let (mut config, mut section) = (Self { path: path.to_owned(), ..Self::default() }, String::new());
        for (line, text) in (1..).zip(text.lines()) {
            for item in Parser::new(without_comment(text).trim()) {
                match item {
                    Item::Section { name, .. } => {
                        section = normalised(name);
                        config.sections.push(section.clone());
                    }
                    Item::Property { key, val: Some(value), .. } => {
                        let (section, value) = (section.clone(), value.trim().to_owned());
                        config.entries.push(Entry { line, section, key: normalised(key), value });
                    }
                    Item::Property { raw, .. } | Item::Error(raw) => {
                        return Err(config.fault(line, format!("expected [section] or key = value, not {raw:?}")));
                    }
                    Item::Comment { .. } | Item::Blank { .. } | Item::SectionEnd => {}
                }
            }
        }
        Ok(config)
    }

    /// The items of a list. Its key may be repeated.
    pub fn list<T>(
        &mut self,
        section: &'static str,
        key: &'static str,
        separators: &[char],
        mut read: impl FnMut(&str) -> std::result::Result<T, String>,
    ) -> Result<Vec<T>> {
        self.known.entry(section).or_default().push(key);
        let entries: Vec<_> =
            self.entries.extract_if(.., |entry| entry.section == section && entry.key == key).collect();
        let mut items = Vec::new();
        for entry in entries {
            for item in entry.value.split(separators).map(unquoted).filter(|item| !item.is_empty()) {
                items.push(read(item).map_err(|fault| self.fault(entry.line, format!("{key}: {fault}")))?);
            }
        }
        Ok(items)
    }

    /// A setting that has one value. An empty one counts as left out.
    pub fn single<T>(
        &mut self,
        section: &'static str,
        key: &'static str,
        read: impl Fn(&str) -> std::result::Result<T, String>,
    ) -> Result<Option<T>> {
        let mut first = None;
        let read_once = |text: &str| match first.get_or_insert_with(|| text.to_owned()) {
            first if first == text => read(text),
            first => Err(format!("is set to both {first:?} and {text:?}")),
        };
        Ok(self.list(section, key, &[], read_once)?.pop())
    }

    /// A number or a keyword, in either letter case.
    pub fn parsed<T: FromStr<Err: Display>>(&mut self, section: &'static str, key: &'static str) -> Result<Option<T>> {
        self.single(section, key, |text| text.to_lowercase().parse().map_err(|fault| format!("{text:?}: {fault}")))
    }

    pub fn switch(&mut self, section: &'static str, key: &'static str) -> Result<Option<bool>> {
        self.single(section, key, |text| match &*text.to_lowercase() {
            "on" | "true" | "yes" | "1" => Ok(true),
            "off" | "false" | "no" | "0" => Ok(false),
            _ => Err(format!("expected on or off, not {text:?}")),
        })
    }

    pub fn names(&mut self, section: &'static str, key: &'static str) -> Result<Vec<String>> {
        self.list(section, key, &[',', ';'], |name| Ok(name.to_owned()))
    }

    pub fn path(&mut self, section: &'static str, key: &'static str) -> Result<Option<PathBuf>> {
        Ok(self.single(section, key, |text| Ok(text.to_owned()))?.map(|text| self.resolved(&text)))
    }

    pub fn paths(&mut self, section: &'static str, key: &'static str) -> Result<Vec<PathBuf>> {
        Ok(self
            .list(section, key, &[';'], |text| Ok(text.to_owned()))?
            .iter()
            .map(|text| self.resolved(text))
            .collect())
    }

    /// Names every setting that nothing took.
    pub fn finish(self) -> Result<()> {
        let sections = joined(self.known.keys().map(|section| format!("[{section}]")));
        let describe = |Entry { line, section, key, .. }: &Entry| {
            let fault = match self.known.get(&**section) {
                Some(keys) => format!("unknown key {key:?} in [{section}], which takes {}", joined(keys)),
                None if section.is_empty() => format!("{key:?} is in no section; the sections are {sections}"),
                None => format!("{key:?} is in the unknown section [{section}]; the sections are {sections}"),
            };
            self.located(*line, fault)
        };
        let faults: Vec<String> = self.entries.iter().map(describe).collect();
        if faults.is_empty() { Ok(()) } else { Err(Failure::Refusal(faults.join("\n"))) }
    }

    /// A path is relative to the file, and may be written with either slash.
    pub fn resolved(&self, path: &str) -> PathBuf {
        self.path.with_file_name("").join(path.replace('\\', std::path::MAIN_SEPARATOR_STR))
    }

    /// Whether the file has this section, even if its settings have been taken.
    pub fn had_section(&self, section: &str) -> bool {
        self.sections.iter().any(|own| own == section)
    }

    /// A fault that is on no one line.
    pub fn refusal(&self, message: String) -> Failure {
        Failure::in_file(&self.path, message)
    }

    fn fault(&self, line: usize, message: String) -> Failure {
        Failure::Refusal(self.located(line, message))
    }

    fn located(&self, line: usize, message: String) -> String {
        format!("{}, line {line}: {message}", self.path.display())
    }
}

fn normalised(name: &str) -> String {
    name.trim().to_lowercase().replace('-', "_")
}

/// After a space and outside quotes, `#` starts a comment. `;` cannot, since it separates paths.
fn without_comment(line: &str) -> &str {
    let mut starts = line.match_indices('#').map(|(start, _)| &line[..start]);
    starts.find(|text| text.ends_with(char::is_whitespace) && text.matches('"').count() % 2 == 0).unwrap_or(line)
}

/// Quotes may surround a whole list or each item, so they need not pair up within one.
fn unquoted(text: &str) -> &str {
    text.trim().trim_matches(['"', '\'', '“', '”', '‘', '’'])
}
