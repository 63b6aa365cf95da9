//! Chooses how a chain is cut into tasks, by a rough count of cycles.
//!
//! Short bands stay in the L2 cache, but each repeats the input rows that it shares with
//! its neighbour. Splitting by channels repeats nothing, but leaves the projection to a later step.

use super::ring::{budget, plane_type, row_size};
use crate::gemm::{Conv, cost, panels};
use crate::machine::Machine;

/// The bytes per cycle that come from beyond the L2 cache, or from another core.
const FAR_BYTES: usize = 16;
/// The fixed cost of one panel in one band.
const PANEL_CYCLES: usize = 200;
/// The cycles that threads lose at the barrier between two steps.
const BARRIER_CYCLES: usize = 2_000;

#[derive(Debug, Clone, Copy)]
pub struct Blocking {
    /// The vectors of a panel.
    pub vectors: usize,
    /// The bands of each image.
    pub bands: usize,
    /// The rows of the tallest band.
    pub band_height: usize,
    /// How many tasks share a band's panels.
    pub splits: usize,
    /// Whether the pointwise convolution after the depthwise layer is fused too.
    pub projects: bool,
    pub threads: usize,
}

impl Blocking {
    pub fn choose(
        machine: &Machine,
        expand: Option<&Conv>,
        depthwise: &Conv,
        project: Option<&Conv>,
    ) -> Self {
        let widest = expand.map_or(4, |conv| conv.microkernel(machine).spec().vectors);
        let least_rows = depthwise.windows[0].span().min(depthwise.input_size[0]);
        let least_ring =
            4 * row_size(machine, depthwise, plane_type(machine, depthwise)) * least_rows;
        let vectors = if widest * least_ring <= budget(machine) { widest } else { 2 };
        let panels = panels(depthwise.filters, machine.lanes, vectors).len();
        let costs = Costs { machine, expand, depthwise, project, panels };

        let height = depthwise.output_size[0];
        let whole =
            Self { vectors, bands: 1, band_height: height, splits: 1, projects: false, threads: 1 };
        let threads = machine.threads_for(costs.cycles(&whole));
        // Tries every number of bands up to 64, and then ever sparser numbers.
        let counts = std::iter::successors(Some(1), |count| Some(count + 1 + count / 64));
        let candidates = counts.take_while(|&bands| bands <= height).flat_map(|bands| {
            let banded = Self { bands, band_height: height.div_ceil(bands), threads, ..whole };
            let split = Self { splits: threads.min(panels), ..banded };
            [Self { projects: project.is_some(), ..banded }, banded, split]
        });
        candidates.min_by_key(|candidate| costs.cycles(candidate)).unwrap_or(whole)
    }
}

struct Costs<'a> {
    machine: &'a Machine,
    expand: Option<&'a Conv>,
    depthwise: &'a Conv,
    project: Option<&'a Conv>,
    panels: usize,
}

impl Costs<'_> {
    /// The cycles until the last thread has finished, including the projection, fused or not.
    fn cycles(&self, blocking: &Blocking) -> usize {
        let Self { machine, depthwise, .. } = *self;
        let tasks = depthwise.batch * blocking.bands * blocking.splits;
        // With several tasks per thread, band heights average out. Otherwise the tallest band
        // decides.
        let task = self.task(blocking) * tasks.div_ceil(blocking.threads);
        let mut cycles = match tasks > blocking.threads {
            true => task / (blocking.bands * blocking.band_height) * depthwise.output_size[0],
            false => task,
        };
        if let Some(project) = self.project.filter(|_| !blocking.projects) {
            let pixels = depthwise.batch * depthwise.output_size[0] * depthwise.output_size[1];
            let middle = pixels * depthwise.output_pixel_size();
            let is_near = blocking.threads == 1 && middle <= machine.caches.l2 / 2;
            let traffic = if is_near { middle / (4 * FAR_BYTES) } else { 2 * middle / FAR_BYTES };
            let weights = cost::weights_size(machine, project) / FAR_BYTES;
            let work = pixels * cost::cycles_per_pixel(machine, project) + traffic + weights;
            cycles +=
                work / blocking.threads + if blocking.threads > 1 { BARRIER_CYCLES } else { 0 };
        }
        cycles
    }

    /// The cycles for one task of the tallest band.
    fn task(&self, blocking: &Blocking) -> usize {
        let Self { machine, depthwise, expand, .. } = *self;
        let project = self.project.filter(|_| blocking.projects);
        let vectors = depthwise.filters.div_ceil(machine.lanes);
        let rows = depthwise.padded_rows(&(0..blocking.band_height)).len();
        // The first and last bands have padding where the others have shared rows.
        let padding = depthwise.padded_size()[0] - depthwise.input_size[0];
        let rows = rows.saturating_sub(padding / blocking.bands).clamp(1, depthwise.input_size[0]);
        let filled = rows * depthwise.input_size[1];
        let pixels = blocking.band_height * depthwise.output_size[1];

        let (fill, input, passes) = match expand {
            Some(expand) => (
                cost::cycles_per_pixel(machine, expand),
                filled * cost::input_per_pixel(machine, expand),
                self.panels,
            ),
            None => (2 * vectors, filled * depthwise.channels * depthwise.input.size(), 2),
        };
        let middle = pixels * depthwise.output_pixel_size();
        let weights = expand.into_iter().chain(project).map(|f| cost::weights_size(machine, f));
        let weights = weights.sum::<usize>() + 4 * depthwise.filters * depthwise.taps();

        // As a band outgrows the L2 cache, a growing part of each pass over it misses.
        let capacity = machine.caches.l2 / 2;
        let excess =
            (input + middle + weights.min(capacity / 2)).saturating_sub(capacity).min(capacity);
        let exposed = input * passes / 4 + if blocking.projects { 2 * middle } else { middle / 2 };
        let traffic = fraction_of(exposed / FAR_BYTES, excess, capacity);
        let fetching = weights / if weights > capacity / 2 { FAR_BYTES } else { 4 * FAR_BYTES };

        let arithmetic = filled * fill + pixels * vectors * (depthwise.taps() + 4) / 2;
        let all = arithmetic + traffic + fetching + self.panels * PANEL_CYCLES;
        let projection = project.map_or(0, |f| pixels * cost::cycles_per_pixel(machine, f));
        let own = fraction_of(all, self.panels.div_ceil(blocking.splits), self.panels);
        own + input / 32 + projection
    }
}

/// `amount * part / whole`, whose product passes 32 bits in ordinary models.
fn fraction_of(amount: usize, part: usize, whole: usize) -> usize {
    (amount as u64 * part as u64 / whole as u64) as usize
}
