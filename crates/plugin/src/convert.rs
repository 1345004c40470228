//! Tensors, types and attributes, to and from the header's forms.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::{CString, c_void};

use porcini_ir::{Attr, Attrs, Dim, Type};
use porcini_tensor::{DType, MAX_RANK, Result, Tensor, TensorRef, bail, checked_len, ensure, error};

use crate::abi::{self, Text, given, slice};

/// The first number that stands for a symbolic size. The others count down from it.
const FIRST_SYMBOLIC: i64 = abi::UNKNOWN as i64 - 1;

/// What a plug-in has been given pointers to, or numbers for, until its function returns.
#[derive(Default)]
pub struct Loans {
    kept: Vec<Box<dyn Any>>,
    sizes: Vec<Dim>,
    /// Even an empty map takes time to drop, which each call of a kernel would pay.
    size_numbers: Option<BTreeMap<Dim, i64>>,
}

impl Loans {
    pub fn list<T: 'static>(&mut self, items: Vec<T>) -> (*const T, usize) {
        // The items stay where they are when their vector moves.
        let lent = (items.as_ptr(), items.len());
        self.kept.push(Box::new(items));
        lent
    }

    pub fn text(&mut self, text: &str) -> Result<Text> {
        let text = CString::new(text).map_err(|_| error!("{text:?} holds a zero byte, so C cannot read it"))?;
        // SAFETY: the bytes end in a zero, and are kept until the call that is lent them has ended.
        Ok(unsafe { Text::new(self.list(text.into_bytes_with_nul()).0.cast()) })
    }

    pub fn tensor(&mut self, tensor: &Tensor) -> Result<abi::Tensor> {
        let is_readable = !tensor.dtype().is_plain() || tensor.is_aligned();
        let tensor = if is_readable { tensor.clone() } else { tensor.to_owned_memory()? };
        let (shape, _) = self.list(tensor.shape().to_vec());
        let lent = abi::Tensor { shape, ..view(tensor.dtype(), tensor.shape(), tensor.bytes().as_ptr().cast_mut()) };
        self.kept.push(Box::new(tensor));
        Ok(lent)
    }

    pub fn attr(&mut self, attrs: &Attrs, name: &str, kind: i32) -> Result<abi::Attr> {
        fn listed<T>(kind: i32, (items, count): (*const T, usize)) -> abi::Attr {
            abi::Attr { kind, items: items.cast(), count, ..abi::Attr::default() }
        }
        let Some(attr) = attrs.get(name) else { return Ok(abi::Attr::default()) };
        let integer = |integer| abi::Attr { kind, integer, ..abi::Attr::default() };
        Ok(match (kind, attr) {
            (abi::INT, &Attr::Bool(flag)) => integer(flag.into()),
            (abi::INT, _) => integer(attrs.read(name)?),
            (abi::FLOAT, _) => abi::Attr { number: attrs.read(name)?, ..integer(0) },
            (abi::DTYPE, _) => integer(code(attrs.read(name)?).into()),
            (abi::TEXT, _) => listed(kind, (self.text(&attrs.read::<String>(name)?)?.as_ptr(), 1)),
            (abi::INTS, _) => listed(kind, self.list::<i64>(attrs.read(name)?)),
            (abi::FLOATS, _) => listed(kind, self.list::<f64>(attrs.read(name)?)),
            (abi::TEXTS, _) => {
                let texts =
                    attrs.read::<Vec<String>>(name)?.iter().map(|text| self.text(text)).collect::<Result<_>>()?;
                listed(kind, self.list(texts))
            }
            (abi::TENSOR, _) => {
                let tensor = self.tensor(&attrs.read(name)?)?;
                listed(kind, self.list(vec![tensor]))
            }
            _ => bail!("{kind} is no kind of attribute"),
        })
    }

    pub fn ty(&mut self, ty: &Type) -> Result<abi::Type> {
        let rank = ty.rank().map_or(abi::UNKNOWN, |rank| rank as i32);
        ensure!(rank <= MAX_RANK as i32, Limit: "rank {rank} is over the limit of {MAX_RANK}");
        let mut lent = abi::Type { dtype: code(ty.dtype), rank, ..abi::Type::default() };
        for (size, dim) in lent.dims.iter_mut().zip(ty.dims.iter().flatten()) {
            *size = self.size(dim)?;
        }
        Ok(lent)
    }

    pub fn size(&mut self, dim: &Dim) -> Result<i64> {
        Ok(match dim {
            Dim::Known(size @ 0..) => *size,
            Dim::Known(size) => bail!("a size cannot be {size}"),
            Dim::Unknown => abi::UNKNOWN.into(),
            Dim::Expr(_) => *self.size_numbers.get_or_insert_default().entry(dim.clone()).or_insert_with(|| {
                self.sizes.push(dim.clone());
                FIRST_SYMBOLIC + 1 - self.sizes.len() as i64
            }),
        })
    }

    /// Undoes [`Loans::size`].
    pub fn dim(&self, size: i64) -> Result<Dim> {
        if size > FIRST_SYMBOLIC {
            return Ok(if size < 0 { Dim::Unknown } else { Dim::Known(size) });
        }
        let symbolic = self.sizes.get(size.abs_diff(FIRST_SYMBOLIC) as usize);
        symbolic.cloned().ok_or_else(|| error!("{size} stands for no size"))
    }

    /// Undoes [`Loans::ty`].
    pub fn read_type(&self, ty: &abi::Type) -> Result<Type> {
        let dtype = dtype(ty.dtype.into())?;
        if ty.rank == abi::UNKNOWN {
            return Ok(Type::unranked(dtype));
        }
        let sizes = ty.dims.get(..ty.rank as usize).ok_or_else(|| error!("a rank cannot be {}", ty.rank))?;
        Ok(Type::new(dtype, sizes.iter().map(|&size| self.dim(size)).collect::<Result<Vec<_>>>()?))
    }
}

