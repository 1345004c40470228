//! A compiled stage, and the loop that runs its steps.

use std::borrow::Cow;
use std::time::Instant;

use porcini_ir::Name;
use porcini_tensor::{Context, Result};

use crate::dynamic::DynamicStep;
use crate::frame::Frame;
use crate::interrupt::Meter;
use crate::kernel::{Call, Kernel, Operand, Place, Shapes};
use crate::plan::{Check, Plan};
use crate::sizes::{SizeTable, Sizes};
use crate::{Cpu, StepProfile};

/// Steps whose sizes are all known when the first starts, and then perhaps one that learns a size by running.
pub(crate) struct Stage {
    pub(crate) sizes: SizeTable,
    pub(crate) checks: Vec<Check>,
    /// The symbols that its plan depends on.
    pub(crate) symbols: Vec<usize>,
    pub(crate) steps: Vec<Step>,
    pub(crate) dynamic: Option<DynamicStep>,
}

/// One call of a kernel.
pub(crate) struct Step {
    pub(crate) label: Label,
    pub(crate) kernel: Box<dyn Kernel>,
    pub(crate) operands: Vec<Operand<Place>>,
    pub(crate) result: Operand<Place>,
    /// The values that nothing reads after this step.
    pub(crate) releases: Vec<Place>,
}

/// What a step is called in errors and profiles.
#[derive(Clone, Debug)]
pub(crate) struct Label {
    /// The name of its main node.
    pub(crate) name: Name,
    /// The operators that it stands for, such as `Conv+Add+Relu`.
    pub(crate) ops: String,
}

impl std::fmt::Display for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.name.is_empty() {
            f.write_str(&self.ops)
        } else {
            write!(f, "{} ({})", self.name.escape_debug(), self.ops)
        }
    }
}

impl Step {
    pub(crate) fn shapes<'a>(&'a self, sizes: &'a Sizes) -> Shapes<'a> {
        Shapes { sizes, operands: &self.operands, result: &self.result }
    }
}

impl Stage {
    /// Runs the planned steps. `memory` holds the plan's arena and then its scratch.
    pub(crate) fn run(
        &self,
        plan: &Plan,
        frame: &mut Frame,
        memory: &mut [u8],
        cpu: &Cpu,
        mut profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<()> {
        let (arena, scratch) = memory.split_at_mut(plan.arena_len);
        let (mut cx, mut meter) = (cpu.context(scratch), Meter::default());
        for (step, range) in self.steps.iter().zip(&plan.ranges) {
            let (shapes, started) = (step.shapes(&plan.sizes), profile.is_some().then(Instant::now));
            let (below, rest) = arena.split_at_mut(range.start);
            let (in_arena, above) = rest.split_at_mut(range.len());
            let mut own = match step.result.place {
                Place::Slot(slot) => {
                    Some((slot, frame.memory_for(slot, step.result.dtype, shapes.out()).at(|| &step.label)?))
                }
                _ => None,
            };
            let out = match &mut own {
                Some((_, tensor)) => tensor.make_mut()?,
                None => &mut in_arena[..step.result.byte_len(&plan.sizes)],
            };
            if !out.is_empty() {
                let memory = |place| match place {
                    Place::Arena(producer) => match plan.ranges[producer].clone() {
                        own if own.is_empty() => &[][..],
                        own if own.start < range.start => &below[own],
                        own => &above[own.start - range.end..own.end - range.end],
                    },
                    _ => frame.tensor(place).bytes(),
                };
                let bytes = step.operands.iter().map(|operand| operand.window(memory(operand.place), &plan.sizes));
                let mut call = Call { shapes, bytes: Default::default() };
                let mut touched = out.len();
                bytes.for_each(|operand| {
                    touched += operand.len();
                    call.bytes.push(operand);
                });
                step.kernel.run(&call, &mut cx, out).at(|| &step.label)?;
                meter.count(touched)?;
            }
            if let Some((slot, tensor)) = own {
                frame.slots[slot] = Some(Cow::Owned(tensor));
            }
            frame.release(&step.releases);
            if let Some((profile, started)) = profile.as_mut().zip(started) {
                profile.push(StepProfile::planned(step, &shapes, started.elapsed()));
            }
        }
        Ok(())
    }
}
