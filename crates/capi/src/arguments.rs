//! Reading a call's pointers, and handing out those of its results.

use std::ffi::c_char;
use std::fmt::Display;
use std::path::PathBuf;

use porcini::{Error, ErrorKind, Result};
use porcini_plugin::shared::{self, Text};

use crate::status::{PorciniStatus, guarded};

pub(crate) fn invalid(message: impl Display) -> Error {
    Error::new(ErrorKind::Invalid, message.to_string())
}

fn null(name: &str) -> Error {
    invalid(format_args!("{name} is null"))
}

pub(crate) fn needed<T>(name: &str, pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| null(name))
}

/// # Safety
///
/// Unless it is null or `count` is 0, `items` points to that many `T`, which last for `'a`.
pub(crate) unsafe fn list<'a, T>(name: &str, items: *const T, count: usize) -> Result<&'a [T]> {
    // SAFETY: the caller's promise.
    unsafe { shared::slice(items, count) }.map_err(|error| error.at(name))
}

/// # Safety
///
/// Unless it is null, `text` points to a terminated string, which lasts while the pointer does.
pub(crate) unsafe fn optional_text<'a>(name: &str, text: &'a *const c_char) -> Result<Option<&'a str>> {
    // SAFETY: `Text` is a transparent pointer, and the caller vouches for what it points to.
    unsafe { &*std::ptr::from_ref(text).cast::<Text>() }.optional().map_err(|error| error.at(name))
}

/// # Safety
///
/// As for [`optional_text`].
pub(crate) unsafe fn text<'a>(name: &str, text: &'a *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    needed(name, unsafe { optional_text(name, text) }?)
}

/// On Unix a path may be any bytes.
///
/// # Safety
///
/// As for [`optional_text`].
pub(crate) unsafe fn read_path(name: &str, path: *const c_char) -> Result<PathBuf> {
    #[cfg(unix)]
    let from_bytes = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes;
    #[cfg(unix)]
    // SAFETY: the caller's promise.
    return Ok(from_bytes(needed(name, unsafe { Text::new(path) }.c_str())?.to_bytes()).into());
    #[cfg(not(unix))]
    // SAFETY: the caller's promise.
    return Ok(unsafe { text(name, &path) }?.into());
}

/// Sets `result` to what `make` gives, for C to own until it calls [`free`], or else to null.
///
/// # Safety
///
/// Unless it is null, `result` may be written.
pub(crate) unsafe fn hand_over<T>(result: *mut *mut T, make: impl FnOnce() -> Result<T>) -> PorciniStatus {
    guarded(|| {
        let result = needed("result", std::ptr::NonNull::new(result))?;
        // SAFETY: the caller's promise. What is there may be uninitialised, and is not read.
        let set = |pointer| unsafe { result.write(pointer) };
        set(std::ptr::null_mut());
        make().map(|made| set(Box::into_raw(Box::new(made))))
    })
}

/// # Safety
///
/// Unless it is null, `pointer` is from [`hand_over`], and is not used again.
pub(crate) unsafe fn free<T>(pointer: *mut T) {
    if !pointer.is_null() {
        guarded(|| {
            // SAFETY: the caller's promise.
            drop(unsafe { Box::from_raw(pointer) });
            Ok(())
        });
    }
}