pub fn code(dtype: DType) -> i32 {
    abi::DTYPES.iter().position(|&own| own == dtype).map_or(abi::OTHER, |index| index as i32 + 1)
}

pub fn dtype(code: i64) -> Result<DType> {
    let dtype = abi::DTYPES.get(code.wrapping_sub(1) as usize);
    dtype.copied().ok_or_else(|| error!("{code} is not the code of a type of number"))
}

#[inline(always)]
pub fn view(dtype: DType, shape: &[usize], data: *mut u8) -> abi::Tensor {
    let dtype = code(dtype);
    let count = if dtype == abi::OTHER { 0 } else { shape.iter().product() };
    abi::Tensor { dtype, rank: shape.len(), shape: shape.as_ptr(), count, data: data.cast::<c_void>() }
}

/// Copies a tensor that the plug-in made.
pub fn read_tensor(tensor: &abi::Tensor) -> Result<Tensor> {
    // SAFETY: a plug-in keeps the header's contract.
    unsafe { borrow_tensor(tensor) }?.to_owned_memory()
}

/// Views a tensor that C made.
///
/// # Safety
///
/// Unless they are null, `shape` points to `rank` sizes and `data` to `count` elements, which last while `tensor` does.
pub unsafe fn borrow_tensor(tensor: &abi::Tensor) -> Result<TensorRef<'_>> {
    let dtype = dtype(tensor.dtype.into())?;
    ensure!(tensor.rank <= MAX_RANK, Limit: "rank {} is over the limit of {MAX_RANK}", tensor.rank);
    // SAFETY: the caller's promise.
    let shape = unsafe { slice(tensor.shape, tensor.rank) }?;
    let count = checked_len(dtype, shape)?;
    ensure!(count == tensor.count, "the shape {shape:?} has {count} elements, not {}", tensor.count);
    // SAFETY: the caller's promise.
    let bytes = unsafe { slice(tensor.data.cast::<u8>(), count * dtype.size()) }?;
    TensorRef::from_bytes(dtype, shape, bytes)
}

/// Copies an attribute that the plug-in made.
pub fn read_attr(attr: &abi::Attr) -> Result<Option<Attr>> {
    let (items, count, owned) = (attr.items, attr.count, |text: &Text| text.get().map(str::to_owned));
    // SAFETY: by the header, the kind says what `items` points to.
    Ok(Some(unsafe {
        match attr.kind {
            abi::UNSET => return Ok(None),
            abi::INT => Attr::Int(attr.integer),
            abi::FLOAT => Attr::Float(attr.number),
            abi::DTYPE => Attr::DType(dtype(attr.integer)?),
            abi::TEXT => Attr::Text(owned(&Text::new(items.cast()))?),
            abi::INTS => Attr::Ints(slice(items.cast(), count)?.to_vec()),
            abi::FLOATS => Attr::Floats(slice(items.cast(), count)?.to_vec()),
            abi::TEXTS => Attr::Texts(slice(items.cast(), count)?.iter().map(owned).collect::<Result<_>>()?),
            abi::TENSOR => Attr::Tensor(read_tensor(given(items.cast::<abi::Tensor>().as_ref())?)?),
            kind => bail!("{kind} is no kind of attribute"),
        }
    }))
}
