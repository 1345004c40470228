//! What is done to an image on its way into a tensor.

use std::hash::{Hash, Hasher};
use std::path::Path;

use image::imageops::FilterType;
use image::{DynamicImage, GrayImage, Luma};
use porcini::{DType, Tensor};

use super::file::{self, MAX_BYTES};
use crate::failure::{Failure, Result};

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
    pub(super) dtype: DType,
    pub(super) height: u32,
    pub(super) width: u32,
    pub(super) channels_last: bool,
    /// For each channel, the factor and the offset that turn a byte into an element.
    pub(super) scales: Vec<(f32, f32)>,
    pub(super) steps: Steps,
}

impl Preparation {
    /// The length of what [`decode`](Self::decode) gives.
    pub fn pixel_bytes(&self) -> usize {
        self.height as usize * self.width as usize * self.scales.len()
    }

    /// An image's pixels: upright, without transparency, and stretched or cropped to the model's size.
    pub fn decode(&self, path: &Path) -> Result<Vec<u8>> {
        let image = file::read(path)?;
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

pub(super) fn check_size([height, width]: [u32; 2]) -> std::result::Result<(), String> {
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
