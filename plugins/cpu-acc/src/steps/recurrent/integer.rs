//! The gates of an integer LSTM. A recurrence amplifies errors, so every rounding matches CpuRef's.

use tenon_plugin::graph::layers::{CellActivation, Lstm, LstmInputs};
use tenon_plugin::graph::{DataType, Operand, Quantization};
use tenon_plugin::{Error, Result};

use super::{Gates, State, constant};
use crate::codec::Codec;
use crate::kernels::{CellUpdate, GateSums, HiddenState, Kernels, Quant8, Rescale};
use crate::memory::{CACHE_LINE, elements, elements_mut, split_scratch, total_scratch};

/// The fixed-point format of a gate's activation input: the bits before the point, and the scale.
const SUM_BITS: u32 = 3;
const SUM_SCALE: f32 = 1.0 / 4096.0;
/// 1.0, for a gate that is fully open.
const ONE: i32 = 1 << 15;

pub struct IntegerGates {
    cells: usize,
    /// The gates that have weights, in order.
    gates: Vec<Gate>,
    cell_bits: u32,
    cell_range: [i32; 2],
    /// How the gated cell is stored.
    pub gated: Quant8,
    gated_factor: Rescale,
    projection: Option<Projection>,
}

/// Each vector has a value for each cell.
struct Gate {
    factors: [Vec<Rescale>; 2],
    bias: Vec<i32>,
    /// The scale of the gate's sums.
    scale: f64,
    /// The peephole weights, times the cell's scale.
    peephole: Option<Vec<f64>>,
    norm: Option<Vec<Norm>>,
}

/// What follows the normalisation of one cell's sum.
#[derive(Clone)]
struct Norm {
    /// As they are stored.
    scale: f64,
    bias: f64,
    /// From the steps of `scale` to those that activations read.
    factor: Rescale,
}

struct Projection {
    /// For each row, the scale of its sum, and its real bias.
    rows: Vec<[f64; 2]>,
    clip: f64,
    hidden: Quant8,
}

/// The scale of each row.
fn scales(operand: &Operand) -> impl Iterator<Item = f32> {
    let scales = operand.info.quantization().map_or(&[1.0][..], Quantization::scales);
    scales.iter().copied().cycle().take(operand.info.shape()[0])
}

/// The real values of a vector of `int16`.
fn reals(operand: &Operand) -> Result<Vec<f64>> {
    if operand.info.data_type() != DataType::Int16 {
        return Err(Error::unsupported("its 16-bit weights must be signed"));
    }
    let zeros = operand.info.quantization().map_or(&[0][..], Quantization::zero_points);
    let stored = elements::<i16>(constant(operand)?.bytes()?).iter().zip(zeros.iter().cycle());
    let steps = stored.map(|(&value, zero)| f64::from(i32::from(value) - zero));
    Ok(steps.zip(scales(operand)).map(|(steps, scale)| steps * f64::from(scale)).collect())
}

fn bytes_of(operand: &Operand) -> Result<Quant8> {
    Codec::of(&operand.info)?.bytes().ok_or_else(|| Error::unsupported("it mixes in floats"))
}

impl IntegerGates {
    pub fn new(op: &Lstm, roles: &LstmInputs<&Operand>) -> Result<Self> {
        let info = &roles.cell.info;
        let cell_scale = |bits: u32| (1 << bits) as f32 / ONE as f32;
        let cell_bits = (0..=6)
            .find(|&bits| info.uniform_quantization() == Some((cell_scale(bits), 0)))
            .filter(|_| {
                info.data_type() == DataType::Int16 && op.activation == CellActivation::Tanh
            })
            .ok_or_else(|| {
                Error::unsupported("in integers it needs tanh, and a cell scale of 2^-15 to 2^-9")
            })?;
        let rescaled = [roles.input_weights, roles.recurrent_weights].into_iter();
        if rescaled.chain(roles.norm_scales).flat_map(scales).any(|scale| scale < 0.0) {
            return Err(Error::unsupported("the scales of its weights must not be negative"));
        }
        let clip = (f64::from(op.cell_clip) / f64::from(cell_scale(cell_bits))).round() as i32;
        let hidden = bytes_of(roles.hidden)?;
        let inner =
            Quant8 { signed: true, scale: op.hidden_scale, zero_point: op.hidden_zero_point };
        let gated = if op.projection { inner } else { hidden };
        let projection = roles.projection.map(|tensors| Projection::new(op, tensors, hidden));
        Ok(Self {
            cells: info.shape()[1],
            gates: Gate::all(op, roles, cell_scale(cell_bits).into())?,
            cell_bits,
            cell_range: [(-clip).max(-ONE), clip.min(ONE - 1)],
            gated,
            gated_factor: Rescale::new(1.0 / (ONE * ONE) as f32 / gated.scale),
            projection: projection.transpose()?,
        })
    }

