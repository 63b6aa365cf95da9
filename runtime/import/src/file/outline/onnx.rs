//! Finds the raw data of the initializers of an ONNX model's own graph.
//!
//! Tensors within nodes are not looked for, since a custom operator is given its attributes whole.

use std::ops::Range;

use super::{LARGE, Outline};

/// The protobuf field numbers of `ModelProto.graph`, `.initializer` and `.raw_data`.
const PATH: [u64; 3] = [7, 5, 9];

pub(super) fn weights(file: &mut Outline) -> Option<Vec<Range<usize>>> {
    let mut found = Vec::new();
    descend(file, 0..file.size(), &PATH, &mut found).map(|()| found)
}

fn descend(
    file: &mut Outline,
    mut message: Range<usize>,
    path: &[u64],
    found: &mut Vec<Range<usize>>,
) -> Option<()> {
    let Some((&wanted, rest)) = path.split_first() else {
        found.push(message);
        return Some(());
    };
    while !message.is_empty() {
        let key = varint(file, &mut message)?;
        let length = match key & 7 {
            0 => varint(file, &mut message).map(|_| 0)?,
            1 => 8,
            2 => varint(file, &mut message)?.try_into().ok()?,
            5 => 4,
            _ => return None,
        };
        let end = message.start.checked_add(length).filter(|&end| end <= message.end)?;
        if key >> 3 == wanted && length >= LARGE {
            descend(file, message.start..end, rest, found)?;
        }
        message.start = end;
    }
    Some(())
}

/// Takes a number from the front of `message`.
fn varint(file: &mut Outline, message: &mut Range<usize>) -> Option<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let [byte] = file.array(message.next()?)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}
