//! Convolution.

use super::matmul::accumulate_product;
use super::prelude::*;
use super::window::Taps;
use super::{AutoPad, Window};

family!(primitive: [Conv]);

op! {
    /// Cross-correlation over any number of spatial axes. `weight` is (outputs, inputs / groups, kernel...).
    Conv(x, weight, bias: optional) -> (y) {
        /// See [`Window`].
        strides: Vec<usize> = Vec::new(),
        /// See [`Window`].
        dilations: Vec<usize> = Vec::new(),
        /// See [`Window`].
        pads: Vec<usize> = Vec::new(),
        /// See [`Window`].
        auto_pad: AutoPad = AutoPad::Explicit,
        /// How many separate groups the channels form.
        groups: usize = 1,
        /// See [`Window`]. It does not change the layout of `weight`.
        channels_last: bool = false,
    }
}

impl Conv {
    /// Its window.
    pub fn window(&self) -> Window<'_> {
        let Self { strides, dilations, pads, auto_pad, channels_last, .. } = self;
        Window { strides, dilations, pads, auto_pad: *auto_pad, ceil_mode: false, channels_last: *channels_last }
    }

    /// One matrix product for each tap of the kernel and each group.
    fn correlate(&self, x: &Tensor, taps: &Taps, weight: &Tensor, bias: Option<&Tensor>) -> Result<Vec<f64>> {
        let (input_len, kernel_len, output_len) = taps.lens();
        let (filters, depth) = (weight.shape()[0], weight.shape()[1]);
        let group_filters = filters / self.groups;
        let mut sums = f64::zeros(x.shape()[0] * filters * output_len)?;
        if let Some(bias) = bias {
            sums.chunks_mut(output_len)
                .zip(bias.numbers::<f64>()?.iter().cycle())
                .for_each(|(sums, &bias)| sums.fill(bias));
        }
        let (x, weight, mut patch) = (x.numbers::<f64>()?, weight.numbers::<f64>()?, f64::zeros(depth * output_len)?);
        for tap in 0..kernel_len {
            let landings = taps.landings(tap);
            let tap_weights: Vec<f64> = weight.iter().copied().skip(tap).step_by(kernel_len).collect();
            for (block, sums) in sums.chunks_mut(group_filters * output_len).enumerate() {
                for (channel, row) in patch.chunks_mut(output_len).enumerate() {
                    let x = &x[(block * depth + channel) * input_len..];
                    row.iter_mut().zip(&landings).for_each(|(slot, landing)| *slot = landing.map_or(0.0, |at| x[at]));
                }
                let weights = &tap_weights[block % self.groups * group_filters * depth..][..group_filters * depth];
                accumulate_product(weights, &patch, sums, output_len);
            }
        }
        Ok(sums)
    }
}

impl Primitive for Conv {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require(0, DType::is_number, "numbers")?;
        cx.require_same_dtype(0..3)?;
        let (x, weight, window) = (cx.input(0), cx.input(1), self.window());
        let Some(rank) = weight.rank().or(x.rank()) else { return one(x.without_value()) };
        let [dims, weight_dims] = [x, weight].map(|ty| ty.dims.clone().unwrap_or_else(|| unknown_dims(rank).collect()));
        let (batch, channels, spatial) = window.split(&dims)?;
        let [filters, depth, kernel @ ..] = &weight_dims[..] else { bail!("the weight {weight} has no kernel") };
        let groups = self.groups;
        let divides = groups > 0 && filters.size().is_none_or(|filters| filters % groups == 0);
        ensure!(divides, "{filters} filters do not form {groups} groups");
        let expected = depth * &groups.into();
        ensure!(unify(&expected, channels).is_some(), "weight expects {expected} input channels, x has {channels}");
        if let Some(bias) = cx.optional(2) {
            let fits = bias.rank().is_none_or(|rank| rank == 1) && unify(&bias.count(), filters).is_some();
            ensure!(fits, "the bias {bias} does not fit {filters} filters");
        }
        one(x.with_dims(window.result(batch, filters, &window.axes(spatial, kernel)?)))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let weight = cx.input(1);
        self.window().eval(cx, &weight.shape()[2..], |x, taps| self.correlate(x, taps, weight, cx.optional(2)))
    }
}
