//! A tensor as numbers in text, in row-major order. It says nothing of type or shape.

use std::fmt::Display;

use anyhow::{Context, Result, bail, ensure};
use tenon::{DataType, TensorView};

use crate::numbers::{self, LARGEST_EXACT, LargeIntegers};
use crate::report::text::counted;

/// How much of a wrong word a message quotes.
const LONGEST_QUOTE: usize = 40;

/// What a text file holds.
#[derive(Default)]
pub struct Numbers {
    pub values: Vec<f64>,
    pub large: LargeIntegers,
    /// The count of numbers on each line that has any.
    pub widths: Vec<usize>,
    /// The count of numbers in each innermost pair of brackets.
    bracketed: Vec<usize>,
}

impl Numbers {
    fn push(&mut self, word: &str) -> Result<()> {
        let value: f64 = word.parse().ok().with_context(|| not_a_number(word))?;
        let has_overflowed = value.is_infinite() && word.contains(|c: char| c.is_ascii_digit());
        ensure!(!has_overflowed, "`{word:.LONGEST_QUOTE$}` is too large for any type");
        if value.abs() > LARGEST_EXACT as f64
            && let Ok(exact) = word.parse()
        {
            self.large.insert(self.values.len(), exact);
        }
        self.values.push(value);
        Ok(())
    }

    /// Fails unless there are as many as `reader` takes.
    pub fn ensure_count(&self, needed: usize, reader: impl Display) -> Result<()> {
        let found = self.values.len();
        let advice = match found == needed + self.widths.len() && self.widths.len() > 1 {
            true => ", which is one fewer on each line; remove any column of indices",
            false => "",
        };
        ensure!(
            found == needed,
            "it holds {}, but {reader} takes {needed}{advice}",
            counted(found, "number")
        );
        Ok(())
    }

    /// The numbers of rows and columns, if it has several of each and is not ragged.
    pub fn table(&self) -> Option<[usize; 2]> {
        // Python puts a whole table on one line, and NumPy wraps long rows.
        let rows = if self.bracketed.len() > 1 { &self.bracketed } else { &self.widths };
        let columns = *rows.first()?;
        let is_table = rows.len() > 1 && columns > 1 && rows.iter().all(|&row| row == columns);
        is_table.then_some([rows.len(), columns])
    }

    /// Fails if its rows are the columns of a tensor of `shape`, which has as many elements.
    pub fn ensure_not_transposed(&self, shape: &[usize]) -> Result<()> {
        match self.table() {
            Some([rows, columns]) if !is_row_of(shape, columns) && is_row_of(shape, rows) => bail!(
                "it is a table of {rows} rows of {columns} numbers, but {shape:?} has {columns} \
                 rows of {rows}; transpose it"
            ),
            _ => Ok(()),
        }
    }
}

/// Whether `width` numbers fill the last axes of `shape`.
pub fn is_row_of(shape: &[usize], width: usize) -> bool {
    (0..=shape.len()).any(|axis| shape[axis..].iter().product::<usize>() == width)
}

/// The lines of UTF-8 text, however they end.
pub fn lines(content: &[u8]) -> Option<impl Iterator<Item = &str>> {
    let text = str::from_utf8(content).ok().filter(|text| !text.contains('\0'))?;
    Some(text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r')))
}

/// Reads numbers separated by white space, commas or semicolons. `# ` begins a comment. The first
/// line may begin with `name: `, as Arm NN writes an output, and any line may begin with `index: `.
pub fn read(content: &[u8]) -> Result<Numbers> {
    let lines =
        lines(content).context("it is not a .npy, .npz, PNG, JPEG or BMP file, nor UTF-8 text")?;
    let (mut numbers, mut last_index) = (Numbers::default(), None::<u32>);
    let mut unclosed = 0;
    for (line, number) in lines.zip(1..) {
        let mut line = without_comment(line).with_context(|| format!("line {number}"))?;
        if let Some((index, rest)) = split_index(line) {
            let follows =
                last_index.replace(index).is_none_or(|last| last.checked_add(1) == Some(index));
            ensure!(follows, "line {number}: the index {index} does not follow the one before it");
            line = rest;
        } else if numbers.values.is_empty() {
            line = line.split_once(": ").map_or(line, |(_, rest)| rest);
        }
        read_row(line, &mut numbers).with_context(|| format!("line {number}"))?;
        for part in line.split_inclusive(']') {
            let words = part.split(|c| is_blank(c) || ",;".contains(c));
            unclosed += words.filter(|word| !word.is_empty()).count();
            if part.ends_with(']') && unclosed > 0 {
                numbers.bracketed.push(std::mem::take(&mut unclosed));
            }
        }
    }
    ensure!(!numbers.values.is_empty(), "it holds no numbers");
    Ok(numbers)
}

fn split_index(line: &str) -> Option<(u32, &str)> {
    let (index, rest) = line.split_once(':')?;
    Some((index.trim().parse().ok()?, rest.strip_prefix([' ', '\t'])?))
}

/// A spreadsheet's `#N/A` or `#DIV/0!` must not pass for a comment, and hide the rest of its row.
fn without_comment(line: &str) -> Result<&str> {
    let (data, comment) = line.split_once('#').unwrap_or((line, ""));
    let word = comment.split(char::is_whitespace).next().unwrap_or_default().trim_matches('#');
    ensure!(word.is_empty(), not_a_number(&format!("#{word}")));
    Ok(data.trim())
}

/// Passes over brackets, as Python prints them, and a spreadsheet's quotes and empty last cells.
fn read_row(line: &str, numbers: &mut Numbers) -> Result<()> {
    const MIXED: &str =
        "it mixes separators, or has commas within numbers; use one separator, and a decimal point";
    let separator = if line.contains(';') { ';' } else { ',' };
    let mut cells = Vec::from_iter(line.split(separator));
    let is_divided = cells.len() > 1;
    while cells.pop_if(|cell| cell.chars().all(is_blank)).is_some() {}
    let start = numbers.values.len();
    for cell in cells {
        ensure!(!cell.contains(',') && cell.matches('"').count() % 2 == 0, MIXED);
        let words = Vec::from_iter(cell.split(is_blank).filter(|word| !word.is_empty()));
        ensure!(!words.is_empty(), "a cell is empty");
        words.iter().try_for_each(|word| numbers.push(word))?;
        ensure!(words.len() == 1 || !is_divided, MIXED);
    }
    numbers.widths.extend(Some(numbers.values.len() - start).filter(|&width| width > 0));
    Ok(())
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || "[]\"".contains(c)
}

fn not_a_number(word: &str) -> String {
    format!("`{word:.LONGEST_QUOTE$}` is not a number; a # and a space begin a comment")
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
            let values = numbers::elements(tensor).map(|value| value as f32);
            rows(&Vec::from_iter(values.map(|value| format!("{value:?}"))), width)
        }
        DataType::Float64 => {
            let values = tensor.as_slice::<f64>()?.iter();
            rows(&Vec::from_iter(values.map(|value| format!("{value:?}"))), width)
        }
        _ => rows(&numbers::stored(tensor), width),
    })
}
