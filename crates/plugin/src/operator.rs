//! A plug-in's inference and kernels, as closures.

use std::sync::Arc;

use porcini_ir::Attrs;
use porcini_ops::{Call, Implementation, Infer, Output, Port, Types};
use porcini_tensor::{Result, error};

use crate::abi::{self, Opaque};
use crate::context::{Context, Scope};
use crate::convert::{dtype, view};
use crate::library::Library;

/// The fewest inputs that a plug-in is shown, so that it can look at any that has a name, given or not.
pub fn named_count(ports: &[Port]) -> usize {
    ports.iter().filter(|port| !port.is_variadic).count()
}

pub fn inference(
    library: Arc<Library>,
    infer: abi::Infer,
    data: Opaque,
) -> impl Fn(&Infer, &Attrs) -> Result<Types> + Send + Sync + use<> {
    move |node, attrs| {
        let mut cx = Context::new(&library, data, Scope::Node(attrs, node.operands()));
        let inputs = node.operands().iter().map(|ty| ty.map_or(Ok(abi::Type::default()), |ty| cx.loans.ty(ty)));
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
        inputs.resize(inputs.len().max(named_count(&node.signature().inputs)), abi::Type::default());
        let mut outputs = vec![inputs.first().copied().unwrap_or_default(); node.signature().outputs.len()];
        // SAFETY: the library is open, and the lists have these lengths.
        let status = unsafe { infer(&mut cx, inputs.as_ptr(), inputs.len(), outputs.as_mut_ptr(), outputs.len()) };
        cx.outcome("infer", status)?;
        let types = outputs.iter().map(|ty| cx.loans.read_type(ty)).collect::<Result<_>>();
        types.map_err(|fault| library.blame(fault.at("what its infer function gave")))
    }
}

pub fn implementation(library: Arc<Library>, kernel: abi::Kernel, ports: &[Port]) -> Result<Implementation> {
    let compute = kernel.compute.ok_or_else(|| error!("its kernel has no compute function"))?;
    let named = named_count(ports);
    let code = Implementation::per_node(move |attrs| {
        let node = Prepared::new(&library, kernel, attrs)?;
        Ok(Implementation::writing(move |call, outputs| node.compute(compute, named, call, outputs)))
    });
    Ok(if kernel.dtype == abi::NONE { code } else { code.only_for(dtype(kernel.dtype.into())?) })
}

/// A kernel with its state for one node.
struct Prepared {
    library: Arc<Library>,
    data: Opaque,
    state: Opaque,
    release: Option<unsafe extern "C" fn(Opaque)>,
}

impl Prepared {
    fn new(library: &Arc<Library>, kernel: abi::Kernel, attrs: &Attrs) -> Result<Self> {
        let mut cx = Context::new(library, kernel.data, Scope::Node(attrs, &[]));
        // SAFETY: the library is open.
        let status = kernel.prepare.map(|prepare| unsafe { prepare(&mut cx) });
        // Made first, so that the state is released if the plug-in overlooked a fault.
        let release = kernel.release.filter(|_| status == Some(0));
        let prepared = Self { library: library.clone(), data: kernel.data, state: cx.state, release };
        cx.outcome("prepare", status.unwrap_or(0)).map(|()| prepared)
    }

    fn compute(&self, compute: abi::Compute, named: usize, call: &Call, outputs: &mut [Output]) -> Result<()> {
        let input_count = call.inputs.len().max(named);
        let (mut few, mut many) = ([abi::Tensor::default(); 4], Vec::new());
        let tensors = few.get_mut(..input_count + outputs.len()).unwrap_or_else(|| {
            many.resize(input_count + outputs.len(), abi::Tensor::default());
            &mut many
        });
        for (tensor, x) in tensors.iter_mut().zip(call.inputs) {
            if let Some(x) = x {
                *tensor = view(x.dtype, x.shape, x.bytes.as_ptr().cast_mut());
            }
        }
        for (tensor, y) in tensors[input_count..].iter_mut().zip(outputs) {
            *tensor = view(y.dtype, y.shape, y.bytes.as_mut_ptr());
        }
        let (inputs, outputs) = tensors.split_at(input_count);
        let mut cx = Context::new(&self.library, self.data, Scope::Node(call.attrs, &[]));
        cx.state = self.state;
        // SAFETY: the library is open, and each tensor describes memory that is borrowed for this call, mutably if it
        // is an output.
        let status = unsafe { compute(&mut cx, inputs.as_ptr(), inputs.len(), outputs.as_ptr(), outputs.len()) };
        if status == 0 && cx.fault.is_none() { Ok(()) } else { cx.outcome("compute", status) }
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the library closes only after this, and nothing else holds the state.
            unsafe { release(self.state) }
        }
    }
}
