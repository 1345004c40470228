//! Plausible inputs for a model whose user gave none.

use std::collections::BTreeMap;

use porcini_ir::Dim;
use porcini_tensor::{DType, Result, Tensor, error};

use crate::TensorInfo;

/// Makes inputs that are good for timing a model, the same each time.
pub struct Generator {
    sizes: BTreeMap<String, usize>,
    random: fastrand::Rng,
}

impl Default for Generator {
    fn default() -> Self {
        Self::with_sizes(BTreeMap::new())
    }
}

impl Generator {
    /// Symbolic sizes with these labels take these values, and any other a usual one.
    pub fn with_sizes(sizes: BTreeMap<String, usize>) -> Self {
        Self { sizes, random: fastrand::Rng::with_seed(0) }
    }

    /// A value for one input, whose sizes agree with those made before.
    pub fn input(&mut self, input: &TensorInfo) -> Result<Tensor> {
        let dims = input.shape.as_deref().ok_or_else(|| error!(Input: "the model gives {:?} no rank", input.name))?;
        let size_of = |(axis, dim): (usize, &Dim)| {
            let usual = || usual_size(&dim.label(), axis, dims.len());
            dim.size().unwrap_or_else(|| *self.sizes.entry(dim.label()).or_insert_with(usual))
        };
        let shape: Vec<_> = dims.iter().enumerate().map(size_of).collect();
        generate(&input.name, input.dtype, &shape, &mut self.random)
    }
}

/// One sample: a 224 by 224 colour image, or a sequence of 128.
fn usual_size(label: &str, axis: usize, rank: usize) -> usize {
    let mentions = |word| label.to_lowercase().contains(word);
    match (axis, rank) {
        _ if mentions("batch") => 1,
        _ if mentions("channel") => 3,
        _ if mentions("height") || mentions("width") => 224,
        _ if mentions("seq") => 128,
        (0, 2..) => 1,
        (1, 4) => 3,
        (_, 4) => 224,
        _ => 128,
    }
}

/// Floats lie between 0 and 1. A one is a token of any vocabulary and a mask that hides nothing, but some models have
/// only the token type zero.
fn generate(name: &str, dtype: DType, shape: &[usize], random: &mut fastrand::Rng) -> Result<Tensor> {
    let mentions = |word| name.to_lowercase().contains(word);
    if dtype == DType::String {
        return Tensor::zeros(dtype, shape);
    }
    if dtype.is_float() && !mentions("mask") {
        let mut tensor = Tensor::zeros(DType::F32, shape)?;
        for element in tensor.make_mut()?.as_chunks_mut().0 {
            *element = random.f32().to_ne_bytes();
        }
        return tensor.cast(dtype);
    }
    let is_token_type = mentions("type") || mentions("segment");
    Tensor::scalar(dtype, i128::from(!is_token_type))?.broadcast_to(shape)
}
