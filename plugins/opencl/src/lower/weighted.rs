//! The weights of a layer, with their scales and their bias, in the forms that kernels read.

use tenon_plugin::graph::{DataType, Granularity, Quantization, TensorInfo};
use tenon_plugin::{Error, Result};

use super::{
    Launch, Operand, Site, Storage, common_format, require, require_short_sum, require_small,
};
use crate::kernels::{Format, Source, Variant, WIDTH};
use crate::precision::Precision;
use crate::weights::{Filters, Layout};

/// The arguments that `WEIGHTS` in `sums.cl` declares.
pub struct Weighted {
    /// How many consecutive weights of a filter share a scale.
    pub span: usize,
    values: Operand,
    scales: Operand,
    zeros: Operand,
    has_own_zeros: bool,
    bias: Operand,
    ratio: f32,
}

impl Weighted {
    /// For a layer that has none.
    pub const NONE: Self = Self {
        span: 0,
        values: Operand::ABSENT,
        scales: Operand::ABSENT,
        zeros: Operand::ABSENT,
        has_own_zeros: false,
        bias: Operand::ABSENT,
        ratio: 1.0,
    };

    /// The constant weights of a convolution or a matrix product, packed.
    pub fn packed(site: Site<'_>, filters: Filters) -> Result<Self> {
        Self::pack(site, 1, filters)?.with_bias(site, filters.length)
    }

    /// The table of a `Gather` of quantized rows, packed.
    pub fn table(site: Site<'_>) -> Result<Self> {
        Self::pack(site, 0, Filters::matrix(site.input_shape(0)[0], site.input_shape(0)[1]))
    }

    /// The weights `[1, KH, KW, channels]` of a depthwise convolution, which are not packed.
    pub fn depthwise(site: Site<'_>) -> Result<Self> {
        let (id, info, channels) = (site.layer.inputs[1], site.info(1), site.input_shape(1)[3]);
        let mut weights = Self { values: site.input(1), ..Self::NONE };
        if let Some(quantization) = info.quantization() {
            require(site.is_constant(1), "it needs constant weights")?;
            weights = weights.with_parameters(site, 1, quantization, Filters::matrix(channels, 1));
            // The zero points are those of unsigned weights.
            weights.values.zero_point = if info.data_type().is_signed_integer() { -128 } else { 0 };
        } else if site.is_constant(1)
            && info.data_type() == DataType::Float32
            && site.tensors.precision.stores_float16()
        {
            weights.values = Operand::new(Storage::Tensor(id, Layout::Narrowed), Format::Float16);
        }
        weights.with_bias(site, info.element_count() / channels)
    }

    /// The variant of a kernel that reads packed weights.
    pub fn variant(&self, source: Source, site: Site<'_>) -> Variant {
        Variant {
            input: common_format(&[site.input(0)]),
            weights: Some(self.values.format),
            is_integer: site.is_quantized(),
            // A GEMV waits for memory, and would gain nothing.
            has_half_products: source == Source::Convolve
                && site.tensors.precision == Precision::Float16
                && self.values.format == Format::Float16,
            ..source.into()
        }
    }

    pub fn pass(&self, launch: Launch) -> Launch {
        let launch = launch.on([self.values, self.scales, self.zeros]).with(self.has_own_zeros);
        launch.on([self.bias]).with(self.ratio)
    }

    fn pack(site: Site<'_>, input: usize, mut filters: Filters) -> Result<Self> {
        require(site.is_constant(input), "it needs constant weights")?;
        require_small((filters.block_count() * WIDTH).saturating_mul(filters.length))?;
        let info = site.info(input);
        let format = match info.data_type() {
            DataType::Float32 | DataType::BFloat16 if !site.tensors.precision.stores_float16() => {
                Format::Float32
            }
            DataType::Float32 | DataType::BFloat16 | DataType::Float16 => Format::Float16,
            DataType::Int8 | DataType::Uint8 => Format::Uint8,
            DataType::Int4 | DataType::Uint4 | DataType::Int2 | DataType::Uint2 => Format::Uint4,
            other => {
                return Err(Error::unsupported(format!(
                    "it has no kernels for weights of {other}"
                )));
            }
        };
        filters.span = span(info, filters.length)?;
        let storage = Storage::Tensor(site.layer.inputs[input], Layout::Values(filters, format));
        let weights =
            Self { span: filters.span, values: Operand::new(storage, format), ..Self::NONE };
        Ok(match info.quantization() {
            Some(quantization) => weights.with_parameters(site, input, quantization, filters),
            None => weights,
        })
    }

    fn with_parameters(
        self,
        site: Site<'_>,
        input: usize,
        quantization: &Quantization,
        filters: Filters,
    ) -> Self {
        let part = |layout, format| {
            Operand::new(Storage::Tensor(site.layer.inputs[input], layout), format)
        };
        let format = match quantization.as_stored().map(|(scales, _)| scales.info().data_type()) {
            Some(DataType::Float16) => Format::Float16,
            _ => Format::Float32,
        };
        let has_own_zeros = quantization.shared_zero_point().is_none();
        let zeros = if has_own_zeros { filters } else { Filters::matrix(WIDTH, 1) };
        Self {
            scales: part(Layout::Scales(filters, format), format),
            zeros: part(Layout::ZeroPoints(zeros), Format::Uint8),
            has_own_zeros,
            ..self
        }
    }

    /// Each result is a sum of so many `terms`.
    fn with_bias(self, site: Site<'_>, terms: usize) -> Result<Self> {
        if site.is_quantized() {
            require_short_sum(terms)?;
        }
        if site.is_quantized() && site.layer.inputs.len() > 2 {
            let bias = site.info(2);
            let zero_point = bias.quantization().map_or(Some(0), Quantization::shared_zero_point);
            let is_plain = bias.data_type() == DataType::Int32 && zero_point == Some(0);
            require(is_plain, "it needs a bias of int32 without zero points")?;
        }
        Ok(Self { bias: site.optional(2), ratio: site.ratio()?, ..self })
    }
}

/// How many consecutive weights share a scale, in filters of this `length`.
fn span(weights: &TensorInfo, length: usize) -> Result<usize> {
    match weights.quantization().map(Quantization::granularity) {
        None | Some(Granularity::Tensor | Granularity::Axis(0)) => Ok(length),
        Some(Granularity::Block { axis: 1, size }) if weights.rank() == 2 => Ok(size.min(length)),
        _ => Err(Error::unsupported(
            "it needs weights that are quantized by filter, or in blocks along a matrix's rows",
        )),
    }
}
