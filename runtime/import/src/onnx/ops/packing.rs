//! Small unsigned codes, packed into words along one axis.
//!
//! A row is a stream of bits, least significant first. Each field of the stream holds a group of
//! codes as the digits of one number.

use tenon_graph::layers::{BinaryFunction as B, ReduceFunction};
use tenon_graph::{DataType, TensorId};

use super::{Operator, op};
use crate::Result;
use crate::error::{bail, ensure, invalid};
use crate::lower::to_size;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] =
    &[op("Pack", 29, 1..=1, pack), op("Unpack", 29, 2..=2, unpack)];

struct Code {
    axis: i64,
    radix: i64,
    /// The place value of each digit in a field.
    places: Vec<i64>,
    field_bits: usize,
}

impl Code {
    fn read(node: &mut Node) -> Result<Self> {
        let stated = ["bits", "radix", "group_size"].map(|name| node.optional_int(name));
        let [bits, radix, digits] = stated;
        let (radix, digits) = match (bits?, radix?, digits?) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(digits @ 1..64)) => (radix, digits as u32),
            _ => bail!("it needs `bits` from 1 to 8, or `radix` from 2 to 256 and `group_size`"),
        };
        let values = i64::checked_pow(radix, digits);
        let values = values.ok_or_else(|| invalid!("a group must fit in 63 bits"))?;
        Ok(Self {
            axis: node.int("axis", -1)?,
            radix,
            places: (0..digits).map(|digit| radix.pow(digit)).collect(),
            field_bits: (values - 1).ilog2() as usize + 1,
        })
    }

    /// The numbers of fields and of words that hold `codes`.
    fn sizes(&self, codes: usize, word: DataType) -> Result<[usize; 2]> {
        ensure!(matches!(word, DataType::Uint8 | DataType::Uint32), "no word is {word}");
        let fields = codes.div_ceil(self.places.len());
        Ok([fields, fields.saturating_mul(self.field_bits).div_ceil(word.bits())])
    }

    /// Gives `transform` the input as `Int64`, with the packed axis last.
    fn along_rows(
        &self,
        c: &mut Call,
        to: DataType,
        transform: impl FnOnce(&mut Call, TensorId, usize) -> Result<TensorId>,
    ) -> Result<TensorId> {
        let x = c.input(0)?;
        let (axis, last) = (c.axis(x, self.axis)?, c.axis(x, -1)?);
        let rows = c.move_axis(x, axis, last)?;
        let rows = c.cast(rows, DataType::Int64)?;
        let y = transform(c, rows, last)?;
        let y = c.cast(y, to)?;
        c.move_axis(y, last, axis)
    }
}

fn pack(node: &mut Node) -> Result<Lowering> {
    let (code, word) = (Code::read(node)?, node.data_type("output_type")?);
    let (word, digits) = (word.unwrap_or(DataType::Uint8), code.places.len());
    layers(move |c| {
        code.along_rows(c, word, |c, codes, last| {
            let count = c.size(codes, last)?;
            let [fields, words] = code.sizes(count, word)?;
            let codes = c.pad_axis(codes, last, [0, fields * digits - count], 0.0)?;
            let groups = c.view(codes, [&c.shape(codes)[..last], &[fields, digits]].concat())?;
            let places = c.indices(&code.places)?;
            let terms = c.times(groups, places)?;
            let fields = c.reduce(ReduceFunction::Sum, terms, &[last + 1], false)?;
            regroup(c, fields, [code.field_bits, word.bits()], words)
        })
    })
}

fn unpack(node: &mut Node) -> Result<Lowering> {
    let code = Code::read(node)?;
    layers(move |c| {
        let (word, count) = (c.data_type(c.labelled(0)?), to_size(c.int(1)?)?);
        code.along_rows(c, DataType::Uint8, |c, words, last| {
            let ([fields, needed], found) = (code.sizes(count, word)?, c.size(words, last)?);
            ensure!(needed == found, "{count} codes take {needed} words, not {found}");
            let fields = regroup(c, words, [word.bits(), code.field_bits], fields)?;
            let (fields, places) = (c.unsqueeze(fields, &[last + 1])?, c.indices(&code.places)?);
            let shifted = c.over(fields, places)?;
            let digits = c.apply(B::Rem, shifted, code.radix as f64)?;
            let codes = c.flatten_from(digits, last)?;
            c.narrow(codes, last, 0, count)
        })
    })
}

/// Reads each row, whose elements have `from` bits, as `count` elements of `to` bits. An element of
/// the result is the sum of the few that overlap it, each shifted into place.
fn regroup(c: &mut Call, x: TensorId, [from, to]: [usize; 2], count: usize) -> Result<TensorId> {
    let (last, parts) = (c.axis(x, -1)?, to.div_ceil(from) + 1);
    let source = |index: usize| index / parts * to / from + index % parts;
    // How far above the result's first bit the source's first bit lies.
    let offset = |index: usize| (source(index) * from) as f64 - (index / parts * to) as f64;
    let mut table =
        |element: &dyn Fn(usize) -> f64| c.table(DataType::Int64, &[count, parts], element);
    let sources = table(&|index| source(index) as f64)?;
    let down = table(&|index| (-offset(index)).max(0.0))?;
    let up = table(&|index| offset(index).clamp(0.0, 63.0))?;
    let x = c.pad_axis(x, last, [0, parts], 0.0)?;
    let pieces = c.gather(x, sources, last)?;
    let pieces = c.binary(B::ShiftRight, pieces, down)?;
    let pieces = c.binary(B::ShiftLeft, pieces, up)?;
    let mask = c.indices(&[i64::MAX >> (63 - to)])?;
    let pieces = c.binary(B::And, pieces, mask)?;
    c.reduce(ReduceFunction::Sum, pieces, &[last + 1], false)
}
