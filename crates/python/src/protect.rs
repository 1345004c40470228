//! The work of `porcini.protect`.

use porcini::protect::Protection;
use porcini::{Key, Lock};
use pyo3::prelude::*;

use crate::arguments;
use crate::error::{exception, guarded};
use crate::model::Model;

#[pyfunction]
pub fn protect(
    model: &Model,
    target: &Bound<'_, PyAny>,
    key: Option<&[u8]>,
    passphrase: Option<&[u8]>,
    encrypt: bool,
    ratio: Option<&str>,
    predicates: Vec<String>,
) -> PyResult<()> {
    let path = arguments::path(target, "the destination")?;
    let lock = key.map(Key::new).map(Lock::Key).or(passphrase.map(Key::new).map(Lock::Passphrase));
    let obfuscate = ratio.map(str::parse).transpose().map_err(exception)?;
    let protection = Protection { lock, encrypt, obfuscate, predicates };
    guarded(|| target.py().detach(|| model.model.protect(&path, &protection)).map_err(exception))
}
