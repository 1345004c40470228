//! The sections of a MindSpore Lite config file that ask for quantisation.

use std::num::NonZeroU32;

use porcini::quantize::{Calibration, Mode};

use super::Job;
use crate::config::Config;
use crate::data::Origin;
use crate::failure::Result;
use crate::images::{Colours, Filter, Fit, ImageArgs, Steps};
use crate::note;

const COMMON: &str = "common_quant_param";
const WEIGHT: &str = "weight_quant_param";
const MIXED: &str = "mixed_bit_weight_quant_param";
const FULL: &str = "full_quant_param";
const DYNAMIC: &str = "dynamic_quant_param";
const DATA: &str = "data_preprocess_param";

/// Keys that change nothing here, each with the values that ask for nothing, and what happens instead.
const IDLE: &[(&str, &str, &[&str], &str)] = &[
    (COMMON, "enable_encode", &["true", "false"], "weights are stored in 4 or 8 bits"),
    (WEIGHT, "quant_strategy", &["MAX_MIN"], "scales are chosen by least squares"),
    (WEIGHT, "dequant_strategy", &["ON_THE_FLY", "DEFAULT"], "dense layers read their weights as they are stored"),
    (MIXED, "auto_tune", &["false"], "init_scale is the error budget"),
    (MIXED, "max_iterations", &[], "the search ends by itself"),
    (MIXED, "use_cv_data", &["false"], "samples come from calibrate_path"),
    (FULL, "target_device", &["CPU"], "the model is quantised for the CPU"),
    (FULL, "smooth_alpha", &[], "activations are not smoothed"),
    (DYNAMIC, "quant_strategy", &["ALWC"], "activations have one scale, and weights one for each channel"),
];

/// The settings that have no flag.
#[derive(Default)]
pub(super) struct Configured {
    pub(super) min_weights: usize,
    pub(super) min_channels: usize,
    pub(super) origins: Vec<Origin>,
    pub(super) images: Option<ImageArgs>,
}

impl Job {
    /// Takes from a config file what the flags leave open.
    pub fn fill_from(&mut self, config: &mut Config) -> Result<()> {
        let modes = [("WEIGHT_QUANT", Mode::Weights), ("FULL_QUANT", Mode::Static), ("DYNAMIC_QUANT", Mode::Dynamic)];
        let mode = choice(config, COMMON, "quant_type", &modes)?;
        self.mode = self.mode.or(mode);
        self.skip.extend(config.list(COMMON, "skip_quant_node", &[','], |name| Ok(name.to_owned()))?);
        let folder = config.path(COMMON, "debug_info_save_path")?;
        self.report = self.report.take().or(folder.map(|folder| folder.join("report.json")));

        let usual_channels = if mode == Some(Mode::Weights) { 16 } else { 0 };
        self.configured = Configured {
            min_weights: config.parsed(COMMON, "min_quant_weight_size")?.unwrap_or(0),
            min_channels: config.parsed(COMMON, "min_quant_weight_channel")?.unwrap_or(usual_channels),
            origins: origins(config)?,
            images: images(config)?,
        };
        self.samples = self.samples.or(config.parsed(DATA, "calibrate_size")?);

        let methods = [
            ("MAX_MIN", Calibration::MinMax),
            ("KL", Calibration::Kl),
            ("REMOVAL_OUTLIER", Calibration::Percentile(99.99)),
        ];
        let method = choice(config, FULL, "activation_quant_method", &methods)?;
        self.method = self.method.or(method).or(mode.map(|_| Calibration::MinMax));
        for section in [WEIGHT, FULL] {
            let is_off = |switch| switch == Some(false) && (section == FULL) == (self.mode == Some(Mode::Static));
            self.per_tensor |= is_off(config.switch(section, "per_channel")?);
            self.no_bias_correction |= is_off(config.switch(section, "bias_correction")?);
        }

        let budget = config.parsed(MIXED, "init_scale")?.unwrap_or(0.02);
        match config.parsed(COMMON, "bit_num")?.filter(|_| self.bits.is_none()) {
            Some(0) if self.mode == Some(Mode::Weights) => self.mix_bits(budget),
            bits => self.bits = self.bits.or(bits),
        }
        for &(section, key, idle, instead) in IDLE {
            let value = config.single(section, key, |text| Ok(text.to_owned()))?;
            if value.is_some_and(|value| !idle.iter().any(|idle| idle.eq_ignore_ascii_case(&value))) {
                note(&format!("warning: {key} in [{section}] cannot be honoured: {instead}"));
            }
        }
        Ok(())
    }

