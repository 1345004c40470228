//! The gradients of convolution and pooling, channels-last. Each takes the window of the forward operation.

mod input;
mod spread;
mod weight;

pub use input::conv_input_gradient;
pub use spread::max_pool_gradient;
pub use weight::conv_weight_gradient;
