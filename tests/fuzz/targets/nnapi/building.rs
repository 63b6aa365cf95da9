//! Adds operations to a model. Each is its name, its inputs, `>` and its outputs, in these words:
//!
//! | Word | Operand |
//! |---|---|
//! | `3`, `0.5`, `true` | a scalar constant |
//! | `f32[2,0]`, `f32[]` | an input of the model, with an open size or an open rank |
//! | `i32[2]=1,2` | a constant, as in a [sketch] |
//! | `u8[2]@0.5,3`, `i8[2]@0.5` | with a scale and a zero point; symmetric |
//! | `i8[2]@0.5,0,2` | with a scale for each of 2 channels along axis 0 |
//! | `in:WORD`, `no:WORD` | an input that is given these values; an operand that is omitted |
//! | `$4`, `model:1` | an earlier operand; an earlier model, counted from the latest |
//! | `WORD*3` | three of them |

use tenon_graph::DataType;

use crate::client::api::{ChannelScales, Handle};
use crate::client::{Model, Type, nn};
use crate::sketch;

/// An input or an output.
#[derive(Clone)]
pub struct Port {
    operand: u32,
    pub declared: Type,
    /// What an execution gives an input, if the script says.
    pub data: Option<Vec<u8>>,
}

pub struct Builder {
    pub model: Model,
    pub inputs: Vec<Port>,
    /// The operands that are written and not read.
    pub outputs: Vec<Port>,
}

impl Builder {
    pub fn new() -> Self {
        Self { model: Model::new().expect("a model"), inputs: Vec::new(), outputs: Vec::new() }
    }

    pub fn add(&mut self, statement: &str, models: &dyn Fn(usize) -> Handle) -> Option<()> {
        let (head, outputs) = statement.split_once('>')?;
        let (name, inputs) = head.split_once(' ')?;
        let real = if inputs.contains("f16[") { "FLOAT16" } else { "FLOAT32" };
        let inputs = words(inputs).map(|word| self.input(word, real, models));
        let inputs = inputs.collect::<Option<Vec<_>>>()?;
        self.outputs.retain(|output| !inputs.contains(&output.operand));
        let output = |word: &str| match word.strip_prefix('$') {
            Some(index) => index.parse().ok(),
            None => {
                let port = self.declare(word, real)?;
                self.outputs.push(port.clone());
                Some(port.operand)
            }
        };
        let outputs = words(outputs).map(output).collect::<Option<Vec<_>>>()?;
        self.model.operation(name, &inputs, &outputs).ok()
    }

    pub fn finish(&self) -> bool {
        let [inputs, outputs] = [&self.inputs, &self.outputs]
            .map(|ports| Vec::from_iter(ports.iter().map(|port| port.operand)));
        self.model.finish(&inputs, &outputs).is_ok()
    }

    fn input(&mut self, word: &str, real: &str, models: &dyn Fn(usize) -> Handle) -> Option<u32> {
        if let Some(index) = word.strip_prefix('$') {
            return index.parse().ok();
        }
        let word = if word == "_" { "no:f32[0]" } else { word };
        let ((kind, word), model) =
            (word.split_once(':').unwrap_or(("", word)), self.model.object.0);
        if kind == "model" {
            let operand = self.model.operand(&Type::new("SUBGRAPH", &[])).ok()?;
            nn!(Model_setOperandValueFromModel(model, operand as i32, models(word.parse().ok()?)));
            return Some(operand);
        }
        let port @ Port { operand, .. } = self.declare(word, real)?;
        match (kind, &port.data) {
            ("no", _) => _ = self.model.set(operand, &[]),
            ("", Some(data)) => {
                nn!(Model_setOperandValue(model, operand as i32, data.as_ptr(), data.len()));
            }
            _ => self.inputs.push(port),
        }
        Some(operand)
    }

    /// `real` is the type of a scalar with a fraction.
    fn declare(&mut self, word: &str, real: &str) -> Option<Port> {
        let scalar = match (word.parse::<i64>(), word.parse::<f64>(), word.parse::<bool>()) {
            (Ok(value), ..) => Some(("INT32", value as f64)),
            (_, Ok(value), _) => Some((real, value)),
            (.., truth) => truth.ok().map(|truth| ("BOOL", truth.into())),
        };
        if let Some((name, value)) = scalar {
            let declared = Type::new(name, &[]);
            let (operand, data) = (self.model.operand(&declared).ok()?, declared.encode(&[value]));
            return Some(Port { operand, declared, data: Some(data) });
        }
        let sketch::Tensor { data_type, shape, quantization, data, .. } = sketch::tensor(word)?;
        let declared = tensor_type(data_type, &shape, &quantization);
        let operand = self.model.operand(&declared).ok()?;
        if let [scale, axis, count] = quantization[..] {
            let all = vec![scale; usize::from(count as u8)];
            let scales =
                ChannelScales { axis: axis as u32, count: all.len() as u32, scales: all.as_ptr() };
            let model = self.model.object.0;
            nn!(Model_setOperandSymmPerChannelQuantParams(model, operand as i32, &scales));
        }
        Some(Port { operand, declared, data })
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_whitespace().flat_map(|word| {
        let (word, times) = word.split_once('*').unwrap_or((word, "1"));
        std::iter::repeat_n(word, times.parse::<u8>().unwrap_or(1).into())
    })
}

fn tensor_type(data_type: DataType, shape: &[i64], quantization: &[f32]) -> Type {
    let name = match (data_type, quantization.len()) {
        (DataType::Float32 | DataType::Float64, _) => "TENSOR_FLOAT32",
        (DataType::Float16 | DataType::BFloat16, _) => "TENSOR_FLOAT16",
        (DataType::Int32 | DataType::Int64, _) => "TENSOR_INT32",
        (DataType::Bool, _) => "TENSOR_BOOL8",
        (DataType::Uint8 | DataType::Uint4, _) => "TENSOR_QUANT8_ASYMM",
        (DataType::Int8, 1) => "TENSOR_QUANT8_SYMM",
        (DataType::Int8, 3) => "TENSOR_QUANT8_SYMM_PER_CHANNEL",
        (DataType::Int8 | DataType::Int4, _) => "TENSOR_QUANT8_ASYMM_SIGNED",
        (DataType::Int16, _) => "TENSOR_QUANT16_SYMM",
        _ => "TENSOR_QUANT16_ASYMM",
    };
    let (scale, zero) = match *quantization {
        [scale] => (scale, 0),
        [scale, zero] => (scale, zero as i32),
        // A float that damage has made quantized.
        [] if name.contains("QUANT") => (0.5, 0),
        _ => (0.0, 0),
    };
    let dims = shape.iter().map(|&size| size as u32).collect();
    Type { name: name.into(), dims, scale, zero }
}
