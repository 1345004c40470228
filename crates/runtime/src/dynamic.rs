//! Steps that cannot be planned: control flow, and nodes whose ranks or sizes are learned only by running.

use std::borrow::Cow;

use porcini_ir::{Graph, Node, Symbol, Type};
use porcini_ops::builtin::If;
use porcini_ops::{Op, Operation, Regions, Tensors, UserCode};
use porcini_tensor::{Result, Tensor, error};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::executable::Target;
use crate::frame::{Entry, Exit, Frame};
use crate::kernel::Place;
use crate::specialise::Specialiser;
use crate::stage::Label;
use crate::user::UserStep;
use crate::{Executable, interrupt};

pub(crate) struct DynamicStep {
    pub(crate) label: Label,
    pub(crate) operands: Vec<Option<Exit>>,
    pub(crate) results: Vec<Entry>,
    /// The values that nothing reads after this step.
    pub(crate) releases: Vec<Place>,
    pub(crate) body: Body,
}

/// How a dynamic step is computed.
pub(crate) struct Body {
    operation: Operation,
    regions: CompiledRegions,
    specialiser: Option<Specialiser>,
    user: Option<UserStep>,
}

impl Body {
    pub(crate) fn new(graph: &Graph, node: &Node, target: &Target) -> Result<Self> {
        let operation = Operation::bind(&target.ops, node)?;
        let taken = If::of(node).and_then(|_| If::taken_branch(graph.ty(node.input(0)?)));
        let compile = |(index, region): (usize, &Graph)| {
            taken
                .is_none_or(|taken| taken == index)
                .then(|| Executable::for_target(region.clone(), target.clone()))
                .transpose()
        };
        let regions = CompiledRegions(node.regions.iter().enumerate().map(compile).collect::<Result<_>>()?);
        let user = UserCode::of(graph, &target.ops, node)?.map(|code| UserStep::new(graph, node, code));
        let specialises = target.specialises && user.is_none() && node.regions.is_empty() && !node.stateful;
        let specialiser = specialises.then(|| Specialiser::new(graph, node, &operation, target));
        Ok(Self { operation, regions, specialiser, user })
    }

    fn run(&self, operands: &[Option<&Tensor>], target: &Target) -> Result<Tensors> {
        if let Some(user) = &self.user {
            return user.run(&self.operation, &target.ops, operands);
        }
        let compiled = self.specialiser.as_ref().and_then(|specialiser| specialiser.run(operands));
        compiled.unwrap_or_else(|| self.operation.eval(&target.ops, operands, &self.regions))
    }
}

impl DynamicStep {
    pub(crate) fn run(&self, frame: &mut Frame, symbols: &FxHashMap<Symbol, usize>, target: &Target) -> Result<()> {
        let operands = self.operands.iter().map(|exit| exit.as_ref().map(|exit| frame.exit(exit, symbols)).transpose());
        let operands = operands.collect::<Result<SmallVec<[_; 4]>>>()?;
        let results = self.body.run(&operands.iter().map(Option::as_deref).collect::<SmallVec<[_; 4]>>(), target)?;
        interrupt::poll(operands.iter().flatten().map(|operand| operand.byte_len()).sum())?;
        drop(operands);
        self.results.iter().zip(results).try_for_each(|(entry, tensor)| frame.enter(entry, Cow::Owned(tensor)))?;
        frame.release(&self.releases);
        Ok(())
    }
}

/// A branch that cannot be taken is not compiled.
struct CompiledRegions(Vec<Option<Executable>>);

impl Regions for CompiledRegions {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn run(&self, index: usize, inputs: &[&Tensor]) -> Result<Tensors> {
        // A loop's body may have no steps at all.
        interrupt::poll(0)?;
        self.0[index].as_ref().ok_or_else(|| error!("took a branch that its condition rules out"))?.run(inputs)
    }

    fn result_type(&self, index: usize, result: usize) -> Option<Type> {
        self.0[index].as_ref()?.output_types().get(result).cloned()
    }
}
