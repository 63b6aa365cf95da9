//! A fully connected layer of floats by packed blocks, cut into bands of rows and ranges of panels.

use std::ops::Range;

use tenon_plugin::Result;
use tenon_plugin::graph::Constant;
use tenon_plugin::graph::layers::{Bounds, FullyConnected, InputPrecision};

use super::matrix::{BlockMatrix, PackedBlocks};
use crate::kernels::{
    BlockLayout, BlockProduct, Epilogue, FloatMode, Gemm, InputGroup, NO_BIAS, Row, Span,
};
use crate::machine::{Machine, Workers, share};
use crate::memory::{SharedSlice, elements, elements_mut};
use crate::steps::post_ops::PostOps;
use crate::steps::{Buffers, Step};
use crate::weight_cache::WeightCache;

/// Up to this many rows, floats are made of the weights in registers.
const MAX_GEMV_ROWS: usize = 2;

/// The most terms of a panel that are expanded to floats at once.
const PASS_TERMS: usize = 576;

/// With this many rows, a thread takes far longer to multiply by a panel than to unpack it.
const MIN_ROWS_PER_THREAD: usize = 32;

/// A thread's columns are cut into up to this many tasks.
const MAX_SHARES: usize = 8;

/// Those have at least this much work and this many panels, since each stages the input again.
const MIN_SHARE_CYCLES: usize = 100_000;
const MIN_SHARE_PANELS: usize = 64;

/// The fewest columns that the post-ops are applied to at once.
const MIN_CHUNK_COLUMNS: usize = 256;

enum Method {
    /// The input is rounded to 8 bits.
    Integers,
    FloatGemv,
    /// The float GEMM reads panels that are expanded into scratch memory, `pass` groups at a time.
    Expanded {
        rows: Vec<Row>,
        pass: usize,
    },
}

pub struct Product {
    weights: PackedBlocks,
    /// For each lane.
    bias: Option<Vec<f32>>,
    bounds: Bounds,
    rows: usize,
    filters: usize,
    method: Method,
    band_height: usize,
    /// How many tasks share a band's panels.
    splits: usize,
    /// The panels whose results stay in the cache until the post-ops have seen them.
    chunk: usize,
    post_ops: PostOps,
    workers: Workers,
}

impl Product {
    pub fn new(
        machine: &Machine,
        cache: &WeightCache,
        (op, rows): (&FullyConnected, usize),
        (matrix, bias): (&BlockMatrix, Option<&Constant>),
        post_ops: PostOps,
    ) -> Result<Self> {
        let (weights, filters) = (matrix.pack(machine, cache)?, matrix.filters);
        let layout @ BlockLayout { lanes, depth, .. } = weights.layout;
        let (panels, groups) = (filters.div_ceil(lanes), layout.groups());
        let rounds = op.input_precision == InputPrecision::Int8 && machine.kernels.has_fast_bytes();

        // Few rows wait for their weights, of which memory gives about four bytes in a cycle.
        let products = rows * depth / if rounds { 2 } else { 1 };
        let cycles = panels.saturating_mul(products.max(layout.panel_size() / 4));
        let threads = machine.threads_for(cycles);

        let pass = groups.div_ceil(depth.div_ceil(PASS_TERMS));
        let row_size =
            if rounds { groups * size_of::<InputGroup>() } else { 4 * pass * layout.group() };
        let cached = (machine.caches.l2 / 2 / row_size).max(MIN_ROWS_PER_THREAD);
        let (band_height, splits) = cut([rows, panels], cached, (threads, cycles));

        let (method, scratch) = if rounds {
            (Method::Integers, band_height * row_size)
        } else if rows <= MAX_GEMV_ROWS {
            (Method::FloatGemv, 4 * rows * groups * layout.group())
        } else {
            let row = |row| Row { input: 4 * row * depth, output: 4 * row * filters };
            let rows = (0..band_height).map(row).collect();
            (Method::Expanded { rows, pass }, row_size * lanes)
        };
        let padded = |bias: &Constant| -> Result<Vec<f32>> {
            let mut bias = elements(bias.load()?.bytes()?).to_vec();
            bias.resize(panels * lanes, 0.0);
            Ok(bias)
        };
        Ok(Self {
            weights,
            bias: bias.map(padded).transpose()?,
            bounds: op.activation,
            rows,
            filters,
            method,
            band_height,
            splits,
            chunk: (machine.caches.l2 / 16 / band_height).max(MIN_CHUNK_COLUMNS) / lanes,
            post_ops,
            workers: machine.workers(threads, scratch),
        })
    }

