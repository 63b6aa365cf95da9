//! What each kind of layer must say about itself, and the checks that many shape rules share.

use crate::declare::Declared;
use crate::schema::Level;
use crate::{DataType, Granularity, GraphBuilder, Result, Shape, TensorId, TensorInfo};

/// The error is a reason, which the builder prefixes with the layer's name.
pub(crate) type Checked<T> = std::result::Result<T, String>;
pub(crate) type Inferred = Checked<Vec<TensorInfo>>;

pub(crate) trait Rule: Declared {
    /// How the layer's work grows with its tensors. The limits on a model's work rest on this.
    const WORK: Work<Self>;

    /// See [`Op::has_weights`](super::Op::has_weights).
    const HAS_WEIGHTS: bool;

    /// Validates the inputs and attributes, and describes the outputs.
    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred;

    /// Whether an output of the inferred shape may have the declared elements.
    fn allows(&self, inferred: &TensorInfo, declared: &TensorInfo) -> bool {
        declared.has_elements_of(inferred)
    }

    /// The lowest ABI level whose shape rule accepts these tensors, which have passed today's rule.
    ///
    /// Override it when `infer` or `allows` begins to accept more: a new combination of types, a
    /// new shape or another input. The levels of the kind, of its attributes and of each tensor
    /// are counted elsewhere. `tests/tests/levels.rs` fails if a relaxed rule keeps its old level.
    fn level(&self, _inputs: &[&TensorInfo], _outputs: &[&TensorInfo]) -> Level {
        1
    }

    /// Clamps attributes that give the same result however large they are, such as a slice's
    /// step, to the inputs' sizes. No backend then overflows on them. The inputs have passed `infer`.
    fn resolve(&mut self, _inputs: &[&TensorInfo]) {}

    /// See [`Op::decompose`](super::Op::decompose). The inputs have passed [`Rule::infer`].
    fn decompose(&self, _: &mut GraphBuilder, _: &[TensorId]) -> Result<Option<Vec<TensorId>>> {
        Ok(None)
    }
}

/// How the work of a layer of the kind `L` follows from its tensors.
pub(crate) enum Work<L> {
    /// One operation for each element that the layer reads or writes.
    Linear,
    /// As `Linear`, except that the first input is not counted: the layer reads only the elements
    /// that it copies to its output.
    Gathers,
    /// As `Linear`, and the layer also computes `[results, terms]`: that many results from that
    /// many multiplications or comparisons each. The function gets the layer, its inputs and the
    /// number of elements in its first output.
    Combines(fn(&L, &[&TensorInfo], usize) -> [usize; 2]),
}

/// The work of a layer in which each result is a dot product with one filter of the weights.
pub(crate) fn per_filter<L>(_: &L, inputs: &[&TensorInfo], results: usize) -> [usize; 2] {
    [results, inputs[1].shape()[1..].iter().product()]
}

/// The size of an axis that `tensor` is known to have. The last axis is 1 from the end.
pub(crate) fn size_from_end(tensor: &TensorInfo, from_end: usize) -> usize {
    tensor.shape()[tensor.rank() - from_end]
}

/// See [`Graph::work_of`](crate::Graph::work_of).
pub(crate) fn work<L: Rule>(layer: &L, inputs: &[&TensorInfo], outputs: &[&TensorInfo]) -> u64 {
    let (read, [results, terms]) = match L::WORK {
        Work::Linear => (inputs, [0, 0]),
        Work::Gathers => (&inputs[1..], [0, 0]),
        Work::Combines(count) => (inputs, count(layer, inputs, outputs[0].element_count())),
    };
    let elements = read.iter().chain(outputs).map(|tensor| tensor.element_count() as u64);
    elements.fold((results as u64).saturating_mul(terms as u64), u64::saturating_add)
}

/// See [`Graph::level_of`](crate::Graph::level_of).
pub(crate) fn level(layer: &impl Rule, inputs: &[&TensorInfo], outputs: &[&TensorInfo]) -> Level {
    let tensors = inputs.iter().chain(outputs).map(|tensor| tensor.level());
    tensors.fold(layer.declared_level().max(layer.level(inputs, outputs)), Ord::max)
}

macro_rules! ensure {
    ($condition:expr, $($reason:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($reason)*));
        }
    };
}
pub(crate) use ensure;

/// [`Rule::allows`] for layers that compute: a quantized result may have any scale.
pub(crate) fn rescaled(inferred: &TensorInfo, declared: &TensorInfo) -> bool {
    inferred.data_type() == declared.data_type()
        && inferred.quantization().is_some() == declared.uniform_quantization().is_some()
        && is_uniform(declared)
}

pub(crate) fn exactly<'a, const N: usize>(
    inputs: &[&'a TensorInfo],
) -> Checked<[&'a TensorInfo; N]> {
    inputs.try_into().map_err(|_| format!("it takes {N} inputs, not {}", inputs.len()))
}

