//! PNG and JPEG files as a model's input.

use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io::BufReader;
use std::num::NonZeroU32;
use std::path::Path;

use image::imageops::FilterType;
use image::metadata::Orientation;
use image::{DynamicImage, GrayImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits, Luma};
use porcini::{DType, Dim, Tensor, TensorInfo};

use crate::failure::{Failure, Result};

/// The most that one image may take, decoded or resized.
const MAX_BYTES: u64 = 512 << 20;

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

/// What happens to an image besides its normalisation.
#[derive(Clone, Copy, Hash)]
pub struct Steps {
    pub colours: Option<Colours>,
    pub filter: Filter,
    pub fit: Fit,
    /// Whether the mean and the deviation are those of pixels that run from 0 to 255.
    pub keeps_byte_range: bool,
}

/// What an image is resized to, before the model gets its middle.
#[derive(Clone, Copy, Hash)]
pub enum Fit {
    /// The model's own height and width.
    Stretch,
    Unchanged,
    Size([u32; 2]),
    ShorterSide(u32),
}

#[derive(Clone, Copy, Default, Hash, clap::ValueEnum)]
pub enum Filter {
    Nearest,
    #[default]
    Bilinear,
    Bicubic,
    Lanczos,
}

#[derive(Clone, Copy, Hash, PartialEq)]
pub enum Colours {
    Rgb,
    Bgr,
    Grey,
}

/// How an image becomes a model's input.
pub struct Preparation {
    dtype: DType,
    height: u32,
    width: u32,
    channels_last: bool,
    /// For each channel, the factor and the offset that turn a byte into an element.
    scales: Vec<(f32, f32)>,
    steps: Steps,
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

impl Preparation {
    /// The length of what [`decode`](Self::decode) gives.
    pub fn pixel_bytes(&self) -> usize {
        self.height as usize * self.width as usize * self.scales.len()
    }

    /// An image's pixels: upright, without transparency, and stretched or cropped to the model's size.
    pub fn decode(&self, path: &Path) -> Result<Vec<u8>> {
        let decoded = open(path).map_err(Into::into).and_then(upright);
        let image = decoded.map_err(|error| Failure::in_file(path, format!("cannot read this image ({error})")))?;
        let image = if self.scales.len() == 1 { grey(image) } else { image.into_rgb8().into() };
        let (size, own) = ([self.height, self.width], [image.height(), image.width()]);
        let [height, width] = match self.steps.fit {
            Fit::Stretch => size,
            Fit::Unchanged => own,
            Fit::Size(size) => size,
            Fit::ShorterSide(side) => own.map(|length| {
                let scaled = u64::from(length) * u64::from(side) / u64::from(own[0].min(own[1]).max(1));
                u32::try_from(scaled).unwrap_or(u32::MAX)
            }),
        };
        check_size([height, width]).map_err(|reason| Failure::in_file(path, reason))?;
        let (Some(top), Some(left)) = (height.checked_sub(self.height), width.checked_sub(self.width)) else {
            let reason = format!("{}x{} cannot be cropped from {height}x{width}", self.height, self.width);
            return Err(Failure::in_file(path, reason));
        };
        let mut image = image.resize_exact(width, height, self.steps.filter.into());
        if [height, width] != size {
            // An odd margin is split as torchvision splits it, and rounded down for a config file.
            let half = |margin: u32| match self.steps.fit {
                Fit::ShorterSide(_) => (f64::from(margin) / 2.0).round_ties_even() as u32,
                _ => margin / 2,
            };
            image = image.crop_imm(half(left), half(top), self.width, self.height);
        }
        let mut pixels = image.into_bytes();
        if self.steps.colours == Some(Colours::Bgr) {
            pixels.chunks_exact_mut(3).for_each(<[u8]>::reverse);
        }
        Ok(pixels)
    }

    /// A batch of decoded images.
    pub fn tensor(&self, images: &[impl AsRef<[u8]>]) -> Result<Tensor> {
        let (height, width, channels) = (self.height as usize, self.width as usize, self.scales.len());
        let (shape, pixel_step, channel_step) = match self.channels_last {
            true => ([images.len(), height, width, channels], channels, 1),
            false => ([images.len(), channels, height, width], 1, height * width),
        };
        let mut batch = Tensor::zeros(DType::F32, &shape)?;
        let (elements, _) = batch.make_mut()?.as_chunks_mut();
        for (image, elements) in images.iter().zip(elements.chunks_exact_mut(self.pixel_bytes())) {
            for (at, pixel) in image.as_ref().chunks_exact(channels).enumerate() {
                for (channel, (&byte, (factor, offset))) in pixel.iter().zip(&self.scales).enumerate() {
                    elements[at * pixel_step + channel * channel_step] =
                        (f32::from(byte) * factor + offset).to_ne_bytes();
                }
            }
        }
        Ok(batch.cast(self.dtype)?)
    }
}

impl Hash for Preparation {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.height, self.width, self.steps).hash(hasher);
        self.scales.iter().for_each(|(factor, offset)| (factor.to_bits(), offset.to_bits()).hash(hasher));
    }
}

impl From<Filter> for FilterType {
    fn from(filter: Filter) -> Self {
        match filter {
            Filter::Nearest => Self::Nearest,
            Filter::Bilinear => Self::Triangle,
            Filter::Bicubic => Self::CatmullRom,
            Filter::Lanczos => Self::Lanczos3,
        }
    }
}

fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::I8)
}

fn check_size([height, width]: [u32; 2]) -> std::result::Result<(), String> {
    let fits = (1..=MAX_BYTES / 4).contains(&(u64::from(height) * u64::from(width)));
    if fits { Ok(()) } else { Err(format!("images cannot be resized to {height}x{width}")) }
}

/// By the weights of BT.601, as Pillow and OpenCV prepare training data. The `image` crate has those of BT.709.
fn grey(image: DynamicImage) -> DynamicImage {
    if !image.color().has_color() {
        return image.into_luma8().into();
    }
    let image = image.into_rgb8();
    let luma = |x, y| {
        let [red, green, blue] = image.get_pixel(x, y).0.map(u32::from);
        Luma([((299 * red + 587 * green + 114 * blue + 500) / 1000) as u8])
    };
    GrayImage::from_fn(image.width(), image.height(), luma).into()
}

/// Whether a file is a PNG or a JPEG, by its contents or else by its name. One whose header is bad is refused.
pub fn is_image(path: &Path) -> Result<bool> {
    let reader = open(path).map_err(|error| Failure::in_file(path, error))?;
    if !matches!(reader.format(), Some(ImageFormat::Png | ImageFormat::Jpeg)) {
        return Ok(false);
    }
    decoder(reader).map(|_| true).map_err(|error| Failure::in_file(path, format!("cannot read this image ({error})")))
}

fn open(path: &Path) -> std::io::Result<ImageReader<BufReader<File>>> {
    ImageReader::open(path)?.with_guessed_format()
}

fn decoder(reader: ImageReader<BufReader<File>>) -> ImageResult<impl ImageDecoder> {
    let decoder = reader.into_decoder()?;
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(MAX_BYTES);
    limits.reserve(decoder.total_bytes()).map(|()| decoder)
}

fn upright(reader: ImageReader<BufReader<File>>) -> ImageResult<DynamicImage> {
    let mut decoder = decoder(reader)?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

fn parse_size(text: &str) -> std::result::Result<[u32; 2], std::num::ParseIntError> {
    let (height, width) = text.split_once(['x', 'X', ',']).unwrap_or((text, text));
    let side = |text: &str| text.trim().parse().map(NonZeroU32::get);
    Ok([side(height)?, side(width)?])
}