    /// The scratch for four gates and the activated cell, each padded to whole vectors.
    fn parts(&self) -> [usize; 5] {
        [(4 * self.cells).next_multiple_of(CACHE_LINE); 5]
    }

    fn compute_gate(
        &self,
        kernels: &dyn Kernels,
        (index, products): (usize, [&[u8]; 2]),
        cell: &[i16],
        values: &mut [i32],
    ) {
        let (gate, sums) = (&self.gates[index], &mut values[..self.cells]);
        let job = GateSums {
            products: products.map(|products| &elements(products)[index * self.cells..]),
            factors: [&gate.factors[0], &gate.factors[1]],
            bias: &gate.bias,
        };
        kernels.gate_sums(&job, sums);
        gate.refine(sums, cell);
        if index + 2 == self.gates.len() {
            kernels.tanh16(SUM_BITS, values);
        } else {
            kernels.sigmoid16(SUM_BITS, values);
        }
    }
}

impl Gate {
    fn all(op: &Lstm, roles: &LstmInputs<&Operand>, cell_scale: f64) -> Result<Vec<Self>> {
        let (count, cells) = (op.gate_count(), roles.cell.info.shape()[1]);
        let operands = [
            (roles.input_weights, bytes_of(roles.sequence)?.scale),
            (roles.recurrent_weights, bytes_of(roles.hidden)?.scale),
        ];
        let steps =
            operands.map(|(weights, step)| Vec::from_iter(scales(weights).map(|s| s * step)));
        let bias: &[i32] = elements(constant(roles.bias)?.bytes()?);
        let peephole = roles.peephole.map(reals).transpose()?;
        let norm = roles.norm_scales.map(|operand| {
            let of_cell = |((real, step), &bias): ((f64, f32), &i32)| Norm {
                scale: (real / f64::from(step)).round(),
                bias: bias.into(),
                factor: Rescale::new(step / SUM_SCALE),
            };
            let cells = reals(operand)?.into_iter().zip(scales(operand)).zip(bias);
            Ok::<Vec<_>, Error>(cells.map(of_cell).collect())
        });
        let norm = norm.transpose()?;
        let gate = |index: usize| {
            let (own, scale) =
                (index * cells..(index + 1) * cells, op.gate_scales[4 - count + index]);
            let factor = |step: &f32| Rescale::new(step / scale);
            let peephole = peephole.as_ref().filter(|_| index + 2 != count).map(|weights| {
                let own = &weights[index.min(count - 2) * cells..][..cells];
                own.iter().map(|weight| weight * cell_scale).collect()
            });
            Self {
                factors: steps
                    .each_ref()
                    .map(|steps| steps[own.clone()].iter().map(factor).collect()),
                bias: if op.layer_norm { vec![0; cells] } else { bias[own.clone()].to_vec() },
                scale: scale.into(),
                peephole,
                norm: norm.as_ref().map(|all| all[own.clone()].to_vec()),
            }
        };
        Ok((0..count).map(gate).collect())
    }

