//! Changes that keep a file's outer form, so that they reach past its parser. Each gives `None` if the form is lost.

use fastrand::Rng;
use prost::encoding::{decode_varint, encode_varint};

use crate::seal;

/// A small number, or one at the edge of a type.
fn number(rng: &mut Rng) -> i64 {
    let edge = [1 << 8, 1 << 16, 1 << 24, 1 << 28, 1 << 31, 1 << 32, 1 << 62, i64::MIN][rng.usize(..8)];
    match rng.u8(..8) {
        0..4 => rng.i64(-2..6),
        4 => rng.i64(-8..40),
        5 => edge.wrapping_neg(),
        _ => edge.wrapping_sub(rng.i64(0..2)),
    }
}

/// Overwrites one aligned number, which suits FlatBuffers and a tensor's elements.
pub fn words(bytes: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let (mut bytes, width) = (bytes.to_vec(), [1, 4, 4, 8][rng.usize(..4)]);
    let float = [f32::NAN, f32::INFINITY, -1.0, 1e30, 1e-30][rng.usize(..5)];
    let value = if width == 4 && rng.u8(..6) == 0 { float.to_bits().into() } else { number(rng) };
    rng.choice(bytes.chunks_exact_mut(width))?.copy_from_slice(&value.to_le_bytes()[..width]);
    Some(bytes)
}

/// Words that can stand for one another.
const KINDS: [&str; 3] =
    ["bool i2 u2 i4 u4 i8 u8 i16 u16 i32 u32 i64 u64 f16 bf16 f32 f64 f8e4m3fn f8e8m0 string", "true false", "N M 0 1"];

/// Replaces a number or a word, at one place or at all so that shapes still agree, or adds or drops an item of a list.
pub fn text(bytes: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"%._-".contains(byte);
    let mut tokens = Vec::from_iter(bytes.chunk_by(|a, b| is_word(a) && is_word(b)).map(<[u8]>::to_vec));
    let is_number = |token: &[u8]| token[0].is_ascii_digit() || token[0] == b'-';
    let wants_number = rng.bool();
    let places = (0..tokens.len()).filter(|&at| is_word(&tokens[at][0]) && is_number(&tokens[at]) == wants_number);
    let places = Vec::from_iter(places);
    let (&at, &other) = (rng.choice(&places)?, rng.choice(&places)?);
    let old = tokens[at].clone();
    let kind = KINDS.iter().find(|kind| kind.split(' ').any(|word| word.as_bytes() == old));
    let new = match kind {
        _ if wants_number => number(rng).to_string().into(),
        Some(kind) => rng.choice(Vec::from_iter(kind.split(' ')))?.into(),
        None => tokens[other].clone(),
    };
    match rng.u8(..8) {
        0 => tokens[at] = [&old[..], b",", &new].concat(),
        1 => drop(tokens.drain(at - usize::from(at > 0 && tokens[at - 1] == b",")..=at)),
        2 | 3 => tokens.iter_mut().filter(|token| **token == old).for_each(|token| token.clone_from(&new)),
        _ => tokens[at] = new,
    }
    Some(tokens.concat())
}

#[derive(Clone)]
enum Field {
    Number(u64),
    Fixed(Vec<u8>),
    Sized(Vec<u8>),
}

fn fields(mut bytes: &[u8]) -> Option<Vec<(u64, Field)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = decode_varint(&mut bytes).ok().filter(|&key| key >= 8)?;
        let field = match key & 7 {
            0 => Field::Number(decode_varint(&mut bytes).ok()?),
            1 => Field::Fixed(bytes.split_off(..8)?.into()),
            5 => Field::Fixed(bytes.split_off(..4)?.into()),
            2 => {
                let len = decode_varint(&mut bytes).ok()?;
                Field::Sized(bytes.split_off(..len as usize)?.into())
            }
            _ => return None,
        };
        fields.push((key, field));
    }
    Some(fields)
}

/// Changes, repeats or drops a field at any depth, and mends the lengths around it.
pub fn protobuf(bytes: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let mut fields = fields(bytes)?;
    // Messages get most turns, and names few.
    let weight = |at: usize| match &fields[at].1 {
        Field::Sized(inner) if inner.iter().all(u8::is_ascii_graphic) => 1,
        Field::Sized(inner) => inner.len().clamp(4, 64),
        _ => 4,
    };
    let at = rng.choice(Vec::from_iter((0..fields.len()).flat_map(|at| std::iter::repeat_n(at, weight(at)))))?;
    match (rng.u8(..24), &mut fields[at].1) {
        (0, _) => drop(fields.remove(at)),
        (1, _) => fields.insert(at, fields[at].clone()),
        (_, Field::Number(value)) => *value = number(rng) as u64,
        (_, Field::Fixed(inner)) => *inner = words(inner, rng)?,
        (2, Field::Sized(inner)) => inner.clear(),
        (_, Field::Sized(inner)) => {
            *inner = protobuf(inner, rng).or_else(|| if rng.bool() { packed(inner, rng) } else { words(inner, rng) })?
        }
    }
    let mut out = Vec::new();
    for (key, field) in fields {
        encode_varint(key, &mut out);
        match field {
            Field::Number(value) => encode_varint(value, &mut out),
            Field::Fixed(inner) => out.extend(inner),
            Field::Sized(inner) => {
                encode_varint(inner.len() as u64, &mut out);
                out.extend(inner);
            }
        }
    }
    Some(out)
}

/// Replaces or adds one of a run of varints.
fn packed(bytes: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let (mut items, mut new) = (Vec::from_iter(bytes.split_inclusive(|&byte| byte < 0x80)), Vec::new());
    encode_varint(number(rng) as u64, &mut new);
    let at = rng.choice(0..items.len())?;
    items.splice(at..at + usize::from(rng.u8(..4) > 0), [&new[..]]);
    Some(items.concat())
}

/// Changes the manifest of a `.porcini` file, which may follow an envelope's header, and moves the sections to suit.
pub fn manifest(bytes: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let (envelope, file) = seal::split_envelope(bytes)?;
    let (header, rest) = file.split_at_checked(48)?;
    let field = |at: usize| usize::from_le_bytes(header[at..at + 8].try_into().unwrap());
    let (manifest, sections) = (protobuf(rest.get(..field(24))?, rng)?, file.get(field(32)..)?);
    let start = (header.len() + manifest.len()).next_multiple_of(64);
    let places = [manifest.len(), start, start.checked_add(field(40).checked_sub(field(32))?)?];
    let mut file = [&header[..24], places.map(usize::to_le_bytes).as_flattened(), &manifest].concat();
    file.resize(start, 0);
    Some([envelope, &file, sections].concat())
}

/// Changes the JSON of a safetensors file, and mends its length.
pub fn json_header(bytes: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let (len, rest) = bytes.split_first_chunk()?;
    let (header, data) = rest.split_at_checked(usize::from_le_bytes(*len))?;
    let header = text(header, rng)?;
    Some([&header.len().to_le_bytes()[..], &header, data].concat())
}
