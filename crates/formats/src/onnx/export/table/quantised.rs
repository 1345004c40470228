//! Quantised operators. What has no twin in these types becomes its formula.

use super::prelude::*;

pub(super) const LINES: Lines = &[
    ("DequantizeLinear", ANY, dequantize),
    ("DynamicQuantizeLinear", ANY, |n| if n.input(0).dtype() == DType::F32 { same(n) } else { n.expansion() }),
    // ONNX Runtime takes no zero point for each row.
    ("MatMulInteger", ANY, |n| {
        if n.input(2).is_absent() || n.input(2).ty().count().is(1) { same(n) } else { n.expansion() }
    }),
    ("QuantizeLinear", ANY, quantize),
];

/// The twin that converts between these types, if there is one.
fn linear<'b>(n: &OurNode<'b>, real: DType, stored: DType) -> Result<Option<Twin<'b>>> {
    let ([_, scale, zero_point], block_size) = (n.first(), n.attr("block_size")?);
    let since = match stored {
        DType::U8 | DType::I8 | DType::I32 if real == DType::F32 && block_size == 0usize => 18,
        DType::U8
        | DType::I8
        | DType::I32
        | DType::U16
        | DType::I16
        | DType::U4
        | DType::I4
        | DType::U2
        | DType::I2 => 21,
        DType::F8E4M3FN | DType::F8E4M3FNUZ | DType::F8E5M2 | DType::F8E5M2FNUZ => 21,
        _ => return Ok(None),
    };
    // Runtimes ignore the zero point of a float or of an `i32`.
    let is_zero = || zero_point.ty().as_constant().is_some_and(|all| all.bytes().iter().all(|&byte| byte == 0));
    let is_heeded = stored.is_int() && stored != DType::I32;
    let zero_fits = zero_point.is_absent() || (zero_point.dtype() == stored && (is_heeded || is_zero()));
    let fits = matches!(real, DType::F32 | DType::F16) && scale.dtype() == real && zero_fits;
    let mut twin = n.namesake(&["axis"]).since(since);
    if scale.ty().count().is(1) {
        (twin.inputs[1], twin.inputs[2]) = (n.scalar(1), n.scalar(2));
    } else {
        twin = twin.unless("block_size", block_size, 0);
    }
    Ok(fits.then_some(twin))
}

fn quantize<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let QuantizeLinear { to, saturate, .. } = n.op()?;
    let Some(twin) = linear(n, n.input(0).dtype(), to)?.filter(|_| to != DType::I32) else { return n.expansion() };
    let twin = twin.unless("saturate", saturate || to.is_int(), true);
    if n.input(2).is_absent() && to != DType::U8 { twin.with("output_dtype", to).since(21) } else { twin }.done()
}

fn dequantize<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    linear(n, n.result().dtype(), n.input(0).dtype())?.map_or_else(|| n.expansion(), Twin::done)
}

/// A `Gather` of rows from a table of bytes, with only those rows dequantised. Runtimes would do the whole table.
pub(super) fn look_up<'b>(n: &OurNode<'b>) -> Option<Result<Form<'b>>> {
    n.op::<Gather>().ok().filter(|op| op.axis == 0)?;
    let (op, operands) = made_by::<DequantizeLinear>(n.input(0))?;
    let [codes, scales, zero_points] = *operands.first_chunk()?;
    let [height, _] = codes.ty().as_constant()?.shape().try_into().ok()?;
    let is_by_row = (op.axis, op.block_size) == (0, 0) && scales.ty().shape()?[..] == [height];
    let is_by_block = op.axis == 1 && op.block_size > 0 && scales.ty().shape()?.first() == Some(&height);
    let fits = matches!(codes.dtype(), DType::I8 | DType::U8) && op.to == DType::F32 && scales.dtype() == DType::F32;
    let axis = n.input(1).ty().rank().filter(|_| fits && (is_by_row || is_by_block))? as i64;

    // ONNX Runtime would take a `DequantizeLinear` here for that of an activation, and fuse it into a layer that fails.
    let rows = |x: Expr<'b>| x.gather(0, n.input(1)).cast(DType::F32);
    let steps = rows(codes);
    let spread =
        |x| if is_by_row { Ok(rows(x).unsqueeze(&[-1])) } else { along_axis(rows(x), steps, axis, op.block_size) };
    let centred = zero_points.given().map_or(Ok(steps), |zero_points| Ok(steps - spread(zero_points)?));
    Some(centred.and_then(|centred| formula(centred * spread(scales)?)))
}
