//! A tensor as numbers in text, in row-major order. It says nothing of type or shape.

use std::fmt::Display;

use anyhow::{Context, Result, ensure};
use tenon::{DataType, TensorView};

use crate::numbers;

/// How much of a wrong word a message quotes.
const LONGEST_QUOTE: usize = 40;

/// Reads numbers with white space or commas between them. `#` begins a comment, and the first
/// number may follow a `name:`, which is how Arm NN writes an output.
pub fn read(content: &[u8]) -> Result<Vec<f64>> {
    let text = str::from_utf8(content).ok().filter(|text| !text.contains('\0'));
    let text = text.context("it is not a .npy, .npz, PNG, JPEG or BMP file, nor UTF-8 text")?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut values = Vec::new();
    for (line, number) in text.split(['\n', '\r']).zip(1..) {
        let line = line.split('#').next().unwrap_or_default();
        let named = line.split_once(": ").filter(|_| values.is_empty());
        let line = named.map_or(line, |(_, rest)| rest).trim();
        for cell in line.split_terminator(',') {
            ensure!(!cell.trim().is_empty(), "line {number} lacks a number before a comma");
            ensure!(
                !(line.contains(',') && cell.trim().contains(char::is_whitespace)),
                "line {number} has both commas and spaces between numbers; use one or the other, \
                 and a decimal point"
            );
            for word in cell.split_whitespace() {
                let wrong = || format!("line {number}: `{word:.LONGEST_QUOTE$}` is not a number");
                values.push(word.parse().ok().with_context(wrong)?);
            }
        }
    }
    ensure!(!values.is_empty(), "it holds no numbers");
    Ok(values)
}

/// The stored values, with a line for each run along the last axis, in the fewest digits that
/// read back to the same value.
pub fn write(tensor: &TensorView) -> Result<String> {
    fn rows<T: Display>(values: &[T], width: usize) -> String {
        let row = |row: &[T]| Vec::from_iter(row.iter().map(T::to_string)).join(" ") + "\n";
        values.chunks(width.max(1)).map(row).collect()
    }
    let width = tensor.info().shape().last().copied().unwrap_or(1);
    Ok(match tensor.info().data_type() {
        DataType::Int64 => rows(tensor.as_slice::<i64>()?, width),
        DataType::Uint64 => rows(tensor.as_slice::<u64>()?, width),
        DataType::Float32 | DataType::Float16 | DataType::BFloat16 => {
            let values = numbers::stored(tensor)?.into_iter().map(|value| value as f32);
            rows(&Vec::from_iter(values.map(|value| format!("{value:?}"))), width)
        }
        DataType::Float64 => {
            let values = tensor.as_slice::<f64>()?.iter();
            rows(&Vec::from_iter(values.map(|value| format!("{value:?}"))), width)
        }
        _ => rows(&numbers::stored(tensor)?, width),
    })
}
