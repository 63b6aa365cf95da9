//! A small model in one line of text, from which a file of either format can be written.
//!
//! Damage to a file's bytes seldom gets past its encoding, or changes a size in all of the tensors
//! that share it. Damage to a sketch does both. `;` parts the nodes, and the last one gives the
//! model's outputs. A node is its operator, perhaps with `@` and a number, and then these words:
//!
//! | Word | Meaning |
//! |---|---|
//! | `f32[2,-1]` | an input of the model, whose size -1 is open |
//! | `!f32[2]=1` | in TFLite a variable, and in ONNX a constant that can be fed |
//! | `past/f32[2]` | a tensor with a name |
//! | `i64[4]=1,2` | a constant, whose values repeat |
//! | `i8[4]@0.5,3` | a scale and a zero point; a third number repeats them along the first axis |
//! | `$0`, `_` | an output of an earlier node; an input that is left out |
//! | `name:value` | an option: a number, a `[list]`, a tensor or any other text |
//! | `> f32[] i32[]` | the outputs, by default one like the first input |
//!
//! `|` begins a subgraph, in which the outputs' numbers go on. The operator `in` makes its outputs
//! the inputs of its graph, and `out` makes its inputs the graph's only outputs.

use tenon_graph::{DataType, TensorInfo, bf16, f16};

pub const TYPES: [(&str, DataType); 16] = [
    ("f16", DataType::Float16),
    ("bf16", DataType::BFloat16),
    ("f32", DataType::Float32),
    ("f64", DataType::Float64),
    ("i2", DataType::Int2),
    ("u2", DataType::Uint2),
    ("i4", DataType::Int4),
    ("u4", DataType::Uint4),
    ("i8", DataType::Int8),
    ("u8", DataType::Uint8),
    ("i16", DataType::Int16),
    ("i32", DataType::Int32),
    ("u32", DataType::Uint32),
    ("i64", DataType::Int64),
    ("u64", DataType::Uint64),
    ("bool", DataType::Bool),
];

/// A larger constant becomes an input, so that any size can be tried.
const MOST_VALUES: usize = 512;

pub struct Node<'a> {
    pub operator: &'a str,
    /// An opset, or an operator's code.
    pub number: Option<i32>,
    pub inputs: Vec<Operand>,
    pub options: Vec<(&'a str, &'a str)>,
    pub outputs: Vec<Tensor>,
}

pub enum Operand {
    New(Tensor),
    Output(usize),
    Absent,
}

#[derive(Clone)]
#[allow(dead_code, reason = "only TFLite has scales among its tensors")]
pub struct Tensor {
    pub name: Option<String>,
    pub data_type: DataType,
    pub shape: Vec<i64>,
    pub quantization: Vec<f32>,
    pub data: Option<Vec<u8>>,
    pub is_variable: bool,
}

/// The sketches in a file of them, which may have comments.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// The nodes of each graph, the model's own first.
pub fn parse(sketch: &str) -> Option<Vec<Vec<Node<'_>>>> {
    sketch.split('|').map(|graph| graph.split(';').map(node).collect()).collect()
}

fn node(text: &str) -> Option<Node<'_>> {
    let (text, outputs) = text.split_once('>').map_or((text, None), |(a, b)| (a, Some(b)));
    let mut words = text.split_whitespace();
    let (operator, number) = part(words.next()?, '@');
    let (mut inputs, mut options) = (Vec::new(), Vec::new());
    for word in words {
        match (word.split_once(':'), word.strip_prefix('$')) {
            (Some(option), _) => options.push(option),
            (_, Some(index)) => inputs.push(Operand::Output(index.parse().ok()?)),
            _ if word == "_" => inputs.push(Operand::Absent),
            _ => inputs.push(Operand::New(tensor(word)?)),
        }
    }
    let outputs = match (outputs, inputs.first()) {
        (Some(words), _) => words.split_whitespace().map(tensor).collect::<Option<_>>()?,
        _ if operator == "out" => Vec::new(),
        (_, Some(Operand::New(first))) => vec![Tensor { name: None, data: None, ..first.clone() }],
        _ => vec![tensor("f32[]")?],
    };
    Some(Node { operator, number: number.parse().ok(), inputs, options, outputs })
}

pub fn tensor(word: &str) -> Option<Tensor> {
    let (head, values) = part(word.trim_start_matches('!'), '=');
    let (head, quantization) = part(head, '@');
    let (name, head) = head.split_once('/').map_or((None, head), |(a, b)| (Some(a.into()), b));
    let (kind, shape) = head.split_at(head.find('[')?);
    let (&(_, data_type), shape) = (TYPES.iter().find(|it| it.0 == kind)?, list::<i64>(shape)?);
    let sizes = Vec::from_iter(shape.iter().map(|&size| size as usize));
    let count = TensorInfo::new(data_type, sizes).element_count();
    let data = (!values.is_empty() && count <= MOST_VALUES).then(|| {
        let stored = (count * data_type.bits()).div_ceil(data_type.bits().max(8));
        values.split(',').cycle().take(stored).flat_map(|value| encode(value, data_type)).collect()
    });
    let quantization = numbers(quantization)?;
    Some(Tensor { name, data_type, shape, quantization, data, is_variable: word.starts_with('!') })
}

pub fn list<T: std::str::FromStr>(text: &str) -> Option<Vec<T>> {
    numbers(text.strip_prefix('[')?.strip_suffix(']')?)
}

fn numbers<T: std::str::FromStr>(text: &str) -> Option<Vec<T>> {
    text.split_terminator(',').map(|number| number.parse().ok()).collect()
}

fn part(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or((text, ""))
}

fn encode(value: &str, data_type: DataType) -> Vec<u8> {
    let real: f64 = value.parse().unwrap_or(0.0);
    match data_type {
        DataType::Float16 => f16::from_f64(real).to_le_bytes().into(),
        DataType::BFloat16 => bf16::from_f64(real).to_le_bytes().into(),
        DataType::Float32 => (real as f32).to_le_bytes().into(),
        DataType::Float64 => real.to_le_bytes().into(),
        _ => value.parse().unwrap_or(real as i64).to_le_bytes()[..data_type.alignment()].into(),
    }
}
