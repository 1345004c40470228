//! The tables of a TFLite file, with every index among them checked.

use porcini_ir::{Dim, Name, Type};
use porcini_tensor::{Context, DType, FileBytes, MAX_RANK, Result, bail, checked_len, ensure, error};

use super::names;
use crate::flat::{Flat, Table};
use crate::idioms::Quantisation;
use crate::unique::UniqueNames;

pub(super) struct Model<'a> {
    pub(super) description: &'a str,
    pub(super) signatures: Vec<Signature>,
    subgraphs: Vec<Subgraph<'a>>,
}

/// The names that a subgraph's inputs and outputs had before conversion, each with its tensor.
pub(super) struct Signature {
    pub(super) key: String,
    pub(super) subgraph: usize,
    pub(super) inputs: Vec<(String, usize)>,
    pub(super) outputs: Vec<(String, usize)>,
}

pub(super) struct Subgraph<'a> {
    pub(super) name: &'a str,
    pub(super) tensors: Vec<TensorInfo<'a>>,
    pub(super) inputs: Vec<usize>,
    pub(super) outputs: Vec<usize>,
    pub(super) operators: Vec<Operator<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Code<'a> {
    pub(super) name: &'a str,
    pub(super) is_custom: bool,
    pub(super) version: i32,
}

pub(super) struct Operator<'a> {
    pub(super) code: Code<'a>,
    /// `None` is an operand that is left out.
    pub(super) inputs: Vec<Option<usize>>,
    pub(super) outputs: Vec<usize>,
    pub(super) options: Table<'a>,
    pub(super) custom_options: FileBytes,
}

pub(super) struct TensorInfo<'a> {
    /// No other tensor of the model has it.
    pub(super) name: Name,
    pub(super) shape: Vec<usize>,
    pub(super) quantisation: Option<Quantisation>,
    /// Whether an operator keeps its state here.
    pub(super) is_variable: bool,
    /// Empty unless it is a constant.
    pub(super) data: FileBytes,
    pub(super) sparsity: Option<Table<'a>>,
    element: u8,
    table: Table<'a>,
}

fn index(at: impl Into<i64>, len: usize, what: &str) -> Result<usize> {
    let at = at.into();
    let found = usize::try_from(at).ok().filter(|&at| at < len);
    found.ok_or_else(|| error!("this file is damaged: it refers to {what} {at} of {len}"))
}

/// Bytes that lie in the vector in one slot, or else after the FlatBuffer, at the offset and the size in two others.
fn bytes(flat: &Flat, table: Table, inside: usize, offset: usize) -> Result<FileBytes> {
    match table.scalar(offset, 0u64)? {
        0 | 1 => table.bytes(inside),
        start => flat.part(start, table.scalar(offset + 1, 0u64)?),
    }
}

impl<'a> Model<'a> {
    const VERSION: u32 = 3;

    pub(super) fn read(flat: &'a Flat<'a>) -> Result<Self> {
        let (root, builtin, mut taken) = (flat.root()?, names::builtin(), UniqueNames::default());
        let version = root.scalar(0, 0u32)?;
        ensure!(version == Self::VERSION, Unsupported: "this file has version {version} of TFLite's schema, not {}", Self::VERSION);
        let codes = root.tables(1)?.into_iter().map(|code| Code::read(code, &builtin)).collect::<Result<Vec<_>>>()?;
        let buffers =
            root.tables(4)?.into_iter().map(|buffer| bytes(flat, buffer, 0, 1)).collect::<Result<Vec<_>>>()?;
        let mut subgraphs = Vec::new();
        for table in root.tables(2)? {
            let tensors =
                table.tables(0)?.into_iter().map(|tensor| TensorInfo::read(flat, tensor, &buffers, &mut taken));
            subgraphs.push(Subgraph::read(flat, table, tensors.collect::<Result<_>>()?, &codes)?);
        }
        let signatures = root.tables(7)?.into_iter().map(Signature::read).collect::<Result<_>>()?;
        Ok(Self { description: root.string(3)?, signatures, subgraphs })
    }

