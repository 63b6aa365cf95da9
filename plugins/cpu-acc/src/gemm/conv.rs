//! A convolution or fully connected layer, checked and in one form.

use std::ops::Range;
use std::sync::Arc;

use tenon_plugin::graph::layers::{Bounds, Conv2d, FullyConnected, Window};
use tenon_plugin::graph::{Constant, DataType, Granularity, Graph, Layer, TensorId};
use tenon_plugin::{Error, Result};

use crate::codec::Codec;
use crate::kernels::{Depth, Microkernel, Narrow, Quant8, Requantizer};
use crate::machine::Machine;
use crate::memory::elements;
use crate::weights::{View, Weights};

/// The most 8-bit products whose sum is sure to fit in 32 bits.
pub const MAX_INT8_DEPTH: usize = i32::MAX as usize / (255 * 255);

/// Up to this many weights stay in the caches, where the fastest form is best, however wide.
pub const MAX_SMALL_WEIGHTS: usize = 1 << 16;

/// Whether a sum of `depth` 8-bit products and its bias may not fit in 32 bits.
fn could_overflow(depth: usize, bias: Option<&Weights>) -> Result<bool> {
    let Some(bias) = bias else { return Ok(depth > MAX_INT8_DEPTH) };
    let bias = bias.data.load()?;
    let largest = elements::<i32>(bias.bytes()?).iter().map(|it| it.unsigned_abs()).max();
    Ok(depth + largest.unwrap_or(0).div_ceil(255 * 255) as usize > MAX_INT8_DEPTH)
}

/// What a layer writes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Output {
    Real(Codec),
    /// The raw sums of an 8-bit layer. The step's second input is then the zero point of its first.
    Int32,
    /// Floats, from an input that was quantized during the run. Each run of this many pixels has a
    /// scale and a zero point, which follow the bytes of the input.
    Dequantized {
        pixels: usize,
    },
}

impl Output {
    /// The bytes of an element.
    pub fn size(self) -> usize {
        if self.quantized().is_some() { 1 } else { 4 }
    }

    fn quantized(self) -> Option<Quant8> {
        if let Self::Real(codec) = self { codec.bytes() } else { None }
    }
}

/// A convolution. A fully connected layer is a 1 by 1 convolution of an image with one column.
#[derive(Clone)]
pub struct Conv {
    pub batch: usize,
    /// Height and width.
    pub input_size: [usize; 2],
    pub output_size: [usize; 2],
    pub channels: usize,
    pub filters: usize,
    pub groups: usize,
    pub windows: [Window; 2],
    pub input: Codec,
    pub output: Output,
    pub weights: Weights,
    /// `f32` or `i32` words.
    pub bias: Option<Constant>,
    pub bounds: Bounds,
    /// The micro-kernel that [`specialize`](super::specialize) chose, if any.
    pub specialized: Option<Arc<dyn Microkernel>>,
    /// The input words that this micro-kernel reads a second time.
    pub repeated: Vec<usize>,
    /// The form in which the weights stay, if it is narrower than the micro-kernel's.
    pub narrow: Option<Narrow>,
}

impl Conv {
    /// A layer that multiplies each row of its input by its weights.
    pub fn fully_connected(graph: &Graph, layer: &Layer, op: &FullyConnected) -> Result<Self> {
        let &[mut filters, mut channels] = graph.info(layer.inputs[1]).shape() else {
            return Err(Error::unsupported("its weights must be a matrix"));
        };
        if op.transposed_weights {
            (filters, channels) = (channels, filters);
        }
        let rows = graph.info(layer.inputs[0]).element_count() / channels;
        let shapes = [[1, rows, 1, channels], [1, rows, 1, filters]];
        let geometry = (Conv2d::new().windows([1, 1]), 1);
        let mut conv = Self::new(graph, layer, shapes, geometry, op.activation)?;
        if op.transposed_weights {
            conv.weights.info = conv.weights.info.with_shape([filters, channels]);
            conv.weights.view = View::Columns;
        }
        Ok(conv)
    }