    /// Adds the peephole, normalises, and brings the sums to the scale that activations read.
    fn refine(&self, sums: &mut [i32], cell: &[i16]) {
        let stored = |real: f64, scale: f64| i32::from((real / scale).round() as i16);
        if let Some(weights) = &self.peephole {
            for ((sum, weight), &cell) in sums.iter_mut().zip(weights).zip(cell) {
                *sum = stored(f64::from(*sum) * self.scale + weight * f64::from(cell), self.scale);
            }
        }
        if let Some(norm) = &self.norm {
            normalize(sums, norm);
        } else if self.scale != f64::from(SUM_SCALE) {
            sums.iter_mut()
                .for_each(|sum| *sum = stored(f64::from(*sum) * self.scale, SUM_SCALE.into()));
        }
    }
}

/// TFLite keeps whole steps of the variance, and 1024ths of a normalised value.
fn normalize(sums: &mut [i32], cells: &[Norm]) {
    let (count, reals) = (sums.len() as f64, || sums.iter().map(|&sum| f64::from(sum)));
    let mean = reals().sum::<f64>() / count;
    let variance = (reals().map(|x| x * x).sum::<f64>() / count - mean * mean).floor().max(1.0);
    let (inverse, centre) = (Rescale::inverse_root(variance as u32), (1024.0 * mean) as i32);
    for (sum, Norm { scale, bias, factor }) in sums.iter_mut().zip(cells) {
        let normalized = f64::from(inverse.apply(1024 * *sum - centre));
        let steps = ((normalized * scale + bias) / 1024.0).round() as i32;
        *sum = factor.apply(steps).clamp(i16::MIN.into(), i16::MAX.into());
    }
}

impl Projection {
    fn new(op: &Lstm, [weights, bias]: [&Operand; 2], hidden: Quant8) -> Result<Self> {
        let row = |(scale, &bias): (f32, &i32)| {
            let step = f64::from(scale) * f64::from(op.hidden_scale);
            [step, f64::from(bias) * f64::from(step as f32)]
        };
        let rows = scales(weights).zip(elements(constant(bias)?.bytes()?)).map(row).collect();
        Ok(Self { rows, clip: op.projection_clip.into(), hidden })
    }
}

impl Gates for IntegerGates {
    fn scratch_size(&self) -> usize {
        total_scratch(self.parts())
    }

    fn advance(
        &self,
        kernels: &dyn Kernels,
        products: [&[u8]; 2],
        state: State,
        buffer: &mut [u8],
    ) {
        let gates = split_scratch(buffer, self.parts());
        let [input_gate, forget, candidate, output, activated] = gates.map(elements_mut::<i32>);
        let cell = elements_mut::<i16>(state.cell);
        let last = self.gates.len() - 1;
        self.compute_gate(kernels, (last - 2, products), cell, forget);
        self.compute_gate(kernels, (last - 1, products), cell, candidate);
        if last == 3 {
            self.compute_gate(kernels, (0, products), cell, input_gate);
        } else {
            let pairs = input_gate.iter_mut().zip(&forget[..self.cells]);
            // 16 bits cannot hold 1.
            pairs.for_each(|(input_gate, forget)| *input_gate = ONE - 1 - forget);
        }
        let (whole_bits, range) = (self.cell_bits, self.cell_range);
        kernels.update_cell(&CellUpdate { input_gate, forget, candidate, whole_bits, range }, cell);
        self.compute_gate(kernels, (last, products), cell, output);
        activated.iter_mut().zip(&*cell).for_each(|(wide, &cell)| *wide = cell.into());
        kernels.tanh16(whole_bits, activated);
        let job = HiddenState {
            factors: [output, activated],
            rescale: self.gated_factor,
            zero_point: self.gated.zero_point,
            range: self.gated.range(),
        };
        kernels.hidden_state(&job, state.gated);
    }

    fn project(&self, sums: &[u8], hidden: &mut [u8]) {
        let Some(Projection { rows, clip, hidden: format }) = &self.projection else { return };
        let [min, max] = format.range();
        for ((hidden, &sum), [step, bias]) in hidden.iter_mut().zip(elements::<i32>(sums)).zip(rows)
        {
            let real = (f64::from(sum) * step + bias).clamp(-clip, *clip);
            let steps = (real / f64::from(format.scale)).round() as i32;
            *hidden = steps.saturating_add(format.zero_point).clamp(min, max) as u8;
        }
    }
}
