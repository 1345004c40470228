//! How errors and panics become a status and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use porcini::{ErrorKind, Result};

/// How a call went. Later releases may add kinds of error.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PorciniStatus {
    /// It succeeded.
    PorciniOk = 0,
    /// An argument is wrong, or a file breaks the rules of its format.
    PorciniErrorInvalid = 1,
    /// The model does not take these inputs.
    PorciniErrorInput = 2,
    /// The request is valid, but Porcini does not implement it.
    PorciniErrorUnsupported = 3,
    /// The request passes a documented limit, or memory ran out.
    PorciniErrorLimit = 4,
    /// The operating system refused to read or write.
    PorciniErrorIo = 5,
    /// Training met an infinity or a NaN. The last good weights are kept.
    PorciniErrorNotFinite = 6,
    /// A plug-in's function failed.
    PorciniErrorCallback = 7,
    /// A fault in Porcini itself.
    PorciniErrorInternal = 8,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The message of the last call that failed on this thread, or "". It lasts until the next one fails.
#[unsafe(no_mangle)]
pub extern "C" fn porcini_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "1.2.3".
#[unsafe(no_mangle)]
pub extern "C" fn porcini_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Does a function's work, and lets no panic out.
pub(crate) fn guarded(work: impl FnOnce() -> Result<()>) -> PorciniStatus {
    let (status, message) = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return PorciniStatus::PorciniOk,
        Ok(Err(error)) => (status_of(error.kind()), error.to_string()),
        Err(panic) => (PorciniStatus::PorciniErrorInternal, porcini::panic_message(&*panic)),
    };
    let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
    // A thread that is ending may have nowhere left to keep it.
    let _ = LAST_ERROR.try_with(|last| last.replace(message));
    status
}

fn status_of(kind: ErrorKind) -> PorciniStatus {
    match kind {
        ErrorKind::Invalid => PorciniStatus::PorciniErrorInvalid,
        ErrorKind::Input => PorciniStatus::PorciniErrorInput,
        ErrorKind::Unsupported => PorciniStatus::PorciniErrorUnsupported,
        ErrorKind::Limit => PorciniStatus::PorciniErrorLimit,
        ErrorKind::Io => PorciniStatus::PorciniErrorIo,
        ErrorKind::NotFinite => PorciniStatus::PorciniErrorNotFinite,
        ErrorKind::Callback => PorciniStatus::PorciniErrorCallback,
        _ => PorciniStatus::PorciniErrorInternal,
    }
}

#[test]
fn a_panic_becomes_an_error() {
    assert_eq!(guarded(|| panic!("a\0b")), PorciniStatus::PorciniErrorInternal);
    assert_eq!(LAST_ERROR.take().as_c_str(), c"a fault in Porcini itself: a\\0b");
}
