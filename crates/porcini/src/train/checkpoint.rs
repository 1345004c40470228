//! A trainer's state in a safetensors file. `docs/training.md` describes the format.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use porcini_formats::safetensors::{self, Contents};
use porcini_ir::Source;
use porcini_tensor::{Context, FileBytes, Fingerprint, Result, ensure, error};
use twox_hash::XxHash3_128;

use super::{Decay, Optimizer, State, TrainOptions, Trainer};

const VERSION: u32 = 1;

/// What begins each key of ours. The others are the caller's.
const OURS: &str = "porcini.";
const VERSION_KEY: &str = "porcini.checkpoint";
const CHECKSUM_KEY: &str = "porcini.checksum";
const LR_KEY: &str = "porcini.lr";
const FROZEN_KEY: &str = "porcini.frozen";
const STATE: &str = "porcini.state.";
const OPTION: &str = "porcini.option.";

type Metadata = BTreeMap<String, String>;

impl Trainer {
    /// Writes all that training has changed as a safetensors file, whole or not at all. For a protected model it is
    /// encrypted.
    pub fn save_checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_checkpoint_with(path, &Metadata::new())
    }

    /// Also keeps `extra`, such as a place in the data, which [`resume`](Self::resume) gives back.
    pub fn save_checkpoint_with(&self, path: impl AsRef<Path>, extra: &Metadata) -> Result<()> {
        if let Some(key) = extra.keys().find(|key| key.starts_with(OURS)) {
            return Err(error!(Input: "the key {key:?} begins with {OURS:?}, which checkpoints keep for themselves"));
        }
        let (State { tensors, metadata: counts }, mut metadata) = (self.state()?, extra.clone());
        metadata.extend(counts.into_iter().map(|(name, count)| (format!("{STATE}{name}"), count)));
        metadata.extend(described(&self.options).map(|(name, value)| (format!("{OPTION}{name}"), value)));
        let own =
            [(VERSION_KEY, VERSION.to_string()), (LR_KEY, self.options.lr.to_string()), (FROZEN_KEY, self.frozen()?)];
        metadata.extend(own.map(|(key, value)| (key.to_owned(), value)));

        let count = tensors.len();
        let mut contents = Contents { tensors: tensors.into_iter().collect(), metadata };
        ensure!(contents.tensors.len() == count, Unsupported: "a checkpoint needs each weight to have a name of its own");
        contents.metadata.insert(CHECKSUM_KEY.to_owned(), checksum(&contents));
        let (compiler, mut bytes) = (&self.network.compiler, Vec::new());
        let Some(protection) = compiler.protection() else { return safetensors::write(path, &contents) };
        safetensors::encode(&mut bytes, &contents)?;
        compiler.write_protected(path.as_ref(), protection, bytes)
    }

    /// Goes on exactly where the trainer that wrote a checkpoint stood, and gives the `extra` that it was saved with.
    ///
    /// The model and the options must be the same, but the learning rate and the seed are taken from the file. After
    /// an error nothing has changed.
    pub fn resume(&mut self, path: impl AsRef<Path>) -> Result<Metadata> {
        let path = path.as_ref();
        let file = FileBytes::open(path).and_then(|file| self.network.compiler.opened(file));
        file.and_then(|file| self.resume_from(safetensors::parse(&file)?)).at(|| path.display())
    }

    fn resume_from(&mut self, mut contents: Contents) -> Result<Metadata> {
        let version = contents.metadata.get(VERSION_KEY);
        let version = version.ok_or_else(|| error!("this file holds tensors, but is no checkpoint of Porcini's"))?;
        ensure!(*version == VERSION.to_string(), Unsupported: "this checkpoint is of version {version:?}, and this release reads version {VERSION}");
        let stated = contents.metadata.remove(CHECKSUM_KEY);
        ensure!(stated == Some(checksum(&contents)), "the file is damaged: its checksum does not match");

        let Contents { tensors, mut metadata } = contents;
        let differences = described(&self.options).into_iter().filter_map(|(name, here)| {
            let there = metadata.get(&format!("{OPTION}{name}")).map_or("none", String::as_str);
            (there != here).then(|| format!("{name} was {there}, and is now {here}"))
        });
        let differences = Vec::from_iter(differences).join("; ");
        ensure!(differences.is_empty(), "it was made with other options: {differences}");
        let lr =
            metadata.get(LR_KEY).and_then(|lr| lr.parse().ok()).ok_or_else(|| error!("it has no learning rate"))?;
        TrainOptions { lr, ..self.options.clone() }.check()?;
        for weight in &self.network.weights {
            ensure!(
                tensors.contains_key(&weight.name),
                "it lacks {:?}, so it is of another model, or other weights were trained",
                weight.name
            );
        }
        ensure!(
            metadata.get(FROZEN_KEY) == Some(&self.frozen()?),
            "the weights that are not trained differ, so it is of another model, or other weights were trained"
        );

        let counts =
            metadata.iter().filter_map(|(key, count)| Some((key.strip_prefix(STATE)?.to_owned(), count.clone())));
        self.restore(&State { tensors: tensors.into_iter().collect(), metadata: counts.collect() })?;
        self.options.lr = lr;
        metadata.retain(|key, _| !key.starts_with(OURS));
        Ok(metadata)
    }

    /// A hash of the weights that a checkpoint leaves out. It takes in no names, order or nodes, which another release
    /// might import differently.
    fn frozen(&self) -> Result<String> {
        let (graph, variables) = (&self.network.graph, self.network.weights.iter().chain(&self.network.statistics));
        let changing: HashSet<_> = variables.map(|variable| variable.value).collect();
        let frozen =
            graph.values().filter(|value| graph.source(*value) == Source::Parameter && !changing.contains(value));
        let mut fingerprints = BTreeSet::<Fingerprint>::new();
        for tensor in frozen.filter_map(|value| graph.constant(value)).filter(|tensor| tensor.dtype().is_plain()) {
            tensor.check_unchanged()?;
            fingerprints.insert(tensor.fingerprint());
            tensor.release_pages();
        }
        let bytes: Vec<_> = fingerprints.into_iter().flat_map(Fingerprint::to_le_bytes).collect();
        Ok(format!("{:032x}", XxHash3_128::oneshot(&bytes)))
    }
}

