//! Running a model.

use std::ffi::c_char;

use porcini::{Name, Result, Tensor};
use porcini_plugin::shared::{Loans, Tensor as PorciniTensor, borrow_tensor};
use smallvec::SmallVec;

use crate::arguments::{free, hand_over, list, needed, text};
use crate::load::PorciniModel;
use crate::status::PorciniStatus;

/// An input of a run, or one of its outputs. The elements of either are only read.
#[repr(C)]
pub struct PorciniNamedTensor {
    /// The model's name for it.
    pub name: *const c_char,
    /// Its elements.
    pub tensor: PorciniTensor,
}

/// The results of a run. Porcini's own fields follow these, so never copy one.
#[repr(C)]
pub struct PorciniOutputs {
    /// The outputs, in the graph's order.
    pub items: *const PorciniNamedTensor,
    /// How many there are.
    pub count: usize,
}

/// Outputs, with what they point to.
#[repr(C)]
struct Owned {
    outputs: PorciniOutputs,
    loans: Loans,
}

/// Calls `work` on the inputs as tensors, which share the caller's memory.
///
/// # Safety
///
/// The header's contract holds for the list and for all that it points to.
pub(crate) unsafe fn with_inputs<T>(
    inputs: *const PorciniNamedTensor,
    count: usize,
    work: impl FnOnce(&[(&str, &Tensor)]) -> Result<T>,
) -> Result<T> {
    let mut tensors = SmallVec::<[_; 4]>::new();
    // SAFETY: the caller's promise.
    unsafe {
        for input in list("inputs", inputs, count)? {
            let name = text("an input's name", &input.name)?;
            tensors.push((name, borrow_tensor(&input.tensor).map_err(|error| error.at(format!("input {name:?}")))?));
        }
    }
    work(&tensors.iter().map(|(name, tensor)| (*name, &**tensor)).collect::<SmallVec<[_; 4]>>())
}

/// Runs a model on named inputs, in any order. They are read in place, and element types are never converted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn porcini_run(
    model: Option<&PorciniModel>,
    inputs: *const PorciniNamedTensor,
    input_count: usize,
    result: *mut *mut PorciniOutputs,
) -> PorciniStatus {
    let run = |inputs: &[(&str, &Tensor)]| {
        let (outputs, mut loans) = (needed("model", model)?.model.run(inputs)?, Loans::default());
        let lend = |(name, tensor): &(Name, Tensor)| {
            Ok(PorciniNamedTensor { name: loans.text(name)?.as_ptr(), tensor: loans.tensor(tensor)? })
        };
        let items = outputs.iter().map(lend).collect::<Result<_>>()?;
        let (items, count) = loans.list(items);
        Ok(Owned { outputs: PorciniOutputs { items, count }, loans })
    };
    // SAFETY: the header's contract. An `Owned` starts with its outputs.
    unsafe { hand_over(result.cast(), || with_inputs(inputs, input_count, run)) }
}

/// Frees a run's outputs, which may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn porcini_outputs_free(outputs: *mut PorciniOutputs) {
    // SAFETY: by the header's contract they are from `porcini_run`, and so start an `Owned`.
    unsafe { free(outputs.cast::<Owned>()) }
}
