//! Recurrent networks. Each direction is one layer, or is unrolled if no layer has its form.

use tenon_graph::layers::{CellActivation, Comparison, FullyConnected, Gru, Lstm, UnaryFunction};
use tenon_graph::{DataType, TensorId};

use super::activation::Activation;
use super::quantize::Scaling;
use super::{Operator, op};
use crate::Result;
use crate::error::{bail, ensure};
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[
    op("GRU", 7, 3..=6, gru).outputs(2),
    op("LSTM", 7, 3..=8, |node| lstm(node)?.with_stored_weights()).outputs(3),
    op("RNN", 7, 3..=6, |node| Network::read(node, Cell::Plain)?.with_stored_weights()).outputs(2),
];

pub(super) const MICROSOFT: &[Operator] = &[op("DynamicQuantizeLSTM", 1, 3..=12, quantized_lstm)
    .outputs(3)
    .note("the weights are dequantized, and the activations stay floats")];

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Plain,
    Gru { resets_after: bool },
    Lstm { is_coupled: bool },
}

struct Network {
    cell: Cell,
    /// Whether each direction runs backwards.
    directions: &'static [bool],
    /// Those of the first direction, then those of the second.
    activations: Vec<Activation>,
    /// For each direction whose gates use the sigmoid, the layers' name for its other activations.
    cell_activations: Vec<Option<CellActivation>>,
    clip: Option<f32>,
    is_batch_major: bool,
}

/// One direction's weights, with the gates in the file's order.
struct Weights {
    input: TensorId,
    recurrent: TensorId,
    biases: [TensorId; 2],
    peepholes: Option<TensorId>,
}

fn gru(node: &mut Node) -> Result<Lowering> {
    let resets_after = node.flag("linear_before_reset", false)?;
    Network::read(node, Cell::Gru { resets_after })?.with_stored_weights()
}

fn lstm(node: &mut Node) -> Result<Network> {
    let is_coupled = node.flag("input_forget", false)?;
    Network::read(node, Cell::Lstm { is_coupled })
}

fn quantized_lstm(node: &mut Node) -> Result<Lowering> {
    let network = lstm(node)?;
    layers(move |c| {
        let mut real = |index: usize, scale: usize| {
            let (stored, scaling) = (c.input(index)?, Scaling::at(c, scale, 0)?.shared_by_rows(c)?);
            let real = scaling.dequantize(c, stored, DataType::Float32)?;
            c.permute(real, [0, 2, 1])
        };
        let matrices = [real(1, 8)?, real(2, 10)?];
        network.lower(c, matrices)
    })
}

/// `names` are those of one direction. If there are several, the first is that of the gates.
fn cell_activation(names: &[&str]) -> Option<CellActivation> {
    let known = [
        ("Tanh", CellActivation::Tanh),
        ("Sigmoid", CellActivation::Sigmoid),
        ("Relu", CellActivation::Relu),
    ];
    let (gates, rest) = names.split_at(usize::from(names.len() > 1));
    let are_all = |names: &[&str], name| names.iter().all(|it| it.eq_ignore_ascii_case(name));
    let (_, activation) = known.into_iter().find(|&(name, _)| are_all(rest, name))?;
    are_all(gates, "Sigmoid").then_some(activation)
}