    /// A layer on images, whose `windows` depend on the height and width of its weights.
    pub fn spatial(
        graph: &Graph,
        layer: &Layer,
        windows: impl Fn([usize; 2]) -> [Window; 2],
        groups: usize,
        bounds: Bounds,
    ) -> Result<Self> {
        let shape = |id: TensorId| std::array::from_fn(|axis| graph.info(id).shape()[axis]);
        let [_, height, width, _] = shape(layer.inputs[1]);
        let shapes = [shape(layer.inputs[0]), shape(layer.outputs[0])];
        Self::new(graph, layer, shapes, (windows([height, width]), groups), bounds)?.checked()
    }

    /// Refuses a layer whose staged input would be nearly all padding.
    pub(super) fn checked(self) -> Result<Self> {
        let area = |[height, width]: [usize; 2]| height.saturating_mul(width);
        let real = area(self.input_size) + area(self.output_size) + self.taps();
        if area(self.padded_size()) > real.saturating_mul(64).max(1 << 16) {
            return Err(Error::unsupported("its padding is far larger than its images"));
        }
        Ok(self)
    }

    fn new(
        graph: &Graph,
        layer: &Layer,
        [[batch, height, width, channels], [_, rows, columns, filters]]: [[usize; 4]; 2],
        (windows, groups): ([Window; 2], usize),
        bounds: Bounds,
    ) -> Result<Self> {
        let constant = |&id: &TensorId| {
            let data = graph.operand(id).constant.clone();
            let refusal = || Error::unsupported("its weights and bias must be constant");
            data.map(|data| Weights { info: graph.info(id).clone(), data, view: View::Rows })
                .ok_or_else(refusal)
        };
        let (weights, bias) = (constant(&layer.inputs[1])?, layer.inputs.get(2).map(constant));
        let bias = bias.transpose()?;
        if bias.as_ref().is_some_and(|bias| bias.info.data_type() == DataType::Int64) {
            return Err(Error::unsupported("its bias must have 32 bits"));
        }
        let input = Codec::of(graph.info(layer.inputs[0]))?;
        let depth = weights.info.element_count() / filters;
        match weights.info.quantization().map(|quantization| quantization.granularity()) {
            None => {}
            Some(_) if input != Codec::Float && could_overflow(depth, bias.as_ref())? => {
                return Err(Error::unsupported("its sums could overflow 32 bits"));
            }
            Some(_) if input != Codec::Float => {}
            Some(Granularity::Tensor | Granularity::Axis(0))
                if weights.info.data_type().bits() == 8 => {}
            Some(_) => {
                return Err(Error::unsupported(
                    "quantized weights need 8 bits and a scale per row",
                ));
            }
        }
        Ok(Self {
            batch,
            input_size: [height, width],
            output_size: [rows, columns],
            channels,
            filters,
            groups,
            windows,
            input,
            output: Output::Real(Codec::of(graph.info(layer.outputs[0]))?),
            weights,
            bias: bias.map(|bias| bias.data),
            bounds,
            specialized: None,
            repeated: Vec::new(),
            narrow: None,
        })
    }

    /// `rows` times the transpose of a matrix of weights, without bias or requantization.
    pub fn bare_gemm(rows: usize, input: Codec, weights: Weights) -> Result<Self> {
        let [filters, channels] = [0, 1].map(|axis| weights.info.shape()[axis]);
        if input != Codec::Float && channels > MAX_INT8_DEPTH {
            return Err(Error::unsupported("its sums could overflow 32 bits"));
        }
        Ok(Self {
            batch: 1,
            input_size: [rows, 1],
            output_size: [rows, 1],
            channels,
            filters,
            groups: 1,
            windows: Conv2d::new().windows([1, 1]),
            input,
            output: if input == Codec::Float { Output::Real(input) } else { Output::Int32 },
            weights,
            bias: None,
            bounds: Bounds::NONE,
            specialized: None,
            repeated: Vec::new(),
            narrow: None,
        })
    }

    pub fn microkernel<'a>(&'a self, machine: &'a Machine) -> &'a Arc<dyn Microkernel> {
        let general =
            if self.input == Codec::Float { &machine.gemm.float32 } else { &machine.gemm.int8 };
        self.specialized.as_ref().unwrap_or(general)
    }

    pub fn depth(&self, machine: &Machine) -> Depth {
        // A row of taps is contiguous in the input, unless other groups or pixels lie between them.
        let is_contiguous = self.groups == 1 && self.windows[1].dilation == 1;
        let spans = if is_contiguous { self.windows[0].size } else { self.taps() };
        let span_length = self.taps() / spans * (self.channels / self.groups);
        let element_size = self.microkernel(machine).spec().input.alignment();
        Depth { spans, span_length, element_size, repeats: self.repeated.len() }
    }

