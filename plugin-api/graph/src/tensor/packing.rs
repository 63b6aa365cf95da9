//! Single elements of a tensor's bytes, some of which share a byte.

use super::DataType;

/// The bits of the element at `index`, in a tensor whose elements are `width` bits wide.
#[inline]
pub(crate) fn read_bits(bytes: &[u8], width: usize, index: usize) -> u64 {
    if width < 8 {
        let first = index * width;
        return u64::from(bytes[first / 8] >> (first % 8)) & ((1 << width) - 1);
    }
    let element = &bytes[index * (width / 8)..][..width / 8];
    element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// Sets an element that is still zero to the low bits of `bits`.
#[inline]
pub(crate) fn write_bits(bytes: &mut [u8], width: usize, index: usize, bits: u64) {
    if width < 8 {
        let first = index * width;
        bytes[first / 8] |= (bits as u8 & ((1 << width) - 1)) << (first % 8);
    } else {
        let element = &mut bytes[index * (width / 8)..][..width / 8];
        element.iter_mut().zip(bits.to_le_bytes()).for_each(|(byte, value)| *byte = value);
    }
}

/// The element at `index` of an integer tensor. A `Uint64` wraps.
#[inline]
pub fn read_integer(data_type: DataType, bytes: &[u8], index: usize) -> i64 {
    let bits = read_bits(bytes, data_type.bits(), index).cast_signed();
    let unused = if data_type.is_signed_integer() { 64 - data_type.bits() } else { 0 };
    bits << unused >> unused
}
