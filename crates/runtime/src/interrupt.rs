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
    static METER: Cell<Meter> = const { Cell::new(Meter(0)) };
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

/// The bytes that steps have read and written since the clock was last read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Meter(usize);

impl Meter {
    /// Counts a step, and gives the error if the run must stop.
    #[inline(always)]
    pub(crate) fn count(&mut self, bytes: usize) -> Result<()> {
        self.0 += bytes + LEAST_BYTES;
        if self.0 < BYTES_PER_LOOK {
            return Ok(());
        }
        self.0 = 0;
        look()
    }
}

/// Counts on the thread's own meter, which outlasts a loop's short stages but takes longer to reach.
pub(crate) fn poll(bytes: usize) -> Result<()> {
    let mut meter = METER.get();
    let outcome = meter.count(bytes);
    METER.set(meter);
    outcome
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
