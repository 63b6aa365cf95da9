//! A `Gather` of quantized rows, in layers of level 1. Only the rows that are picked become floats.

use super::{BinaryFunction, Broadcast, Cast, Gather, Slice};
use crate::{
    ConstantTensor, DataType, Granularity, GraphBuilder, Result, Tensor, TensorId, TensorInfo,
    ZeroPoints, read_integer,
};

/// How many elements of a row share a scale, if `table` is a matrix of quantized rows.
pub(super) fn block_size(table: &TensorInfo) -> Option<usize> {
    let (&[_, columns], ..=8) = (table.shape(), table.data_type().bits()) else { return None };
    match table.quantization()?.granularity() {
        Granularity::Axis(0) => Some(columns),
        Granularity::Block { axis: 1, size } => Some(size.min(columns)),
        _ => None,
    }
}

/// `None` unless `table` has quantized rows that are not empty.
pub(super) fn gather(
    b: &mut GraphBuilder,
    table: TensorId,
    indices: TensorId,
) -> Result<Option<TensorId>> {
    let info = b.info(table).clone();
    let (Some(block @ 1..), Some(quantization)) = (block_size(&info), info.quantization()) else {
        return Ok(None);
    };
    let (rows, columns) = (info.shape()[0], info.shape()[1]);
    let shape = [b.info(indices).shape(), &[columns]].concat();
    let (picks, blocks) = (b.info(indices).element_count(), columns.div_ceil(block));
    let indices = b.reshape(indices, [picks])?;

    // With a short last block, the parameters are spread over the row. Otherwise they broadcast.
    let is_ragged = !columns.is_multiple_of(block);
    let look_up = |b: &mut GraphBuilder, parameters: ConstantTensor| {
        let (info, data) = (parameters.info().clone(), parameters.data().clone());
        let parameters = b.shared_constant("parameters", info, data)?;
        let picked = b.add(Gather::new(), &[parameters, indices])?;
        let picked = to_float32(b, picked)?;
        if !is_ragged {
            return Ok(picked);
        }
        let spread = b.add(Broadcast::new().shape(vec![picks, blocks, block]), &[picked])?;
        let spread = b.reshape(spread, [picks, 1, blocks * block])?;
        let cut = Slice::new().starts(vec![0; 3]).steps(vec![1; 3]).sizes(vec![picks, 1, columns]);
        b.add(cut, &[spread])
    };
    let values = stored_rows(b, table, indices)?;
    let values = to_float32(b, values)?;
    let grouped = if is_ragged { [picks, 1, columns] } else { [picks, blocks, block] };
    let mut values = b.reshape(values, grouped)?;
    let grid = [rows, blocks, 1];
    let zero_points = match quantization.zero_point_tensor(whole_byte(info.data_type()), &grid) {
        ZeroPoints::Shared(0) => None,
        ZeroPoints::Shared(zero) => Some(b.constant(Tensor::from_slice([1; 3], &[zero as f32])?)?),
        ZeroPoints::Stored(zeros) => Some(look_up(b, zeros)?),
    };
    if let Some(zero_points) = zero_points {
        values = b.add(BinaryFunction::Sub, &[values, zero_points])?;
    }
    let scales = look_up(b, quantization.scale_tensor(&grid)?)?;
    let values = b.add(BinaryFunction::Mul, &[values, scales])?;
    b.reshape(values, shape).map(Some)
}

/// The stored integers of the rows at `indices`, each in a byte of its own.
fn stored_rows(b: &mut GraphBuilder, table: TensorId, indices: TensorId) -> Result<TensorId> {
    let operand = b.graph().operand(table).clone();
    let (data_type, shape) = (operand.info.data_type(), operand.info.shape());
    let (wide, per_byte) = (whole_byte(data_type), 8 / data_type.bits());
    let Some(data) = operand.constant.filter(|_| shape[1].is_multiple_of(per_byte)) else {
        let table = b.add_as(Cast::new(), &[table], wide, None)?;
        return b.add(Gather::new(), &[table, indices]);
    };
    let byte_type = if per_byte == 1 { wide } else { DataType::Uint8 };
    let bytes = TensorInfo::new(byte_type, [shape[0], shape[1] / per_byte]);
    let bytes = b.shared_constant(operand.name, bytes, data)?;
    let bytes = b.add(Gather::new(), &[bytes, indices])?;
    if per_byte == 1 {
        return Ok(bytes);
    }
    // Each byte is an index into a table of the elements that it holds.
    let every_byte = Vec::from_iter(0..=u8::MAX);
    let elements = (0..256 * per_byte).map(|at| read_integer(data_type, &every_byte, at) as i8);
    let elements = b.constant(Tensor::from_slice([256, per_byte], &Vec::from_iter(elements))?)?;
    let bytes = b.add_as(Cast::new(), &[bytes], DataType::Int32, None)?;
    b.add(Gather::new(), &[elements, bytes])
}

fn whole_byte(data_type: DataType) -> DataType {
    if data_type.is_signed_integer() { DataType::Int8 } else { DataType::Uint8 }
}

fn to_float32(b: &mut GraphBuilder, x: TensorId) -> Result<TensorId> {
    if b.info(x).data_type() == DataType::Float32 {
        return Ok(x);
    }
    b.add_as(Cast::new(), &[x], DataType::Float32, None)
}
