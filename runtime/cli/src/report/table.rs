//! Aligned columns for a terminal.

use std::fmt::{self, Display};

use comfy_table::{CellAlignment, presets};

use super::names::shortened;
use super::text::abridged;

/// A table of `N` columns, in which every cell stays text and long names are [`shortened`].
pub struct Table<const N: usize> {
    cells: comfy_table::Table,
    numbers: Vec<usize>,
    paths: Vec<usize>,
}

impl<const N: usize> Table<N> {
    pub fn new(header: [&str; N]) -> Self {
        let mut table = Self::without_header();
        table.cells.set_header(header);
        table
    }

    pub fn without_header() -> Self {
        let mut cells = comfy_table::Table::new();
        cells.load_preset(presets::NOTHING);
        Self { cells, numbers: Vec::new(), paths: Vec::new() }
    }

    /// Aligns these columns to the right.
    pub fn numbers(mut self, columns: impl IntoIterator<Item = usize>) -> Self {
        self.numbers.extend(columns);
        self
    }

    /// Shortens nothing in these columns, which may hold paths.
    pub fn paths(mut self, columns: impl IntoIterator<Item = usize>) -> Self {
        self.paths.extend(columns);
        self
    }

    pub fn row(&mut self, cells: [&dyn Display; N]) {
        self.cells.add_row(cells.iter().enumerate().map(|(column, cell)| {
            let text = cell.to_string();
            abridged(&if self.paths.contains(&column) { text } else { shortened(&text) })
        }));
    }

    pub fn unless_empty(&self) -> Option<String> {
        (!self.cells.is_empty()).then(|| self.to_string())
    }
}

impl<const N: usize> Display for Table<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut cells = self.cells.clone();
        for (index, column) in cells.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            if self.numbers.contains(&index) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        writeln!(f, "{}", cells.trim_fmt())
    }
}
