//! Random numbers. Every other distribution is a formula of the uniform one.

use std::sync::{Mutex, PoisonError};

use fastrand::Rng;

use super::prelude::*;
use crate::{Op, OpDef, Semantics};

op! {
    /// Numbers drawn evenly from 0 up to, but not including, 1.
    Random(shape: const_input) -> (y): Stateful {
        /// The result's element type, `f32` or `f64`.
        dtype: DType = DType::F32,
        /// If given, the runs of a loaded model draw the same sequence each time that it is loaded.
        seed: Option<i64>,
    }
}

pub(super) const DEFS: &[fn() -> OpDef] = &[|| {
    let instantiate = |attrs: &_| {
        let Random { dtype, seed } = Random::from_attrs(attrs)?;
        let rng = Mutex::new(seed.map_or_else(Rng::new, |seed| Rng::with_seed(seed as u64)));
        Ok(Semantics::Primitive(Box::new(Generator { dtype, rng })))
    };
    OpDef::new::<Random>(false, instantiate)
}];

/// A [`Random`] node with its state, which moves on with each run.
struct Generator {
    dtype: DType,
    rng: Mutex<Rng>,
}

impl Primitive for Generator {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        ensure!(matches!(self.dtype, DType::F32 | DType::F64), "cannot draw {}", self.dtype);
        one(Type { dims: cx.sizes(0)?.map(Dims::from), ..Type::unranked(self.dtype) })
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let mut rng = self.rng.lock().unwrap_or_else(PoisonError::into_inner).fork();
        let mut y = Tensor::zeros(self.dtype, &cx.shape()?)?;
        match self.dtype {
            DType::F32 => y.make_mut()?.as_chunks_mut().0.fill_with(|| rng.f32().to_ne_bytes()),
            _ => y.make_mut()?.as_chunks_mut().0.fill_with(|| rng.f64().to_ne_bytes()),
        }
        one(y)
    }
}
