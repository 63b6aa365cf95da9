//! A float GEMM whose second operand is known only during a run, and so is packed then.

use tenon_plugin::graph::layers::Bounds;

use super::{Panel, panels};
use crate::kernels::{Epilogue, FloatMode, Gemm, NO_BIAS, Row, Span};
use crate::machine::Machine;
use crate::memory::SharedSlice;

/// The shape of `[rows, depth]` times `[depth, columns]`, all dense.
pub struct DynamicGemm {
    pub depth: usize,
    pub columns: usize,
    /// Whether the second operand is stored as `[columns, depth]`.
    transposed: bool,
    pub panels: Vec<Panel>,
    rows: Vec<Row>,
}

impl DynamicGemm {
    /// For at most `rows` at a time.
    pub fn new(machine: &Machine, [rows, depth, columns]: [usize; 3], transposed: bool) -> Self {
        let row = |row: usize| Row { input: 4 * row * depth, output: 4 * row * columns };
        let panels = panels(columns, machine.lanes, machine.gemm.float32.spec().vectors);
        Self { depth, columns, transposed, panels, rows: (0..rows).map(row).collect() }
    }

    /// The words of the widest panel.
    pub fn panel_words(&self) -> usize {
        self.panels.iter().map(|panel| panel.lanes * self.depth).max().unwrap_or(0)
    }

    /// Writes one panel of `matrix` to the start of `packed`. Its spare lanes keep what they held:
    /// their sums are never stored.
    pub fn pack(&self, panel: &Panel, matrix: &[u32], packed: &mut [u32]) {
        let packed = &mut packed[..panel.lanes * self.depth];
        if self.transposed {
            return panel.pack_rows(&matrix[panel.first_column * self.depth..], self.depth, packed);
        }
        for (to, from) in
            packed.chunks_exact_mut(panel.lanes).zip(matrix.chunks_exact(self.columns))
        {
            to[..panel.columns].copy_from_slice(&from[panel.first_column..][..panel.columns]);
        }
    }

    /// Computes one packed panel's columns for all rows of `input`.
    ///
    /// # Safety
    /// The output must be writable, and no other thread may touch those columns of those rows.
    pub unsafe fn multiply(
        &self,
        machine: &Machine,
        input: &[u8],
        (panel, packed): (&Panel, &[u32]),
        output: SharedSlice,
    ) {
        tenon_plugin::checkpoint_after(input.len() / 4);
        let output = output.skip(4 * panel.first_column);
        let job = Gemm {
            input,
            rows: &self.rows[..input.len() / (4 * self.depth)],
            spans: &[Span { offset: 0, words: self.depth }],
            weights: packed,
            bias: &NO_BIAS,
            columns: panel.columns,
            correction: None,
            epilogue: Epilogue::Float { bounds: Bounds::NONE, residual: None },
            lookahead: 0,
            output,
            vector_pitch: 4 * machine.lanes,
        };
        let _mode = FloatMode::flushing();
        // SAFETY: the rows ascend, and the rest is passed on to the caller.
        unsafe { machine.gemm.float32.run(&job) };
    }
}
