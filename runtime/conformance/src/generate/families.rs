//! Every family of generated cases.

use std::fmt::Debug;

use tenon::DataType;
use tenon::graph::layers::{
    BinaryFunction, Comparison, Interpolation, PadMode, PoolFunction, ReduceFunction,
    ScatterFunction, UnaryFunction,
};

use super::sketch::{Made, Sketch};
use super::{
    chain, detection, elementwise, indexing, matrix, movement, recurrent, reduction, spatial,
};
use crate::recipe::Elements;

pub(super) type Generator = fn(&mut Sketch) -> Made;

pub(crate) const CHAINS: &str = "chains";

pub(super) struct Family {
    /// The kind of its layer, or [`CHAINS`].
    pub name: &'static str,
    pub generate: Generator,
    /// How many cases each variant gets in a common data type. Other types get an eighth.
    pub cases: usize,
    /// What a backend is likely to take or refuse as a whole, so that each gets cases of its own.
    pub variants: Vec<String>,
}

impl Family {
    fn new(name: &'static str, generate: Generator, cases: usize) -> Self {
        Self { name, generate, cases, variants: vec![String::new()] }
    }

    fn of<T: Debug>(self, variants: &[T]) -> Self {
        self.named(variants.iter().map(|variant| format!("{variant:?}")))
    }

    fn named(self, variants: impl IntoIterator<Item: ToString>) -> Self {
        Self { variants: variants.into_iter().map(|name| name.to_string()).collect(), ..self }
    }

    fn to(self, types: impl IntoIterator<Item: ToString>) -> Self {
        self.named(types.into_iter().map(|name| format!("to {}", name.to_string())))
    }
}

pub(super) fn all() -> Vec<Family> {
    let family = Family::new;
    vec![
        family("Conv2d", spatial::conv2d, 240),
        family("DepthwiseConv2d", spatial::depthwise, 160),
        family("TransposeConv2d", spatial::transposed, 80),
        family("Conv3d", spatial::conv3d, 40),
        family("Pool2d", spatial::pool2d, 60).of(PoolFunction::ALL),
        family("Pool3d", spatial::pool3d, 20).of(PoolFunction::ALL),
        family("Resize", spatial::resize, 40).of(Interpolation::ALL),
        family("FullyConnected", matrix::fully_connected, 100).named(matrix::WEIGHT_FORMS),
        family("MatMul", matrix::mat_mul, 100),
        family("IntegerMatMul", matrix::integer_mat_mul, 320),
        family("Attention", matrix::attention, 80),
        family("Lstm", recurrent::lstm, 80),
        family("Unary", elementwise::unary, 16).of(UnaryFunction::ALL),
        family("Clamp", elementwise::clamp, 40),
        family("Binary", elementwise::binary, 40).of(BinaryFunction::ALL),
        family("Compare", elementwise::compare, 16).of(Comparison::ALL),
        family("Select", elementwise::select, 40),
        family("Cast", elementwise::cast, 12).to(DataType::ALL),
        family("Quantize", elementwise::quantize, 32).to(Elements::all_quantized()),
        family("Dequantize", elementwise::dequantize, 24).to(elementwise::FLOATS),
        family("DynamicQuantize", elementwise::dynamic_quantize, 40),
        family("Reduce", reduction::reduce, 32).of(ReduceFunction::ALL),
        family("ArgReduce", reduction::arg_reduce, 40),
        family("CumSum", reduction::cum_sum, 32),
        family("TopK", reduction::top_k, 32),
        family("Softmax", reduction::softmax, 40).named(reduction::SOFTMAX_FORMS),
        family("BatchNorm", reduction::batch_norm, 32),
        family("LayerNorm", reduction::layer_norm, 32).named(reduction::LAYER_NORM_FORMS),
        family("LocalResponseNorm", reduction::local_response_norm, 32),
        family("Reshape", movement::reshape, 12),
        family("Transpose", movement::transpose, 60),
        family("Concat", movement::concat, 40),
        family("Split", movement::split, 32),
        family("Slice", movement::slice, 48),
        family("Pad", movement::pad, 32).of(PadMode::ALL),
        family("Broadcast", movement::broadcast, 32),
        family("Gather", indexing::gather, 48),
        family("GatherElements", indexing::gather_elements, 32),
        family("GatherNd", indexing::gather_nd, 32),
        family("ScatterElements", indexing::scatter_elements, 16).of(ScatterFunction::ALL),
        family("ScatterNd", indexing::scatter_nd, 16).of(ScatterFunction::ALL),
        family("NonZero", indexing::non_zero, 16),
        family("DetectionPostProcess", detection::post_process, 40),
        family("NonMaxSuppression", detection::non_max_suppression, 40),
        family(CHAINS, chain::chain, 32).named(chain::first_links()),
    ]
}
