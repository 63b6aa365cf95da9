//! The FlexBuffer maps in which custom operators keep their options.
//!
//! The `flexbuffers` crate has no verifier, and panics on offsets that are out of range.

use std::cell::Cell;
use std::ffi::CStr;

use crate::Result;
use crate::error::bail;
use crate::tflite::options::{Options, Value};

const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const STRING: u8 = 5;
const MAP: u8 = 9;
const VECTOR: u8 = 10;
const INT_VECTOR: u8 = 11;
const BOOL: u8 = 26;

/// The numbers, strings and lists of integers in a map. Other entries are passed over.
pub(in crate::tflite) fn flex_options(bytes: &[u8]) -> Result<Options> {
    // Entries may share their content, so what is read in all must be limited.
    let room = Cell::new(bytes.len().saturating_mul(4));
    match root(bytes, &room).and_then(Slot::map) {
        Some(options) => Ok(options),
        None => bail!("its options are no FlexBuffer map"),
    }
}

fn root<'a>(bytes: &'a [u8], room: &'a Cell<usize>) -> Option<Slot<'a>> {
    let (rest, &[packed_type, width]) = bytes.split_last_chunk()?;
    let width = usize::from(width);
    Some(Slot { bytes, room, position: rest.len().checked_sub(width)?, width, packed_type })
}

/// A position that holds either a number or a backward offset to a string, vector or map.
#[derive(Clone, Copy)]
struct Slot<'a> {
    bytes: &'a [u8],
    /// How many more elements and letters may be read.
    room: &'a Cell<usize>,
    position: usize,
    width: usize,
    /// The type in the upper six bits, and the width of what is pointed at in the lower two.
    packed_type: u8,
}

impl<'a> Slot<'a> {
    fn take(self, count: usize) -> Option<usize> {
        self.room.set(self.room.get().checked_sub(count)?);
        Some(count)
    }

    fn unsigned(self) -> Option<u64> {
        let bytes = self.bytes.get(self.position..)?.get(..self.width)?;
        let value = bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
        matches!(self.width, 1 | 2 | 4 | 8).then_some(value)
    }

    fn signed(self) -> Option<i64> {
        let (value, spare) = (self.unsigned()?, 64 - 8 * self.width);
        Some((value << spare) as i64 >> spare)
    }

    /// The first element of what this points at.
    fn target(self) -> Option<Self> {
        let position = self.position.checked_sub(self.unsigned()?.try_into().ok()?)?;
        Some(Self { position, width: 1 << (self.packed_type & 3), ..self })
    }

    fn step(self, elements: isize) -> Option<Self> {
        Some(Self {
            position: self.position.checked_add_signed(elements * self.width as isize)?,
            ..self
        })
    }

    /// The elements of a vector or map, whose types follow them unless they all have `common_type`.
    fn elements(self, common_type: Option<u8>) -> Option<Vec<Self>> {
        let first = self.target()?;
        let count = self.take(first.step(-1)?.unsigned()?.try_into().ok()?)? as isize;
        let types = first.step(count)?.position;
        let element = |index: isize| {
            let own_type = || self.bytes.get(types + index as usize).copied();
            Some(Self {
                packed_type: common_type.map(|t| t << 2).or_else(own_type)?,
                ..first.step(index)?
            })
        };
        (0..count).map(element).collect()
    }

    fn text(self) -> Option<String> {
        let bytes = self.bytes.get(self.target()?.position..)?;
        let text = CStr::from_bytes_until_nul(bytes).ok()?;
        self.take(text.count_bytes()).map(|_| text.to_string_lossy().into_owned())
    }

    fn map(self) -> Option<Options> {
        let values = self.elements(None).filter(|_| self.packed_type >> 2 == MAP)?;
        let first = self.target()?;
        let width = first.step(-2)?.unsigned().filter(|&width| width <= 8)? as usize;
        let keys = Self { width, ..first.step(-3)?.target()? };
        let mut options = Options::default();
        for (index, slot) in (0..).zip(values) {
            let integers =
                |slots: Vec<Self>| slots.into_iter().map(Self::signed).collect::<Option<_>>();
            let value = match slot.packed_type >> 2 {
                INT => Value::Int(slot.signed()?),
                UINT | BOOL => Value::Int(slot.unsigned()?.try_into().ok()?),
                FLOAT if slot.width == 4 => Value::Float(f32::from_bits(slot.unsigned()? as u32)),
                FLOAT => Value::Float(f64::from_bits(slot.unsigned()?) as f32),
                STRING => Value::Text(slot.text()?),
                VECTOR => Value::Ints(integers(slot.elements(None)?)?),
                INT_VECTOR => Value::Ints(integers(slot.elements(Some(INT))?)?),
                _ => continue,
            };
            options.set(keys.step(index)?.text()?, value);
        }
        Some(options)
    }
}