    pub(super) fn subgraph(&self, at: i32) -> Result<&Subgraph<'a>> {
        Ok(&self.subgraphs[index(at, self.subgraphs.len(), "subgraph")?])
    }
}

impl Signature {
    fn read(table: Table) -> Result<Self> {
        let entry = |entry: Table| Ok((entry.string(0)?.to_owned(), entry.scalar(1, 0u32)? as usize));
        let side = |slot| table.tables(slot)?.into_iter().map(entry).collect::<Result<_>>();
        Ok(Self {
            key: table.string(2)?.into(),
            subgraph: table.scalar(4, 0u32)? as usize,
            inputs: side(0)?,
            outputs: side(1)?,
        })
    }
}

impl<'a> Code<'a> {
    fn read(table: Table<'a>, builtin: &[&'static str]) -> Result<Self> {
        // The code outgrew its first field, which older files alone fill in.
        let code = table.scalar(3, 0i32)?.max(table.scalar(0, 0i8)?.into());
        let name = builtin.get(code as usize).copied().unwrap_or("a built-in operator of a newer LiteRT");
        let is_custom = name == "CUSTOM";
        Ok(Self { name: if is_custom { table.string(1)? } else { name }, is_custom, version: table.scalar(2, 1)? })
    }
}

impl<'a> Subgraph<'a> {
    fn read(flat: &Flat, table: Table<'a>, tensors: Vec<TensorInfo<'a>>, codes: &[Code<'a>]) -> Result<Self> {
        let tensor = |at: i32| index(at, tensors.len(), "tensor");
        let list = |table: Table, slot| table.scalars(slot)?.into_iter().map(tensor).collect::<Result<Vec<_>>>();
        let operator = |table: Table<'a>| {
            let inputs = table.scalars(1)?.into_iter().map(|at| (at != -1).then(|| tensor(at)).transpose());
            let (code, (tag, options)) =
                (codes[index(table.scalar(0, 0u32)?, codes.len(), "operator code")?], table.union(3)?);
            flat.charge(size_of::<Operator>() + code.name.len())?;
            Ok(Operator {
                code,
                inputs: inputs.collect::<Result<_>>()?,
                outputs: list(table, 2)?,
                options: if tag == 0 { table.union(11)?.1 } else { options },
                custom_options: bytes(flat, table, 5, 9)?,
            })
        };
        let operators = table.tables(3)?.into_iter().map(operator).collect::<Result<_>>()?;
        Ok(Self { name: table.string(4)?, inputs: list(table, 1)?, outputs: list(table, 2)?, operators, tensors })
    }

    /// An operator has no name of its own, so it goes by its first result's.
    pub(super) fn label(&self, operator: &Operator<'a>) -> &str {
        operator.outputs.first().map_or(operator.code.name, |&at| &self.tensors[at].name)
    }
}

impl<'a> TensorInfo<'a> {
    fn read(flat: &Flat, table: Table<'a>, buffers: &[FileBytes], taken: &mut UniqueNames) -> Result<Self> {
        flat.charge(size_of::<Self>())?;
        let (name, shape) = (Name::from(taken.claim(table.string(3)?)), table.scalars::<i32>(0)?);
        let place = || format!("the tensor {name:?}");
        ensure!(shape.len() <= MAX_RANK, Limit: "{} has rank {}, over the limit of {MAX_RANK}", place(), shape.len());
        ensure!(shape.iter().all(|&size| size >= 0), "{} has the shape {shape:?}", place());
        ensure!(table.scalar(10, 0u32)? == 0, Unsupported: "{} is kept in another file", place());
        let data = match table.scalar(2, 0u32)? {
            0 => FileBytes::default(),
            at => buffers[index(at, buffers.len(), "buffer")?].clone(),
        };
        let shape: Vec<usize> = shape.into_iter().map(|size| size as usize).collect();
        let quantisation = quantisation(table.table_or_empty(4)?, &shape).at(place)?;
        let (element, is_variable, sparsity) = (table.scalar(1, 0)?, table.flag(5, false)?, table.table(6)?);
        let mut info = Self { name, shape, quantisation, is_variable, data, sparsity, element, table };
        info.quantisation = info.quantisation.take().filter(|_| info.dtype().is_ok_and(DType::is_int));
        Ok(info)
    }

