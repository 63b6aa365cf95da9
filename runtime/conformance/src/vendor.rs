//! A vendor's own cases for custom operators, read from JSON.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use tenon::graph::Quantization;
use tenon::graph::layers::Custom;
use tenon::{DataType, Tensor, TensorInfo};

use crate::generate::KnownAnswer;
use crate::recipe::{Elements, Recipe};
use crate::{Error, Result, Tolerance, numbers};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    cases: Vec<StoredCase>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredCase {
    name: Option<String>,
    operator: String,
    /// Text, or a list of bytes.
    #[serde(default)]
    options: Value,
    inputs: Vec<StoredTensor>,
    outputs: Vec<StoredTensor>,
    tolerance: Option<StoredTolerance>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredTensor {
    #[serde(rename = "type")]
    data_type: String,
    shape: Vec<usize>,
    values: Vec<Value>,
    scale: Option<f32>,
    #[serde(default)]
    zero_point: i32,
    #[serde(default)]
    constant: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredTolerance {
    #[serde(default)]
    absolute: f64,
    #[serde(default)]
    relative: f64,
}

/// The cases of all the files, in order.
pub(crate) fn read(paths: &[PathBuf]) -> Result<Vec<KnownAnswer>> {
    let read = |path: &PathBuf| {
        read_file(path).map_err(|reason| Error::Cases { path: path.clone(), reason })
    };
    Ok(paths.iter().map(read).collect::<Result<Vec<_>>>()?.concat())
}

fn read_file(path: &Path) -> Result<Vec<KnownAnswer>, String> {
    let content = std::fs::read(path).map_err(|error| error.to_string())?;
    let text = str::from_utf8(&content).or(Err("it is not UTF-8 text; save it as UTF-8"))?;
    let file: File = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| error.to_string())?;
    if file.cases.is_empty() {
        return Err("it has no cases".into());
    }
    let convert = |(number, case): (usize, StoredCase)| {
        let name = case.name.clone().unwrap_or_else(|| format!("{} {number}", case.operator));
        case.into_worked(&name).map_err(|reason| format!("case `{name}`: {reason}"))
    };
    (1..).zip(file.cases).map(convert).collect()
}

impl StoredCase {
    fn into_worked(self, name: &str) -> Result<KnownAnswer, String> {
        let options = match self.options {
            Value::Null => Vec::new(),
            Value::String(text) => text.into_bytes(),
            other => serde_json::from_value(other).or(Err("its options must be text or bytes"))?,
        };
        if self.outputs.is_empty() {
            return Err("it has no outputs".into());
        }
        let operand = |stored: &StoredTensor| Ok((stored.to_tensor()?, stored.constant));
        let tolerance = |StoredTolerance { absolute, relative }| Tolerance {
            absolute,
            relative,
            ..Tolerance::default()
        };
        let worked = KnownAnswer {
            name: name.into(),
            op: Custom::new().operator(self.operator).options(options).into(),
            operands: self.inputs.iter().map(operand).collect::<Result<_, String>>()?,
            answers: self.outputs.iter().map(StoredTensor::to_tensor).collect::<Result<_, _>>()?,
            tolerance: self.tolerance.map(tolerance),
        };
        worked.case(&Recipe::new(name, Elements::FLOAT32, Vec::new())).map(|_| worked)
    }
}

impl StoredTensor {
    fn to_tensor(&self) -> Result<Tensor, String> {
        let known = DataType::ALL.iter().find(|known| known.to_string() == self.data_type);
        let unknown = || format!("`{}` is no data type, such as float32 or int8", self.data_type);
        let quantization = self.scale.map(|scale| Quantization::per_tensor(scale, self.zero_point));
        let info = TensorInfo::new(*known.ok_or_else(unknown)?, &self.shape)
            .with_quantization(quantization);
        info.validate().map_err(|error| error.to_string())?;
        let (needed, found) = (info.element_count(), self.values.len());
        if needed != found {
            return Err(format!("{info} needs {needed} values, but has {found}"));
        }
        let unfit = |value: &Value| format!("{info} cannot hold {value}");
        if info.data_type().is_float() {
            // JSON has no NaN and no infinity, so those are written as text.
            let float = |value: &Value| {
                value.as_f64().or_else(|| value.as_str()?.parse().ok()).ok_or_else(|| unfit(value))
            };
            let values = self.values.iter().map(float).collect::<Result<Vec<_>, _>>()?;
            return Ok(numbers::from_stored(&info, &values));
        }
        let range = info.data_type().integer_range().unwrap_or(0..=1);
        let integer = |value: &Value| {
            let number = value.as_bool().map(i128::from).or_else(|| value.as_number()?.as_i128());
            number.filter(|number| range.contains(number)).ok_or_else(|| unfit(value))
        };
        let values = self.values.iter().map(integer).collect::<Result<Vec<_>, _>>()?;
        Ok(numbers::from_integers(&info, values.into_iter()))
    }
}
