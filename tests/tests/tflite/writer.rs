//! Writes small `.tflite` files. The numbers are the format's own.

use crate::flat::Field::{Byte, Bytes, Child, Children, Floats, Int, Ints, Long, Longs, Text};
use crate::flat::{self, Field, Table};

pub const FLOAT32: u8 = 0;
pub const FLOAT16: u8 = 1;
pub const INT32: u8 = 2;
pub const UINT8: u8 = 3;
pub const STRING: u8 = 5;
pub const BOOL: u8 = 6;
pub const INT16: u8 = 7;
pub const COMPLEX64: u8 = 8;
pub const INT8: u8 = 9;
pub const RESOURCE: u8 = 13;
pub const INT4: u8 = 17;

/// A tensor's declaration.
#[derive(Clone)]
pub struct Spec {
    fields: Table,
    data: Vec<u8>,
}

pub fn tensor(type_code: u8, shape: &[i32]) -> Spec {
    Spec { fields: vec![(0, Ints(shape.into())), (1, Byte(type_code))], data: Vec::new() }
}

pub fn float(shape: &[i32]) -> Spec {
    tensor(FLOAT32, shape)
}

pub fn floats(shape: &[i32], values: &[f32]) -> Spec {
    float(shape).data(values)
}

pub fn ints(shape: &[i32], values: &[i32]) -> Spec {
    tensor(INT32, shape).data(values)
}

pub fn int8(shape: &[i32], scale: f32, zero_point: i64) -> Spec {
    tensor(INT8, shape).scales(0, &[scale], zero_point)
}

impl Spec {
    pub fn with(mut self, number: u16, field: Field) -> Self {
        self.fields.push((number, field));
        self
    }

    pub fn data<T: bytemuck::Pod>(self, values: &[T]) -> Self {
        Self { data: bytemuck::cast_slice(values).into(), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        self.with(3, Text(name.into()))
    }

    pub fn scales(self, axis: i32, scales: &[f32], zero_point: i64) -> Self {
        let zero_points = Longs(vec![zero_point; scales.len()]);
        self.with(4, Child(vec![(2, Floats(scales.into())), (3, zero_points), (6, Int(axis))]))
    }

    pub fn variable(self) -> Self {
        self.with(5, Byte(1))
    }
}

/// An operator with its options.
#[derive(Clone)]
pub struct Operator {
    code: Table,
    fields: Table,
}

pub fn builtin(code: i32) -> Operator {
    Operator { code: vec![(0, Byte(code.min(127) as u8)), (3, Int(code))], fields: Vec::new() }
}

pub fn custom(name: &str, options: &[u8]) -> Operator {
    Operator {
        code: vec![(0, Byte(32)), (1, Text(name.into()))],
        fields: vec![(5, Bytes(options.into()))],
    }
}

impl Operator {
    pub fn with(mut self, number: u16, field: Field) -> Self {
        self.fields.push((number, field));
        self
    }

    /// Sets a field of its operator code.
    pub fn in_code(mut self, number: u16, field: Field) -> Self {
        self.code.push((number, field));
        self
    }

    /// An options table of this type, with its fields from the first on.
    pub fn options(self, kind: u8, fields: &[Field]) -> Self {
        self.with(3, Byte(kind)).with(4, Child((0..).zip(fields.to_vec()).collect()))
    }
}

#[derive(Clone, Default)]
pub struct Subgraph {
    tensors: Vec<Spec>,
    inputs: Vec<i32>,
    outputs: Vec<i32>,
    nodes: Vec<Operator>,
}

impl Subgraph {
    /// One node. Its operands without data are the inputs, and its results the outputs.
    pub fn single(operator: Operator, operands: &[Spec], results: &[Spec]) -> Self {
        let mut graph = Self::default();
        let declare = |spec: &Spec| {
            if spec.data.is_empty() {
                graph.input(spec.clone())
            } else {
                graph.tensor(spec.clone())
            }
        };
        let operands: Vec<_> = operands.iter().map(declare).collect();
        let results = graph.node(operator, &operands, results);
        graph.returning(&results)
    }

    pub fn tensor(&mut self, spec: Spec) -> i32 {
        self.tensors.push(spec);
        self.tensors.len() as i32 - 1
    }

