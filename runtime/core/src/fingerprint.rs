//! Hashes that tell graphs apart by what they compute. Names are left out.
//!
//! Cache entries, compiled files and placement files hold them, so what is hashed may never change.

use blake3::{Hash, Hasher};
use tenon_graph::schema::{Attribute, Value};
use tenon_graph::{Constant, Granularity, Graph, Op, TensorId, TensorInfo};

/// Importers make their scalars and shapes anew for each specialization, so constants up to this
/// many bytes are always hashed by content.
const SMALL: usize = 1024;

/// The most bytes that are gathered before they are hashed.
const BATCH: usize = 64 << 10;

/// How large constants are told apart.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Constants {
    /// Fast, but ids are valid only within one process.
    ById,
    ByContent,
}

/// Every item is prefixed by its length, so that no two sequences of items give the same bytes.
#[derive(Default)]
pub(crate) struct Fingerprint {
    hasher: Hasher,
    /// Small items wait here, since BLAKE3 is many times faster on several kilobytes at once.
    pending: Vec<u8>,
}

impl Fingerprint {
    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        self.number(bytes.len() as u64);
        if self.pending.len() + bytes.len() > BATCH {
            self.hasher.update(&self.pending).update(bytes);
            self.pending.clear();
        } else {
            self.pending.extend(bytes);
        }
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        self.pending.extend(number.to_le_bytes());
        self
    }

    pub fn graph(&mut self, graph: &Graph, constants: Constants) -> &mut Self {
        self.number(graph.operands().len() as u64);
        for operand in graph.operands() {
            self.info(&operand.info, constants).constant(operand.constant.as_ref(), constants);
        }
        self.number(graph.layers().len() as u64);
        for layer in graph.layers() {
            self.op(&layer.op).ids(&layer.inputs).ids(&layer.outputs);
        }
        self.ids(graph.inputs()).ids(graph.outputs())
    }

    /// Hashes the ABI's numbers for `op`, with attributes sorted by key, to stay stable.
    pub fn op(&mut self, op: &Op) -> &mut Self {
        let mut attributes = op.attributes();
        attributes.sort_by_key(|attribute| attribute.key);
        self.number(op.schema().kind.into()).number(attributes.len() as u64);
        attributes.iter().for_each(|attribute| self.attribute(attribute));
        self
    }

    pub fn finish(&mut self) -> Hash {
        self.hasher.update(&std::mem::take(&mut self.pending)).finalize()
    }

    fn numbers(&mut self, numbers: impl ExactSizeIterator<Item = usize>) -> &mut Self {
        self.number(numbers.len() as u64);
        numbers.fold(self, |this, number| this.number(number as u64))
    }

    fn ids(&mut self, ids: &[TensorId]) -> &mut Self {
        self.numbers(ids.iter().map(|id| id.index()))
    }

    pub fn granularity(&mut self, granularity: Granularity) -> &mut Self {
        match granularity {
            Granularity::Axis(axis) => self.number(2).number(axis as u64),
            Granularity::Block { axis, size } => {
                self.number(3).number(axis as u64).number(size as u64)
            }
            _ => self.number(1),
        }
    }

    pub fn info(&mut self, info: &TensorInfo, constants: Constants) -> &mut Self {
        self.number(info.data_type() as u64).numbers(info.shape().iter().copied());
        let Some(quantization) = info.quantization() else { return self.number(0) };
        self.granularity(quantization.granularity());
        if quantization.as_stored().is_none() && size_of_val(quantization.scales()) <= SMALL {
            return self.parameters(quantization.scales(), quantization.zero_points());
        }
        // Content is hashed as lists, whatever its form. If it cannot be loaded, use the identity.
        let is_by_content = constants == Constants::ByContent;
        let Some(Ok(loaded)) = is_by_content.then(|| quantization.load()) else {
            // No list has this length.
            return self.number(u64::MAX).number(quantization.identity());
        };
        let groups = || 0..loaded.group_count();
        let scales = Vec::from_iter(groups().map(|group| loaded.scale(group)));
        self.parameters(&scales, &Vec::from_iter(groups().map(|group| loaded.zero_point(group))))
    }

    fn parameters(&mut self, scales: &[f32], zero_points: &[i32]) -> &mut Self {
        self.bytes(bytemuck::cast_slice(scales)).bytes(bytemuck::cast_slice(zero_points))
    }

    pub fn constant(&mut self, constant: Option<&Constant>, constants: Constants) -> &mut Self {
        match constant {
            None => self.number(0),
            Some(data) if constants == Constants::ById && data.size() > SMALL => {
                self.number(1).number(data.id())
            }
            Some(data) => match data.load().as_ref().unwrap_or(data).bytes() {
                Ok(bytes) => self.number(2).bytes(bytes),
                // The data cannot be loaded, so use the id, which matches no other constant.
                Err(_) => self.number(1).number(data.id()),
            },
        }
    }

    fn attribute(&mut self, Attribute { key, value }: &Attribute) {
        self.number((*key).into()).bytes(match value {
            Value::Ints(ints) => bytemuck::cast_slice(ints),
            Value::Floats(floats) => bytemuck::cast_slice(floats),
            Value::Bytes(bytes) => bytes.as_slice(),
        });
    }
}
