//! An operand: its type, its dimensions and its value.

use std::sync::Arc;

use tenon::graph::{Constant, Granularity, Quantization};
use tenon::{DataType, TensorInfo};
use tenon_import::fragment;

use super::Graph;
use crate::error::{Result, bail, ensure};

/// The API's operand codes, in their order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Float32,
    Int32,
    Uint32,
    TensorFloat32,
    TensorInt32,
    TensorQuant8Asymm,
    Bool,
    TensorQuant16Symm,
    TensorFloat16,
    TensorBool8,
    Float16,
    TensorQuant8SymmPerChannel,
    TensorQuant16Asymm,
    TensorQuant8Symm,
    TensorQuant8AsymmSigned,
    Model,
}

impl Kind {
    /// By code, with the name that the API has for each, and the type of its elements.
    const ALL: [(Self, &str, DataType); 16] = [
        (Self::Float32, "FLOAT32", DataType::Float32),
        (Self::Int32, "INT32", DataType::Int32),
        (Self::Uint32, "UINT32", DataType::Uint32),
        (Self::TensorFloat32, "TENSOR_FLOAT32", DataType::Float32),
        (Self::TensorInt32, "TENSOR_INT32", DataType::Int32),
        (Self::TensorQuant8Asymm, "TENSOR_QUANT8_ASYMM", DataType::Uint8),
        (Self::Bool, "BOOL", DataType::Bool),
        (Self::TensorQuant16Symm, "TENSOR_QUANT16_SYMM", DataType::Int16),
        (Self::TensorFloat16, "TENSOR_FLOAT16", DataType::Float16),
        (Self::TensorBool8, "TENSOR_BOOL8", DataType::Bool),
        (Self::Float16, "FLOAT16", DataType::Float16),
        (Self::TensorQuant8SymmPerChannel, "TENSOR_QUANT8_SYMM_PER_CHANNEL", DataType::Int8),
        (Self::TensorQuant16Asymm, "TENSOR_QUANT16_ASYMM", DataType::Uint16),
        (Self::TensorQuant8Symm, "TENSOR_QUANT8_SYMM", DataType::Int8),
        (Self::TensorQuant8AsymmSigned, "TENSOR_QUANT8_ASYMM_SIGNED", DataType::Int8),
        // It has no elements, and no lowering reads it.
        (Self::Model, "MODEL", DataType::Int32),
    ];

    pub fn from_code(code: i32) -> Result<Self> {
        match Self::ALL.get(code as usize) {
            Some(&(kind, ..)) => Ok(kind),
            None => bail!("there is no operand type {code}"),
        }
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn data_type(self) -> DataType {
        Self::ALL[self as usize].2
    }

    pub fn is_tensor(self) -> bool {
        self.name().starts_with("TENSOR_")
    }

    /// Whether it has one scale and one zero point.
    pub fn is_quantized(self) -> bool {
        self.name().starts_with("TENSOR_QUANT") && self != Self::TensorQuant8SymmPerChannel
    }
}

/// Sizes, of which 0 is unspecified. A tensor without any has an unspecified rank.
pub type Dimensions = Vec<usize>;

/// What two lists of dimensions say together, unless they disagree.
pub fn combine(one: &[usize], other: &[usize]) -> Result<Dimensions> {
    if one.is_empty() || other.is_empty() {
        return Ok([one, other].concat());
    }
    let pairs = || one.iter().zip(other);
    let agree = one.len() == other.len() && pairs().all(|(a, b)| a == b || *a == 0 || *b == 0);
    ensure!(agree, "the dimensions {one:?} and {other:?} disagree");
    Ok(pairs().map(|(a, b)| *a.max(b)).collect())
}

#[derive(Debug, Clone, PartialEq)]
pub struct OperandType {
    pub kind: Kind,
    pub dimensions: Dimensions,
    /// Also that of a bias, which has no `quantization`.
    pub scale: f32,
    pub quantization: Option<Quantization>,
}

impl OperandType {
    pub fn new(kind: Kind, dimensions: Dimensions, scale: f32, zero_point: i32) -> Result<Self> {
        let (name, data_type) = (kind.name(), kind.data_type());
        let is_valid = if kind.is_quantized() {
            let range = data_type.integer_range().filter(|_| name.contains("ASYMM"));
            scale > 0.0 && range.unwrap_or(0..=0).contains(&zero_point.into())
        } else {
            zero_point == 0 && (scale == 0.0 || (kind == Kind::TensorInt32 && scale > 0.0))
        };
        ensure!(
            is_valid && scale.is_finite(),
            "{name} cannot have the scale {scale} and the zero point {zero_point}"
        );
        let quantization = kind.is_quantized().then(|| Quantization::per_tensor(scale, zero_point));
        Self { kind, dimensions: Vec::new(), scale, quantization }.refined(&dimensions)
    }