    /// Leaves a band's input in `scratch`, in the form that the kernel reads.
    fn stage<'a>(&self, machine: &Machine, input: &[f32], scratch: &'a mut [u8]) -> &'a mut [u8] {
        let layout = &self.weights.layout;
        let groups = input.len() / layout.depth * layout.groups();
        let size = match self.method {
            Method::Integers => groups * size_of::<InputGroup>(),
            Method::FloatGemv => 4 * groups * layout.group(),
            Method::Expanded { .. } => return scratch,
        };
        let staged = &mut scratch[..size];
        if let Method::Integers = self.method {
            machine.kernels.quantize_groups(layout, input, elements_mut(staged));
            return staged;
        }
        let rows = elements_mut(staged).chunks_mut(layout.groups() * layout.group());
        for (padded, row) in rows.zip(input.chunks(layout.depth)) {
            padded[..row.len()].copy_from_slice(row);
            padded[row.len()..].fill(0.0);
        }
        staged
    }

    /// `output` starts at the first row of `input`.
    ///
    /// # Safety
    /// No other thread may touch these columns of those rows.
    unsafe fn multiply(
        &self,
        machine: &Machine,
        (input, staged): (&[f32], &mut [u8]),
        columns: Range<usize>,
        output: SharedSlice,
    ) {
        let (layout, _mode) = (self.weights.layout, FloatMode::flushing());
        let job = BlockProduct {
            layout,
            weights: self.weights.panels_from(columns.start / layout.lanes),
            rows: input.len() / layout.depth,
            columns: columns.len(),
            bias: self.bias.as_ref().map(|bias| &bias[columns.start..]),
            bounds: self.bounds,
            output: output.skip(4 * columns.start),
            pitch: self.filters,
        };
        // SAFETY: passed on to the caller.
        unsafe {
            match &self.method {
                Method::Integers => machine.kernels.integer_product(&job, elements(staged)),
                Method::FloatGemv => machine.kernels.float_product(&job, elements(staged)),
                Method::Expanded { rows, pass } => {
                    let input = (bytemuck::cast_slice(input), &rows[..job.rows]);
                    multiply_expanded(machine, &job, input, (*pass, elements_mut(staged)));
                }
            }
        }
    }
}

/// The height of a band, which is at most about `cached`, and how many tasks share its panels.
fn cut(
    [rows, panels]: [usize; 2],
    cached: usize,
    (threads, cycles): (usize, usize),
) -> (usize, usize) {
    // Threads that keep to their own rows pass nothing to each other between layers.
    let most = (rows / MIN_ROWS_PER_THREAD).max(threads / panels).min(threads);
    let by_rows = (1..=most).rev().find(|&it| threads.is_multiple_of(it)).unwrap_or(1);
    let (bands, by_columns) = (rows.div_ceil(cached).next_multiple_of(by_rows), threads / by_rows);
    // Cores are seldom equally fast, and with more tasks the faster core takes more of them.
    let shares = (cycles / threads / MIN_SHARE_CYCLES).min(panels / by_columns / MIN_SHARE_PANELS);
    let splits = by_columns * shares.clamp(1, if threads > 1 { MAX_SHARES } else { 1 });
    (rows.div_ceil(bands).next_multiple_of(4).min(rows), splits.min(panels))
}

/// # Safety
/// No other thread may touch the job's part of the output.
unsafe fn multiply_expanded(
    machine: &Machine,
    job: &BlockProduct,
    (input, rows): (&[u8], &[Row]),
    (pass, scratch): (usize, &mut [f32]),
) {
    let layout @ BlockLayout { lanes, depth, .. } = job.layout;
    for first in (0..layout.groups()).step_by(pass) {
        let groups = first..layout.groups().min(first + pass);
        let terms = first * layout.group()..depth.min(groups.end * layout.group());
        let floats = &mut scratch[..groups.len() * layout.group() * lanes];
        for column in (0..job.columns).step_by(lanes) {
            let columns = lanes.min(job.columns - column);
            let weights = &job.weights[column / lanes * layout.panel_size()..];
            machine.kernels.expand_blocks(&layout, weights, groups.clone(), floats);
            // The GEMM takes a panel of just enough vectors.
            if columns <= machine.lanes {
                for term in 1..terms.len() {
                    floats.copy_within(term * lanes..term * lanes + columns, term * machine.lanes);
                }
            }
            let (output, bias) = (job.output.skip(4 * column), job.bias.filter(|_| first == 0));
            let gemm = Gemm {
                input,
                rows,
                spans: &[Span { offset: 4 * terms.start, words: terms.len() }],
                weights: bytemuck::cast_slice(floats),
                bias: bias.map_or(&NO_BIAS, |bias| bytemuck::cast_slice(&bias[column..])),
                columns,
                correction: None,
                epilogue: Epilogue::Float {
                    bounds: if terms.end == depth { job.bounds } else { Bounds::NONE },
                    residual: (first > 0).then_some(output),
                },
                lookahead: 0,
                output,
                vector_pitch: 4 * machine.lanes,
            };
            // SAFETY: passed on to the caller.
            unsafe { machine.gemm.float32.run(&gemm) };
        }
    }
}

impl Step for Product {
    fn scratch_size(&self) -> usize {
        self.workers.scratch_size()
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, scratch, .. } = buffers;
        let (output, BlockLayout { lanes, depth, .. }) =
            (SharedSlice::new(output), self.weights.layout);
        let bands = self.rows.div_ceil(self.band_height);
        self.workers.run(machine, bands * self.splits, scratch, &|task, scratch| {
            let top = task / self.splits * self.band_height;
            let rows = top..self.rows.min(top + self.band_height);
            let panels = share(self.filters.div_ceil(lanes), self.splits, task % self.splits);
            let input = &elements(inputs(0))[rows.start * depth..rows.end * depth];
            let staged = self.stage(machine, input, scratch);
            let output = output.skip(4 * top * self.filters);
            for first in panels.clone().step_by(self.chunk) {
                let end = panels.end.min(first + self.chunk);
                let columns = first * lanes..self.filters.min(end * lanes);
                tenon_plugin::checkpoint_after(input.len() * (end - first));
                // SAFETY: no two tasks have the same panels of the same rows.
                unsafe {
                    self.multiply(machine, (input, staged), columns.clone(), output);
                    self.post_ops.apply_to_block(machine, inputs, output, rows.clone(), columns);
                }
            }
        });
        Ok(())
    }
}
