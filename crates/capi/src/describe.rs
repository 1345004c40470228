//! What a model takes and gives.

use std::ffi::c_char;

use porcini::ir::Type;
use porcini::{Dim, Model, Result, TensorInfo};
use porcini_plugin::shared::{Loans, Type as PorciniType};

/// An input or an output of a model.
#[repr(C)]
pub struct PorciniTensorInfo {
    /// Its name.
    pub name: *const c_char,
    /// Its element type and its sizes, of which those that are not fixed are negative.
    pub r#type: PorciniType,
    /// Each size as text, such as "batch" or "8".
    pub dim_names: *const *const c_char,
}

/// What a model takes and gives, in the graph's order.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PorciniSignature {
    /// What it takes.
    pub inputs: *const PorciniTensorInfo,
    /// How many inputs there are.
    pub input_count: usize,
    /// What it gives.
    pub outputs: *const PorciniTensorInfo,
    /// How many outputs there are.
    pub output_count: usize,
}

/// A signature, with what it points to.
pub(crate) struct Description {
    pub(crate) signature: PorciniSignature,
    _loans: Loans,
}

impl Description {
    pub(crate) fn of(model: &Model) -> Result<Self> {
        let mut loans = Loans::default();
        let mut lend_all = |infos: &[TensorInfo]| {
            let infos = infos.iter().map(|info| lend(&mut loans, info)).collect::<Result<_>>();
            infos.map(|infos| loans.list(infos))
        };
        let ((inputs, input_count), (outputs, output_count)) = (lend_all(model.inputs())?, lend_all(model.outputs())?);
        Ok(Self { signature: PorciniSignature { inputs, input_count, outputs, output_count }, _loans: loans })
    }
}

fn lend(loans: &mut Loans, info: &TensorInfo) -> Result<PorciniTensorInfo> {
    let ty = info.shape.clone().map_or(Type::unranked(info.dtype), |dims| Type::new(info.dtype, dims));
    let name = |dim: &Dim| Ok(loans.text(&dim.label())?.as_ptr());
    let dim_names = info.shape.iter().flatten().map(name).collect::<Result<_>>()?;
    Ok(PorciniTensorInfo {
        name: loans.text(&info.name)?.as_ptr(),
        r#type: loans.ty(&ty)?,
        dim_names: loans.list(dim_names).0,
    })
}
