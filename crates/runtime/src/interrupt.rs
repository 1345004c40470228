//! Lets a caller stop a run between two steps.
//!
//! Reading the clock at every step would slow the smallest models, so it is read only after steps that have touched
//! enough memory to take far longer.

use std::cell::Cell;
use std::time::{Duration, Instant};

use porcini_tensor::Result;

/// Says, with an error, that a run must stop.
pub type Interrupter = fn() -> Result<()>;

const PERIOD: Duration = Duration::from_millis(100);
const BYTES_PER_LOOK: usize = 256 << 10;
/// What a step or an iteration counts as at the least.
const LEAST_BYTES: usize = 1 << 10;

#[derive(Clone, Copy)]
struct Watch {
    interrupter: Interrupter,
    /// When the clock was first read, or the interrupter last asked.
    since: Option<Instant>,
}

thread_local! {
    static WATCH: Cell<Option<Watch>> = const { Cell::new(None) };
    static BYTES: Cell<usize> = const { Cell::new(0) };
}

/// Calls `work`. Each run that it makes on this thread calls `interrupter` about ten times a second, between steps,
/// and ends with its error. With `None`, no outer call's interrupter is asked meanwhile.
pub fn interruptible<T>(interrupter: Option<Interrupter>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Watch>);
    impl Drop for Restore {
        fn drop(&mut self) {
            WATCH.set(self.0);
        }
    }
    let _outer = Restore(WATCH.replace(interrupter.map(|interrupter| Watch { interrupter, since: None })));
    work()
}

/// Counts a step that has read and written this many bytes, and gives the error if the run must stop.
#[inline]
pub(crate) fn poll(bytes: usize) -> Result<()> {
    let is_due = BYTES.with(|sum| {
        let next = sum.get() + bytes + LEAST_BYTES;
        sum.set(if next < BYTES_PER_LOOK { next } else { 0 });
        next >= BYTES_PER_LOOK
    });
    if is_due { look() } else { Ok(()) }
}

#[cold]
fn look() -> Result<()> {
    let Some(Watch { interrupter, since }) = WATCH.get() else { return Ok(()) };
    match since {
        Some(since) if since.elapsed() < PERIOD => return Ok(()),
        Some(_) => interrupter()?,
        None => {}
    }
    WATCH.set(Some(Watch { interrupter, since: Some(Instant::now()) }));
    Ok(())
}
