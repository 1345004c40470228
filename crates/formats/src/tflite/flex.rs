//! A custom operator's options, which by convention are a FlexBuffer map.

use std::cell::Cell;

use porcini_ir::{Attr, Attrs};
use porcini_tensor::{Result, Tensor};

/// The entries of the map. Options in any other form are one attribute, `options`, that holds their bytes.
pub(super) fn attrs(bytes: &[u8]) -> Result<Attrs> {
    match (Flex { bytes, allowance: (8 * bytes.len()).into() }).root() {
        Some(attrs) => Ok(attrs),
        None if bytes.is_empty() => Ok(Attrs::default()),
        None => Ok(Attrs::default().with("options", &Tensor::new(&[bytes.len()], bytes)?)),
    }
}

const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const STRING: u8 = 5;
const MAP: u8 = 9;
const VECTOR: u8 = 10;
const VECTOR_OF_INT: u8 = 11;
const VECTOR_OF_FLOAT: u8 = 13;
const BLOB: u8 = 25;
const BOOL: u8 = 26;

struct Flex<'a> {
    bytes: &'a [u8],
    /// How much more may be read, since offsets can be shared.
    allowance: Cell<usize>,
}

/// Where a value or the offset to it lies, and a byte with its kind and the width of what it leads to.
#[derive(Clone, Copy)]
struct Slot {
    at: usize,
    width: usize,
    tag: u8,
}

impl Flex<'_> {
    const MAX_ENTRIES: usize = 4096;

    fn root(&self) -> Option<Attrs> {
        let &[ref rest @ .., tag, width] = self.bytes else { return None };
        let map = Slot { at: rest.len().checked_sub(width.into())?, width: width.into(), tag };
        let ((start, width), values) = (self.target(map)?, self.elements(map)?);
        (tag >> 2 == MAP && values.len() <= Self::MAX_ENTRIES).then_some(())?;
        let keys = self.follow(start.checked_sub(3 * width)?, width)?;
        let (key_width, mut attrs) = (self.unsigned(start - 2 * width, width)? as u8 as usize, Attrs::default());
        for (i, value) in values.into_iter().enumerate() {
            let at = self.follow(keys + i * key_width, key_width)?;
            let key = self.slice(at, self.bytes[at..].iter().position(|&byte| byte == 0)?)?;
            attrs.set(str::from_utf8(key).ok()?, self.single(value).or_else(|| self.list(value))?);
        }
        Some(attrs)
    }

    fn single(&self, slot: Slot) -> Option<Attr> {
        let (bits, unused) = (self.unsigned(slot.at, slot.width)?, 64 - 8 * slot.width);
        let contents = || self.target(slot).and_then(|(at, width)| self.slice(at, self.len(at, width)?));
        Some(match (slot.tag >> 2, slot.width) {
            (INT, _) => Attr::Int((bits << unused) as i64 >> unused),
            (UINT, _) => Attr::Int(bits.try_into().ok()?),
            (FLOAT, 4) => Attr::Float(f32::from_bits(bits as u32).into()),
            (FLOAT, 8) => Attr::Float(f64::from_bits(bits)),
            (BOOL, _) => Attr::Bool(bits != 0),
            (STRING, _) => Attr::Text(str::from_utf8(contents()?).ok()?.to_owned()),
            (BLOB, _) => Attr::Tensor(contents().and_then(|bytes| Tensor::new(&[bytes.len()], bytes).ok())?),
            _ => return None,
        })
    }

    fn list(&self, slot: Slot) -> Option<Attr> {
        let (mut ints, mut floats, mut texts) = (Vec::new(), Vec::new(), Vec::new());
        for element in self.elements(slot).filter(|_| slot.tag >> 2 != MAP)? {
            match self.single(element)? {
                Attr::Int(int) => ints.push(int),
                Attr::Float(float) => floats.push(float),
                Attr::Text(text) => texts.push(text),
                _ => return None,
            }
        }
        match (ints.len(), floats.len(), texts.len()) {
            (_, 0, 0) => Some(Attr::Ints(ints)),
            (0, _, 0) => Some(Attr::Floats(floats)),
            (0, 0, _) => Some(Attr::Texts(texts)),
            _ => None,
        }
    }

    fn elements(&self, slot: Slot) -> Option<Vec<Slot>> {
        let (start, width) = self.target(slot)?;
        let len = self.len(start, width)?;
        let end = start + self.slice(start, len.checked_mul(width)?)?.len();
        let tag = |i: usize| match slot.tag >> 2 {
            MAP | VECTOR => self.bytes.get(end + i).copied(),
            kind @ VECTOR_OF_INT..=VECTOR_OF_FLOAT => Some((kind - VECTOR_OF_INT + INT) << 2),
            _ => None,
        };
        (0..len).map(|i| Some(Slot { at: start + i * width, width, tag: tag(i)? })).collect()
    }

    fn target(&self, slot: Slot) -> Option<(usize, usize)> {
        Some((self.follow(slot.at, slot.width)?, 1 << (slot.tag & 3)))
    }

    fn follow(&self, at: usize, width: usize) -> Option<usize> {
        at.checked_sub(self.unsigned(at, width)?.try_into().ok()?)
    }

    fn len(&self, start: usize, width: usize) -> Option<usize> {
        self.unsigned(start.checked_sub(width)?, width)?.try_into().ok()
    }

    fn unsigned(&self, at: usize, width: usize) -> Option<u64> {
        let bytes = self.slice(at, width).filter(|_| (1..=8).contains(&width))?;
        Some(bytes.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte)))
    }

    fn slice(&self, at: usize, len: usize) -> Option<&[u8]> {
        self.allowance.set(self.allowance.get().checked_sub(len)?);
        self.bytes.get(at..)?.get(..len)
    }
}
