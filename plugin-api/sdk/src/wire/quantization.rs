//! A tensor's quantization as keyed attributes.

use tenon_abi::{
    TENON_TENSOR_BLOCK_SIZE, TENON_TENSOR_QUANTIZED_AXIS, TENON_TENSOR_SCALES,
    TENON_TENSOR_ZERO_POINTS,
};
use tenon_graph::schema::{Attribute, Level, Value};
use tenon_graph::{
    ConstantTensor, DataType, Error, Granularity, Quantization, Result, TensorInfo, ZeroPoints,
};

/// The level that introduced `TENON_ATTRIBUTE_TENSOR`.
pub(super) const STORED_SINCE: Level = 2;

/// The attributes of a tensor.
#[derive(Default)]
pub struct TensorAttributes {
    /// Those that are lists of numbers.
    pub lists: Vec<Attribute>,
    /// Those that are constant tensors, with their keys.
    pub tensors: Vec<(u32, ConstantTensor)>,
}

impl TensorAttributes {
    /// For a receiver of the newest level. No constant is read.
    pub fn new(info: &TensorInfo) -> Self {
        let mut attributes = Self::default();
        let Some(quantization) = info.quantization() else { return attributes };
        match quantization.as_stored() {
            Some((scales, zero_points)) => attributes.add_stored(scales, zero_points),
            None => attributes.add_lists(quantization.scales(), quantization.zero_points()),
        }
        attributes.add_granularity(quantization.granularity());
        attributes
    }

    /// For a receiver of this level. If it is too old for stored scales, they are read into lists.
    pub fn for_level(info: &TensorInfo, receiver: Level) -> Result<Self> {
        let Some(quantization) = info.quantization().filter(|_| receiver < STORED_SINCE) else {
            return Ok(Self::new(info));
        };
        let (mut attributes, (scales, zero_points)) = (Self::default(), quantization.lists()?);
        attributes.add_lists(scales, zero_points);
        attributes.add_granularity(quantization.granularity());
        Ok(attributes)
    }

    /// The valid description that has these attributes.
    pub fn into_info(self, data_type: u32, shape: &[usize]) -> Result<TensorInfo> {
        let data_type = DataType::from_code(data_type)
            .ok_or_else(|| Error::Encoding(format!("data type {data_type} is unknown")))?;
        let info = TensorInfo::new(data_type, shape).with_quantization(self.into_quantization()?);
        info.validate().map(|()| info)
    }

    fn add_lists(&mut self, scales: &[f32], zero_points: &[i32]) {
        self.lists
            .push(Attribute { key: TENON_TENSOR_SCALES, value: Value::Floats(scales.into()) });
        if zero_points.iter().any(|&zero_point| zero_point != 0) {
            self.add_ints(TENON_TENSOR_ZERO_POINTS, zero_points.iter().map(|&zero| zero.into()));
        }
    }

    fn add_stored(&mut self, scales: &ConstantTensor, zero_points: &ZeroPoints) {
        self.tensors.push((TENON_TENSOR_SCALES, scales.clone()));
        match zero_points {
            ZeroPoints::Shared(0) => {}
            &ZeroPoints::Shared(zero) => self.add_ints(TENON_TENSOR_ZERO_POINTS, [zero.into()]),
            ZeroPoints::Stored(it) => self.tensors.push((TENON_TENSOR_ZERO_POINTS, it.clone())),
        }
    }

    fn add_granularity(&mut self, granularity: Granularity) {
        match granularity {
            Granularity::Axis(axis) => self.add_ints(TENON_TENSOR_QUANTIZED_AXIS, [axis as i64]),
            Granularity::Block { axis, size } => {
                self.add_ints(TENON_TENSOR_QUANTIZED_AXIS, [axis as i64]);
                self.add_ints(TENON_TENSOR_BLOCK_SIZE, [size as i64]);
            }
            Granularity::Tensor => {}
            other => unreachable!("{other:?} has no encoding"),
        }
    }

    fn add_ints(&mut self, key: u32, values: impl IntoIterator<Item = i64>) {
        self.lists.push(Attribute { key, value: Value::Ints(values.into_iter().collect()) });
    }

    fn into_quantization(self) -> Result<Option<Quantization>> {
        if self.lists.is_empty() && self.tensors.is_empty() {
            return Ok(None);
        }
        let malformed = |reason: &str| Error::Encoding(reason.into());
        let unknown = |key| Error::Encoding(format!("tensor attribute {key} is unknown"));
        let (mut scales, mut zero_points, mut axis, mut block) = (None, None, None, None);
        for Attribute { key, value } in self.lists {
            match (key, value) {
                (TENON_TENSOR_SCALES, Value::Floats(values)) => scales = Some(values.into_vec()),
                (TENON_TENSOR_ZERO_POINTS, Value::Ints(values)) => {
                    let narrowed: Result<Vec<i32>, _> =
                        values.into_iter().map(TryInto::try_into).collect();
                    let wide = |_| malformed("a zero point has more than 32 bits");
                    zero_points = Some(narrowed.map_err(wide)?);
                }
                (TENON_TENSOR_QUANTIZED_AXIS, Value::Ints(one)) if one.len() == 1 => {
                    axis = Some(one[0].try_into().unwrap_or(usize::MAX))
                }
                (TENON_TENSOR_BLOCK_SIZE, Value::Ints(one)) if one.len() == 1 => {
                    block = Some(one[0].try_into().unwrap_or(usize::MAX))
                }
                _ => return Err(unknown(key)),
            }
        }
        let (mut stored_scales, mut stored_zero_points) = (None, None);
        for (key, tensor) in self.tensors {
            match key {
                TENON_TENSOR_SCALES => stored_scales = Some(tensor),
                TENON_TENSOR_ZERO_POINTS => stored_zero_points = Some(tensor),
                _ => return Err(unknown(key)),
            }
        }
        let granularity = match (axis, block) {
            (Some(axis), Some(size)) => Granularity::Block { axis, size },
            (Some(axis), None) => Granularity::Axis(axis),
            (None, None) => Granularity::Tensor,
            (None, Some(_)) => return Err(malformed("a block size needs an axis")),
        };
        let mismatch =
            || malformed("a tensor's scales and zero points have forms that do not agree");
        match (scales, stored_scales, stored_zero_points) {
            (None, None, _) => Err(malformed("a quantized tensor needs scales")),
            (Some(scales), None, None) => {
                let zero_points = zero_points.unwrap_or_else(|| vec![0; scales.len()]);
                Ok(Some(Quantization::new(granularity, scales, zero_points)))
            }
            (None, Some(scales), stored) => {
                let zero_points = match (zero_points.as_deref(), stored) {
                    (None, None) => ZeroPoints::Shared(0),
                    (Some(&[shared]), None) => ZeroPoints::Shared(shared),
                    (None, Some(stored)) => ZeroPoints::Stored(stored),
                    _ => return Err(mismatch()),
                };
                Ok(Some(Quantization::stored(granularity, scales, zero_points)))
            }
            _ => Err(mismatch()),
        }
    }
}
