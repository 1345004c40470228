//! Decides where each value lives, and when it dies.

use std::borrow::Cow;
use std::collections::BTreeSet;

use porcini_ir::{Graph, ValueId};
use porcini_tensor::{Context, Result, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::dynamic::{Body, DynamicStep};
use crate::executable::{Program, Target};
use crate::frame::{Entry, Exit, for_kernels};
use crate::kernel::Place;
use crate::plan::Check;
use crate::select::{Selection, Whole};
use crate::stage::{Label, Stage, Step};
use crate::stages::Stages;

/// A table that is read in place is copied out of the model's file, so that runs do not depend on the file, unless it
/// is so large that the copy would matter more, or the file is a saved model, on which runs depend anyway.
const MAX_COPIED_BYTES: usize = 256 << 20;

pub(crate) fn schedule(graph: &Graph, stages: &Stages, selection: Selection, target: &Target) -> Result<Program> {
    let mut places = Places { graph, places: FxHashMap::default(), literals: Vec::new(), slots: 0 };
    let entry = |places: &mut Places, value| Entry::new(places.new_slot(value), graph, value, &stages.symbols);
    let inputs = graph.inputs().iter().map(|&input| entry(&mut places, input)).collect();
    let escaping = escaping_values(&selection);

    let mut scheduled = Vec::new();
    for (nodes, chosen) in stages.stages.iter().zip(selection.stages) {
        let mut steps = Vec::new();
        for choice in chosen.steps {
            let operands = choice.operands.iter().map(|operand| Ok(operand.at(places.of(operand.place)?)));
            let (operands, value) = (operands.collect::<Result<_>>()?, choice.result.place);
            let place =
                if escaping.contains(&value) { Place::Slot(places.new_slot(value)) } else { Place::Arena(steps.len()) };
            places.places.insert(value, place);
            let (label, kernel, result) = (choice.label, choice.kernel, choice.result.at(place));
            steps.push(Step { label, kernel, operands, result, releases: Vec::new() });
        }
        let dynamic = nodes.dynamic.map(|id| {
            let node = &graph[id];
            let operands =
                chosen.dynamic_operands.iter().map(|whole| whole.as_ref().map(|whole| places.exit(whole)).transpose());
            Ok::<_, porcini_tensor::Error>(DynamicStep {
                label: Label { name: node.provenance.name.clone(), ops: node.op.to_string() },
                operands: operands.collect::<Result<_>>()?,
                results: node.outputs.iter().map(|&output| entry(&mut places, output)).collect(),
                releases: Vec::new(),
                body: Body::new(
                    graph,
                    node,
                    &Target { exactness: stages.exactness(id, target.exactness), ..target.clone() },
                )
                .at(|| node)?,
            })
        });
        let (dynamic, checks) = (dynamic.transpose()?, Check::for_nodes(graph, &target.ops, &nodes.planned)?);
        let mut symbols = BTreeSet::new();
        let mut note = |symbol: &_| symbols.extend(stages.symbols.get(symbol));
        chosen.sizes.for_each_symbol(&mut note);
        checks.iter().for_each(|check| check.for_each_symbol(&mut note));
        scheduled.push(Stage { sizes: chosen.sizes, checks, symbols: symbols.into_iter().collect(), steps, dynamic });
    }
    let outputs = selection.outputs.iter().map(|whole| places.exit(whole)).collect::<Result<Vec<_>>>()?;
    mark_last_reads(&mut scheduled, &outputs, places.slots);
    Ok(Program { stages: scheduled, literals: places.literals, slots: places.slots, inputs, outputs })
}

struct Places<'a> {
    graph: &'a Graph,
    places: FxHashMap<ValueId, Place>,
    literals: Vec<Tensor>,
    slots: usize,
}

impl Places<'_> {
    fn new_slot(&mut self, value: ValueId) -> usize {
        self.places.insert(value, Place::Slot(self.slots));
        self.slots += 1;
        self.slots - 1
    }

    fn of(&mut self, value: ValueId) -> Result<Place> {
        if let Some(&place) = self.places.get(&value) {
            return Ok(place);
        }
        let tensor = self.graph.constant(value).expect("a value is computed before it is read, or is a constant");
        let stays = tensor.is_saved() || tensor.byte_len() > MAX_COPIED_BYTES;
        let literal = if stays { tensor.clone() } else { tensor.to_owned_memory()? };
        self.literals.push(for_kernels(Cow::Owned(literal))?.into_owned());
        tensor.release_pages();
        Ok(*self.places.entry(value).or_insert(Place::Literal(self.literals.len() - 1)))
    }

    fn exit(&mut self, whole: &Whole) -> Result<Exit> {
        Ok(Exit { place: self.of(whole.value)?, reshape: whole.reshape.clone() })
    }
}

/// The values that are wanted whole, or in a later stage than the one that computes them.
fn escaping_values(selection: &Selection) -> FxHashSet<ValueId> {
    let mut escaping: FxHashSet<_> = selection.outputs.iter().map(|whole| whole.value).collect();
    for stage in &selection.stages {
        let local: FxHashSet<_> = stage.steps.iter().map(|step| step.result.place).collect();
        let read = stage.steps.iter().flat_map(|step| &step.operands).map(|operand| operand.place);
        escaping.extend(read.filter(|value| !local.contains(value)));
        escaping.extend(stage.dynamic_operands.iter().flatten().map(|whole| whole.value));
    }
    escaping
}

fn mark_last_reads(stages: &mut [Stage], outputs: &[Exit], slots: usize) {
    let mut slot_is_read = vec![false; slots];
    let mut is_last_read = |place, arena_is_read: &mut [bool]| match place {
        Place::Slot(slot) => !std::mem::replace(&mut slot_is_read[slot], true),
        Place::Arena(step) => !std::mem::replace(&mut arena_is_read[step], true),
        Place::Literal(_) => false,
    };
    outputs.iter().for_each(|exit| _ = is_last_read(exit.place, &mut []));
    for stage in stages.iter_mut().rev() {
        let mut arena_is_read = vec![false; stage.steps.len()];
        if let Some(step) = &mut stage.dynamic {
            let read = step.operands.iter().flatten().map(|exit| exit.place);
            step.releases = read.filter(|&place| is_last_read(place, &mut arena_is_read)).collect();
        }
        for step in stage.steps.iter_mut().rev() {
            let read = step.operands.iter().map(|operand| operand.place);
            step.releases = read.filter(|&place| is_last_read(place, &mut arena_is_read)).collect();
        }
    }
}
