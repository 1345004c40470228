//! A file's tensors: their types, their data, and what their integers stand for.

use porcini_ir::{Dim, Type};
use porcini_ops::Expr;
use porcini_tensor::{DType, FileBytes, Result, Tensor, bail, ensure, error};

use crate::flat::Table;
use crate::idioms::{Quantisation, along};

pub(super) struct Stored<'a> {
    pub(super) name: &'a str,
    table: Table<'a>,
    data: FileBytes,
}

pub(super) fn dtype(code: i64) -> Result<DType> {
    Ok(match code {
        30 => DType::Bool,
        32 => DType::I8,
        33 => DType::I16,
        31 | 34 => DType::I32,
        35 => DType::I64,
        37 => DType::U8,
        38 => DType::U16,
        36 | 39 => DType::U32,
        40 => DType::U64,
        42 => DType::F16,
        41 | 43 => DType::F32,
        44 => DType::F64,
        12 => bail!(Unsupported: "Lite's strings are not supported"),
        17 => bail!(Unsupported: "Lite's tensor lists are not supported"),
        _ => bail!(Unsupported: "the element type {code} is not supported"),
    })
}

impl<'a> Stored<'a> {
    pub(super) fn read(table: Table<'a>) -> Result<Self> {
        Ok(Self { name: table.string(9)?, table, data: table.bytes(6)? })
    }

    pub(super) fn dtype(&self) -> Result<DType> {
        dtype(self.table.scalar(1, 0i32)?.into())
    }

    pub(super) fn has_data(&self) -> bool {
        !self.data.bytes().is_empty()
    }

    /// Whether it says that its channels come first.
    pub(super) fn is_nchw(&self) -> Result<bool> {
        Ok(self.table.scalar(3, 0i32)? == 0)
    }

    /// No sizes at all may mean a scalar, or that they were not known.
    pub(super) fn ty(&self) -> Result<Type> {
        let (dtype, dims) = (self.dtype()?, self.table.scalars::<i32>(2)?);
        let dim = |&size: &i32| usize::try_from(size).map_or(Dim::Unknown, Dim::from);
        Ok(if dims.is_empty() { Type::unranked(dtype) } else { Type::new(dtype, dims.iter().map(dim)) })
    }

    /// Its data, if it has any. An empty list has none to store.
    pub(super) fn constant(&self) -> Result<Option<Tensor>> {
        ensure!(self.table.tables(12)?.is_empty(), Unsupported: "its data is in another file, which is not supported");
        let dims = self.table.scalars::<i32>(2)?;
        if !self.has_data() && !dims.contains(&0) {
            return Ok(None);
        }
        let is_packed = self.table.flag(10, false)? || self.table.scalar(11, 0i32)? != 0;
        let bits = self.parameters()?.first().map_or(Ok(8), |first| first.scalar(5, 8i32))?;
        ensure!(
            !is_packed && [8, 16, 32].contains(&bits),
            Unsupported: "its weights are compressed; convert the model again with bit_num=8 and enable_encode=false"
        );
        let size = |&size: &i32| usize::try_from(size).map_err(|_| error!("a constant has the size {size}"));
        let shape = dims.iter().map(size).collect::<Result<Vec<_>>>()?;
        let tensor = self.data.tensor(self.dtype()?, &shape, self.data.bytes().clone())?;
        // Half-precision weights only make the file smaller.
        Ok(Some(if tensor.dtype() == DType::F16 { tensor.cast(DType::F32)? } else { tensor }))
    }

    fn parameters(&self) -> Result<Vec<Table<'a>>> {
        let all = self.table.tables(7)?;
        Ok(if all.first().map_or(Ok(false), |first| first.flag(6, false))? { all } else { Vec::new() })
    }

    /// How its integers stand for real numbers, if they do. Several scales lie along the axis `axis`, if that fits.
    pub(super) fn quantisation(&self, axis: i64) -> Result<Option<Quantisation>> {
        let parameters = self.parameters()?;
        if parameters.is_empty() || !matches!(self.dtype()?, DType::I8 | DType::U8 | DType::I16 | DType::I32) {
            return Ok(None);
        }
        let dims = self.table.scalars::<i32>(2)?;
        let preferred = if axis < 0 { axis + dims.len() as i64 } else { axis };
        let fits = |&axis: &i64| parameters.len() == 1 || dims.get(axis as usize) == Some(&(parameters.len() as i32));
        let axis = [preferred].into_iter().chain(0..dims.len() as i64).find(fits);
        Ok(Some(Quantisation {
            scales: parameters.iter().map(|one| Ok(one.scalar(0, 1f64)? as f32)).collect::<Result<_>>()?,
            zero_points: parameters.iter().map(|one| Ok(one.scalar(1, 0i32)?.into())).collect::<Result<_>>()?,
            axis: axis.ok_or_else(|| error!("{} scales fit no axis of {dims:?}", parameters.len()))?,
        }))
    }

    /// The real numbers that `x`, its value, stands for.
    pub(super) fn real<'b>(&self, x: Expr<'b>, axis: i64) -> Result<Expr<'b>> {
        let (b, codebook) = (x.builder(), self.table.scalars::<f32>(8)?);
        if !codebook.is_empty() && x.dtype() == DType::I8 {
            return Ok(b.constant(Tensor::new(&[codebook.len()], &codebook)?).gather(0, x.cast(DType::I64) + 128.0));
        }
        let Some(quantisation) = self.quantisation(axis)?.filter(|_| !x.dtype().is_float()) else { return Ok(x) };
        let (mut y, parameters) = (quantisation.dequantise(x)?, self.parameters()?);
        let correction = |slot: usize, neutral: f32| -> Result<Option<Expr<'b>>> {
            let values = parameters.iter().map(|one| one.scalar(slot, neutral)).collect::<Result<Vec<_>>>()?;
            if values.len() == 1 || values.iter().all(|&value| value == neutral) {
                return Ok(None);
            }
            Ok(Some(along(b.constant(Tensor::new(&[values.len()], &values)?), quantisation.axis, x.rank()? as i64)))
        };
        y = correction(7, 1.0)?.map_or(y, |variance| y * variance);
        Ok(correction(8, 0.0)?.map_or(y, |mean| y + mean))
    }
}
