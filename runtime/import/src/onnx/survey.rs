//! A pass over a file's fields before they are decoded.
//!
//! The protobuf decoder can turn two bytes into a struct of hundreds, aborts when memory runs out,
//! and does not say what is wrong with a file. So the limits are checked here first.

use super::{metadata, proto};
use crate::Result;
use crate::budget::{Budget, reserve};
use crate::error::{bail, ensure, invalid};

/// How deep protobuf's decoders let messages nest. A subgraph takes three levels.
const DEEPEST_MESSAGE: usize = 100;

/// The messages of [`proto`] that hold others.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    SparseTensor,
    ValueInfo,
    Type,
    TensorType,
    Shape,
    Flat,
}

enum Field {
    /// A message, and the size of its struct.
    Message(Kind, usize),
    /// Each of its bytes may take this many once it is decoded.
    Bytes(usize),
}

impl Kind {
    fn field(self, tag: u64) -> Field {
        use Field::{Bytes, Message};
        match (self, tag) {
            (Self::Model, 7) | (Self::Attribute, 6) => {
                Message(Self::Graph, size_of::<proto::Graph>())
            }
            (Self::Model, 25) => Message(Self::Function, size_of::<proto::Function>()),
            (Self::Graph, 1) | (Self::Function, 7) => Message(Self::Node, size_of::<proto::Node>()),
            (Self::Node, 5) | (Self::Function, 11) => {
                Message(Self::Attribute, size_of::<proto::Attribute>())
            }
            (Self::Graph | Self::Attribute, 5) | (Self::SparseTensor, 1 | 2) => {
                Message(Self::Tensor, size_of::<proto::Tensor>())
            }
            (Self::Graph, 15) | (Self::Attribute, 22) => {
                Message(Self::SparseTensor, size_of::<proto::SparseTensor>())
            }
            (Self::Graph, 11..=13) => Message(Self::ValueInfo, size_of::<proto::ValueInfo>()),
            (Self::ValueInfo, 2) => Message(Self::Type, 0),
            (Self::Type, 1) => Message(Self::TensorType, 0),
            (Self::TensorType, 2) => Message(Self::Shape, 0),
            (Self::Model, 8) | (Self::Function, 9) | (Self::Tensor, 13) | (Self::Shape, 1) => {
                Message(Self::Flat, size_of::<proto::Entry>())
            }
            (Self::Model, 14) => Message(Self::Flat, size_of::<metadata::Property>()),
            (Self::Tensor, 9) => Bytes(0),
            (Self::Tensor, 5) => Bytes(size_of::<i32>()),
            (Self::Tensor, 1 | 7 | 11) | (Self::Attribute, 8) | (Self::SparseTensor, 3) => {
                Bytes(size_of::<i64>())
            }
            _ => Bytes(1),
        }
    }
}

pub(super) fn check(file: &[u8], budget: &Budget) -> Result<()> {
    let mut survey = Survey { budget, file_size: file.len(), nodes: 0, bytes: 0 };
    survey.message(Kind::Model, file, 0, 0)?;
    budget.check_operators(survey.nodes)?;
    budget.keep(survey.bytes)?;
    // Test that the memory exists, twice over, since the decoder's vectors double as they grow.
    let mut trial = Vec::<u8>::new();
    reserve(&mut trial, survey.bytes.saturating_mul(2))?;
    std::hint::black_box(trial);
    Ok(())
}

struct Survey<'a> {
    budget: &'a Budget,
    file_size: usize,
    nodes: usize,
    /// About how much memory the decoded model takes.
    bytes: usize,
}

impl Survey<'_> {
    fn message(&mut self, kind: Kind, mut rest: &[u8], depth: usize, graphs: usize) -> Result<()> {
        let graphs = graphs + usize::from(kind == Kind::Graph);
        self.budget.check_nesting(graphs)?;
        ensure!(depth <= DEEPEST_MESSAGE, "its subgraphs nest deeper than protobuf allows");
        self.nodes += usize::from(kind == Kind::Node);
        while !rest.is_empty() {
            let key = self.number(&mut rest, kind)?;
            let (length, is_delimited) = match key & 7 {
                0 => self.number(&mut rest, kind).map(|_| (0, false))?,
                1 => (8, false),
                2 => (self.number(&mut rest, kind)?, true),
                5 => (4, false),
                _ => bail!("the ONNX model is damaged: a field is of no known kind"),
            };
            let content = usize::try_from(length).ok().and_then(|length| rest.split_off(..length));
            let content = content.ok_or_else(|| self.overrun(kind, length - rest.len() as u64))?;
            let bytes = match kind.field(key >> 3) {
                _ if !is_delimited => size_of::<u64>(),
                Field::Message(inner, size) => {
                    self.message(inner, content, depth + 1, graphs).map(|()| size)?
                }
                Field::Bytes(each) => content.len().saturating_mul(each).max(size_of::<String>()),
            };
            self.bytes = self.bytes.saturating_add(bytes);
        }
        Ok(())
    }

    fn number(&self, rest: &mut &[u8], kind: Kind) -> Result<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let &byte = rest.split_off_first().ok_or_else(|| self.overrun(kind, 1))?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        bail!("the ONNX model is damaged: a number has no end")
    }

    fn overrun(&self, kind: Kind, lacking: u64) -> crate::Error {
        let (size, needed) = (self.file_size, lacking.saturating_add(self.file_size as u64));
        match kind {
            Kind::Model => invalid!(
                "the ONNX model is truncated: it has {size} of at least {needed} bytes; download \
                 it again"
            ),
            _ => invalid!("the ONNX model is damaged: a field is longer than what holds it"),
        }
    }
}
