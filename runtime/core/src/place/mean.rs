//! The equal forms of a mean over height and width, for accelerators that have no reductions.

use tenon_graph::layers::{
    Broadcast, DepthwiseConv2d, Pool2d, PoolFunction, Quantize, ReduceFunction,
};
use tenon_graph::{Graph, GraphBuilder, Op, Quantization, Result, Tensor, TensorId, TensorInfo};

/// The most cells that a convolution adds up. Its weights are as large as its input.
const LARGEST_KERNEL: usize = 64 * 64;

#[derive(Clone, Copy)]
pub(super) enum Form {
    Pool,
    /// A depthwise convolution with equal weights. Unlike a pool it can change the quantization,
    /// and it rounds only once.
    Convolution,
    PoolThenQuantize,
    /// For a window that is too large for a kernel, on a backend without `Quantize`.
    PoolThenConvolution,
}

/// The forms of the one layer in `alone` that are within a quantization step of it, best first.
pub(super) fn forms(alone: &Graph) -> Vec<Form> {
    let Some(window) = window(alone) else { return Vec::new() };
    let [input, output] = [alone.inputs()[0], alone.outputs()[0]].map(|id| alone.info(id));
    let scale = |info: &TensorInfo| info.uniform_quantization().map(|(scale, _)| scale);
    let has_bytes = scale(input).is_some() && input.data_type().bits() == 8;
    let rescales = !input.has_elements_of(output);
    // A pool rounds to its input's scale, which must not be the coarser one.
    let may_round_twice = rescales && scale(input) <= scale(output);
    let forms = [
        (Form::Pool, !rescales && (scale(input).is_some() || input.data_type().is_float())),
        (Form::Convolution, has_bytes && window[0] * window[1] <= LARGEST_KERNEL),
        (Form::PoolThenQuantize, may_round_twice),
        (Form::PoolThenConvolution, may_round_twice && has_bytes),
    ];
    forms.into_iter().filter_map(|(form, is_equal)| is_equal.then_some(form)).collect()
}

impl Form {
    /// Adds this form of the one layer in `alone` to `builder`, where the layer's input is `x`.
    pub fn build(
        self,
        builder: &mut GraphBuilder,
        alone: &Graph,
        x: TensorId,
    ) -> Result<Option<Vec<TensorId>>> {
        let Some(window) = window(alone) else { return Ok(None) };
        let pool = Pool2d::new().function(PoolFunction::Average).window(window);
        let output = alone.info(alone.outputs()[0]).clone();
        let outputs = match self {
            Self::Pool => builder.add_many(pool, &[x]),
            Self::Convolution => convolve(builder, x, window, output),
            Self::PoolThenQuantize => {
                let pooled = builder.add(pool, &[x])?;
                builder.add_declared(Quantize::new(), &[pooled], vec![output])
            }
            Self::PoolThenConvolution => {
                let pooled = builder.add(pool, &[x])?;
                convolve(builder, pooled, [1, 1], output)
            }
        };
        outputs.map(Some)
    }
}

/// The cells that the one layer in `alone` averages, if it is a mean over height, width or both.
fn window(alone: &Graph) -> Option<[usize; 2]> {
    let Op::Reduce(reduce) = &alone.layers()[0].op else { return None };
    let &[_, height, width, _] = alone.info(*alone.inputs().first()?).shape() else { return None };
    match (reduce.function, &reduce.axes[..]) {
        (ReduceFunction::Mean, [1, 2]) => Some([height, width]),
        (ReduceFunction::Mean, [1]) => Some([height, 1]),
        (ReduceFunction::Mean, [2]) => Some([1, width]),
        _ => None,
    }
}

/// The mean of each window, as a convolution whose stored weights are all 1.
fn convolve(
    builder: &mut GraphBuilder,
    x: TensorId,
    [height, width]: [usize; 2],
    output: TensorInfo,
) -> Result<Vec<TensorId>> {
    let label = Quantization::per_tensor(1.0 / (height * width) as f32, 0);
    let one = TensorInfo::new(output.data_type(), [1; 4]).with_quantization(label);
    let one = builder.constant(Tensor::from_bytes(one, &[1])?)?;
    // Folding gives the weights the same id in every specialization.
    let kernel = Broadcast::new().shape(vec![1, height, width, output.shape()[3]]);
    let weights = builder.add(kernel, &[one])?;
    builder.add_declared(DepthwiseConv2d::new(), &[x, weights], vec![output])
}
