//! The operators of a subgraph.

use super::builtin_options::{self, SECOND_UNION};
use super::table::Table;
use super::{Shared, checked_index, tensor_indices};
use crate::Result;
use crate::budget::try_collect;
use crate::tflite::description::{Code, Declared, Node};
use crate::tflite::options::Options;

const CUSTOM: i32 = 32;
const LEFT_OUT: i32 = -1;

mod field {
    pub const CODE: u16 = 0;
    pub const INPUTS: u16 = 1;
    pub const OUTPUTS: u16 = 2;
    pub const OPTIONS_TYPE: u16 = 3;
    pub const OPTIONS: u16 = 4;
    pub const CUSTOM_OPTIONS: u16 = 5;
    pub const INTERMEDIATES: u16 = 8;
    pub const CUSTOM_OPTIONS_OFFSET: u16 = 9;
    pub const CUSTOM_OPTIONS_SIZE: u16 = 10;
    pub const SECOND_OPTIONS_TYPE: u16 = 11;
    pub const SECOND_OPTIONS: u16 = 12;
    pub const COUNT: u16 = 14;
}

mod code_field {
    pub const NARROW_BUILTIN: u16 = 0;
    pub const CUSTOM_NAME: u16 = 1;
    pub const VERSION: u16 = 2;
    pub const BUILTIN: u16 = 3;
    pub const COUNT: u16 = 4;
}

pub(super) fn node(
    position: usize,
    table: Table,
    tensors: &[Declared],
    shared: &Shared,
) -> Result<Node> {
    let input = |index| match index {
        LEFT_OUT => Ok(None),
        index => checked_index(index, tensors.len(), "tensor").map(Some),
    };
    let inputs: Vec<_> =
        table.vector(field::INPUTS)?.into_iter().map(input).collect::<Result<_>>()?;
    let outputs = tensor_indices(table, field::OUTPUTS, tensors.len())?;
    // Operators have no names of their own.
    let namesake = outputs.first().or(inputs.iter().flatten().next());
    let (index, codes) = (table.scalar::<u32>(field::CODE)?, &shared.operator_codes);
    let code_table = codes[checked_index(index, codes.len(), "operator code")?];
    let code = code(table, code_table, shared)?;
    let (options, unknown_option) = options(table, &code)?;
    let unknown_field = unknown_option
        .or(table.unknown_field("node", field::COUNT)?)
        .or(code_table.unknown_field("operator code", code_field::COUNT)?);
    Ok(Node {
        index: position,
        name: namesake.map_or("unnamed".into(), |&index| tensors[index].name.clone()),
        code,
        version: code_table.optional(code_field::VERSION)?.unwrap_or(1),
        options,
        unknown_field,
        intermediates: tensor_indices(table, field::INTERMEDIATES, tensors.len())?,
        inputs,
        outputs,
    })
}

fn code(table: Table, code: Table, shared: &Shared) -> Result<Code> {
    // Old files have only the narrow field, which holds 127 for any code that is larger.
    let narrow: i8 = code.scalar(code_field::NARROW_BUILTIN)?;
    let builtin = code.scalar::<i32>(code_field::BUILTIN)?.max(narrow.into());
    if builtin != CUSTOM {
        return Ok(Code::Builtin(builtin));
    }
    let options = match table.appended(field::CUSTOM_OPTIONS_OFFSET, field::CUSTOM_OPTIONS_SIZE)? {
        Some(range) => try_collect(shared.file.bytes()[range].iter().copied())?,
        None => table.vector(field::CUSTOM_OPTIONS)?,
    };
    Ok(Code::Custom { name: code.text(code_field::CUSTOM_NAME)?, options })
}

/// A builtin operator's options, and a field among them that is set and unknown.
fn options(table: Table, code: &Code) -> Result<(Options, Option<String>)> {
    let (mut options, mut unknown) = (Options::default(), None);
    let &Code::Builtin(operator) = code else { return Ok((options, unknown)) };
    for (first_kind, type_field, field) in [
        (0, field::OPTIONS_TYPE, field::OPTIONS),
        (SECOND_UNION, field::SECOND_OPTIONS_TYPE, field::SECOND_OPTIONS),
    ] {
        // Type 0 is a union's "none".
        if let (kind @ 1.., Some(stored)) = (table.scalar::<u8>(type_field)?, table.table(field)?) {
            let kind = first_kind + u16::from(kind);
            unknown = unknown.or(builtin_options::read(operator, kind, stored, &mut options)?);
        }
    }
    Ok((options, unknown))
}