    /// The type that the file keeps its elements in, or their parts if they are complex.
    pub(super) fn stored_dtype(&self) -> Result<DType> {
        use DType::*;
        Ok(match self.element {
            0 | 8 => F32,
            1 => F16,
            2 => I32,
            3 => U8,
            4 => I64,
            // A variable's handle is its name.
            5 | 13 => String,
            6 => Bool,
            7 => I16,
            9 => I8,
            10 | 11 => F64,
            12 => U64,
            15 => U32,
            16 => U16,
            17 => I4,
            18 => BF16,
            19 => I2,
            20 => U4,
            14 => bail!(Unsupported: "{:?} is a tensor list; convert the model with its lists lowered", self.name),
            other => bail!(Unsupported: "{:?} has the element type {other}, which is not supported", self.name),
        })
    }

    /// The type that it has in the graph, where integers take at least a byte.
    pub(super) fn dtype(&self) -> Result<DType> {
        Ok(match self.stored_dtype()? {
            DType::I2 | DType::I4 => DType::I8,
            DType::U4 => DType::U8,
            dtype => dtype,
        })
    }

    /// If so, it has one more axis in the graph, for its real and imaginary parts.
    pub(super) fn is_complex(&self) -> bool {
        matches!(self.element, 8 | 11)
    }

    /// Its type as the model's input at `position`. Open sizes get names, and the first axes share theirs.
    pub(super) fn declared_type(&self, position: usize) -> Result<Type> {
        checked_len(self.dtype()?, &self.shape).at(|| format!("the input {:?}", self.name))?;
        let signature = self.table.scalars::<i32>(7)?;
        let dim = |(axis, &size): (usize, &usize)| match (signature.get(axis), axis) {
            (Some(-1), 0) => Dim::named("batch"),
            (Some(-1), _) => Dim::named(&format!("input{position}_axis{axis}")),
            _ => size.into(),
        };
        Ok(Type::new(
            self.dtype()?,
            self.shape.iter().enumerate().map(dim).chain(self.is_complex().then_some(Dim::Known(2))),
        ))
    }
}

fn quantisation(table: Table, shape: &[usize]) -> Result<Option<Quantisation>> {
    ensure!(table.scalar(4, 0u8)? == 0, Unsupported: "quantisation by blocks, by several axes or by a custom scheme is not supported");
    let (scales, mut zero_points) = (table.scalars::<f32>(2)?, table.scalars::<i64>(3)?);
    if matches!(scales[..], [] | [0.0]) {
        return Ok(None);
    }
    // Converters have given a bias the axis of its weight.
    let axis = if shape.len() == 1 { 0 } else { table.scalar(6, 0i32)? };
    let fits = scales.len() == 1 || shape.get(axis as usize) == Some(&scales.len());
    ensure!(fits, "{} scales do not fit axis {axis} of {shape:?}", scales.len());
    ensure!(scales.iter().all(|scale| (0.0..f32::INFINITY).contains(scale)), "a scale is negative or not finite");
    ensure!(zero_points.iter().all(|zero| zero.unsigned_abs() < 1 << 16), "a zero point is out of range");
    ensure!([0, 1, scales.len()].contains(&zero_points.len()), "its scales and zero points differ in number");
    zero_points.resize(scales.len(), zero_points.first().copied().unwrap_or(0));
    Ok(Some(Quantisation { scales, zero_points, axis: axis.into() }))
}
