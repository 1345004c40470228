//! Reads FlatBuffer tables by slot, checking every offset.
//!
//! A field's slot is its position in the schema's table. A union takes two: its tag, then its table.

use std::cell::Cell;

use bytemuck::Pod;
use porcini_tensor::{Error, FileBytes, Result, ensure, error};

/// A FlatBuffer. Offsets may be shared, so that a small file describes a vast tree; hence reading has an allowance.
pub struct Flat<'a> {
    file: &'a FileBytes,
    allowance: Cell<usize>,
}

impl<'a> Flat<'a> {
    /// Reading may come to this many times the file's size, and to this many bytes besides.
    const REREADINGS: usize = 32;
    const SPARE_BYTES: usize = 16 << 20;

    /// Reads nothing yet.
    pub fn new(file: &'a FileBytes) -> Self {
        let allowance = file.bytes().len().saturating_mul(Self::REREADINGS).saturating_add(Self::SPARE_BYTES);
        Self { file, allowance: allowance.into() }
    }

    /// The table that the file starts with.
    pub fn root(&'a self) -> Result<Table<'a>> {
        self.table(self.follow(0)?)
    }

    /// Counts bytes against the allowance. Callers charge for what they make of [`Table::bytes`], which is free.
    pub fn charge(&self, bytes: usize) -> Result<()> {
        let left = self.allowance.get().checked_sub(bytes);
        self.allowance.set(left.ok_or_else(|| error!(Limit: "this file describes far more than it holds"))?);
        Ok(())
    }

    /// The bytes at an offset from the start of the file, without copying them.
    pub fn part(&self, offset: u64, len: u64) -> Result<FileBytes> {
        self.file.part(offset, len).ok_or_else(|| self.outside(offset, len))
    }

    fn outside(&self, offset: u64, len: u64) -> Error {
        let size = self.file.bytes().len();
        error!("this file is cut short or damaged: it has {size} bytes, but refers to {len} at offset {offset}")
    }

    fn slice(&self, at: usize, len: usize) -> Result<&'a [u8]> {
        let found = self.file.bytes().get(at..).and_then(|rest| rest.get(..len));
        found.ok_or_else(|| self.outside(at as u64, len as u64))
    }

    fn read<T: Pod>(&self, at: usize) -> Result<T> {
        self.slice(at, size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    fn follow(&self, at: usize) -> Result<usize> {
        Ok(at.saturating_add(self.read::<u32>(at)? as usize))
    }

    fn table(&'a self, at: usize) -> Result<Table<'a>> {
        self.charge(size_of::<Table>())?;
        let layout = at.wrapping_add_signed((self.read::<i32>(at)? as isize).wrapping_neg());
        let len = usize::from(self.read::<u16>(layout)?);
        ensure!(len >= 4, "this file is damaged: the table at offset {at} has no layout");
        Ok(Table { flat: self, at, offsets: &self.slice(layout, len)?[4..] })
    }
}

/// One table. A scalar that it leaves out has its default, and a string or a vector is empty.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    flat: &'a Flat<'a>,
    at: usize,
    /// Two bytes for each slot.
    offsets: &'a [u8],
}

impl<'a> Table<'a> {
    /// Whether the table has a field.
    pub fn has(self, slot: usize) -> bool {
        self.field(slot).is_some()
    }

    /// A number or an enumeration.
    pub fn scalar<T: Pod>(self, slot: usize, default: T) -> Result<T> {
        self.field(slot).map_or(Ok(default), |at| self.flat.read(at))
    }

    /// A boolean.
    pub fn flag(self, slot: usize, default: bool) -> Result<bool> {
        Ok(self.scalar(slot, u8::from(default))? != 0)
    }

    /// A string.
    pub fn string(self, slot: usize) -> Result<&'a str> {
        let (at, len) = self.vector(slot, 1)?;
        self.text(at, len)
    }

    /// A vector of numbers.
    pub fn scalars<T: Pod>(self, slot: usize) -> Result<Vec<T>> {
        let (at, len) = self.vector(slot, size_of::<T>())?;
        self.flat.charge(len)?;
        Ok(self.flat.slice(at, len)?.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
    }

    /// A vector of bytes, without copying it.
    pub fn bytes(self, slot: usize) -> Result<FileBytes> {
        let (at, len) = self.vector(slot, 1)?;
        self.flat.part(at as u64, len as u64)
    }

    /// A table, if there is one.
    pub fn table(self, slot: usize) -> Result<Option<Self>> {
        self.field(slot).map(|at| self.flat.table(self.flat.follow(at)?)).transpose()
    }

    /// A table, or else [`Table::empty`].
    pub fn table_or_empty(self, slot: usize) -> Result<Self> {
        Ok(self.table(slot)?.unwrap_or(self.empty()))
    }

    /// A table that leaves out every field.
    pub fn empty(self) -> Self {
        Self { offsets: &[], ..self }
    }

    /// A vector of tables.
    pub fn tables(self, slot: usize) -> Result<Vec<Self>> {
        self.targets(slot, |at| self.flat.table(at))
    }

    /// The tag in this slot, which is zero for none, and the table in the next.
    pub fn union(self, slot: usize) -> Result<(u8, Self)> {
        match self.scalar(slot, 0u8)? {
            0 => Ok((0, self.empty())),
            tag => Ok((tag, self.table_or_empty(slot + 1)?)),
        }
    }

    fn field(self, slot: usize) -> Option<usize> {
        let offset: u16 = bytemuck::pod_read_unaligned(self.offsets.get(2 * slot..2 * slot + 2)?);
        (offset != 0).then(|| self.at + usize::from(offset))
    }

    /// Where a vector's elements start, and how many bytes they take. They lie inside the file.
    fn vector(self, slot: usize, element_size: usize) -> Result<(usize, usize)> {
        let Some(field) = self.field(slot) else { return Ok((0, 0)) };
        let at = self.flat.follow(field)?;
        let len = (self.flat.read::<u32>(at)? as usize).saturating_mul(element_size);
        self.flat.slice(at + 4, len).map(|_| (at + 4, len))
    }

    /// Reads what each of a vector of offsets leads to.
    fn targets<T>(self, slot: usize, read: impl Fn(usize) -> Result<T>) -> Result<Vec<T>> {
        let (start, len) = self.vector(slot, 4)?;
        self.flat.charge(len)?;
        (start..start + len).step_by(4).map(|at| read(self.flat.follow(at)?)).collect()
    }

    fn text(self, at: usize, len: usize) -> Result<&'a str> {
        let bytes = self.flat.slice(at, len)?;
        self.flat.charge(len)?;
        str::from_utf8(bytes).map_err(|_| error!("this file is damaged: the text at offset {at} is not UTF-8"))
    }
}