    fn mix_bits(&mut self, budget: f64) {
        if self.calibration.is_empty() && self.configured.origins.is_empty() {
            note("warning: choosing each layer's bits needs calibrate_path, so every layer gets 8");
        } else {
            (self.bits, self.max_error) = (Some(4), self.max_error.or(Some(budget)));
        }
    }
}

/// One of some words, in either letter case.
fn choice<T: Copy>(
    config: &mut Config,
    section: &'static str,
    key: &'static str,
    words: &[(&str, T)],
) -> Result<Option<T>> {
    config.single(section, key, |text| {
        let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        let expected = || Vec::from_iter(words.iter().map(|(word, _)| *word)).join(" or ");
        found.map(|(_, value)| *value).ok_or_else(|| format!("expected {}, not {text:?}", expected()))
    })
}

fn origins(config: &mut Config) -> Result<Vec<Origin>> {
    let is_raw = choice(config, DATA, "input_type", &[("IMAGE", false), ("BIN", true)])?.unwrap_or(false);
    let items = config.list(DATA, "calibrate_path", &[','], |text| Ok(text.to_owned()))?;
    let origin = |item: &String| {
        // A name may hold a colon, as in `input:0`, and so may a path.
        let whole = (None, &**item);
        let splits = item.match_indices(':').map(|(at, _)| (Some(item[..at].trim()), item[at + 1..].trim()));
        let existing = [whole].into_iter().chain(splits.clone()).find(|(_, path)| config.resolved(path).exists());
        let (name, path) = existing.or_else(|| splits.clone().next_back()).unwrap_or(whole);
        Origin { input: name.map(str::to_owned), path: config.resolved(path), is_raw }
    };
    Ok(items.iter().map(origin).collect())
}

fn images(config: &mut Config) -> Result<Option<ImageArgs>> {
    let number = |text: &str| {
        let text = text.trim_matches(['[', ']', ' ']);
        text.parse::<f32>().map_err(|fault| format!("{text:?}: {fault}"))
    };
    let mean = config.list(DATA, "normalize_mean", &[','], number)?;
    let std = config.list(DATA, "normalize_std", &[','], number)?;
    let mut size = |height, width| -> Result<_> {
        let sides = [config.parsed::<NonZeroU32>(DATA, height)?, config.parsed(DATA, width)?];
        match sides {
            [Some(height), Some(width)] => Ok(Some([height.get(), width.get()])),
            [None, None] => Ok(None),
            _ => Err(config.refusal(format!("{height} and {width} go together"))),
        }
    };
    let (resize, crop) = (size("resize_height", "resize_width")?, size("center_crop_height", "center_crop_width")?);
    let colours = [("RGB", Colours::Rgb), ("BGR", Colours::Bgr), ("GRAY", Colours::Grey)];
    let filters = [("LINEAR", Filter::Bilinear), ("NEAREST", Filter::Nearest), ("CUBIC", Filter::Bicubic)];
    let steps = Steps {
        colours: choice(config, DATA, "image_to_format", &colours)?,
        filter: choice(config, DATA, "resize_method", &filters)?.unwrap_or_default(),
        fit: crop.map_or(Fit::Stretch, |_| resize.map_or(Fit::Unchanged, Fit::Size)),
        keeps_byte_range: true,
    };
    let size = crop.or(resize);
    Ok(config.had_section(DATA).then(|| ImageArgs::new(mean, std, size).with_steps(steps)))
}
