//! Recognising and decoding image files.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, ImageResult, Limits};

use crate::failure::{Failure, Result};

/// The most that one image may take, decoded or resized.
pub(super) const MAX_BYTES: u64 = 512 << 20;

/// Whether a file is a PNG or a JPEG, by its contents or else by its name. One whose header is bad is refused.
pub fn is_image(path: &Path) -> Result<bool> {
    let reader = open(path).map_err(|error| Failure::in_file(path, error))?;
    if !matches!(reader.format(), Some(ImageFormat::Png | ImageFormat::Jpeg)) {
        return Ok(false);
    }
    decoder(reader).map(|_| true).map_err(|error| unreadable(path, error))
}

/// The image in a file, upright.
pub(super) fn read(path: &Path) -> Result<DynamicImage> {
    open(path).map_err(Into::into).and_then(upright).map_err(|error| unreadable(path, error))
}

fn unreadable(path: &Path, error: ImageError) -> Failure {
    Failure::in_file(path, format!("cannot read this image ({error})"))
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
