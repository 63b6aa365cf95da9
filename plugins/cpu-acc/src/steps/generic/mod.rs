//! Elementwise layers on any type: casts, comparisons, integers and the rarer float functions.
//!
//! A piece of each operand is broadcast and converted into one of three carrier types, so that a
//! function is one simple loop, whatever the shapes and the types.

mod compute_type;
mod functions;

use std::sync::atomic::{AtomicBool, Ordering};

use tenon_plugin::graph::{DataType, TensorInfo};
use tenon_plugin::{Error, Result};

pub use self::compute_type::ComputeType;
pub use self::functions::{cast, compare, float_binary, integer, select};
use super::{Buffers, Step};
use crate::machine::{Machine, Workers};

/// The elements that are carried at a time.
const PIECE: usize = 256;

/// Replaces the first operand's values by the results, and says whether all are defined.
type Function<N> = Box<dyn Fn(&mut [N], [&[N]; 2]) -> bool + Send + Sync>;

/// Reads a tensor as if it were broadcast to an output.
pub struct Operand {
    data_type: DataType,
    /// The output's axes with this operand's strides, innermost first. The first is 0 or 1.
    axes: Vec<(usize, usize)>,
}

impl Operand {
    pub fn new(info: &TensorInfo, output: &TensorInfo) -> Self {
        let (mut axes, mut count) = (Vec::<(usize, usize)>::new(), 1);
        for (&size, &own) in output.shape().iter().zip(info.shape()).rev() {
            let stride = if own == 1 { 0 } else { count };
            match axes.last_mut() {
                _ if size == 1 => {}
                Some((inner, step)) if *inner * *step == stride => *inner *= size,
                _ => axes.push((size, stride)),
            }
            count *= own;
        }
        axes.resize(axes.len().max(1), (1, 0));
        Self { data_type: info.data_type(), axes }
    }

    /// Fills `values` with what the output's elements from `first` on read.
    pub fn load<N: ComputeType>(&self, bytes: &[u8], mut first: usize, mut values: &mut [N]) {
        let (width, stride) = self.axes[0];
        while let Some(run) = values.split_off_mut(..values.len().min(width - first % width))
            && !run.is_empty()
        {
            let (mut rest, mut start) = (first, 0);
            for (size, stride) in &self.axes {
                (rest, start) = (rest / size, start + rest % size * stride);
            }
            let distinct = if stride == 0 { 1 } else { run.len() };
            let (read, repeated) = run.split_at_mut(distinct);
            N::load(self.data_type, &bytes[start * self.data_type.alignment()..], read);
            repeated.fill(read[0]);
            first += run.len();
        }
    }
}

struct Generic<N> {
    operands: Vec<Operand>,
    function: Function<N>,
    output: DataType,
    /// The elements that one task takes.
    chunk: usize,
    workers: Workers,
}

/// A step that applies `function` to up to three inputs.
fn step<N: ComputeType>(
    machine: &Machine,
    inputs: &[&TensorInfo],
    output: &TensorInfo,
    function: Function<N>,
) -> Box<dyn Step> {
    let count = output.element_count();
    let threads = machine.threads_for(count * inputs.len() / 2);
    Box::new(Generic {
        operands: inputs.iter().map(|info| Operand::new(info, output)).collect(),
        function,
        output: output.data_type(),
        chunk: count.div_ceil(threads).next_multiple_of(PIECE),
        workers: machine.workers(threads, 0),
    })
}

impl<N: ComputeType> Step for Generic<N> {
    fn scratch_size(&self) -> usize {
        0
    }

    fn run(&self, machine: &Machine, Buffers { inputs, output, .. }: Buffers) -> Result<()> {
        let (size, is_undefined) = (self.output.alignment(), AtomicBool::new(false));
        self.workers.run_chunks(
            machine,
            (output, self.chunk * size),
            &mut [],
            |index, output, _| {
                let mut pieces = [[N::zeroed(); PIECE]; 3];
                let firsts = (index * self.chunk..).step_by(PIECE);
                for (first, output) in firsts.zip(output.chunks_mut(PIECE * size)) {
                    let mut values =
                        pieces.each_mut().map(|piece| &mut piece[..output.len() / size]);
                    for (place, operand) in self.operands.iter().enumerate() {
                        operand.load(inputs(place), first, values[place]);
                    }
                    let [results, second, third] = &mut values;
                    if !(self.function)(results, [second, third]) {
                        is_undefined.store(true, Ordering::Relaxed);
                    }
                    N::store(self.output, results, output);
                }
            },
        );
        match is_undefined.into_inner() {
            true => Err(Error::failed("an integer is divided by zero")),
            false => Ok(()),
        }
    }
}
