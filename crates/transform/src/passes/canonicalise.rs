//! Takes apart the composites that the other passes and the kernels do better with in pieces.

use porcini_ir::NodeId;
use porcini_ops::Op;
use porcini_tensor::Result;

use crate::Rewriter;

pub(super) fn expand<T: Op>(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    (*rw[id].op == *T::NAME).then(|| rw.expand(id))
}
