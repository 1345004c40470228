//! What each target does with an input. Any error is a right answer.

use std::fs;
use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use porcini::train::{Optimizer, TrainOptions, Trainer};
use porcini::{Error, ErrorKind, Key, Model, Options, Registry, Result, Tensor, TensorInfo, Weights, npy, safetensors};

use crate::{mutate, seal};

pub struct Target {
    pub name: &'static str,
    pub read: fn(&[u8]) -> Result<()>,
    pub mutate: fn(&[u8], &mut Rng) -> Option<Vec<u8>>,
}

pub static TARGETS: [Target; 12] = [
    Target { name: "onnx", read: model, mutate: mutate::protobuf },
    Target { name: "mindir", read: model, mutate: mutate::protobuf },
    Target { name: "lite", read: model, mutate: mutate::words },
    Target { name: "tflite", read: model, mutate: mutate::words },
    Target { name: "porcini", read: |bytes| model(&seal::plain(bytes)), mutate: mutate::manifest },
    Target { name: "protected", read: |bytes| model(&seal::protected(bytes, &key())?), mutate: mutate::manifest },
    Target { name: "text", read: text, mutate: mutate::text },
    Target { name: "ckpt", read: weights, mutate: mutate::protobuf },
    Target { name: "safetensors", read: weights, mutate: mutate::json_header },
    Target { name: "checkpoint", read: checkpoint, mutate: mutate::json_header },
    Target { name: "npy", read: arrays, mutate: mutate::text },
    Target { name: "config", read: config, mutate: mutate::text },
];

/// The model that weights, checkpoints and config files are for. `seeds.py` writes it.
const MODEL: &str = "model.onnx";
/// Where an input goes if its reader takes only a path.
const INPUT: &str = "./input";
const MAX_INPUT_ELEMENTS: usize = 1 << 14;

fn key() -> Key {
    Key::new([b'k'; Key::LEN])
}

fn options() -> Options {
    static REGISTRY: LazyLock<Arc<Registry>> = LazyLock::new(Arc::default);
    Options { threads: Some(1), key: Some(key()), registry: Some(REGISTRY.clone()), ..Options::default() }
}

/// Zeros and ones, which serve as indices too.
fn sample(info: &TensorInfo, open_size: usize) -> Option<Tensor> {
    let size = |dim: &porcini::Dim| dim.known().map_or(open_size, |size| size as usize);
    let shape = info.shape.as_ref().map_or(vec![2, 3], |dims| dims.iter().map(size).collect());
    let len = shape.iter().try_fold(1, |len: usize, &size| len.checked_mul(size))?;
    let values = (len <= MAX_INPUT_ELEMENTS).then(|| Vec::from_iter((1..=len as i128).map(|index| index % 2)))?;
    Tensor::from_numbers(info.dtype, &shape, &values).or_else(|_| Tensor::zeros(info.dtype, &shape)).ok()
}

fn run(model: &Model) -> Result<()> {
    [2, 0].into_iter().try_for_each(|open_size| {
        let samples = model.inputs().iter().filter_map(|info| Some((&*info.name, sample(info, open_size)?)));
        let samples = Vec::from_iter(samples);
        let inputs = Vec::from_iter(samples.iter().map(|(name, tensor)| (*name, tensor)));
        // A model may loop for ever, which is no fault as long as it can be stopped.
        porcini::interruptible(Some(|| Err(Error::new(ErrorKind::Callback, "stop"))), || model.run(&inputs).map(drop))
    })
}

fn model(bytes: &[u8]) -> Result<()> {
    run(&Model::from_bytes(bytes.to_vec(), &options())?)
}

fn text(bytes: &[u8]) -> Result<()> {
    run(&Model::from_graph(String::from_utf8_lossy(bytes).parse()?, &options())?)
}

fn weights(bytes: &[u8]) -> Result<()> {
    fs::write(INPUT, bytes)?;
    let weights = Some(Arc::new(Weights::read(INPUT, Some(&key()))?));
    run(&Model::load(MODEL, &Options { weights, ..options() })?)
}

fn checkpoint(bytes: &[u8]) -> Result<()> {
    safetensors::encode(fs::File::create(INPUT)?, &seal::checkpoint(bytes)?)?;
    let optimizer = Optimizer::Adam { betas: [0.9, 0.999], epsilon: 1e-8, decoupled: true };
    let training = TrainOptions { optimizer, accumulate: 3, ..TrainOptions::default() };
    let mut trainer = Trainer::new(&Model::load(MODEL, &options())?, training)?;
    trainer.resume(INPUT)?;
    let (x, labels) = (Tensor::new(&[1, 4], &[1f32; 4])?, Tensor::new(&[1], &[1i64])?);
    (0..3).try_for_each(|_| trainer.step(&[("x", &x)], Some(&labels)).map(drop))
}

fn arrays(bytes: &[u8]) -> Result<()> {
    fs::write(INPUT, bytes)?;
    npy::read(INPUT).and(npy::map(INPUT)).map(drop)
}

fn config(bytes: &[u8]) -> Result<()> {
    // A config file names libraries to load and folders to read, which must stay inside the fuzzer's own folder.
    // Dropping the zeros shows them in UTF-16 too.
    let text = String::from_utf8_lossy(bytes).replace('\0', "");
    if text.contains(['/', '\\']) || text.contains("..") {
        return Ok(());
    }
    fs::write(INPUT, bytes)?;
    for command in [&["compile", MODEL, "-o", "out.porcini"], &["quantize", MODEL, "-o", "out.onnx"]] {
        let args = command.iter().chain(&["--config", INPUT]).map(Into::into);
        porcini_cli::run(args, None, &|_| Err(Error::new(ErrorKind::Unsupported, "the fuzzer downloads nothing")));
    }
    Ok(())
}
