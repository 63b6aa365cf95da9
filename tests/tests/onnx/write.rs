//! Writes small ONNX files, with no code in common with the reader.

use tenon_graph::{DataType, Element, Tensor, TensorInfo, f16};

#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub fn int(self, tag: u64, value: i64) -> Self {
        self.varint(tag << 3).varint(value as u64)
    }

    pub fn ints(self, tag: u64, values: &[i64]) -> Self {
        values.iter().fold(self, |message, &value| message.int(tag, value))
    }

    pub fn float(self, tag: u64, value: f32) -> Self {
        let mut message = self.varint(tag << 3 | 5);
        message.0.extend(value.to_le_bytes());
        message
    }

    pub fn bytes(self, tag: u64, bytes: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(tag << 3 | 2).varint(bytes.as_ref().len() as u64);
        message.0.extend(bytes.as_ref());
        message
    }

    /// One string for each word. `_` is the empty name of something left out.
    pub fn names(self, tag: u64, names: &str) -> Self {
        let names = names.split_whitespace().map(|name| if name == "_" { "" } else { name });
        names.fold(self, |message, name| message.bytes(tag, name))
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn tensor<T: Element>(shape: &[usize], values: &[T]) -> Tensor {
    Tensor::from_slice(shape, values).unwrap()
}

pub fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    tensor(shape, values)
}

pub fn halves(shape: &[usize], values: &[f32]) -> Tensor {
    tensor(shape, &Vec::from_iter(values.iter().copied().map(f16::from_f32)))
}

pub fn flags(shape: &[usize], values: &[u8]) -> Tensor {
    Tensor::from_bytes(TensorInfo::new(DataType::Bool, shape), values).unwrap()
}

pub fn scalar<T: Element>(value: T) -> Tensor {
    tensor(&[], &[value])
}

pub fn ints(values: &[i64]) -> Tensor {
    tensor(&[values.len()], values)
}

pub fn flag(value: bool) -> Tensor {
    flags(&[], &[value.into()])
}

pub fn type_code(data_type: DataType) -> i64 {
    match data_type {
        DataType::Float32 => 1,
        DataType::Uint8 => 2,
        DataType::Int8 => 3,
        DataType::Int16 => 5,
        DataType::Int32 => 6,
        DataType::Int64 => 7,
        DataType::Bool => 9,
        DataType::Float16 => 10,
        DataType::Float64 => 11,
        DataType::Uint32 => 12,
        DataType::Uint64 => 13,
        DataType::BFloat16 => 16,
        DataType::Uint4 => 21,
        DataType::Int4 => 22,
        DataType::Uint2 => 25,
        DataType::Int2 => 26,
        other => panic!("no test writes {other}"),
    }
}

/// A `TensorProto` without its data.
pub fn header(name: &str, code: i64, shape: &[i64]) -> Message {
    Message::default().ints(1, shape).int(2, code).bytes(8, name)
}

#[derive(Clone)]
pub struct Node(pub Message);

/// `operator` may be `domain::Operator`.
pub fn node(operator: &str, inputs: &str, outputs: &str) -> Node {
    let (domain, operator) = operator.split_once("::").unwrap_or(("", operator));
    Node(Message::default().names(1, inputs).names(2, outputs).bytes(4, operator).bytes(7, domain))
}

pub fn attribute(name: &str, kind: i64) -> Message {
    Message::default().bytes(1, name).int(20, kind)
}

impl Node {
    pub fn with(self, attribute: Message) -> Self {
        Self(self.0.bytes(5, attribute))
    }

    pub fn named(self, name: &str) -> Self {
        Self(self.0.bytes(3, name))
    }

    pub fn float(self, name: &str, value: f32) -> Self {
        self.with(attribute(name, 1).float(2, value))
    }

    pub fn int(self, name: &str, value: i64) -> Self {
        self.with(attribute(name, 2).int(3, value))
    }

    pub fn text(self, name: &str, value: &str) -> Self {
        self.with(attribute(name, 3).bytes(4, value))
    }

    pub fn graph(self, name: &str, graph: Graph) -> Self {
        self.with(attribute(name, 5).bytes(6, graph.0))
    }

    pub fn floats(self, name: &str, values: &[f32]) -> Self {
        self.with(values.iter().fold(attribute(name, 6), |all, &one| all.float(7, one)))
    }

    pub fn ints(self, name: &str, values: &[i64]) -> Self {
        self.with(attribute(name, 7).ints(8, values))
    }
}

#[derive(Clone, Default)]
pub struct Graph(pub Message);

/// Each word of `shape` is a size or a symbol. Without a shape even the rank is open.
fn value_info(name: &str, data_type: DataType, shape: Option<&str>) -> Message {
    let mut tensor = Message::default().int(1, type_code(data_type));
    if let Some(shape) = shape {
        let dimensions = shape.split_whitespace().map(|word| match word.parse() {
            Ok(size) => Message::default().int(1, size),
            Err(_) => Message::default().bytes(2, word),
        });
        tensor = tensor.bytes(2, dimensions.fold(Message::default(), |all, one| all.bytes(1, one)));
    }
    Message::default().bytes(1, name).bytes(2, Message::default().bytes(1, tensor))
}

impl Graph {
    pub fn input<'a>(
        self,
        name: &str,
        data_type: DataType,
        shape: impl Into<Option<&'a str>>,
    ) -> Self {
        Self(self.0.bytes(11, value_info(name, data_type, shape.into())))
    }

    pub fn output<'a>(
        self,
        name: &str,
        data_type: DataType,
        shape: impl Into<Option<&'a str>>,
    ) -> Self {
        Self(self.0.bytes(12, value_info(name, data_type, shape.into())))
    }

    /// An output that is added by its name alone.
    pub fn untyped_output(self, name: &str) -> Self {
        Self(self.0.bytes(12, Message::default().bytes(1, name)))
    }

    pub fn initializer(self, tensor: Message) -> Self {
        Self(self.0.bytes(5, tensor))
    }

    pub fn constant(self, name: &str, value: Tensor) -> Self {
        let shape = Vec::from_iter(value.info().shape().iter().map(|&size| size as i64));
        let code = type_code(value.info().data_type());
        self.initializer(header(name, code, &shape).bytes(9, value.bytes()))
    }

    pub fn node(self, node: Node) -> Self {
        Self(self.0.bytes(1, node.0))
    }

    /// The file, which also imports ONNX Runtime's domain.
    pub fn model(self, opset: i64) -> Message {
        let opsets = [("", opset), ("com.microsoft", 1)]
            .map(|(domain, version)| Message::default().bytes(1, domain).int(2, version));
        let model = Message::default().int(1, 10).bytes(7, self.0);
        opsets.into_iter().fold(model, |model, opset| model.bytes(8, opset))
    }
}
