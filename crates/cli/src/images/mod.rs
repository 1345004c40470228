//! PNG and JPEG files as a model's input: the flags, and how they meet what the model takes.

mod file;
mod preparation;

use std::num::NonZeroU32;

use porcini::{DType, Dim, TensorInfo};

pub use self::file::is_image;
use self::preparation::check_size;
pub use self::preparation::{Colours, Filter, Fit, Preparation, Steps};
use crate::failure::{Failure, Result};

const HEADING: &str = "Images";

#[derive(clap::Args, Default)]
pub struct ImageArgs {
    /// What to subtract from pixels, which run from 0 to 1: one number, or one for each channel [default: 0]
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', allow_hyphen_values = true, help_heading = HEADING)]
    mean: Vec<f32>,

    /// What to divide them by then [default: 1]
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', help_heading = HEADING)]
    std: Vec<f32>,

    /// The size to resize to, for a model that takes any
    #[arg(long, value_name = "SIDE|HEIGHTxWIDTH", value_parser = parse_size, help_heading = HEADING)]
    image_size: Option<[u32; 2]>,

    /// Scale the shorter side to this and cut out the middle, instead of stretching the image
    #[arg(long, value_name = "SIDE", help_heading = HEADING)]
    resize: Option<NonZeroU32>,

    /// How to interpolate [default: bilinear]
    #[arg(long, ignore_case = true, help_heading = HEADING)]
    filter: Option<Filter>,

    /// Give the channels as blue, green, red, which is then the order of --mean and --std too
    #[arg(long, help_heading = HEADING)]
    bgr: bool,

    /// Let pixels run from 0 to 255 before --mean and --std
    #[arg(long, help_heading = HEADING)]
    byte_range: bool,

    /// What a config file has in place of the flags above.
    #[arg(skip)]
    configured: Option<Steps>,
}

impl ImageArgs {
    pub fn new(mean: Vec<f32>, std: Vec<f32>, image_size: Option<[u32; 2]>) -> Self {
        Self { mean, std, image_size, ..Self::default() }
    }

    pub fn with_steps(self, steps: Steps) -> Self {
        Self { configured: Some(steps), ..self }
    }

    pub fn are_given(&self) -> bool {
        let sizes = self.image_size.is_some() || self.resize.is_some() || self.filter.is_some();
        sizes || !self.mean.is_empty() || !self.std.is_empty() || self.bgr || self.byte_range
    }

    /// For data that is not a folder of images.
    pub fn refuse_if_given(&self) -> Result<()> {
        match self.are_given() {
            true => Err(Failure::WrongCall("the flags for images, such as --mean, are for a folder of images".into())),
            false => Ok(()),
        }
    }

    fn steps(&self) -> Steps {
        self.configured.unwrap_or(Steps {
            colours: self.bgr.then_some(Colours::Bgr),
            filter: self.filter.unwrap_or_default(),
            fit: self.resize.map_or(Fit::Stretch, |side| Fit::ShorterSide(side.get())),
            keeps_byte_range: self.byte_range,
        })
    }

    pub fn preparation(&self, input: &TensorInfo) -> Result<Preparation> {
        let sizes: Vec<_> = input.shape.iter().flatten().map(Dim::known).collect();
        let is_colour = |size| matches!(size, Some(1 | 3));
        let (channels, fixed, channels_last) = match sizes[..] {
            [_, channels, height, width] if is_colour(channels) => (channels, [height, width], false),
            [_, height, width, channels] if is_colour(channels) => (channels, [height, width], true),
            // Hugging Face's exporter leaves every axis open.
            [_, None, height, width] => (Some(3), [height, width], false),
            _ => (None, [None; 2], false),
        };
        let Some(channels) = channels.filter(|_| input.dtype.is_float() || is_byte(input.dtype)) else {
            let needed = "floats or bytes, as [batch, channels, height, width] or with the 1 or 3 channels last";
            return Err(Failure::Refusal(format!("the model takes {input}, and images need {needed}")));
        };
        let steps = self.steps();
        if steps.colours.is_some_and(|colours| (colours == Colours::Grey) != (channels == 1)) {
            let asker = if self.bgr { "--bgr" } else { "image_to_format" };
            return Err(Failure::Refusal(format!("{asker} does not fit the model, which takes {input}")));
        }
        let asker = if self.configured.is_some() { "the size in the config file" } else { "--image-size" };
        let side = |axis: usize| match (fixed[axis], self.image_size.map(|size| size[axis])) {
            (Some(fixed), Some(asked)) if fixed != i64::from(asked) => {
                Err(Failure::WrongCall(format!("{asker} does not fit the model, which takes {input}")))
            }
            (_, Some(asked)) => Ok(asked),
            (Some(fixed), None) => Ok(u32::try_from(fixed).unwrap_or(u32::MAX)),
            (None, None) => Err(Failure::WrongCall(format!("the model takes {input}, so give --image-size"))),
        };
        let (height, width) = (side(0)?, side(1)?);
        check_size([height, width]).map_err(Failure::Refusal)?;
        if let Fit::Size(size) = steps.fit {
            check_size(size).map_err(Failure::Refusal)?;
        }
        let scales = self.scales(input, channels as usize)?;
        Ok(Preparation { dtype: input.dtype, height, width, channels_last, scales, steps })
    }

    fn scales(&self, input: &TensorInfo, channels: usize) -> Result<Vec<(f32, f32)>> {
        let wrong = |message: String| Err(Failure::WrongCall(message));
        if is_byte(input.dtype) {
            let offset = if input.dtype == DType::I8 { -128.0 } else { 0.0 };
            return match self.mean.is_empty() && self.std.is_empty() {
                true => Ok(vec![(1.0, offset); channels]),
                false => wrong(format!("--mean and --std do not apply, since the model takes bytes: {input}")),
            };
        }
        if let Some(given) = [&self.mean, &self.std].iter().find(|given| given.len() > 1 && given.len() != channels) {
            return wrong(format!("--mean or --std has {} numbers, and the model takes {input}", given.len()));
        }
        if !self.mean.iter().all(|mean| mean.is_finite()) || !self.std.iter().all(|&std| std.is_normal() && std > 0.0) {
            return wrong("--mean must be finite, and --std above zero".into());
        }
        let pick = |given: &[f32], channel: usize, default| *given.get(channel).or(given.first()).unwrap_or(&default);
        let moments = (0..channels).map(|channel| (pick(&self.mean, channel, 0.0), pick(&self.std, channel, 1.0)));
        let unit = if self.steps().keeps_byte_range { 1.0 } else { 255.0 };
        Ok(moments.map(|(mean, std)| (1.0 / (unit * std), -mean / std)).collect())
    }
}

fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::I8)
}

fn parse_size(text: &str) -> std::result::Result<[u32; 2], std::num::ParseIntError> {
    let (height, width) = text.split_once(['x', 'X', ',']).unwrap_or((text, text));
    let side = |text: &str| text.trim().parse().map(NonZeroU32::get);
    Ok([side(height)?, side(width)?])
}
