//! Weights that are stored several to a byte.

use super::prelude::*;

family!(primitive: [DequantizeBitField]);

op! {
    /// `(field - zero_point) * scale` in `f32`, for one field of each byte. Each row has its own scale and zero point.
    DequantizeBitField(bytes, scale: optional, zero_point: optional) -> (y) {
        /// How many bits lie below the field.
        shift: usize,
        /// The field's width.
        bits: usize,
    }
}

impl Primitive for DequantizeBitField {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        let Self { shift, bits } = *self;
        cx.require(0, |dtype| dtype == DType::U8, "bytes")?;
        ensure!(bits > 0 && shift.saturating_add(bits) <= 8, "a byte has no field of {bits} bits from bit {shift}");
        let bytes = cx.input(0);
        for by_row in [1, 2].into_iter().filter_map(|index| cx.optional(index)) {
            let (Some(dims), Some(rows)) = (&bytes.dims, &by_row.dims) else { continue };
            let fits = dims.len() == rows.len() + 1 && dims.iter().zip(rows).all(|(a, b)| unify(a, b).is_some());
            ensure!(fits, "{by_row} does not have one element for each row of {bytes}");
        }
        one(bytes.with_dtype(DType::F32))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let (bytes, mask) = (cx.input(0), u8::MAX >> (8 - self.bits));
        let [scales, zeros] = [1, 2].map(|index| cx.optional(index).map(Tensor::numbers::<f64>).transpose());
        let (scales, zeros, width) = (scales?, zeros?, bytes.shape().last().map_or(1, |&width| width.max(1)));
        let mut y = Tensor::zeros(DType::F32, bytes.shape())?;
        let results = y.make_mut()?.as_chunks_mut().0.chunks_mut(width);
        for (i, (results, row)) in results.zip(bytes.bytes().chunks(width)).enumerate() {
            let (scale, zero) = (scales.as_ref().map_or(1.0, |all| all[i]), zeros.as_ref().map_or(0.0, |all| all[i]));
            for (result, byte) in results.iter_mut().zip(row) {
                *result = (((f64::from((byte >> self.shift) & mask) - zero) * scale) as f32).to_ne_bytes();
            }
        }
        one(y)
    }
}

gradients! {
    DequantizeBitField: |op, g| {
        let total = |x| Expr::sum(x, &[-1]).squeeze(&[-1]);
        let by_scale = || total(g.dy() * g.x(0).apply_with(op, &[g.none(), g.x(2)])).cast(g.x(1).dtype());
        let scaled = |sum| g.x(1).given().map_or(sum, |scale| sum * scale.cast(DType::F32));
        [g.none(), g.if_needed(1, by_scale), g.if_needed(2, || -scaled(total(g.dy())).cast(g.x(2).dtype()))]
    };
}
