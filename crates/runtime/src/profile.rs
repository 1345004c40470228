//! Times each step.

use std::ops::Range;
use std::time::Duration;

use porcini_ir::{Name, Type};
use porcini_tensor::{Result, Tensor};
use rustc_hash::FxHashMap;

use crate::Executable;
use crate::arena::ArenaLayout;
use crate::dynamic::DynamicStep;
use crate::kernel::{Place, Shapes};
use crate::stage::{Label, Step};

/// Where a run's time goes.
#[derive(Clone, Debug)]
pub struct Profile {
    /// The steps, in the order that they run.
    pub steps: Vec<StepProfile>,
    /// The most f32 operations a second that the model's threads could do together.
    pub peak_flops: f64,
    /// The memory that is planned for the values between steps. Outputs, and what control flow passes on, are apart.
    pub arena_bytes: usize,
}

/// The time that one forward node takes, and that its gradient does.
#[derive(Clone, Debug)]
pub struct LayerProfile {
    /// The node's name.
    pub name: Name,
    /// The seconds of its own steps.
    pub forward: f64,
    /// The seconds of the steps that were made for its gradient.
    pub backward: f64,
}

impl Profile {
    /// The forward nodes, in the order of their first steps. A fused step is charged to its main node.
    pub fn layers(&self) -> Vec<LayerProfile> {
        let (mut layers, mut positions) = (Vec::new(), FxHashMap::default());
        for step in &self.steps {
            let name = step.forward_node.as_ref().unwrap_or(&step.name);
            let position = *positions.entry(name).or_insert_with(|| {
                layers.push(LayerProfile { name: name.clone(), forward: 0.0, backward: 0.0 });
                layers.len() - 1
            });
            let layer = &mut layers[position];
            *if step.forward_node.is_some() { &mut layer.backward } else { &mut layer.forward } += step.seconds;
        }
        layers
    }
}

/// One step of a [`Profile`].
#[derive(Clone, Debug)]
pub struct StepProfile {
    /// The name of its main node.
    pub name: Name,
    /// The node whose gradient it helps to compute.
    pub forward_node: Option<Name>,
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
    /// What it takes of its stage's arena, and the places that it frees. A step that ends a stage has none.
    memory: Option<(usize, Vec<Place>)>,
}

impl StepProfile {
    fn new(label: &Label, kernel: &'static str, result: String, time: Duration) -> Self {
        let (name, ops) = (label.name.clone(), label.ops.clone());
        Self {
            name,
            forward_node: None,
            memory: None,
            ops,
            kernel,
            result,
            seconds: time.as_secs_f64(),
            flops: 0,
            bytes: 0,
        }
    }

    pub(crate) fn planned(step: &Step, shapes: &Shapes, time: Duration) -> Self {
        let (written, flops) = (step.result.byte_len(shapes.sizes), step.kernel.flops(shapes));
        // A step that only moves elements reads no more than it writes, however large the table that it picks from.
        let read = step.operands.iter().map(|operand| operand.byte_len(shapes.sizes)).sum::<usize>();
        let read = if matches!(step.kernel.name(), "gather" | "copy") { read.min(written) } else { read };
        let result = Type::fixed(step.result.dtype, shapes.out()).to_string();
        let bytes = (read + step.kernel.weight_bytes() + written) as u64;
        let taken = if matches!(step.result.place, Place::Arena(_)) { written } else { 0 };
        Self {
            flops: flops as u64,
            bytes,
            memory: Some((taken, step.releases.clone())),
            ..Self::new(&step.label, step.kernel.name(), result, time)
        }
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
        Ok(Profile {
            arena_bytes: steps.split(|step| step.memory.is_none()).map(arena_len).max().unwrap_or(0),
            steps,
            peak_flops: porcini_kernels::peak_gflops(cpu.isa()) * 1e9 * cpu.threads() as f64,
        })
    }
}

/// The size of the arena that one stage's steps were given.
fn arena_len(stage: &[StepProfile]) -> usize {
    let (mut layout, mut ranges) = (ArenaLayout::default(), Vec::<Range<usize>>::new());
    for (taken, releases) in stage.iter().filter_map(|step| step.memory.as_ref()) {
        ranges.push(layout.allocate(*taken));
        for place in releases {
            if let Place::Arena(producer) = *place {
                layout.release(ranges[producer].clone());
            }
        }
    }
    layout.len()
}
