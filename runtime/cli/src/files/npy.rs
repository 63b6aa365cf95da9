//! NumPy's format for one array.

use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};
use tenon::{DataType, Tensor, TensorInfo, TensorView};

use crate::numbers;

/// How such a file begins.
pub const MAGIC: &[u8] = b"\x93NUMPY";

const TYPES: [(DataType, TypeChar); 12] = [
    (DataType::Float16, TypeChar::Float),
    (DataType::Float32, TypeChar::Float),
    (DataType::Float64, TypeChar::Float),
    (DataType::Bool, TypeChar::Bool),
    (DataType::Int8, TypeChar::Int),
    (DataType::Int16, TypeChar::Int),
    (DataType::Int32, TypeChar::Int),
    (DataType::Int64, TypeChar::Int),
    (DataType::Uint8, TypeChar::Uint),
    (DataType::Uint16, TypeChar::Uint),
    (DataType::Uint32, TypeChar::Uint),
    (DataType::Uint64, TypeChar::Uint),
];

/// The same limit as NumPy's own reader has.
const LONGEST_HEADER: u32 = 10_000;

/// Reads an array in either order and of either endianness, from `length` bytes. `admit` sees what
/// it claims to be before any memory is spent on that.
pub fn read(
    mut reader: impl Read,
    length: u64,
    admit: impl FnOnce(&TensorInfo) -> Result<()>,
) -> Result<Tensor> {
    let head = read_head(&mut reader).context("its .npy header is damaged")?;
    // The parser's time doubles with each level of nesting. A plain array has `{` and `(` alone.
    let brackets = head.iter().skip(10).filter(|byte| b"{([".contains(byte)).count();
    ensure!(brackets <= 4, "its .npy header describes no plain array; save numbers, not records");
    let header = NpyHeader::from_reader(&head[..]).context("its .npy header is damaged")?;
    let (data_type, endianness) = element_type(&header.dtype())?;
    let shape = header.shape().iter().map(|&size| usize::try_from(size));
    let info = TensorInfo::new(data_type, shape.collect::<Result<Vec<_>, _>>()?);
    info.validate()?;
    let (needed, found) = (info.byte_size() as u64, length.saturating_sub(head.len() as u64));
    ensure!(found >= needed, "it is cut short: {info} needs {needed} bytes, but it has {found}");
    admit(&info)?;

    let mut tensor = Tensor::zeros(info)?;
    reader.read_exact(tensor.bytes_mut()).context("its data is damaged")?;
    // Reading to the end also makes a zip archive verify its checksum.
    let further = reader.read(&mut [0]).context("its data is damaged")?;
    ensure!(further == 0, "more follows its {}; save one array to a file", tensor.info());
    if header.order() == Order::Fortran {
        tensor = in_row_major_order(&tensor, header.strides())?;
    }
    if endianness != Endianness::of_machine() {
        tensor.bytes_mut().chunks_exact_mut(data_type.alignment()).for_each(<[u8]>::reverse);
    }
    if data_type == DataType::Bool {
        tensor.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    Ok(tensor)
}

/// All that precedes the data. The parser would allocate whatever length the file claims.
fn read_head(reader: &mut impl Read) -> Result<Vec<u8>> {
    let mut head = vec![0; 12];
    reader.read_exact(&mut head)?;
    let (start, length) = match head[MAGIC.len()] {
        1 => (10, u32::from_le_bytes([head[8], head[9], 0, 0])),
        _ => (12, u32::from_le_bytes([head[8], head[9], head[10], head[11]])),
    };
    ensure!((2..=LONGEST_HEADER).contains(&length), "it claims to be {length} bytes long");
    head.resize(start + length as usize, 0);
    reader.read_exact(&mut head[12..])?;
    Ok(head)
}

fn element_type(dtype: &DType) -> Result<(DataType, Endianness)> {
    if let DType::Plain(text) = dtype {
        let key = (text.type_char(), text.num_bytes());
        let found = TYPES.iter().find(|(known, kind)| (*kind, Some(known.alignment())) == key);
        if let Some(&(data_type, _)) = found {
            return Ok((data_type, text.endianness()));
        }
    }
    bail!(
        "its elements are of NumPy's type {}; save integers, booleans or floats of up to 64 bits",
        dtype.descr()
    )
}

fn in_row_major_order(array: &Tensor, strides: &[u64]) -> Result<Tensor> {
    let (info, width) = (array.info(), array.info().data_type().alignment());
    let mut ordered = Tensor::zeros(info.clone())?;
    for (mut index, element) in ordered.bytes_mut().chunks_exact_mut(width).enumerate() {
        let mut source = 0;
        for (&size, &stride) in info.shape().iter().zip(strides).rev() {
            source += index % size * stride as usize;
            index /= size;
        }
        element.copy_from_slice(&array.bytes()[source * width..][..width]);
    }
    Ok(ordered)
}

/// Writes a tensor in its own type or, if NumPy lacks that, in the next wider one.
pub fn write(tensor: &TensorView, writer: &mut impl Write) -> Result<()> {
    let info = tensor.info();
    let Some((data_type, kind)) = TYPES.iter().find(|(known, _)| *known == info.data_type()) else {
        let wider = match info.data_type() {
            DataType::Int2 | DataType::Int4 => DataType::Int8,
            DataType::Uint2 | DataType::Uint4 => DataType::Uint8,
            _ => DataType::Float32,
        };
        let wider = TensorInfo::new(wider, info.shape());
        return write(&numbers::from_stored(wider, numbers::elements(tensor))?.view(), writer);
    };
    let width = data_type.alignment();
    let endianness = if width == 1 { Endianness::Irrelevant } else { Endianness::of_machine() };
    let dtype = DType::Plain(format!("{}{}{width}", endianness.to_str(), kind.to_str()).parse()?);
    let shape: Vec<_> = info.shape().iter().map(|&size| size as u64).collect();
    let header = WriteOptions::new_header_only().dtype(dtype).shape(&shape);
    header.writer(&mut *writer).write_header_only()?;
    Ok(writer.write_all(tensor.bytes())?)
}