impl Network {
    fn read(node: &mut Node, cell: Cell) -> Result<Self> {
        // The weights' shape gives the hidden size.
        node.ignore(&["hidden_size"]);
        let choices: [(_, &[_]); 3] =
            [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
        let directions = node.choice("direction", &choices)?;
        let usual = match cell {
            Cell::Plain => &["Tanh"][..],
            Cell::Gru { .. } => &["Sigmoid", "Tanh"],
            Cell::Lstm { .. } => &["Sigmoid", "Tanh", "Tanh"],
        };
        let (usual, named) = (usual.repeat(directions.len()), node.texts("activations")?);
        let names = if named.is_empty() {
            usual.clone()
        } else {
            named.iter().map(String::as_str).collect()
        };
        let Some(names) = names.get(..usual.len()) else {
            bail!("it needs {} activations", usual.len())
        };
        let mut alphas = node.floats("activation_alpha")?.into_iter().flatten();
        let mut betas = node.floats("activation_beta")?.into_iter().flatten();
        let mut parameter = |name: &str, default| {
            Ok(if name == "alpha" { alphas.next() } else { betas.next() }.unwrap_or(default))
        };
        Ok(Self {
            cell,
            directions,
            activations: names
                .iter()
                .map(|name| Activation::named(name, &mut parameter))
                .collect::<Result<_>>()?,
            cell_activations: names
                .chunks(names.len() / directions.len())
                .map(cell_activation)
                .collect(),
            clip: node.optional_float("clip")?,
            is_batch_major: node.flag("layout", false)?,
        })
    }

    fn with_stored_weights(self) -> Result<Lowering> {
        layers(move |c| {
            c.compute_in_float32()?;
            let [_, input, recurrent] = c.inputs()?;
            self.lower(c, [input, recurrent])
        })
    }

    fn lower(&self, c: &mut Call, matrices: [TensorId; 2]) -> Result<Vec<TensorId>> {
        // In the batch-major layout, the batch is first in every input and output.
        let batch_axis = usize::from(!self.is_batch_major);
        let x = c.input(0)?;
        let x = c.move_axis(x, batch_axis, 1)?;
        let ([steps, batch, _], [count, _, width]) = (c.dimensions(x)?, c.dimensions(matrices[1])?);
        ensure!(count == self.directions.len(), "it has weights for {count} directions");
        let lengths = lengths(c, steps, self.cell)?;
        let state_inputs = if matches!(self.cell, Cell::Lstm { .. }) { 5..7 } else { 5..6 };
        let mut outputs = vec![Vec::new(); 1 + state_inputs.len()];
        for (direction, &is_reversed) in self.directions.iter().enumerate() {
            let weights = Weights::of(c, matrices, direction)?;
            let state = state_inputs.clone().map(|index| match c.optional(index)? {
                Some(given) => c.at(given, 1 - batch_axis, direction),
                None => c.full_like(x, &[batch, width], 0.0),
            });
            let state = state.collect::<Result<Vec<_>>>()?;
            let given = [x].into_iter().chain(state.iter().copied()).chain(lengths);
            let mut results = match (self.cell, self.cell_activations[direction]) {
                (Cell::Lstm { is_coupled }, Some(activation)) => {
                    let layer = Lstm::new()
                        .coupled_gates(is_coupled)
                        .gate_clip(self.clip.unwrap_or(f32::INFINITY))
                        .activation(activation)
                        .reverse(is_reversed)
                        .lengths(lengths.is_some());
                    weights.lstm_layer(c, layer, given.collect())?
                }
                (Cell::Plain | Cell::Gru { .. }, Some(activation)) => {
                    let layer = Gru::new()
                        .ungated(self.cell == Cell::Plain)
                        .reset_after(self.cell == Cell::Gru { resets_after: true })
                        .clip(self.clip.unwrap_or(f32::INFINITY))
                        .activation(activation)
                        .reverse(is_reversed)
                        .lengths(lengths.is_some());
                    let inputs =
                        given.chain([weights.input, weights.recurrent]).chain(weights.biases);
                    c.add_many(layer, &Vec::from_iter(inputs))?
                }
                _ => self.unroll(c, x, state, lengths, &weights, direction)?,
            };
            // As in ONNX Runtime, a sequence without steps ends in zeros.
            if let Some(lengths) = lengths {
                let lengths = c.along(lengths, 0, 2)?;
                let has_steps = c.test(lengths, Comparison::Greater, 0.0)?;
                for state in &mut results[1..] {
                    *state = c.keep(has_steps, *state, 0.0)?;
                }
            }
            outputs.iter_mut().zip(results).for_each(|(parts, result)| parts.push(result));
        }
        let y = c.stack(&outputs[0], 1)?;
        let y = c.move_axis(y, 2, 2 * batch_axis)?;
        let states = outputs[1..].iter().map(|parts| c.stack(parts, 1 - batch_axis));
        [Ok(y)].into_iter().chain(states).collect()
    }

    /// Every step's hidden state, then the last state.
    fn unroll(
        &self,
        c: &mut Call,
        x: TensorId,
        mut state: Vec<TensorId>,
        lengths: Option<TensorId>,
        weights: &Weights,
        direction: usize,
    ) -> Result<Vec<TensorId>> {
        let driven = c.add(FullyConnected::new(), &[x, weights.input, weights.biases[0]])?;
        let lengths = lengths.map(|lengths| c.along(lengths, 0, 2)).transpose()?;
        let steps = c.unroll(c.size(x, 0)?)?;
        let mut results = vec![x; steps.len()];
        for index in steps {
            let step = if self.directions[direction] { results.len() - 1 - index } else { index };
            let input = c.at(driven, 0, step)?;
            let mut next = self.step(c, input, &state, weights, direction)?;
            results[step] = next[0];
            if let Some(lengths) = lengths {
                let is_live = c.test(lengths, Comparison::Greater, step as f64)?;
                results[step] = c.keep(is_live, next[0], 0.0)?;
                for (new, &old) in next.iter_mut().zip(&state) {
                    *new = c.keep(is_live, *new, old)?;
                }
            }
            state = next;
        }
        Ok([vec![c.stack(&results, 0)?], state].concat())
    }

    /// The next state, given what the step's input adds to each gate.
    fn step(
        &self,
        c: &mut Call,
        input: TensorId,
        state: &[TensorId],
        weights: &Weights,
        direction: usize,
    ) -> Result<Vec<TensorId>> {
        let activations =
            &self.activations[direction * self.activations.len() / self.directions.len()..];
        let gate = |c: &mut Call, which: usize, a: TensorId, b: Option<TensorId>| {
            let sum = c.offset(a, b)?;
            let sum = self.clip.map_or(Ok(sum), |clip| c.clamp(sum, -clip, clip))?;
            activations[which].apply(c, sum)
        };
        let recall = |c: &mut Call, hidden| -> Result<_> {
            Ok(c.add(FullyConnected::new(), &[hidden, weights.recurrent, weights.biases[1]])?)
        };
        let (hidden, recalled) = (state[0], recall(c, state[0])?);
        match self.cell {
            Cell::Plain => Ok(vec![gate(c, 0, input, Some(recalled))?]),
            Cell::Gru { resets_after } => {
                let (own, old) = (c.equal_parts::<3>(input, 1)?, c.equal_parts::<3>(recalled, 1)?);
                let (update, reset) =
                    (gate(c, 0, own[0], Some(old[0]))?, gate(c, 0, own[1], Some(old[1]))?);
                let mut memory = c.times(reset, if resets_after { old[2] } else { hidden })?;
                if !resets_after {
                    let recalled = recall(c, memory)?;
                    memory = c.equal_parts::<3>(recalled, 1)?[2];
                }
                let candidate = gate(c, 1, own[2], Some(memory))?;
                let difference = c.minus(hidden, candidate)?;
                let kept = c.times(update, difference)?;
                Ok(vec![c.plus(candidate, kept)?])
            }
            Cell::Lstm { is_coupled } => {
                let sums = c.plus(input, recalled)?;
                let sums: [_; 4] = c.equal_parts(sums, 1)?;
                let peepholes =
                    weights.peepholes.map(|all| c.equal_parts::<3>(all, 0)).transpose()?;
                let peeping = |c: &mut Call, index: usize, cell| {
                    let seen =
                        peepholes.map(|peepholes| c.times(cell, peepholes[index])).transpose()?;
                    gate(c, 0, sums[index], seen)
                };
                let admit = peeping(c, 0, state[1])?;
                let retain =
                    if is_coupled { c.take_from(1.0, admit)? } else { peeping(c, 2, state[1])? };
                let candidate = gate(c, 1, sums[3], None)?;
                let (old, new) = (c.times(retain, state[1])?, c.times(admit, candidate)?);
                let cell = c.plus(old, new)?;
                let (emit, shown) = (peeping(c, 1, cell)?, activations[2].apply(c, cell)?);
                Ok(vec![c.times(emit, shown)?, cell])
            }
        }
    }
}

/// The sequences' lengths, unless they are absent or known to cover every step.
fn lengths(c: &mut Call, steps: usize, cell: Cell) -> Result<Option<TensorId>> {
    let Some(lengths) = c.optional(4)? else { return Ok(None) };
    let is_worth_a_stage = matches!(cell, Cell::Lstm { .. }) && c.reads_for_level_1();
    if (c.is_constant(lengths) || is_worth_a_stage)
        && c.read_i64s(lengths)?.iter().all(|&it| it == steps as i64)
    {
        return Ok(None);
    }
    let lengths = c.along(lengths, 0, 1)?;
    c.cast(lengths, DataType::Int32).map(Some)
}

impl Weights {
    fn of(c: &mut Call, [input, recurrent]: [TensorId; 2], direction: usize) -> Result<Self> {
        let biases = match c.optional(3)? {
            Some(all) => c.at(all, 0, direction).and_then(|both| c.equal_parts(both, 0))?,
            None => [c.full_like(input, &[c.size(input, 1)?], 0.0)?; 2],
        };
        Ok(Self {
            input: c.at(input, 0, direction)?,
            recurrent: c.at(recurrent, 0, direction)?,
            biases,
            peepholes: c.optional(7)?.map(|all| c.at(all, 0, direction)).transpose()?,
        })
    }

    /// The file orders the gates input, output, forget, cell. The layer has the output gate last.
    fn lstm_layer(
        &self,
        c: &mut Call,
        layer: Lstm,
        mut inputs: Vec<TensorId>,
    ) -> Result<Vec<TensorId>> {
        let width = c.last_size(inputs[2])?;
        let bias = c.plus(self.biases[0], self.biases[1])?;
        for gates in [self.input, self.recurrent, bias].into_iter().chain(self.peepholes) {
            let rest = c.size(gates, 0)?.saturating_sub(3 * width);
            let [input, output, forget, cell] = c.parts(gates, 0, [width, width, width, rest])?;
            // ONNX derives the forget gate from the input gate, and the layer does the reverse.
            // One minus the sigmoid of a sum is the sigmoid of its negative.
            let first = match layer.coupled_gates {
                true => vec![c.add(UnaryFunction::Neg, &[input])?],
                false => vec![input, forget],
            };
            inputs.push(c.concat(&[&first[..], &[cell, output]].concat(), 0)?);
        }
        Ok(c.add_many(layer.peephole(self.peepholes.is_some()), &inputs)?)
    }
}
