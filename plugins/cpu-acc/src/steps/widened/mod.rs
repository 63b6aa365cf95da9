//! The float32 fallback: a float32 step between conversions, for types that a layer has no kernel
//! for.

mod storage;
mod weights;

use tenon_plugin::graph::layers::{BinaryFunction, Clamp, Rounding};
use tenon_plugin::graph::{DataType, Graph, GraphBuilder, Layer, Op, TensorInfo};
use tenon_plugin::{Error, Result};

pub use self::storage::Storage;
use self::weights::float_parameters;
pub use self::weights::floats;
use super::{Buffers, Step};
use crate::machine::{Machine, Workers};
use crate::memory::{CACHE_LINE, elements, elements_mut};

/// A layer in float32, as a graph of that one layer, which is planned like any other graph.
pub struct Float32Fallback {
    pub graph: Graph,
    /// The type of each input that a run reads. The weights come after those, and are converted
    /// once.
    inputs: Vec<Option<Storage>>,
    output: Option<Storage>,
    to_even: bool,
}

/// Whether a layer's result is a continuous function of the real values of its inputs.
pub fn computes_on_reals(op: &Op) -> bool {
    use BinaryFunction::{FloorDiv, FloorMod, Rem};
    match op {
        Op::Binary(op) => !matches!(op.function, FloorDiv | FloorMod | Rem),
        Op::Unary(_) | Op::Clamp(_) | Op::Quantize(_) | Op::Dequantize(_) => true,
        Op::Pool2d(_) | Op::Resize(_) | Op::Reduce(_) | Op::ArgReduce(_) | Op::Softmax(_) => true,
        Op::MatMul(_) | Op::Attention(_) | Op::LayerNorm(_) | Op::LocalResponseNorm(_) => true,
        Op::Fft(_) | Op::RoiAlign(_) | Op::Pool3d(_) | Op::CumSum(_) | Op::Rotary(_) => true,
        _ => op.has_weights(),
    }
}

impl Float32Fallback {
    /// `None` if the layer is of another kind, or has nothing to widen.
    pub fn of(graph: &Graph, layer: &Layer) -> Result<Option<Self>> {
        let is_narrow = |&id| {
            let (info, kind) = (graph.info(id), graph.info(id).data_type());
            info.quantization().is_some() || (kind.is_float() && kind.bits() == 16)
        };
        if !computes_on_reals(&layer.op)
            || !layer.inputs.iter().chain(&layer.outputs).any(is_narrow)
        {
            return Ok(None);
        }
        let widen = |info: &TensorInfo| {
            let storage = Storage::of(info)?;
            let wide = storage.map(|_| TensorInfo::new(DataType::Float32, info.shape()));
            Ok::<_, Error>((storage, wide.unwrap_or_else(|| info.clone())))
        };
        let (mut builder, mut ids, mut inputs) = (GraphBuilder::new(), Vec::new(), Vec::new());
        // Weights of 16-bit floats that are not constant are converted as any other input is.
        let is_variable =
            |&id: &_| graph.operand(id).constant.is_none() && graph.info(id).data_type().is_float();
        let weighted = layer.op.has_weights() && !layer.inputs[1..].iter().any(is_variable);
        for &id in &layer.inputs[..if weighted { 1 } else { layer.inputs.len() }] {
            let (storage, info) = widen(graph.info(id))?;
            ids.push(builder.input("input", info)?);
            inputs.push(storage);
        }
        if weighted {
            for (info, data) in float_parameters(graph, layer)? {
                ids.push(builder.shared_constant("weights", info, data)?);
            }
        }
        let (op, to_even) = match &layer.op {
            Op::Quantize(op) => (Clamp::new().into(), op.rounding == Rounding::ToEven),
            Op::Dequantize(_) => (Clamp::new().into(), false),
            op => (op.clone(), false),
        };
        let (output, info) = widen(graph.info(layer.outputs[0]))?;
        let results = builder.add_declared(op, &ids, vec![info]).map_err(|_| {
            Error::unsupported("its types have no kernel, and do not fit in float32")
        })?;
        Ok(Some(Self { graph: builder.finish(&results)?, inputs, output, to_even }))
    }

    /// How many of the layer's inputs are read during a run.
    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// Whether the results are rounded to integers.
    pub fn is_quantized(&self) -> bool {
        matches!(self.output, Some(Storage::Bytes(_) | Storage::Int16(_)))
    }

