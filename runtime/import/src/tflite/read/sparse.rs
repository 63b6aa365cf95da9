//! The layout of a sparse constant.

use super::table::Table;
use crate::Result;
use crate::budget::try_collect;
use crate::error::{bail, ensure};
use crate::tflite::sparse::{Level, MAX_LEVELS, Sparsity};

mod field {
    pub const TRAVERSAL_ORDER: u16 = 0;
    pub const BLOCKED_AXES: u16 = 1;
    pub const LEVELS: u16 = 2;
    pub const COUNT: u16 = 3;
}

mod level_field {
    pub const FORMAT: u16 = 0;
    pub const DENSE_SIZE: u16 = 1;
    pub const SEGMENTS_TYPE: u16 = 2;
    pub const INDICES_TYPE: u16 = 4;
    pub const COUNT: u16 = 6;
}

pub(super) fn layout(table: Table) -> Result<Sparsity> {
    table.check_fields("sparse layout", field::COUNT)?;
    let count = table.length(field::LEVELS)?;
    ensure!(count <= MAX_LEVELS, "its sparse layout has {count} levels");
    Ok(Sparsity {
        order: indices::<u32>(table, field::TRAVERSAL_ORDER)?,
        blocked: indices::<u32>(table, field::BLOCKED_AXES)?,
        levels: table.tables(field::LEVELS)?.into_iter().map(level).collect::<Result<_>>()?,
    })
}

fn level(table: Table) -> Result<Level> {
    table.check_fields("sparse level", level_field::COUNT)?;
    Ok(match table.scalar::<u8>(level_field::FORMAT)? {
        0 => Level::Dense(table.scalar::<u32>(level_field::DENSE_SIZE)? as usize),
        1 => Level::Listed {
            segments: index_union(table, level_field::SEGMENTS_TYPE)?,
            indices: index_union(table, level_field::INDICES_TYPE)?,
        },
        other => bail!("the sparse format {other} is unknown"),
    })
}

/// Reads a union of index vectors of three widths. The vector's field follows `type_field`.
fn index_union(level: Table, type_field: u16) -> Result<Vec<usize>> {
    match (level.scalar::<u8>(type_field)?, level.table(type_field + 1)?) {
        (1, Some(holder)) => indices::<u32>(holder, 0),
        (2, Some(holder)) => indices::<u16>(holder, 0),
        (3, Some(holder)) => indices::<u8>(holder, 0),
        _ => bail!("a sparse level has no indices"),
    }
}

fn indices<T: bytemuck::Pod + Into<u32>>(table: Table, field: u16) -> Result<Vec<usize>> {
    try_collect(table.vector::<T>(field)?.into_iter().map(|index| index.into() as usize))
}
