//! Cuts a GEMM's columns into panels, each as wide as one tile.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use crate::kernels::{MAX_PANEL_LANES, transpose};
use crate::machine::{Machine, share};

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
    // NEON stores the bytes of two or four vectors at once.
    let in_pairs = cfg!(target_arch = "aarch64") && preferred == 4 && vectors.is_multiple_of(2);
    let (units, unit) = if in_pairs { (vectors / 2, 2 * lanes) } else { (vectors, lanes) };
    let panel = |index| {
        let share = share(units, count, index);
        let (first, lanes) = (share.start * unit, share.len() * unit);
        Panel { first_column: first, columns: lanes.min(columns - first), first_lane: first, lanes }
    };
    (0..count).map(panel).collect()
}

/// Has threads share out the packing of `panels`.
///
/// Each of the `outputs` has the same number of words for every lane of every panel. `pack` gets a
/// panel, its part of each output, and a buffer that it may keep from one panel to the next.
pub fn pack_in_parallel<T: Send, B: Default, const N: usize>(
    machine: &Machine,
    panels: &[Panel],
    mut outputs: [&mut [T]; N],
    pack: impl Fn(&Panel, [&mut [T]; N], &mut B) + Sync,
) {
    // Waking a thread that sleeps takes far longer than handing work to one that spins.
    const MIN_TASK_WORDS: usize = 1 << 15;
    let lanes: usize = panels.iter().map(|panel| panel.lanes).sum();
    let words = outputs.each_ref().map(|output| output.len() / lanes);
    let tasks = (outputs[0].len() / MIN_TASK_WORDS).clamp(1, panels.len());
    let threads = if tasks > 1 { machine.threads_for(outputs[0].len()) } else { 1 };
    let tasks = tasks.min(if threads > 1 { 4 * threads } else { 1 });
    let mut split = |panel: &Panel| -> [&mut [T]; N] {
        std::array::from_fn(|index| {
            let (part, rest) =
                std::mem::take(&mut outputs[index]).split_at_mut(words[index] * panel.lanes);
            outputs[index] = rest;
            part
        })
    };
    let shares = Vec::from_iter((0..tasks).map(|task| {
        let panels = panels[share(panels.len(), tasks, task)].iter();
        Mutex::new(Vec::from_iter(panels.map(|panel| (panel, split(panel)))))
    }));
    machine.workers(threads, 0).run(machine, tasks, &mut [], &|task, _| {
        let mut buffer = B::default();
        for (panel, parts) in shares[task].lock().unwrap_or_else(PoisonError::into_inner).drain(..)
        {
            pack(panel, parts, &mut buffer);
        }
    });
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
