//! The header's structs and constants, which it documents.

use std::ffi::{CStr, c_char, c_int, c_void};

use porcini_tensor::{DType, MAX_RANK, Result, ensure, error};

use crate::context::Context;

pub const VERSION: u32 = 1;

pub const OTHER: i32 = -1;
pub const NONE: i32 = 0;
pub const UNKNOWN: i32 = -1;

/// The element types, whose codes count from 1. Plug-ins are built with those, so a new one goes at the end.
pub const DTYPES: [DType; 25] = {
    use DType::*;
    [
        F32, F64, F16, BF16, Bool, I64, I32, I16, I8, I4, I2, U64, U32, U16, U8, U4, U2, F8E4M3FN, F8E4M3FNUZ, F8E5M2,
        F8E5M2FNUZ, F8E8M0, F6E2M3, F6E3M2, F4E2M1,
    ]
};

pub const UNSET: i32 = 0;
pub const INT: i32 = 1;
pub const FLOAT: i32 = 2;
pub const DTYPE: i32 = 3;
pub const TEXT: i32 = 4;
pub const INTS: i32 = 5;
pub const FLOATS: i32 = 6;
pub const TEXTS: i32 = 7;
pub const TENSOR: i32 = 8;

pub const THIS_NODE: Id = 0;

pub const REPLACE: u32 = 1;
pub const STATEFUL: u32 = 2;

pub const BEGIN: i32 = 0;
pub const END: i32 = 1;

/// The number of a node or a value plus one, so that 0 is none.
pub type Id = u32;

pub type Callback = unsafe extern "C" fn(*mut Context) -> c_int;
pub type Compute = unsafe extern "C" fn(*mut Context, *const Tensor, usize, *const Tensor, usize) -> c_int;
pub type Rule = unsafe extern "C" fn(*mut Context, *const Backward) -> c_int;
pub type Predicate = unsafe extern "C" fn(Opaque, f32, f32) -> c_int;
pub type Infer = unsafe extern "C" fn(*mut Context, *const Type, usize, *mut Type, usize) -> c_int;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Tensor {
    pub dtype: i32,
    pub rank: usize,
    pub shape: *const usize,
    pub count: usize,
    pub data: *mut c_void,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Type {
    pub dtype: i32,
    pub rank: i32,
    pub dims: [i64; MAX_RANK],
}

#[repr(C)]
#[derive(Default)]
pub struct Attr {
    pub name: Text,
    pub kind: i32,
    pub integer: i64,
    pub number: f64,
    pub items: *const c_void,
    pub count: usize,
}

#[repr(C)]
#[derive(Default)]
pub struct Ids {
    pub ids: *const Id,
    pub count: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Kernel {
    pub compute: Option<Compute>,
    pub prepare: Option<Callback>,
    pub release: Option<unsafe extern "C" fn(Opaque)>,
    pub dtype: i32,
    pub data: Opaque,
}

#[repr(C)]
pub struct Op {
    pub name: Text,
    pub doc: Text,
    pub inputs: Text,
    pub outputs: Text,
    pub const_inputs: Text,
    pub attrs: *const Attr,
    pub attr_count: usize,
    pub flags: u32,
    pub infer: Option<Infer>,
    pub kernel: Kernel,
}

#[repr(C)]
pub struct Backward {
    pub inputs: *const Id,
    pub gradients: *mut Id,
    pub input_count: usize,
    pub outputs: *const Id,
    pub cotangents: *const Id,
    pub output_count: usize,
}

#[repr(C)]
pub struct Plugin {
    pub version: u32,
    pub api_size: usize,
    pub load: Option<Callback>,
}

/// A plug-in's own pointer.
#[repr(transparent)]
#[derive(Clone, Copy, Default)]
pub struct Opaque(*mut c_void);

// SAFETY: it is only ever handed back to the plug-in, whose functions the header requires to be thread-safe.
unsafe impl Send for Opaque {}
// SAFETY: as for `Send`.
unsafe impl Sync for Opaque {}

/// A C string or null, which lasts for the call that it is part of.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

impl Default for Text {
    fn default() -> Self {
        Self(c"".as_ptr())
    }
}

impl Text {
    /// # Safety
    /// `text` must be null, or a terminated string that lasts for as long as the result is read.
    pub unsafe fn new(text: *const c_char) -> Self {
        Self(text)
    }

    pub fn as_ptr(self) -> *const c_char {
        self.0
    }

    pub fn c_str(&self) -> Option<&CStr> {
        // SAFETY: the plug-in gives a terminated string, which outlives the call that reads it.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }

    pub fn optional(&self) -> Result<Option<&str>> {
        self.c_str().map(|text| text.to_str().map_err(|_| error!("{text:?} is not UTF-8"))).transpose()
    }

    pub fn get(&self) -> Result<&str> {
        given(self.optional()?)
    }
}

pub fn given<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| error!("a pointer that is needed is null"))
}

/// # Safety
///
/// Unless it is null or `count` is 0, `items` points to that many `T`, which last for `'a`.
pub unsafe fn slice<'a, T>(items: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    ensure!(!items.is_null(), "a list of {count} items is null");
    ensure!(count <= isize::MAX as usize / size_of::<T>(), "no list can have {count} items");
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(items, count) })
}
