//! Splits a transposed convolution into one plain convolution for each phase of its stride.
//!
//! A phase is the outputs whose positions are equal modulo the stride. They use the same few taps,
//! reversed, on consecutive inputs. So no inserted zeros are multiplied, and nothing is scattered.
//! A phase that no tap reaches has no convolution, and holds the bias alone.

use std::collections::BTreeMap;
use std::ops::Range;

use tenon_plugin::graph::layers::Window;

use crate::gemm::{Conv, Staged, Staging};
use crate::kernels::Row;
use crate::machine::Machine;
use crate::weights::View;

/// A phase along one axis.
struct Side {
    /// Its first output, and how many it has.
    first: usize,
    count: usize,
    /// The layer's taps, in the order in which `window` reads the input.
    taps: Vec<usize>,
    window: Window,
    /// The windows before that of the first output, whose results the layer cuts off.
    skipped: usize,
}

/// The phases along `axis` that some tap reaches.
fn sides(layer: &Conv, axis: usize) -> Vec<Side> {
    let (whole, inputs, outputs) =
        (layer.windows[axis], layer.input_size[axis], layer.output_size[axis]);
    let count = |first: usize| outputs.saturating_sub(first).div_ceil(whole.stride);
    // By phase: each tap, and the input that it reads for the phase's first output.
    let mut phases = BTreeMap::<usize, Vec<(usize, isize)>>::new();
    for tap in (0..whole.size).rev() {
        let target = (tap * whole.dilation) as isize - whole.pad_before as isize;
        let stride = whole.stride as isize;
        let (first, source) = (target.rem_euclid(stride) as usize, -target.div_euclid(stride));
        if first < outputs && source < inputs as isize && source + count(first) as isize > 0 {
            phases.entry(first).or_default().push((tap, source));
        }
    }
    let side = |(first, taps): (usize, Vec<(usize, isize)>)| {
        let (count, source, mut window) = (count(first), taps[0].1, whole);
        (window.size, window.stride) = (taps.len(), 1);
        window.dilation = taps.get(1).map_or(1, |next| next.1.abs_diff(source));
        let skipped = source.max(0) as usize;
        window.pad_before = source.min(0).unsigned_abs();
        window.pad_after =
            (skipped + count + window.span() - 1).saturating_sub(window.pad_before + inputs);
        Side { first, count, taps: taps.iter().map(|tap| tap.0).collect(), window, skipped }
    };
    phases.into_iter().map(side).collect()
}

/// Whether any input of a transposed convolution reaches its output.
pub fn has_phases(layer: &Conv) -> bool {
    (0..2).all(|axis| !sides(layer, axis).is_empty())
}

pub struct Phase {
    pub conv: Conv,
    /// The phase's first pixel in an image of the output.
    start: usize,
    skipped: [usize; 2],
}

/// The phases of a layer, which has at least one.
pub struct Phases {
    pub list: Vec<Phase>,
    /// The distances between the rows and between the columns of a phase in the output.
    pub strides: [usize; 2],
    /// Whether there are phases that no tap reaches.
    pub has_gaps: bool,
}

impl Phases {
    /// A plain convolution is its own only phase.
    pub fn plain(layer: &Conv) -> Self {
        let list = vec![Phase { conv: layer.clone(), start: 0, skipped: [0; 2] }];
        Self { list, strides: [1; 2], has_gaps: false }
    }

    pub fn transposed(layer: &Conv) -> Self {
        let phase = |y: &Side, x: &Side| {
            let (output_size, windows) = ([y.count, x.count], [y.window, x.window]);
            let mut conv = Conv { output_size, windows, ..layer.clone() };
            let row = |row: &usize| {
                let start = row * layer.windows[1].size;
                x.taps.iter().map(move |column| start + column)
            };
            conv.weights.view = View::Taps(y.taps.iter().flat_map(row).collect());
            let start = y.first * layer.output_size[1] + x.first;
            Phase { conv, start, skipped: [y.skipped, x.skipped] }
        };
        let [rows, columns] = [0, 1].map(|axis| sides(layer, axis));
        let pairs = rows.iter().flat_map(|y| columns.iter().map(move |x| (y, x)));
        let list = Vec::from_iter(pairs.map(|(y, x)| phase(y, x)));
        let strides = layer.windows.map(|window| window.stride);
        let all: usize = (0..2).map(|axis| strides[axis].min(layer.output_size[axis])).product();
        Self { has_gaps: list.len() < all, list, strides }
    }

    /// The convolution by which tasks are sized.
    pub fn heaviest(&self) -> &Conv {
        let convs = self.list.iter().map(|phase| &phase.conv);
        convs.fold(&self.list[0].conv, |most, it| if it.taps() > most.taps() { it } else { most })
    }
}

/// Stages bands of one phase's input, and says where their results go.
pub struct PhaseBands {
    pub staging: Staging,
    /// The bytes from a band of the output to the phase's first pixel in it.
    pub offset: usize,
    rows: Vec<Row>,
    size: [usize; 2],
    skipped_rows: usize,
}

impl PhaseBands {
    /// For bands of at most `height` rows of the phase.
    pub fn new(
        machine: &Machine,
        (layer, [down, across]): (&Conv, [usize; 2]),
        Phase { conv, start, skipped }: &Phase,
        height: usize,
    ) -> Self {
        let (staging, pixel_size) =
            (Staging::from_column(machine, conv, height, skipped[1]), layer.output_pixel_size());
        let pitches = [down * layer.output_size[1] * pixel_size, across * pixel_size];
        Self {
            rows: staging.rows(height, pitches),
            staging,
            offset: start * pixel_size,
            size: conv.output_size,
            skipped_rows: skipped[0],
        }
    }

    /// The input for those of these `rows` that the phase has, if any.
    pub fn stage<'a>(
        &'a self,
        machine: &Machine,
        image: &'a [u8],
        rows: Range<usize>,
        scratch: &'a mut [u8],
    ) -> Option<(Staged<'a>, &'a [Row])> {
        let count = rows.end.min(self.size[0]).checked_sub(rows.start).filter(|&it| it > 0)?;
        let top = rows.start + self.skipped_rows;
        let staged = self.staging.stage(machine, image, &(top..top + count), scratch);
        Some((staged, &self.rows[..count * self.size[1]]))
    }
}
