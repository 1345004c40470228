//! The operators that only a step's graph has.

use fastrand::Rng;
use porcini_ir::{Dims, Type};
use porcini_ops::{Implementation, Operator, one};
use porcini_tensor::{DType, Result, ensure};

use crate::Registry;

/// Gives one, if its operand is finite. The gradient starts from it, so no update follows a loss that is not.
pub(super) const GUARD: &str = "train::Guard";

/// `Random`, as a function of a key, so that a resumed run draws what the first would have.
pub(super) const DRAW: &str = "train::Draw";

pub(super) fn register(registry: &mut Registry) -> Result<()> {
    let guard = Implementation::writing(|call, outputs| {
        let loss =
            call.input::<f64>(0).map(|loss| loss[0]).or_else(|_| call.input::<f32>(0).map(|loss| loss[0].into()))?;
        ensure!(loss.is_finite(), NotFinite: "the loss is {loss}");
        match outputs[0].dtype {
            DType::F64 => outputs[0].values()?.fill(1f64),
            _ => outputs[0].values()?.fill(1f32),
        }
        Ok(())
    });
    let draw = Implementation::writing(|call, outputs| {
        let mut rng = Rng::with_seed((call.input::<i64>(1)?[0] ^ call.attrs.read::<i64>("stream")?) as u64).fork();
        outputs[0].values()?.fill_with(|| rng.f32());
        Ok(())
    });
    let shaped =
        |cx: &porcini_ops::Infer, _: &_| one(Type { dims: cx.sizes(0)?.map(Dims::from), ..Type::unranked(DType::F32) });
    registry.add_op(Operator::new(GUARD, &["loss"]).kernel(guard))?;
    registry
        .add_op(Operator::new(DRAW, &["shape", "key"]).const_input(0).attr("stream", 0i64).infer(shaped).kernel(draw))
        .map(drop)
}