    /// Wraps the float32 `step` in conversions from and to the layer's own types.
    pub fn wrap(&self, machine: &Machine, step: Box<dyn Step>) -> Box<dyn Step> {
        let mut used = 0;
        let convert = |storage: &Option<Storage>, id, used: &mut usize| {
            let count = self.graph.info(id).element_count();
            storage.map(|storage| Converted::new(machine, storage, count, used))
        };
        let inputs = self.inputs.iter().zip(self.graph.inputs());
        let inputs = inputs.map(|(storage, &id)| convert(storage, id, &mut used)).collect();
        let inputs_end = used;
        let output = convert(&self.output, self.graph.outputs()[0], &mut used);
        Box::new(Converting {
            step,
            inputs,
            output,
            to_even: self.to_even,
            ends: [inputs_end, used],
        })
    }
}

/// A tensor, and where its floats lie in the scratch memory.
struct Converted {
    storage: Storage,
    floats: std::ops::Range<usize>,
    /// The elements that one task converts.
    chunk: usize,
    workers: Workers,
}

impl Converted {
    fn new(machine: &Machine, storage: Storage, count: usize, used: &mut usize) -> Self {
        let (threads, floats) = (machine.threads_for(count / 2), *used..*used + 4 * count);
        *used = floats.end.next_multiple_of(CACHE_LINE);
        let chunk = count.div_ceil(threads).next_multiple_of(CACHE_LINE);
        Self { storage, floats, chunk, workers: machine.workers(threads, 0) }
    }

    fn decode(&self, machine: &Machine, stored: &[u8], floats: &mut [u8]) {
        self.workers.run_chunks(machine, (floats, 4 * self.chunk), &mut [], |index, floats, _| {
            let (floats, size) = (elements_mut(floats), self.storage.size());
            let stored = &stored[index * self.chunk * size..][..floats.len() * size];
            self.storage.decode(&*machine.kernels, stored, floats);
        });
    }

    fn encode(&self, machine: &Machine, to_even: bool, floats: &[u8], stored: &mut [u8]) {
        let size = self.storage.size();
        self.workers.run_chunks(
            machine,
            (stored, self.chunk * size),
            &mut [],
            |index, stored, _| {
                let floats = &elements(floats)[index * self.chunk..][..stored.len() / size];
                self.storage.encode(&*machine.kernels, to_even, floats, stored);
            },
        );
    }
}

/// A `Cast` between `Float32` and a 16-bit float.
pub struct FloatCast {
    converted: Converted,
    widens: bool,
}

impl FloatCast {
    /// `None` for other types.
    pub fn new(machine: &Machine, input: &TensorInfo, output: &TensorInfo) -> Option<Self> {
        let widens = output.data_type() == DataType::Float32;
        let [short, wide] = if widens { [input, output] } else { [output, input] };
        let storage = match (short.data_type(), wide.data_type()) {
            (DataType::Float16, DataType::Float32) => Storage::Float16,
            (DataType::BFloat16, DataType::Float32) => Storage::BFloat16,
            _ => return None,
        };
        Some(Self {
            converted: Converted::new(machine, storage, input.element_count(), &mut 0),
            widens,
        })
    }
}

impl Step for FloatCast {
    fn run(&self, machine: &Machine, Buffers { inputs, output, .. }: Buffers) -> Result<()> {
        match self.widens {
            true => self.converted.decode(machine, inputs(0), output),
            false => self.converted.encode(machine, false, inputs(0), output),
        }
        Ok(())
    }
}

/// A float32 step between its conversions.
struct Converting {
    step: Box<dyn Step>,
    /// By index. An input with `None` needs no conversion.
    inputs: Vec<Option<Converted>>,
    output: Option<Converted>,
    to_even: bool,
    /// Where the inputs' floats end in the scratch memory, and where the output's end.
    ends: [usize; 2],
}

impl Step for Converting {
    fn scratch_size(&self) -> usize {
        self.ends[1] + self.step.scratch_size()
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, scratch, .. } = buffers;
        let (floats, scratch) = scratch.split_at_mut(self.ends[1]);
        let (decoded, results) = floats.split_at_mut(self.ends[0]);
        for (place, input) in self.inputs.iter().enumerate() {
            if let Some(input) = input {
                input.decode(machine, inputs(place), &mut decoded[input.floats.clone()]);
            }
        }
        let inputs = &|place: usize| match &self.inputs[place] {
            Some(input) => &decoded[input.floats.clone()],
            None => inputs(place),
        };
        let more_outputs = Default::default();
        let Some(converted) = &self.output else {
            return self.step.run(machine, Buffers { inputs, output, more_outputs, scratch });
        };
        let results = &mut results[..converted.floats.len()];
        self.step.run(machine, Buffers { inputs, output: results, more_outputs, scratch })?;
        converted.encode(machine, self.to_even, results, output);
        Ok(())
    }
}
