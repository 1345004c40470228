//! Weights of a few bits each, in blocks that share a scale.

use super::super::prelude::*;
use super::{plus, refuse_flags, refuse_inputs};

pub(in super::super) const TABLE: Table =
    &[("com.microsoft::GatherBlockQuantized", gather), ("com.microsoft::MatMulNBits", matmul)];

fn bits(n: &OnnxNode) -> Result<usize> {
    let bits = n.attr_or("bits", 4)?;
    ensure!(matches!(bits, 2 | 4 | 8), Unsupported: "`bits` must be 2, 4 or 8, not {bits}");
    Ok(bits)
}

fn block_size(size: usize) -> Result<usize> {
    ensure!(size >= 16 && size.is_power_of_two(), "`block_size` must be a power of two from 16 up, not {size}");
    Ok(size)
}

/// The first `count` fields of each row of bytes, the lowest first. With `are_centred`, the middle value becomes zero.
fn fields<'b>(bytes: Expr<'b>, bits: usize, count: Expr<'b>, are_centred: bool) -> Result<Expr<'b>> {
    let (b, ty, per_byte) = (bytes.builder(), bytes.ty(), 8 / bits);
    ensure!(ty.dtype == DType::U8 && bytes.rank()? > 0, "needs packed bytes, got {ty}");
    let dtypes = [[DType::U2, DType::I2], [DType::U4, DType::I4], [DType::U8, DType::I8]];
    let (dtype, mask) = (dtypes[bits / 4][usize::from(are_centred)], u8::MAX >> (8 - bits));
    let middle = u8::from(are_centred) << (bits - 1);
    let all = match ty.as_constant() {
        Some(packed) => {
            let mut shape = packed.shape().to_vec();
            shape[packed.rank() - 1] *= per_byte;
            let mut codes = Tensor::zeros(dtype, &shape)?;
            for (codes, byte) in codes.make_mut()?.chunks_exact_mut(per_byte).zip(packed.bytes()) {
                codes
                    .iter_mut()
                    .zip((0..8).step_by(bits))
                    .for_each(|(code, shift)| *code = (byte >> shift) & mask ^ middle);
            }
            packed.release_pages();
            b.constant(codes)
        }
        None => {
            let wide = bytes.cast(DType::I32);
            let field = |shift| (wide / f64::from(1 << shift)).apply_with(BitAnd {}, &[wide.like(mask.into())]);
            let rows = stack((0..8).step_by(bits).map(field), -1);
            (rows.reshape(&[bytes.sizes(0, -1), bytes.size(-1) * per_byte as f64]) - f64::from(middle)).cast(dtype)
        }
    };
    let is_whole = count.known_int().is_some_and(|count| all.size(-1).known_int() == Some(count));
    Ok(if is_whole { all } else { all.slice_between(-1, b.ints(&[0]), count) })
}

/// `bytes` in another shape, and still a literal if they were one.
fn reshaped<'b>(bytes: Expr<'b>, sizes: &[Expr<'b>]) -> Result<Expr<'b>> {
    let result = bytes.reshape(sizes);
    Ok(match (bytes.ty().as_constant(), result.ty().shape()) {
        (Some(tensor), Some(shape)) => bytes.builder().constant(tensor.reshaped(&shape)?),
        _ => result,
    })
}

/// A zero point for each scale, from packed ones or plain ones.
fn zero_points<'b>(given: Expr<'b>, scales: Expr<'b>, bits: usize) -> Result<Expr<'b>> {
    match given.given() {
        None => Ok(given),
        Some(packed) if packed.dtype() == DType::U8 => {
            let per_byte = (8 / bits) as f64;
            let rows = reshaped(packed, &[scales.sizes(0, -1), (scales.size(-1) + (per_byte - 1.0)) / per_byte])?;
            fields(rows, bits, scales.size(-1), false)
        }
        Some(plain) => Ok(plain.reshape(&[scales.shape()])),
    }
}

fn matmul<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [x, packed, scales, zeros, _, bias] = n.first();
    refuse_inputs(n, 4, &["g_idx"])?;
    refuse_flags(n, &["weight_prepacked"])?;
    // This is the least accuracy that will do, and ours is the most.
    n.ignore(&["accuracy_level"]);
    let (depth, columns) = (n.attr::<usize>("K")?, n.attr::<usize>("N")?);
    let (bits, block_size) = (bits(n)?, block_size(n.attr("block_size")?)?);
    let blocks = depth.div_ceil(block_size);
    let [depth, columns, blocks, bytes] =
        [depth, columns, blocks, blocks.saturating_mul(block_size / 8).saturating_mul(bits)]
            .map(|size| n.b.ints(&[size as i64]));
    let scales = scales.reshape(&[columns, blocks]).cast(DType::F32);
    let codes = fields(reshaped(packed, &[columns, bytes])?, bits, depth, zeros.is_absent())?;
    let op = DequantizeLinear { to: DType::F32, axis: 1, block_size };
    let weight = codes.apply_with(op, &[scales, zero_points(zeros, scales, bits)?]);
    let y = dense(x.widened(), weight);
    one(plus(y, bias).cast(x.dtype()))
}

fn gather<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [data, indices, scales, zeros] = n.first();
    let (rank, bits, block_size) = (data.rank()?, bits(n)?, block_size(n.attr_or("block_size", 128)?)?);
    let (gathered, blocked) = (n.attr_or("gather_axis", 0)?, n.attr_or("quantize_axis", 1)?);
    let (gathered, blocked) = (axis_index(gathered, rank)? as i64, axis_index(blocked, rank)? as i64);
    let is_packed = data.dtype() == DType::U8;
    ensure!(!is_packed || blocked + 1 == rank as i64, "bytes must be quantised along their last axis");
    let (codes, zeros) = match is_packed {
        true => (
            fields(data, bits, data.size(-1) * (8 / bits) as f64, zeros.is_absent())?,
            zero_points(zeros, scales, bits)?,
        ),
        false => (data, zeros),
    };
    let dequantised = |[codes, scales, zeros]: [Expr<'b>; 3], axis| {
        codes.apply_with(DequantizeLinear { to: scales.dtype(), axis, block_size }, &[scales, zeros])
    };
    if gathered == blocked {
        return one(dequantised([codes, scales, zeros], blocked).gather(gathered, indices));
    }
    // The table stays narrow, and only the rows that are picked are widened.
    let picked = [codes, scales, zeros].map(|x| x.given().map_or(x, |x| x.gather(gathered, indices)));
    one(dequantised(picked, if blocked < gathered { blocked } else { blocked - rank as i64 }))
}
