//! Times each step.

use std::time::Duration;

use porcini_ir::{Name, Type};
use porcini_tensor::{Result, Tensor};

use crate::Executable;
use crate::dynamic::DynamicStep;
use crate::kernel::Shapes;
use crate::stage::{Label, Step};

/// Where a run's time goes.
#[derive(Clone, Debug)]
pub struct Profile {
    /// The steps, in the order that they run.
    pub steps: Vec<StepProfile>,
    /// The most f32 operations a second that the model's threads could do together.
    pub peak_flops: f64,
}

/// One step of a [`Profile`].
#[derive(Clone, Debug)]
pub struct StepProfile {
    /// The name of its main node.
    pub name: Name,
    /// The operators that were fused into it, such as `Conv+Add+Relu`.
    pub ops: String,
    /// The kernel that computes it.
    pub kernel: &'static str,
    /// The type of its result, as it is stored.
    pub result: String,
    /// The median of its times.
    pub seconds: f64,
    /// The arithmetic that its operators call for, with a multiply-add as two. Zero if it mostly moves memory.
    pub flops: u64,
    /// The size of its operands, weights and result.
    pub bytes: u64,
}

impl StepProfile {
    fn new(label: &Label, kernel: &'static str, result: String, time: Duration) -> Self {
        let (name, ops) = (label.name.clone(), label.ops.clone());
        Self { name, ops, kernel, result, seconds: time.as_secs_f64(), flops: 0, bytes: 0 }
    }

    pub(crate) fn planned(step: &Step, shapes: &Shapes, time: Duration) -> Self {
        let (written, flops) = (step.result.byte_len(shapes.sizes), step.kernel.flops(shapes));
        // A step that only moves elements reads no more than it writes, however large the table that it picks from.
        let read = step.operands.iter().map(|operand| operand.byte_len(shapes.sizes)).sum::<usize>();
        let read = if matches!(step.kernel.name(), "gather" | "copy") { read.min(written) } else { read };
        let result = Type::fixed(step.result.dtype, shapes.out()).to_string();
        let bytes = (read + step.kernel.weight_bytes() + written) as u64;
        Self { flops: flops as u64, bytes, ..Self::new(&step.label, step.kernel.name(), result, time) }
    }

    pub(crate) fn dynamic(step: &DynamicStep, time: Duration) -> Self {
        let results: Vec<String> = step.results.iter().map(|entry| entry.ty.to_string()).collect();
        Self::new(&step.label, "dynamic", results.join(", "), time)
    }
}

impl Executable {
    /// Runs it once to warm up, and then `runs` times with each step timed.
    pub fn profile(&self, inputs: &[&Tensor], runs: usize) -> Result<Profile> {
        let mut steps = Vec::new();
        let mut outputs = self.run_profiled(inputs, &mut [], Some(&mut steps))?;
        let mut times = vec![Vec::new(); steps.len()];
        for _ in 0..runs.max(1) {
            let mut timed = Vec::with_capacity(steps.len());
            outputs =
                self.run_profiled(inputs, &mut Vec::from_iter(outputs.into_iter().map(Some)), Some(&mut timed))?;
            times.iter_mut().zip(timed).for_each(|(times, step)| times.push(step.seconds));
        }
        for (step, times) in steps.iter_mut().zip(&mut times) {
            times.sort_by(f64::total_cmp);
            step.seconds = times[times.len() / 2];
        }
        let cpu = self.cpu();
        Ok(Profile { steps, peak_flops: porcini_kernels::peak_gflops(cpu.isa()) * 1e9 * cpu.threads() as f64 })
    }
}
