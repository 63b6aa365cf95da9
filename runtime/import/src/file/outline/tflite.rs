//! Finds the buffers of a TFLite model that only dense tensors use.
//!
//! The parser itself reads the others: metadata, and the sparse tensors that it expands.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Outline;

const MODEL_SUBGRAPHS: usize = 2;
const MODEL_BUFFERS: usize = 4;
const SUBGRAPH_TENSORS: usize = 0;
const TENSOR_BUFFER: usize = 2;
const TENSOR_SPARSITY: usize = 6;
const BUFFER_DATA: usize = 0;
const BUFFER_OFFSET: usize = 1;
const BUFFER_SIZE: usize = 2;

/// The size of a FlatBuffer's offsets and lengths.
const WORD: usize = 4;

pub(super) fn weights(file: &mut Outline) -> Option<Vec<Range<usize>>> {
    let model = follow(file, 0)?;
    // Subgraphs could share their lists of tensors, and so multiply the work.
    let mut tensors_left = file.size() / WORD;
    let mut is_dense = BTreeMap::new();
    for subgraph in vector(file, model, MODEL_SUBGRAPHS, WORD)?.step_by(WORD) {
        let subgraph = follow(file, subgraph)?;
        for tensor in vector(file, subgraph, SUBGRAPH_TENSORS, WORD)?.step_by(WORD) {
            tensors_left = tensors_left.checked_sub(1)?;
            let tensor = follow(file, tensor)?;
            let buffer = u32::from_le_bytes(scalar(file, tensor, TENSOR_BUFFER)?);
            *is_dense.entry(buffer as usize).or_insert(true) &=
                field(file, tensor, TENSOR_SPARSITY)?.is_none();
        }
    }
    let buffers = vector(file, model, MODEL_BUFFERS, WORD)?;
    let dense = is_dense.into_iter().filter(|&(_, is_dense)| is_dense);
    dense.map(|(index, _)| data(file, buffers.clone().step_by(WORD).nth(index)?)).collect()
}

fn data(file: &mut Outline, buffer: usize) -> Option<Range<usize>> {
    let buffer = follow(file, buffer)?;
    let mut number = |index| usize::try_from(u64::from_le_bytes(scalar(file, buffer, index)?)).ok();
    match (number(BUFFER_OFFSET)?, number(BUFFER_SIZE)?) {
        // Writers put 1 there to reserve the field.
        (0 | 1, _) => vector(file, buffer, BUFFER_DATA, 1),
        (start, size) => Some(start..start.checked_add(size)?),
    }
}

/// What the offset at `position` points at.
fn follow(file: &mut Outline, position: usize) -> Option<usize> {
    position.checked_add(u32::from_le_bytes(file.array(position)?) as usize)
}

/// Where a table has a field. The inner `None` is a field that is left out.
fn field(file: &mut Outline, table: usize, index: usize) -> Option<Option<usize>> {
    let vtable =
        table.checked_add_signed(i32::from_le_bytes(file.array(table)?).checked_neg()? as isize)?;
    let mut entry =
        |at: usize| file.array(vtable.checked_add(at)?).map(u16::from_le_bytes).map(usize::from);
    // A vtable begins with its own size and the table's size.
    let slot = 2 * (2 + index);
    let offset = if slot < entry(0)? { entry(slot)? } else { 0 };
    Some((offset != 0).then(|| table + offset))
}

/// The bytes of a number whose default is zero.
fn scalar<const N: usize>(file: &mut Outline, table: usize, index: usize) -> Option<[u8; N]> {
    field(file, table, index)?.map_or(Some([0; N]), |position| file.array(position))
}

/// Where the elements of a vector lie. One that is left out is empty.
fn vector(file: &mut Outline, table: usize, index: usize, width: usize) -> Option<Range<usize>> {
    let Some(position) = field(file, table, index)? else { return Some(0..0) };
    let head = follow(file, position)?;
    let size = (u32::from_le_bytes(file.array(head)?) as usize).checked_mul(width)?;
    Some(head + WORD..(head + WORD).checked_add(size)?)
}
