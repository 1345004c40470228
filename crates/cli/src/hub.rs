//! Files that are named on the Hugging Face hub. The hub's own client, `huggingface_hub`, does the downloading.

use std::ffi::OsStr;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use porcini::{Error, ErrorKind, Result};

use crate::bars;

const SCHEME: &str = "hf://";

/// Puts a file in the hub's cache, unless it is there, and gives its place.
pub type Downloader<'a> = &'a dyn Fn(&HubFile) -> Result<PathBuf>;

/// One file of a model's repository.
pub struct HubFile {
    /// As in `owner/name`.
    pub repository: String,
    /// A branch, a tag or a commit.
    pub revision: String,
    /// Its path in the repository.
    pub path: String,
}

/// Where a file is on this machine. Only one named `hf://...` is downloaded, with any files that it keeps weights in.
pub fn local_path(name: &Path, download: Downloader) -> Result<PathBuf> {
    match name.to_str().and_then(|name| name.strip_prefix(SCHEME)) {
        Some(address) => fetch(address, download).map_err(|error| error.at(name.display())),
        None => Ok(name.to_owned()),
    }
}

fn fetch(address: &str, download: Downloader) -> Result<PathBuf> {
    let form = || format!("expected {SCHEME}OWNER/NAME/FILE or {SCHEME}OWNER/NAME@REVISION/FILE");
    let file = HubFile::parse(address).ok_or_else(|| Error::new(ErrorKind::Invalid, form()))?;
    let local = download(&file)?;
    // A branch may move between two downloads, so the weights come from the commit that names the model's snapshot.
    let snapshot = local.ancestors().nth(file.path.split('/').count());
    let commit = snapshot.and_then(Path::file_name).and_then(OsStr::to_str).unwrap_or(&file.revision);
    for location in porcini::data_files(&local)? {
        // Loading refuses a path that leaves the model's folder, and says so.
        let Some(path) = beside(&file.path, &location) else { continue };
        let data = HubFile { repository: file.repository.clone(), revision: commit.to_owned(), path };
        download(&data).map_err(|error| error.at(format!("external data {location:?}")))?;
    }
    Ok(local)
}

impl HubFile {
    fn parse(address: &str) -> Option<Self> {
        let (owner, rest) = address.split_once('/')?;
        let (name, path) = rest.split_once('/')?;
        let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
        let revision = revision.replace("%2F", "/").replace("%2f", "/");
        let mut parts = [owner, name, &revision, path].into_iter().flat_map(|text| text.split('/'));
        let is_plain = parts.all(|part| !matches!(part, "" | "." | ".."));
        is_plain.then(|| Self { repository: format!("{owner}/{name}"), revision: revision.clone(), path: path.into() })
    }
}

/// The path in the repository of a file that lies in the model's folder or below it.
fn beside(model: &str, location: &str) -> Option<String> {
    let mut parts: Vec<_> = model.split('/').collect();
    parts.pop();
    for part in Path::new(location).components() {
        match part {
            Component::Normal(name) => parts.push(name.to_str()?),
            Component::CurDir => {}
            _ => return None,
        }
    }
    Some(parts.join("/"))
}

/// The [`Downloader`] of a program that has no Python in it.
pub fn download_with_hf_command(file: &HubFile) -> Result<PathBuf> {
    let _spinner = bars::spinner(&format!("Fetching {}", file.path));
    let mut command = Command::new("hf");
    command.args(["download", "--quiet", &format!("--revision={}", file.revision), "--", &file.repository, &file.path]);
    // It would otherwise ask PyPI for a newer version of itself.
    let output = command.env("HF_HUB_DISABLE_UPDATE_CHECK", "1").output().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            io::Error::other("this needs the `hf` command; `pip install huggingface_hub` has it")
        }
        _ => error,
    })?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).trim_end().into()),
        false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim()).into()),
    }
}
