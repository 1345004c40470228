//! Ctrl-C, and a system's request to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::failure::{Failure, Result};

/// Holds the first signal back until it is asked for. A second ends the process at once.
pub struct Interrupt(Arc<AtomicUsize>);

impl Interrupt {
    pub fn watch() -> Result<Self> {
        let (number, has_come) = (Arc::<AtomicUsize>::default(), Arc::<AtomicBool>::default());
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, has_come.clone())
                .and_then(|_| flag::register(signal, has_come.clone()))
                .and_then(|_| flag::register_usize(signal, number.clone(), signal as usize))
                .map_err(porcini::Error::from)?;
        }
        Ok(Self(number))
    }

    pub fn check(&self) -> Result<()> {
        match self.0.load(Ordering::Relaxed) {
            0 => Ok(()),
            signal => Err(Failure::Interrupted(signal as u8)),
        }
    }
}