    /// The same, with more of its dimensions specified.
    pub fn refined(&self, dimensions: &[usize]) -> Result<Self> {
        let (kind, dimensions) = (self.kind, combine(&self.dimensions, dimensions)?);
        ensure!(kind.is_tensor() || dimensions.is_empty(), "{} has no dimensions", kind.name());
        let width = kind.data_type().bits() as u32 / 8;
        let mut sizes = dimensions.iter().map(|&size| size.max(1) as u32);
        let fits = sizes.try_fold(width, u32::checked_mul).is_some();
        ensure!(fits, "{dimensions:?} is too large: the API's operands are smaller than 4 GiB");
        Ok(Self { dimensions, ..self.clone() })
    }

    /// The same, as an execution restates it.
    pub fn restated(&self, other: &Self) -> Result<Self> {
        let has_same_scale = !self.kind.is_quantized() || self.quantization == other.quantization;
        ensure!(
            self.kind == other.kind && has_same_scale,
            "its type, scale or zero point is not the model's"
        );
        self.refined(&other.dimensions)
    }

    pub fn quantize_channels(&mut self, axis: usize, scales: &[f32]) -> Result {
        let (kind, dimensions) = (self.kind, &self.dimensions);
        ensure!(kind == Kind::TensorQuant8SymmPerChannel, "{} has no channel scales", kind.name());
        ensure!(
            !scales.is_empty() && dimensions.get(axis) == Some(&scales.len()),
            "{} scales do not fit axis {axis} of {dimensions:?}",
            scales.len()
        );
        let is_valid = |scale: &f32| *scale > 0.0 && scale.is_finite();
        ensure!(scales.iter().all(is_valid), "every scale must be positive");
        let zero_points = vec![0; scales.len()];
        self.quantization =
            Some(Quantization::new(Granularity::Axis(axis), scales.into(), zero_points));
        Ok(())
    }

    pub fn has_rank(&self) -> bool {
        !(self.kind.is_tensor() && self.dimensions.is_empty())
    }

    pub fn is_specified(&self) -> bool {
        self.has_rank() && !self.dimensions.contains(&0)
    }

    pub fn has_elements_of(&self, other: &Self) -> bool {
        (self.kind, self.scale, &self.quantization)
            == (other.kind, other.scale, &other.quantization)
    }

    /// A tensor of this shape. Buffers need not repeat the model's quantization.
    pub fn info(&self, shape: &[usize]) -> TensorInfo {
        TensorInfo::new(self.kind.data_type(), shape)
    }

    /// Its size in bytes, if its dimensions are specified.
    pub fn size(&self) -> Option<usize> {
        self.is_specified().then(|| self.info(&self.dimensions).byte_size())
    }

    /// `bytes` with 1 for every true, if they have anything else. The API lets any byte but 0 be true.
    pub fn normalized(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let is_odd = self.kind.data_type() == DataType::Bool && bytes.iter().any(|&byte| byte > 1);
        is_odd.then(|| bytes.iter().map(|&byte| byte.min(1)).collect())
    }

    /// A constant of this type, of the `found` bytes that `read` gives. It uses them in place unless
    /// they are misaligned.
    pub fn constant<B>(&self, found: usize, read: impl FnOnce() -> Result<B>) -> Result<Value>
    where
        B: AsRef<[u8]> + Send + Sync + 'static,
    {
        let info = self.info(&self.dimensions);
        ensure!(self.kind != Kind::Model, "the value of a MODEL must be a model");
        let Some(size) = self.size() else { bail!("a constant needs all its dimensions") };
        ensure!(found == size, "{info} takes {size} bytes, not {found}");
        let bytes = read()?;
        Ok(Value::Constant(match self.normalized(bytes.as_ref()) {
            Some(bytes) => fragment::constant("", &info, bytes),
            None => fragment::constant("", &info, bytes),
        }?))
    }
}

#[derive(Clone)]
pub enum Value {
    /// An execution or an operation gives it.
    Variable,
    Omitted,
    Constant(Constant),
    Model(Arc<Graph>),
}

pub struct Operand {
    pub declared: OperandType,
    pub value: Value,
}