    pub fn padded_size(&self) -> [usize; 2] {
        [0, 1].map(|axis| {
            self.windows[axis].pad_before + self.input_size[axis] + self.windows[axis].pad_after
        })
    }

    pub fn is_padded(&self) -> bool {
        self.padded_size() != self.input_size
    }

    /// The input's format, if its zero point is known only during a run.
    pub fn dynamic_zero_point(&self) -> Option<Quant8> {
        self.input.bytes().filter(|_| self.output == Output::Int32)
    }

    /// Whether the weights, made signed, have all their zero points at zero.
    pub fn is_symmetric(&self) -> bool {
        let zero_points = self.weights.info.quantization().map_or(&[0][..], |it| it.zero_points());
        let offset = self.weights.signed_offset();
        zero_points.iter().fold(true, |all, &zero_point| all & (zero_point == offset))
    }

    /// Whether the weights would take much memory as floats.
    pub fn has_large_weights(&self) -> bool {
        self.weights.info.element_count() > MAX_SMALL_WEIGHTS
    }

    /// The staged byte for real zero, where staging subtracts `offset`. 0 for floats.
    pub fn staged_zero(&self, offset: u8) -> u8 {
        self.input.bytes().map_or(0, |bytes| bytes.unsigned_zero() as u8 ^ offset)
    }

    pub fn taps(&self) -> usize {
        self.windows[0].size * self.windows[1].size
    }

    /// Whether this is a 1 by 1 convolution without stride or padding.
    pub fn is_pointwise(&self) -> bool {
        self.taps() == 1 && !self.is_padded() && self.input_size == self.output_size
    }

    /// Reshapes the image to a single column where that is free, since threads share out rows.
    pub fn into_tall_image(mut self) -> Self {
        if self.is_pointwise() {
            self.input_size = [self.batch * self.input_size[0] * self.input_size[1], 1];
            (self.batch, self.output_size) = (1, self.input_size);
            self.windows = Conv2d::new().windows([1, 1]);
        } else if self.padded_size()[0] == 1 {
            self.swap_axes();
        }
        self
    }

    /// Swaps height and width. With one row of input, output and taps, that moves no data.
    pub fn swap_axes(&mut self) {
        self.input_size.reverse();
        self.output_size.reverse();
        self.windows.reverse();
    }

    /// The padded rows that these output rows read.
    pub fn padded_rows(&self, rows: &Range<usize>) -> Range<usize> {
        let vertical = &self.windows[0];
        rows.start * vertical.stride..(rows.end - 1) * vertical.stride + vertical.span()
    }

    /// The rows of the input itself that these output rows read.
    pub fn input_rows(&self, rows: &Range<usize>) -> Range<usize> {
        let Range { start, end } = self.padded_rows(rows);
        let unpad =
            |row: usize| row.saturating_sub(self.windows[0].pad_before).min(self.input_size[0]);
        unpad(start)..unpad(end)
    }

    /// The bytes of one image of the input.
    pub fn image_size(&self) -> usize {
        self.input_size[0] * self.input_size[1] * self.channels * self.input.size()
    }

    /// The bytes of one pixel of the output.
    pub fn output_pixel_size(&self) -> usize {
        self.filters * self.output.size()
    }

    /// The bits of each filter's bias.
    pub fn biases(&self) -> Result<Vec<u32>> {
        Ok(match &self.bias {
            Some(bias) => elements(bias.load()?.bytes()?).to_vec(),
            None => vec![0; self.filters],
        })
    }

    /// The factor that requantizes a filter's integer sum.
    pub fn scale(&self, filter: usize) -> f32 {
        let scale = |format: Option<Quant8>| format.map_or(1.0, |it| f64::from(it.scale));
        let (input, output) = (scale(self.input.bytes()), scale(self.output.quantized()));
        let weight = f64::from(self.weights.quantization(filter).0);
        ((input * weight / output) as f32).clamp(f32::MIN, f32::MAX)
    }

    /// `None` for floats.
    pub fn requantizer(&self) -> Option<Requantizer> {
        let bytes = self.output.quantized()?;
        Some(Requantizer::new(bytes.zero_point, bytes.clamped_range(self.bounds)))
    }
}
