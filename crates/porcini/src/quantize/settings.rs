//! What a user can ask of the quantiser.

use std::fmt;
use std::str::FromStr;

use porcini_tensor::{Error, Result, bail, ensure};

use crate::PassObserver;

/// The settings of [`Model::quantize`](crate::Model::quantize). The default stores weights in 8 bits.
#[derive(Clone)]
pub struct Quantisation {
    /// What becomes integers.
    pub mode: Mode,
    /// The bits of a weight: 2 to 8 for [`Mode::Weights`], and otherwise 7 or 8.
    pub bits: u8,
    /// For [`Mode::Weights`], how many weights share a scale: a multiple of 16, or 0 for a whole channel. The default
    /// depends on the bits and the layer.
    pub block_size: Option<usize>,
    /// Whether each output channel has scales of its own. Otherwise a layer has one.
    pub per_channel: bool,
    /// How [`Mode::Static`] chooses the range of an activation.
    pub calibration: Calibration,
    /// Whether biases make up for the mean error of the weights on the samples.
    pub bias_correction: bool,
    /// The nodes that stay in floats, by their names in the source file. `*` stands for any text.
    pub skip: Vec<String>,
    /// A layer with fewer weights than this stays in floats.
    pub min_weights: usize,
    /// So does one with fewer output channels than this.
    pub min_channels: usize,
    /// The largest relative L2 error of any output on the samples. Layers get more precision until it is met.
    pub max_error: Option<f64>,
    /// Is told of the pass, as [`Options::observer`](crate::Options::observer) is of the others.
    pub observer: Option<PassObserver>,
}

impl Default for Quantisation {
    fn default() -> Self {
        Self {
            mode: Mode::Weights,
            bits: 8,
            block_size: None,
            per_channel: true,
            calibration: Calibration::default(),
            bias_correction: true,
            skip: Vec::new(),
            min_weights: 0,
            min_channels: 0,
            max_error: None,
            observer: None,
        }
    }
}

impl Quantisation {
    /// Refuses settings that make no sense together.
    pub fn check(&self, has_samples: bool) -> Result<()> {
        let Self { mode, bits, .. } = self;
        match mode {
            Mode::Weights => ensure!((2..=8).contains(bits), "weights take 2 to 8 bits, not {bits}"),
            _ => ensure!((7..=8).contains(bits), "{mode} quantisation takes 7 or 8 bits, not {bits}"),
        }
        if let Some(size) = self.block_size {
            ensure!(*mode == Mode::Weights && self.per_channel, "a block size is for weights with scales by channel");
            ensure!(size % 16 == 0 && size <= 4096, "the block size must be a multiple of 16 up to 4096, not {size}");
        }
        if let Calibration::Percentile(share) = self.calibration {
            ensure!(share > 50.0 && share <= 100.0, "the percentile must be above 50 and at most 100, not {share}");
        }
        if let Some(error) = self.max_error {
            ensure!(error >= 0.0 && error.is_finite(), "the largest error must be a number from 0 up, not {error}");
            ensure!(has_samples, "an error budget needs calibration data to measure the error on");
        }
        ensure!(has_samples || *mode != Mode::Static, "static quantisation needs calibration data");
        Ok(())
    }
}

/// What becomes integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The weights alone. The arithmetic stays in floats.
    Weights,
    /// Weights, and activations over the range that they have in each run.
    Dynamic,
    /// Weights, and activations over ranges that are found on samples.
    Static,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Weights => "weights",
            Self::Dynamic => "dynamic",
            Self::Static => "static",
        })
    }
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match &*name.to_lowercase() {
            "weights" => Self::Weights,
            "dynamic" => Self::Dynamic,
            "static" => Self::Static,
            _ => bail!("the mode must be weights, dynamic or static, not {name:?}"),
        })
    }
}

/// How the range of an activation is chosen. As text it is `mse`, `minmax`, `kl`, `percentile` or `percentile:99.9`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Calibration {
    /// The range with the least squared error, of rounding and clipping together.
    #[default]
    Mse,
    /// From the least value to the greatest.
    MinMax,
    /// Each end is at this percentile of the values.
    Percentile(f64),
    /// The range that changes the distribution least, by Kullback-Leibler divergence.
    Kl,
}

impl FromStr for Calibration {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.to_lowercase();
        if let Some(share) = name.strip_prefix("percentile:").and_then(|share| share.trim().parse().ok()) {
            return Ok(Self::Percentile(share));
        }
        Ok(match &*name.replace(['-', '_'], "") {
            "mse" => Self::Mse,
            "minmax" => Self::MinMax,
            "percentile" => Self::Percentile(99.999),
            "kl" | "entropy" => Self::Kl,
            _ => bail!("the calibration method must be mse, minmax, kl, percentile or percentile:P, not {text:?}"),
        })
    }
}

/// What became of one layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LayerPrecision {
    /// It is as it was.
    Float,
    /// Its weights have this many bits, and it computes in floats.
    Weights(u8),
    /// It multiplies integers, and scales its input at each run.
    Dynamic,
    /// It multiplies integers, and its input has a fixed scale.
    Static,
}

impl fmt::Display for LayerPrecision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float => f.write_str("float"),
            Self::Weights(bits) => write!(f, "{bits}-bit weights"),
            Self::Dynamic => f.write_str("dynamic int8"),
            Self::Static => f.write_str("static int8"),
        }
    }
}