/// Splits off `N` required inputs and one optional input.
pub(crate) fn with_optional<'a, const N: usize>(
    inputs: &[&'a TensorInfo],
) -> Checked<([&'a TensorInfo; N], Option<&'a TensorInfo>)> {
    match inputs.split_first_chunk() {
        Some((required, rest)) if rest.len() <= 1 => Ok((*required, rest.first().copied())),
        _ => Err(format!("it takes {N} or {} inputs, not {}", N + 1, inputs.len())),
    }
}

pub(crate) fn dimensions<const N: usize>(role: &str, tensor: &TensorInfo) -> Checked<[usize; N]> {
    tensor.shape().try_into().map_err(|_| format!("its {role} must have rank {N}, not {tensor}"))
}

/// The size of `tensor` along `axis`.
pub(crate) fn axis_size(tensor: &TensorInfo, axis: usize) -> Checked<usize> {
    tensor.shape().get(axis).copied().ok_or_else(|| format!("{tensor} has no axis {axis}"))
}

/// The shape of `tensor` with `size` along `axis`.
pub(crate) fn resized(tensor: &TensorInfo, axis: usize, size: usize) -> Checked<Shape> {
    axis_size(tensor, axis)?;
    let mut shape = Shape::from_slice(tensor.shape());
    shape[axis] = size;
    Ok(shape)
}

fn is_uniform(tensor: &TensorInfo) -> bool {
    tensor.quantization().is_none_or(|q| q.granularity() == Granularity::Tensor)
}

/// Whole-byte elements that all mean the same, so that they can be moved about freely.
pub(crate) fn plain(tensor: &TensorInfo) -> Checked<()> {
    ensure!(is_uniform(tensor), "{tensor} must have one scale for all of it");
    ensure!(tensor.data_type().bits() >= 8, "{tensor} must be dequantized or cast first");
    Ok(())
}

pub(crate) fn numeric(tensor: &TensorInfo) -> Checked<()> {
    ensure!(tensor.data_type() != DataType::Bool, "it computes with numbers, not {tensor}");
    plain(tensor)
}

/// Floats, or quantized integers.
pub(crate) fn real(tensor: &TensorInfo) -> Checked<()> {
    ensure!(
        tensor.data_type().is_float() || tensor.quantization().is_some(),
        "it needs floats or quantized values, not {tensor}"
    );
    plain(tensor)
}

pub(crate) fn float(tensor: &TensorInfo) -> Checked<()> {
    ensure!(tensor.data_type().is_float(), "it needs floats, not {tensor}");
    Ok(())
}

/// One data type, and both quantized or neither.
pub(crate) fn alike(a: &TensorInfo, b: &TensorInfo) -> Checked<()> {
    ensure!(rescaled(a, b) && is_uniform(a), "it cannot combine {a} with {b}");
    Ok(())
}

/// One data type and one quantization.
pub(crate) fn same_elements(a: &TensorInfo, b: &TensorInfo) -> Checked<()> {
    ensure!(a.has_elements_of(b), "{a} and {b} must have one data type and quantization");
    plain(a)
}

/// The shape that two shapes of equal rank broadcast to.
pub(crate) fn broadcast(a: &[usize], b: &[usize]) -> Checked<Shape> {
    ensure!(a.len() == b.len(), "{a:?} and {b:?} must have one rank");
    let size = |(&x, &y): (&usize, &usize)| match (x, y) {
        (1, size) | (size, 1) => Ok(size),
        _ if x == y => Ok(x),
        _ => Err(format!("{a:?} and {b:?} do not broadcast")),
    };
    a.iter().zip(b).map(size).collect()
}

/// Checks the element types of a weighted sum with `channels` results along the weights' `axis`.
pub(crate) fn weighted_sum(
    input: &TensorInfo,
    weights: &TensorInfo,
    axis: usize,
    bias: Option<&TensorInfo>,
) -> Checked<()> {
    real(input)?;
    let quantized = input.quantization().is_some();
    let fits = match weights.quantization().map(|q| q.granularity()) {
        None => !quantized && weights.data_type() == input.data_type(),
        Some(granularity) => {
            quantized
                && weights.data_type().bits() == 8
                && [Granularity::Tensor, Granularity::Axis(axis)].contains(&granularity)
        }
    };
    ensure!(fits, "the weights {weights} do not go with the input {input}");
    bias.map_or(Ok(()), |bias| check_bias(input, bias, weights.shape()[axis]))
}

pub(crate) fn check_bias(input: &TensorInfo, bias: &TensorInfo, channels: usize) -> Checked<()> {
    let fits = match input.quantization() {
        Some(_) => matches!(bias.data_type(), DataType::Int32 | DataType::Int64),
        None => bias.data_type() == input.data_type(),
    };
    ensure!(fits, "the bias {bias} does not go with the input {input}");
    ensure!(bias.shape() == [channels], "the bias {bias} must have shape [{channels}]");
    Ok(())
}
