//! Notes panics and caps allocations. libFuzzer itself notes aborts, hangs and resident memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::backtrace::Backtrace;
use std::path::Path;
use std::sync::Mutex;
use std::{fs, panic, ptr};

static INPUT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// Keeps the first input that panics at each place. A hook also sees the panics that Porcini turns into errors.
pub fn watch(target: &'static str) {
    panic::set_hook(Box::new(move |info| {
        eprintln!("{info}");
        let place = info.location().map(ToString::to_string).unwrap_or_default();
        let place = place.rsplit("crates/").next().unwrap_or_default().replace(['/', ':'], "-");
        let path = format!("faults/{target}-panic-{place}");
        if !Path::new(&path).exists() {
            fs::write(&path, &*INPUT.lock().unwrap()).unwrap();
            fs::write(path + ".txt", format!("{info}\n{}", Backtrace::force_capture())).unwrap();
        }
    }));
}

/// Goes on after a panic, so that one run finds many.
pub fn survive(input: &[u8], read: fn(&[u8]) -> porcini::Result<()>) {
    input.clone_into(&mut INPUT.lock().unwrap());
    let _ = panic::catch_unwind(|| read(input).map_err(|error| error.to_string()));
}

/// A tensor's storage is zeroed bytes, and Porcini must survive their refusal. That ends large but honest jobs early.
const MAX_STORAGE: usize = 16 << 20;
const MAX_ALLOCATION: usize = 1 << 30;

struct Capped;

#[global_allocator]
static ALLOCATOR: Capped = Capped;

// SAFETY: each call either fails, which an allocator may do, or goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        if layout.size() > MAX_ALLOCATION { ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let cap = if layout.align() == 1 { MAX_STORAGE } else { MAX_ALLOCATION };
        // SAFETY: the caller's promises are passed on.
        if layout.size() > cap { ptr::null_mut() } else { unsafe { System.alloc_zeroed(layout) } }
    }

    unsafe fn dealloc(&self, allocation: *mut u8, layout: Layout) {
        // SAFETY: the system's allocator made it.
        unsafe { System.dealloc(allocation, layout) }
    }
}
