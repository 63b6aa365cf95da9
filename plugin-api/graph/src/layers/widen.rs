//! Lets a decomposition that is written for `Float32` serve 16-bit floats too.

use super::Cast;
use crate::{DataType, GraphBuilder, Result, TensorId};

/// Calls `decompose` on `Float32` forms of the float inputs, which all have one type, and casts its
/// outputs back. Squares and sums inside the layer then have the range that they need, and only the
/// results are rounded. Gives `None` for other types.
pub(super) fn in_float32(
    b: &mut GraphBuilder,
    inputs: &[TensorId],
    decompose: impl FnOnce(&mut GraphBuilder, &[TensorId]) -> Result<Vec<TensorId>>,
) -> Result<Option<Vec<TensorId>>> {
    let cast = |b: &mut GraphBuilder, ids: &[TensorId], to| -> Result<Vec<_>> {
        let cast = |&id| match b.info(id).data_type().is_float() {
            true => b.add_as(Cast::new(), &[id], to, None),
            false => Ok(id),
        };
        ids.iter().map(cast).collect()
    };
    match b.info(inputs[0]).data_type() {
        DataType::Float32 => decompose(b, inputs).map(Some),
        narrow @ (DataType::Float16 | DataType::BFloat16) => {
            let inputs = cast(b, inputs, DataType::Float32)?;
            let outputs = decompose(b, &inputs)?;
            cast(b, &outputs, narrow).map(Some)
        }
        _ => Ok(None),
    }
}
