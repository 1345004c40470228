//! Loading a model, asking what it takes and gives, and freeing it.

use std::ffi::{c_char, c_void};
use std::ptr::NonNull;
use std::sync::Arc;

use porcini::{Error, ErrorKind, Key, Model, Options, Precision, Registry, Result};

use crate::arguments::{free, hand_over, list, needed, optional_text, read_path};
use crate::describe::{Description, PorciniSignature};
use crate::status::{PorciniStatus, guarded};

/// A compiled model. It never changes, and many threads may use it at once.
pub struct PorciniModel {
    pub(crate) model: Model,
    description: Description,
}

impl PorciniModel {
    pub(crate) fn new(model: Model) -> Result<Self> {
        Ok(Self { description: Description::of(&model)?, model })
    }
}

/// How a model is loaded. A field that is zero has its default.
#[repr(C)]
pub struct PorciniOptions {
    /// How many threads one run may use. The default is one for each CPU that affinity and quotas allow.
    pub threads: usize,
    /// "f32", the default, or "fast".
    pub precision: *const c_char,
    /// The key or the passphrase of an encrypted file.
    pub key: *const c_void,
    /// Its length in bytes.
    pub key_size: usize,
    /// The paths of native plug-ins. Loading one runs its code.
    pub plugins: *const *const c_char,
    /// How many there are.
    pub plugin_count: usize,
}

/// # Safety
///
/// The header's contract holds for each field.
unsafe fn read_options(options: Option<&PorciniOptions>) -> Result<Options> {
    let Some(options) = options else { return Ok(Options::default()) };
    // SAFETY: the caller's promise.
    let (precision, key, plugins) = unsafe {
        (
            optional_text("precision", &options.precision)?,
            list("key", options.key.cast::<u8>(), options.key_size)?,
            list("plugins", options.plugins, options.plugin_count)?,
        )
    };
    let mut registry = Registry::new();
    for &plugin in plugins {
        if !cfg!(feature = "plugins") {
            return Err(Error::new(ErrorKind::Unsupported, "this build of Porcini loads no plug-ins"));
        }
        // SAFETY: the caller's promise.
        registry.load_plugin(unsafe { read_path("a plug-in's path", plugin) }?)?;
    }
    Ok(Options {
        threads: (options.threads > 0).then_some(options.threads),
        precision: precision.map_or(Ok(Precision::default()), str::parse)?,
        key: (!key.is_empty()).then(|| Key::new(key)),
        registry: Some(Arc::new(registry)),
        ..Options::default()
    })
}

/// Loads and compiles a model file, whose format is detected. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn porcini_load(
    path: *const c_char,
    options: Option<&PorciniOptions>,
    result: *mut *mut PorciniModel,
) -> PorciniStatus {
    // SAFETY: the header's contract.
    unsafe { hand_over(result, || PorciniModel::new(Model::load(read_path("path", path)?, &read_options(options)?)?)) }
}

/// Compiles a model from the contents of its file, which are copied. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn porcini_load_bytes(
    bytes: *const c_void,
    size: usize,
    options: Option<&PorciniOptions>,
    result: *mut *mut PorciniModel,
) -> PorciniStatus {
    // SAFETY: the header's contract.
    unsafe {
        hand_over(result, || {
            let bytes = list("bytes", bytes.cast::<u8>(), size)?.to_vec();
            PorciniModel::new(Model::from_bytes(bytes, &read_options(options)?)?)
        })
    }
}

/// Frees a model, which may be null. Its outputs and its trainers live on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn porcini_model_free(model: *mut PorciniModel) {
    // SAFETY: the header's contract.
    unsafe { free(model) }
}

/// Says what a model takes and gives. The pointers last as long as the model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn porcini_describe(
    model: Option<&PorciniModel>,
    result: *mut PorciniSignature,
) -> PorciniStatus {
    guarded(|| {
        let (model, result) = (needed("model", model)?, needed("result", NonNull::new(result))?);
        // SAFETY: the header's contract.
        unsafe { result.write(model.description.signature) };
        Ok(())
    })
}
