//! One of Android's operator tests, as data, and how it is run and judged.

use serde::Deserialize;

use crate::client::api::{ChannelScales, Handle};
use crate::client::{Execution, Model, Result, Type, check, nn};

#[derive(Deserialize)]
pub struct Case {
    pub name: String,
    main: Subgraph,
    referenced: Vec<Subgraph>,
    relaxed: bool,
    /// Whether the model or its execution is invalid.
    pub fails: bool,
}

#[derive(Deserialize)]
struct Subgraph {
    operands: Vec<Operand>,
    operations: Vec<(String, Vec<u32>, Vec<u32>)>,
    inputs: Vec<u32>,
    outputs: Vec<u32>,
}

#[derive(Deserialize)]
struct Operand {
    #[serde(flatten)]
    declared: Type,
    /// An axis, and a scale for each index along it.
    channel: Option<(u32, Vec<f32>)>,
    life: String,
    /// Whether an output's values are unspecified.
    ignored: bool,
    /// For an output, what is expected.
    data: Vec<Number>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Number {
    Real(f64),
    Truth(bool),
}

impl Operand {
    fn values(&self) -> Vec<f64> {
        let real = |number: &Number| match *number {
            Number::Real(real) => real,
            Number::Truth(truth) => truth.into(),
        };
        self.data.iter().map(real).collect()
    }
}

/// Android runs each case in both ways.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outputs {
    AsDeclared,
    /// The model leaves their sizes unspecified.
    Unspecified,
}

impl Case {
    pub fn build(&self, outputs: Outputs) -> Result<Model> {
        self.build_subgraph(&self.main, outputs)
    }

    fn build_subgraph(&self, subgraph: &Subgraph, outputs: Outputs) -> Result<Model> {
        let mut model = Model::new()?;
        let handle = model.object.0;
        for operand in &subgraph.operands {
            let mut declared = operand.declared.clone();
            if outputs == Outputs::Unspecified && operand.life == "SUBGRAPH_OUTPUT" {
                declared.dims.fill(0);
            }
            let (index, values) = (model.operand(&declared)?, operand.values());
            // The generator notes a bias's scales too, which the API takes from its filter.
            if let Some((axis, scales)) = &operand.channel
                && declared.name.ends_with("PER_CHANNEL")
            {
                let scales = ChannelScales {
                    axis: *axis,
                    count: scales.len() as u32,
                    scales: scales.as_ptr(),
                };
                check(nn!(Model_setOperandSymmPerChannelQuantParams(
                    handle,
                    index as i32,
                    &scales
                )))?;
            }
            match &*operand.life {
                "CONSTANT_COPY" | "CONSTANT_REFERENCE" => model.set(index, &values)?,
                "NO_VALUE" => model.set(index, &[])?,
                "SUBGRAPH" => {
                    let inner = &self.referenced[values[0] as usize];
                    let inner = self.build_subgraph(inner, Outputs::AsDeclared)?;
                    check(nn!(Model_setOperandValueFromModel(
                        handle,
                        index as i32,
                        inner.object.0
                    )))?;
                }
                _ => {}
            }
        }
        for (name, inputs, outputs) in &subgraph.operations {
            model.operation(name, inputs, outputs)?;
        }
        check(nn!(Model_relaxComputationFloat32toFloat16(handle, self.relaxed)))?;
        model.finish(&subgraph.inputs, &subgraph.outputs).map(|()| model)
    }

    /// The first operation that the devices do not take.
    pub fn unsupported(&self, model: &Model, devices: &[Handle]) -> Result<Option<&str>> {
        let place = model.supported(devices)?.iter().position(|is_supported| !is_supported);
        Ok(place.map(|place| &*self.main.operations[place].0))
    }

    fn ports<'a>(&'a self, indices: &'a [u32]) -> impl Iterator<Item = &'a Operand> {
        indices.iter().map(|&index| &self.main.operands[index as usize])
    }

    pub fn execute(&self, model: &Model, devices: &[Handle]) -> Result<Execution> {
        let mut execution = Execution::new(&model.compile(devices)?)?;
        for input in self.ports(&self.main.inputs) {
            execution.input(&input.declared, &input.values())?;
        }
        for Operand { declared, .. } in self.ports(&self.main.outputs) {
            let count: u32 = declared.dims.iter().product();
            execution.output((declared.encode(&[0.0]).len() * count as usize).max(1))?;
        }
        execution.compute().map(|()| execution)
    }

    /// Says where the outputs first differ from what is expected, by Android's tolerances.
    pub fn difference(&self, execution: &Execution) -> Option<String> {
        let mut outputs = self.ports(&self.main.outputs).enumerate().filter(|(_, it)| !it.ignored);
        outputs.find_map(|(index, output @ Operand { declared, .. })| {
            let (shape, status) = execution.shape(index);
            if (&shape, status) != (&declared.dims, Ok(())) {
                return Some(format!("output {index} has the shape {shape:?} ({status:?})"));
            }
            let found = declared.decode(&execution.outputs[index]);
            let expected = declared.decode(&declared.encode(&output.values()));
            let (absolute, relative) = self.tolerance(&declared.name);
            let is_near = |(found, expected): (&f64, &f64)| {
                let is_close = (found - expected).abs() <= absolute + relative * expected.abs();
                found == expected || (is_close && expected.is_finite())
            };
            let at = found.iter().zip(&expected).position(|pair| !is_near(pair))?;
            Some(format!("element {at} of output {index} is {}, not {}", found[at], expected[at]))
        })
    }

    /// Absolute and relative, which add up.
    fn tolerance(&self, type_name: &str) -> (f64, f64) {
        const HALF: f64 = 5.0 / 1024.0;
        let mut operands = self.referenced.iter().chain([&self.main]).flat_map(|it| &it.operands);
        let has_halves = operands.any(|operand| operand.declared.name == "TENSOR_FLOAT16");
        match type_name {
            "TENSOR_BOOL8" | "BOOL" => (0.0, 0.0),
            name if !name.contains("FLOAT") => (1.0, 0.0),
            _ if self.relaxed || has_halves => (HALF, HALF),
            _ => (1e-5, 5.0 * f64::from(f32::EPSILON)),
        }
    }
}
