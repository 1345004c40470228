//! Opening a plug-in.

use std::error::Error as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use porcini_tensor::{Error, Result, ensure, error};

use crate::abi::{self, Callback, Opaque, given};
use crate::api::API;
use crate::context::{Context, Scope};
use crate::register::Host;

/// An open plug-in. Whatever may call its code holds one of these.
pub struct Library {
    path: PathBuf,
    _code: libloading::Library,
}

impl Library {
    pub fn blame(&self, fault: Error) -> Error {
        blame(&self.path, fault)
    }
}

/// Runs a plug-in's code, which registers things with `host`. After an error, `host` may hold some of them.
pub fn load(path: &Path, host: &mut dyn Host) -> Result<()> {
    let (code, load) = open(path).map_err(|fault| blame(path, fault))?;
    let library = Arc::new(Library { path: path.to_owned(), _code: code });
    let mut cx = Context::new(&library, Opaque::default(), Scope::Loading(host));
    // SAFETY: the plug-in is of this version, and stays open.
    let status = unsafe { load(&mut cx) };
    cx.outcome("load", status)
}

fn blame(path: &Path, fault: Error) -> Error {
    fault.at(format!("plug-in {}", path.display()))
}

fn open(path: &Path) -> Result<(libloading::Library, Callback)> {
    // Given a bare name, the system would search its own folders.
    let code = open_code(&path.canonicalize()?).map_err(|fault| {
        error!("it cannot be loaded: {}", fault.source().map_or_else(|| fault.to_string(), ToString::to_string))
    })?;
    // SAFETY: in every version of the header, the entry point has this type.
    let entry = unsafe { code.get::<unsafe extern "C" fn() -> *const abi::Plugin>("porcini_plugin") };
    let entry = entry.map_err(|_| error!("it has no entry point porcini_plugin, which PORCINI_PLUGIN defines"))?;
    // SAFETY: it takes nothing, and every version starts what it gives with the version's number.
    let (plugin, version) = unsafe {
        let plugin = entry();
        (plugin, *given(plugin.cast::<u32>().as_ref())?)
    };
    ensure!(
        version == abi::VERSION,
        Unsupported: "it is built for version {version} of the plug-in interface, and this is version {}", abi::VERSION
    );
    // SAFETY: in this version it is a `Plugin`.
    let plugin = unsafe { &*plugin };
    ensure!(plugin.api_size <= API.size, Unsupported: "it is built with the header of a newer Porcini");
    let load = given(plugin.load)?;
    Ok((code, load))
}

fn open_code(path: &Path) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: this runs the library's initialisers, and whoever names a plug-in vouches for its code.
    unsafe {
        // Bound lazily, a missing symbol would end the process in the middle of a run.
        #[cfg(unix)]
        {
            use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
            Library::open(Some(path), RTLD_NOW | RTLD_LOCAL).map(Into::into)
        }
        #[cfg(not(unix))]
        libloading::Library::new(path)
    }
}