/// The options that steer training and do not show in the tensors' names and shapes. The wording is part of the format.
fn described(options: &TrainOptions) -> [(&'static str, String); 10] {
    fn or_none(value: Option<impl ToString>) -> String {
        value.map_or("none".into(), |value| value.to_string())
    }
    let optimizer = match options.optimizer {
        Optimizer::Sgd { momentum, nesterov } => format!("sgd(momentum={momentum}, nesterov={nesterov})"),
        Optimizer::Adam { betas: [first, second], epsilon, decoupled } => {
            format!("adam{}(betas={first},{second}, epsilon={epsilon:e})", if decoupled { "w" } else { "" })
        }
    };
    let warmup = options.schedule.warmup;
    let schedule = match options.schedule.decay {
        Decay::Constant => format!("constant(warmup={warmup})"),
        Decay::Linear { end } => format!("linear(steps={end}, warmup={warmup})"),
        Decay::Cosine { end } => format!("cosine(steps={end}, warmup={warmup})"),
        Decay::Step { every, factor } => format!("step(steps={every}, factor={factor}, warmup={warmup})"),
    };
    [
        ("loss", format!("{:?}", options.loss)),
        ("output", or_none(options.output.as_ref())),
        ("class_axis", or_none(options.class_axis)),
        ("optimizer", optimizer),
        ("schedule", schedule),
        ("weight_decay", options.decay().to_string()),
        ("clip_norm", or_none(options.clip_norm)),
        ("accumulate", options.accumulate.to_string()),
        ("lora", or_none(options.lora.map(|lora| format!("rank={}, alpha={}", lora.rank, lora.alpha)))),
        ("update_statistics", options.update_statistics.to_string()),
    ]
}

fn checksum(contents: &Contents) -> String {
    let mut hasher = XxHash3_128::new();
    let mut field = |bytes: &[u8]| {
        hasher.write(&(bytes.len() as u64).to_le_bytes());
        hasher.write(bytes);
    };
    contents.metadata.iter().flat_map(|(key, value)| [key, value]).for_each(|text| field(text.as_bytes()));
    for (name, tensor) in &contents.tensors {
        field(name.as_bytes());
        field(tensor.dtype().numpy_name().as_bytes());
        field(&Vec::from_iter(tensor.shape().iter().flat_map(|&size| (size as u64).to_le_bytes())));
        field(tensor.bytes());
    }
    format!("{:032x}", hasher.finish_128())
}
