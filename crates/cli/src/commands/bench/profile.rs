//! Where the time of a run goes, node by node and then kernel by kernel, and for a gradient layer by layer.

use std::collections::BTreeMap;
use std::io::{self, Write};

use porcini::{LayerProfile, Profile, StepProfile};
use serde_json::{Value, json};

use crate::text::{Table, duration};

const FIGURES: [&str; 5] = ["Time", "Share", "Gflop/s", "Of peak", "GB/s"];

/// The work of some steps taken together.
#[derive(Default)]
struct Work {
    steps: usize,
    seconds: f64,
    flops: f64,
    bytes: f64,
}

impl Work {
    fn of<'a>(steps: impl IntoIterator<Item = &'a StepProfile>) -> Self {
        steps.into_iter().fold(Self::default(), |sum, step| Self {
            steps: sum.steps + 1,
            seconds: sum.seconds + step.seconds,
            flops: sum.flops + step.flops as f64,
            bytes: sum.bytes + step.bytes as f64,
        })
    }

    /// The cells under [`FIGURES`]. Work with no arithmetic is judged by the memory that it moves.
    fn figures(&self, whole: &Self, peak_flops: f64) -> [String; 5] {
        let percent = |part: f64, all: f64| format!("{:.1}%", if all > 0.0 { 100.0 * part / all } else { 0.0 });
        let rate = |amount: f64| format!("{:.1}", amount / self.seconds / 1e9);
        let [flops, of_peak, bytes] = if self.seconds == 0.0 {
            Default::default()
        } else if self.flops > 0.0 {
            [rate(self.flops), percent(self.flops / self.seconds, peak_flops), String::new()]
        } else {
            [String::new(), String::new(), rate(self.bytes)]
        };
        [duration(self.seconds), percent(self.seconds, whole.seconds), flops, of_peak, bytes]
    }
}

pub fn write(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let whole = Work::of(&profile.steps);
    let figures = |work: &Work| work.figures(&whole, profile.peak_flops);

    let mut nodes = Table::new(4);
    nodes.row(["Node", "Operators", "Kernel", "Result"].into_iter().chain(FIGURES));
    let mut by_kernel = BTreeMap::<_, Vec<_>>::new();
    for step in &profile.steps {
        let words = [&*step.name, &step.ops, step.kernel, &step.result].map(String::from);
        nodes.row(words.into_iter().chain(figures(&Work::of([step]))));
        by_kernel.entry(step.kernel).or_default().push(step);
    }

    let mut totals: Vec<_> = by_kernel.into_iter().map(|(kernel, steps)| (kernel, Work::of(steps))).collect();
    totals.sort_by(|(_, a), (_, b)| b.seconds.total_cmp(&a.seconds));
    let mut kernels = Table::new(1);
    kernels.row(["Kernel", "Nodes"].into_iter().chain(FIGURES));
    for (kernel, work) in totals.iter().map(|(kernel, work)| (*kernel, work)).chain([("Total", &whole)]) {
        kernels.row([kernel.to_owned(), work.steps.to_string()].into_iter().chain(figures(work)));
    }

    let has_gradient = profile.steps.iter().any(|step| step.forward_node.is_some());
    for table in [nodes, kernels].into_iter().chain(has_gradient.then(|| layers(profile))) {
        writeln!(out)?;
        table.write(out)?;
    }
    writeln!(out, "\nPeak: {:.0} Gflop/s, on all the threads together", profile.peak_flops / 1e9)
}

pub fn to_json(profile: &Profile) -> Value {
    let step = |step: &StepProfile| {
        json!({
            "node": *step.name, "forward_node": step.forward_node.as_deref(), "ops": step.ops, "kernel": step.kernel,
            "result": step.result, "seconds": step.seconds, "flops": step.flops, "bytes": step.bytes,
        })
    };
    json!({"peak_flops": profile.peak_flops, "steps": Value::from_iter(profile.steps.iter().map(step))})
}

/// Each forward node's own time, and its gradient's.
fn layers(profile: &Profile) -> Table {
    let (mut table, layers) = (Table::new(1), profile.layers());
    let (forward, backward) = layers.iter().fold((0.0, 0.0), |(f, b), layer| (f + layer.forward, b + layer.backward));
    table.row(["Layer", "Forward", "Backward"]);
    for layer in layers.into_iter().chain([LayerProfile { name: "Total".into(), forward, backward }]) {
        let time = |seconds: f64| if seconds > 0.0 { duration(seconds) } else { String::new() };
        table.row([layer.name.to_string(), time(layer.forward), time(layer.backward)]);
    }
    table
}