    pub fn input(&mut self, spec: Spec) -> i32 {
        let index = self.tensor(spec);
        self.inputs.push(index);
        index
    }

    pub fn node(&mut self, operator: Operator, inputs: &[i32], results: &[Spec]) -> Vec<i32> {
        let outputs: Vec<_> = results.iter().map(|spec| self.tensor(spec.clone())).collect();
        self.nodes.push(operator.with(1, Ints(inputs.into())).with(2, Ints(outputs.clone())));
        outputs
    }

    /// A node with one result.
    pub fn apply(&mut self, operator: Operator, inputs: &[i32], result: Spec) -> i32 {
        self.node(operator, inputs, &[result])[0]
    }

    pub fn returning(self, outputs: &[i32]) -> Self {
        Self { outputs: outputs.into(), ..self }
    }
}

#[derive(Clone, Default)]
pub struct File {
    pub subgraphs: Vec<Subgraph>,
    pub signatures: Vec<Table>,
    /// Buffers that go by a name.
    pub metadata: Vec<(&'static str, Vec<u8>)>,
    /// Whether the buffers lie after the FlatBuffer.
    pub appended: bool,
}

impl File {
    pub fn new(subgraphs: impl Into<Vec<Subgraph>>) -> Self {
        Self { subgraphs: subgraphs.into(), ..Self::default() }
    }

    pub fn bytes(&self) -> Vec<u8> {
        // The size of the FlatBuffer does not depend on the offsets in it.
        let (head, tail) = self.write(self.write(0).0.len());
        [head, tail].concat()
    }

    fn write(&self, tail_start: usize) -> (Vec<u8>, Vec<u8>) {
        let (mut codes, mut buffers, mut subgraphs, mut tail) =
            (Vec::new(), vec![Table::new()], Vec::new(), Vec::new());
        for graph in &self.subgraphs {
            let tensor = |Spec { mut fields, data }: Spec| {
                fields.push((2, Int(buffers.len() as i32)));
                if self.appended {
                    buffers.push(vec![
                        (1, Long((tail_start + tail.len()) as u64)),
                        (2, Long(data.len() as u64)),
                    ]);
                    tail.extend(data);
                } else {
                    buffers.push(vec![(0, Bytes(data))]);
                }
                fields
            };
            let node = |Operator { code, mut fields }: Operator| {
                fields.push((0, Int(codes.len() as i32)));
                codes.push(code);
                fields
            };
            subgraphs.push(vec![
                (0, Children(graph.tensors.iter().cloned().map(tensor).collect())),
                (1, Ints(graph.inputs.clone())),
                (2, Ints(graph.outputs.clone())),
                (3, Children(graph.nodes.iter().cloned().map(node).collect())),
            ]);
        }
        let mut metadata = Vec::new();
        for (name, content) in &self.metadata {
            metadata.push(vec![(0, Text(name.to_string())), (1, Int(buffers.len() as i32))]);
            buffers.push(vec![(0, Bytes(content.clone()))]);
        }
        let model = vec![
            (0, Int(3)),
            (1, Children(codes)),
            (2, Children(subgraphs)),
            (4, Children(buffers)),
            (6, Children(metadata)),
            (7, Children(self.signatures.clone())),
        ];
        (flat::serialize(&model, "TFL3"), tail)
    }
}

/// The `TFLITE_METADATA` of a model with one input, which is normalized, and one labelled output.
pub fn metadata(mean: &[f32], std: &[f32], labels: &str) -> Vec<u8> {
    let normalization = Child(vec![(0, Floats(mean.into())), (1, Floats(std.into()))]);
    let input = vec![(4, Children(vec![vec![(0, Byte(1)), (1, normalization)]]))];
    let file = |name: &str, kind| vec![(0, Text(name.into())), (2, Byte(kind))];
    let output = vec![(6, Children(vec![file("readme.txt", 1), file(labels, 2)]))];
    let subgraph = vec![(2, Children(vec![input])), (3, Children(vec![output]))];
    flat::serialize(&vec![(3, Children(vec![subgraph]))], "M001")
}

impl From<Subgraph> for File {
    fn from(subgraph: Subgraph) -> Self {
        Self::new([subgraph])
    }
}
