//! Cuts a GEMM's columns into panels, each as wide as one tile.

use std::ops::Range;

use crate::kernels::{MAX_PANEL_LANES, transpose};
use crate::machine::share;

/// Consecutive columns, whose weights are stored as `[word][lane]`.
#[derive(Debug, Clone, Copy)]
pub struct Panel {
    pub first_column: usize,
    pub columns: usize,
    /// The lanes of all panels before this one.
    pub first_lane: usize,
    /// The columns, rounded up to whole vectors.
    pub lanes: usize,
}

/// Panels of about `preferred` vectors, evened out because a tile of one vector is slow.
pub fn panels(columns: usize, lanes: usize, preferred: usize) -> Vec<Panel> {
    let vectors = columns.div_ceil(lanes);
    let count = if preferred == 2 { (vectors / 2).max(1) } else { vectors.div_ceil(preferred) };
    let panel = |index| {
        let share = share(vectors, count, index);
        let (first, lanes) = (share.start * lanes, share.len() * lanes);
        Panel { first_column: first, columns: lanes.min(columns - first), first_lane: first, lanes }
    };
    (0..count).map(panel).collect()
}

impl Panel {
    /// The columns of one or more consecutive panels.
    pub fn columns_of(panels: &[Self]) -> Range<usize> {
        let last = &panels[panels.len() - 1];
        panels[0].first_column..last.first_column + last.columns
    }

    /// The panel's part of `values`, which has a value for each column or a single value for all.
    pub fn lanes_of(&self, values: &[f32]) -> [f32; MAX_PANEL_LANES] {
        let mut lanes = [values[0]; _];
        if values.len() > 1 {
            lanes[..self.columns].copy_from_slice(&values[self.first_column..][..self.columns]);
        }
        lanes
    }

    /// Packs the panel from a transposed matrix, in which each column is a row of `pitch` words.
    pub fn pack_rows(&self, rows: &[u32], pitch: usize, packed: &mut [u32]) {
        let words = packed.len() / self.lanes;
        transpose((rows, pitch), (packed, self.lanes), [self.columns, words]);
    }
}
