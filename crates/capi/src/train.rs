//! Fine-tuning a model, and saving it.

use std::ffi::c_char;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard};

use porcini::Result;
use porcini::train::{TrainOptions, Trainer};
use porcini_plugin::shared::{Tensor as PorciniTensor, borrow_tensor};

use crate::arguments::{free, hand_over, invalid, list, needed, optional_text, read_path, text};
use crate::load::PorciniModel;
use crate::run::{PorciniNamedTensor, with_inputs};
use crate::status::{PorciniStatus, guarded};

/// Trains a copy of a model's weights. Threads that share one take turns.
pub struct PorciniTrainer(Mutex<Trainer>);

fn locked(trainer: Option<&PorciniTrainer>) -> Result<MutexGuard<'_, Trainer>> {
    needed("trainer", trainer)?.0.lock().map_err(|_| invalid("an earlier fault has left this trainer unusable"))
}

/// How a model is trained. A field that is zero has its default.
#[repr(C)]
pub struct PorciniTrainOptions {
    /// "cross_entropy", the default, "binary_cross_entropy" or "mse".
    pub loss: *const c_char,
    /// "sgd", the default, "momentum", "adam" or "adamw".
    pub optimizer: *const c_char,
    /// The learning rate. The default is 0.001.
    pub lr: f64,
    /// Patterns for the weights to train, such as "fc.*". The default is all of them.
    pub train: *const *const c_char,
    /// How many patterns there are.
    pub train_count: usize,
}

/// # Safety
///
/// The header's contract holds for each field.
unsafe fn read_options(options: Option<&PorciniTrainOptions>) -> Result<TrainOptions> {
    let usual = TrainOptions::default();
    let Some(options) = options else { return Ok(usual) };
    // SAFETY: the caller's promise.
    let (loss, optimizer, patterns) = unsafe {
        let patterns = list("train", options.train, options.train_count)?.iter();
        (
            optional_text("loss", &options.loss)?,
            optional_text("optimizer", &options.optimizer)?,
            patterns.map(|pattern| text("a pattern", pattern).map(str::to_owned)).collect::<Result<Vec<_>>>()?,
        )
    };
    Ok(TrainOptions {
        loss: loss.map_or(Ok(usual.loss), str::parse)?,
        optimizer: optimizer.map_or(Ok(usual.optimizer), str::parse)?,
        lr: if options.lr == 0.0 { usual.lr } else { options.lr },
        train: (!patterns.is_empty()).then_some(patterns),
        ..usual
    })
}

/// Makes a trainer. The model itself never changes. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn porcini_trainer_new(
    model: Option<&PorciniModel>,
    options: Option<&PorciniTrainOptions>,
    result: *mut *mut PorciniTrainer,
) -> PorciniStatus {
    // SAFETY: the header's contract.
    unsafe {
        hand_over(result, || {
            Ok(PorciniTrainer(Mutex::new(Trainer::new(&needed("model", model)?.model, read_options(options)?)?)))
        })
    }
}

/// Makes one update from a batch. `loss` may be null, or else is set to the batch's mean loss from before the update.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn porcini_trainer_step(
    trainer: Option<&PorciniTrainer>,
    inputs: *const PorciniNamedTensor,
    input_count: usize,
    labels: Option<&PorciniTensor>,
    loss: *mut f64,
) -> PorciniStatus {
    // SAFETY: the header's contract.
    guarded(|| unsafe {
        let labels = borrow_tensor(needed("labels", labels)?).map_err(|error| error.at("labels"))?;
        let mean = with_inputs(inputs, input_count, |inputs| locked(trainer)?.step(inputs, Some(&labels)))?;
        if let Some(loss) = NonNull::new(loss) {
            loss.write(mean);
        }
        Ok(())
    })
}

/// Compiles a new model with the weights as they are now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn porcini_trainer_model(
    trainer: Option<&PorciniTrainer>,
    result: *mut *mut PorciniModel,
) -> PorciniStatus {
    // SAFETY: the header's contract.
    unsafe { hand_over(result, || PorciniModel::new(locked(trainer)?.model()?)) }
}

/// Writes a .porcini file, or ONNX if the name ends in .onnx, whole or not at all. A protected model stays protected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn porcini_save(model: Option<&PorciniModel>, path: *const c_char) -> PorciniStatus {
    // SAFETY: the header's contract.
    guarded(|| needed("model", model)?.model.save(unsafe { read_path("path", path) }?))
}

/// Frees a trainer, which may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn porcini_trainer_free(trainer: *mut PorciniTrainer) {
    // SAFETY: the header's contract.
    unsafe { free(trainer) }
}
