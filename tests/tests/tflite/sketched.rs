//! Writes the TFLite file of a [sketch]. The number after an operator is its code, and one without
//! is custom. A builtin's options are the `kind` of its table and then its fields in order, of
//! which those named `b` are bytes. `inner` is an intermediate tensor, and `words` are a custom
//! operator's raw options. `u64` stands for complex numbers.
//!
//! Two more words stand in an operator's place. `blocks` gives its first tensor, with the others as
//! the scales and zero points of its blocks. `metadata` has the normalization of the model's input.

use tenon_graph::DataType;

use crate::damage::sketch::{self, Node, Operand, Tensor};
use crate::flat::{Field, flex_map};
use crate::writer::{self, File, Operator, Spec, Subgraph, builtin, custom};

pub fn file(sketch: &str) -> Option<Vec<u8>> {
    let (mut file, mut made) = (File::default(), Vec::new());
    for nodes in sketch::parse(sketch)? {
        let (mut graph, mut last) = (Subgraph::default(), Vec::new());
        for node in nodes {
            let inputs = node.inputs.iter().map(|it| operand(&mut graph, it, &made));
            let inputs = inputs.collect::<Option<Vec<_>>>()?;
            let outputs = Vec::from_iter(node.outputs.iter().map(spec));
            last = match (node.operator, &node.inputs[..], &node.options[..]) {
                ("in", ..) => outputs.into_iter().map(|spec| graph.input(spec)).collect(),
                ("out", ..) => {
                    last = inputs;
                    break;
                }
                ("blocks", [Operand::New(weights), _, ..], [(name, size)]) => {
                    let zero_points = Field::Int(inputs.get(2).copied().unwrap_or(-1));
                    let blocks =
                        vec![(0, Field::Int(inputs[1])), (1, zero_points), (2, field(name, size))];
                    let quantization = vec![(4, Field::Byte(2)), (5, Field::Child(blocks))];
                    let plain = Tensor { quantization: Vec::new(), ..weights.clone() };
                    vec![graph.tensor(spec(&plain).with(4, Field::Child(quantization)))]
                }
                ("metadata", _, [(_, mean), (_, std)]) => {
                    let (mean, std) = (sketch::list(mean)?, sketch::list(std)?);
                    file.metadata
                        .push(("TFLITE_METADATA", writer::metadata(&mean, &std, "labels")));
                    Vec::new()
                }
                _ => {
                    let inner = node.options.iter().filter_map(|(_, value)| sketch::tensor(value));
                    let inner =
                        Field::Ints(inner.map(|tensor| graph.tensor(spec(&tensor))).collect());
                    graph.node(operator(&node).with(8, inner), &inputs, &outputs)
                }
            };
            made.extend(&last);
        }
        file.subgraphs.push(graph.returning(&last));
    }
    Some(file.bytes())
}

/// The index of an operand's tensor. `made` has those of the outputs so far.
fn operand(graph: &mut Subgraph, operand: &Operand, made: &[i32]) -> Option<i32> {
    Some(match operand {
        Operand::New(it) if it.data.is_some() || it.is_variable => graph.tensor(spec(it)),
        Operand::New(input) => graph.input(spec(input)),
        Operand::Output(index) => *made.get(*index)?,
        Operand::Absent => -1,
    })
}

fn spec(tensor: &Tensor) -> Spec {
    let code = match tensor.data_type {
        DataType::Float32 => writer::FLOAT32,
        DataType::Float16 => writer::FLOAT16,
        DataType::Int32 => writer::INT32,
        DataType::Uint8 => writer::UINT8,
        DataType::Int64 => 4,
        DataType::Bool => writer::BOOL,
        DataType::Int16 => writer::INT16,
        DataType::Uint64 => writer::COMPLEX64,
        DataType::Int8 => writer::INT8,
        DataType::Float64 => 10,
        DataType::Uint32 => 15,
        DataType::Int4 => writer::INT4,
        DataType::BFloat16 => 18,
        DataType::Int2 => 19,
        _ => 20,
    };
    let shape = Vec::from_iter(tensor.shape.iter().copied().map(narrow));
    let spec = writer::tensor(code, &shape).data(tensor.data.as_deref().unwrap_or_default());
    let spec = if tensor.is_variable { spec.variable() } else { spec };
    let spec = tensor.name.iter().fold(spec, |spec, name| spec.named(name));
    match tensor.quantization[..] {
        [scale, zero] => spec.scales(0, &[scale], zero as i64),
        [scale, zero, count] => spec.scales(0, &vec![scale; usize::from(count as u8)], zero as i64),
        _ => spec,
    }
}

fn narrow(number: i64) -> i32 {
    number.clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

fn operator(node: &Node) -> Operator {
    let options = node.options.iter().filter(|(name, _)| *name != "inner");
    let options = Vec::from_iter(options.map(|&(name, value)| (name, field(name, value))));
    match (node.number, &options[..]) {
        (Some(code), [("kind", Field::Int(kind)), fields @ ..]) => {
            builtin(code).options(*kind as u8, &Vec::from_iter(fields.iter().map(|f| f.1.clone())))
        }
        (Some(code), _) => builtin(code),
        (None, [("words", Field::Ints(words))]) => {
            custom(node.operator, bytemuck::cast_slice(words))
        }
        (None, _) => {
            let is_flex = |field: &Field| !matches!(field, Field::Byte(_) | Field::Floats(_));
            let entries = Vec::from_iter(options.into_iter().filter(|(_, field)| is_flex(field)));
            custom(node.operator, &flex_map(&entries))
        }
    }
}

fn field(name: &str, value: &str) -> Field {
    if let Ok(number) = value.parse() {
        if name == "b" { Field::Byte(number as u8) } else { Field::Int(narrow(number)) }
    } else if let Ok(number) = value.parse() {
        Field::Float(number)
    } else if let Some(numbers) = sketch::list(value) {
        Field::Ints(numbers.into_iter().map(narrow).collect())
    } else {
        sketch::list(value).map_or_else(|| Field::Text(value.into()), Field::Floats)
    }
}
