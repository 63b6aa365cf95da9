//! `tenon inspect`

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use tenon::graph::{Granularity, Quantization};
use tenon::{CompiledFile, Dimension, LoadOptions, Model, Normalization, Port, Tensor, TensorInfo};

use crate::arguments::{InputArguments, ModelArguments, RuntimeArguments};
use crate::inputs::{self, Missing};
use crate::opened::Opened;
use crate::report::compiled;
use crate::report::table::Table;
use crate::report::text::{self, bytes, counted, tally};
use crate::session;

/// What a model becomes for some inputs, once it is simplified.
struct Contents {
    kinds: Vec<(&'static str, usize)>,
    constant_bytes: usize,
}

#[derive(Args)]
pub struct InspectArguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArguments,
    #[command(flatten)]
    inputs: InputArguments,
}

pub fn execute(arguments: &InspectArguments) -> Result<String> {
    let is_guided = !arguments.inputs.files.is_empty() || !arguments.inputs.shapes.is_empty();
    if tenon::is_compiled_file(&arguments.model.path) {
        ensure!(
            !is_guided,
            "a compiled file has fixed shapes, so --input and --shape do not apply"
        );
        return inspect_compiled(arguments);
    }
    let mut model = Opened::new(&arguments.model, &arguments.inputs)?.model;
    let inputs = inputs::gather(&mut model, &arguments.inputs, Missing::Fill);
    let contents = match inputs.and_then(|inputs| contents(&model, &inputs)) {
        Ok(contents) => Some(contents),
        Err(error) if is_guided => return Err(error),
        // Only warn: the user most needs to see the ports when generated inputs do not work.
        Err(error) => {
            tracing::warn!("the layers cannot be counted: {error:#}");
            None
        }
    };
    let file_bytes = model.file().map_or(0, |file| file.size());
    Ok(match arguments.json {
        true => {
            let states = model.states().iter().map(Tensor::info);
            let mut all =
                as_json([model.inputs(), model.outputs()], states, file_bytes, contents.as_ref());
            all["kv_cache"] = json!(
                kv_cache(&model)
                    .map(|(capacity, tensors)| json!({"capacity": capacity, "tensors": tensors}))
            );
            text::json(&all)
        }
        false => as_text(&model, file_bytes, contents.as_ref()),
    })
}

fn inspect_compiled(InspectArguments { json, model, .. }: &InspectArguments) -> Result<String> {
    let file =
        CompiledFile::open(&model.path, &session::model_settings(model)?.import)?.contents()?;
    let (inputs, outputs) = (&file.inputs[..], &file.outputs[..]);
    if *json {
        let kinds = tally(file.plan.graph().layers().iter().map(|layer| layer.op.name()));
        let contents = Contents { kinds, constant_bytes: file.constant_bytes };
        let mut all =
            as_json([inputs, outputs], file.states.iter(), file.file_bytes, Some(&contents));
        all["compiled"] = compiled::describe(&file);
        return Ok(text::json(&all));
    }
    let sections =
        [port_tables(inputs, outputs), compiled::placement(&file), vec![compiled::sizes(&file)]];
    Ok(sections.concat().join("\n"))
}

fn contents(model: &Model, inputs: &[Tensor]) -> Result<Contents> {
    let runtime = session::runtime_builder(&RuntimeArguments::default())?.build()?;
    let shapes = inputs.iter().map(|input| input.info().shape());
    let options = LoadOptions::new().backends(["CpuRef"]).input_shapes(shapes);
    let plans = runtime.load_with(model.clone(), &options)?.plans_for(&inputs::views(inputs))?;
    let layers = plans.iter().flat_map(|plan| plan.graph().layers());
    let operands = plans.iter().flat_map(|plan| plan.graph().operands());
    let constants = operands.filter(|operand| operand.constant.is_some());
    Ok(Contents {
        kinds: tally(layers.map(|layer| layer.op.name())),
        constant_bytes: constants.map(|operand| operand.info.byte_size()).sum(),
    })
}

fn as_json<'a>(
    [inputs, outputs]: [&[Port]; 2],
    states: impl Iterator<Item = &'a TensorInfo>,
    file_bytes: usize,
    contents: Option<&Contents>,
) -> Value {
    let size = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => json!(size),
        Dimension::Variable { name, .. } => json!((!name.is_empty()).then_some(name)),
    };
    let port = |port: &Port| {
        json!({
            "name": port.name,
            "type": port.data_type.to_string(),
            "shape": port.dimensions.as_ref().map(|axes| Value::from_iter(axes.iter().map(size))),
            "quantization": port.quantization.as_ref().map(quantization_json),
            "normalization": port.metadata.normalization.as_ref().map(|it| json!({"mean": it.mean, "std": it.std})),
            "labels": port.metadata.labels,
        })
    };
    let state =
        |state: &TensorInfo| json!({"type": state.data_type().to_string(), "shape": state.shape()});
    json!({
        "inputs": Value::from_iter(inputs.iter().map(port)),
        "outputs": Value::from_iter(outputs.iter().map(port)),
        "states": Value::from_iter(states.map(state)),
        "kv_cache": null,
        "layer_counts": contents.map(|contents| Value::from_iter(contents.kinds.clone())),
        "file_bytes": file_bytes,
        "constant_bytes": contents.map(|contents| contents.constant_bytes),
    })
}

/// The capacity and the number of tensors.
fn kv_cache(model: &Model) -> Option<(usize, usize)> {
    Some((model.kv_cache()?, model.cache_ports()?.entries.len()))
}

fn quantization_json(quantization: &Quantization) -> Value {
    let (axis, block_size) = match quantization.granularity() {
        Granularity::Axis(axis) => (Some(axis), None),
        Granularity::Block { axis, size } => (Some(axis), Some(size)),
        _ => (None, None),
    };
    json!({
        "scales": quantization.scales(),
        "zero_points": quantization.zero_points(),
        "axis": axis,
        "block_size": block_size,
    })
}

fn as_text(model: &Model, file_bytes: usize, contents: Option<&Contents>) -> String {
    let mut sections = port_tables(model.inputs(), model.outputs());
    let mut sizes = Table::without_header();
    sizes.row([&"File", &bytes(file_bytes)]);
    if let Some(Contents { kinds, constant_bytes }) = contents {
        let mut layers = Table::new(["Layer", "Count"]).numbers([1]);
        kinds.iter().for_each(|(kind, count)| layers.row([kind, count]));
        layers.row([&"all", &kinds.iter().map(|(_, count)| count).sum::<usize>()]);
        sections.push(layers.to_string());
        sizes.row([&"Constants", &bytes(*constant_bytes)]);
    }
    if let states @ [_, ..] = model.states() {
        let size = bytes(states.iter().map(|state| state.bytes().len()).sum());
        sizes.row([&"State", &format!("{size} in {}", counted(states.len(), "tensor"))]);
    }
    if let Some((capacity, tensors)) = kv_cache(model) {
        let size = format!("{} in {}", counted(capacity, "token"), counted(tensors, "tensor"));
        sizes.row([&"Key-value cache", &size]);
    }
    sections.push(sizes.to_string());
    sections.join("\n")
}

fn port_tables(inputs: &[Port], outputs: &[Port]) -> Vec<String> {
    let tables = [ports("Input", inputs), ports("Output", outputs)];
    tables.into_iter().chain(metadata(inputs.iter().chain(outputs))).collect()
}

fn metadata<'a>(ports: impl Iterator<Item = &'a Port>) -> Option<String> {
    let list = |values: &[f32]| Vec::from_iter(values.iter().map(f32::to_string)).join(",");
    let mut table = Table::new(["Tensor", "Metadata"]);
    for Port { name, metadata, .. } in ports {
        if let Some(Normalization { mean, std, .. }) = &metadata.normalization {
            table.row([name, &format!("normalization: mean {}, std {}", list(mean), list(std))]);
        }
        if let Some(file) = &metadata.labels {
            table.row([name, &format!("labels: {file}")]);
        }
    }
    table.unless_empty()
}

fn ports(title: &str, ports: &[Port]) -> String {
    let mut table = Table::new([title, "Type", "Quantization"]);
    for port in ports {
        let quantization = match port.quantization.as_ref().map(|it| (it.uniform(), it.scales())) {
            Some((Some((scale, zero_point)), _)) => {
                format!("scale {scale}, zero point {zero_point}")
            }
            Some((None, scales)) => counted(scales.len(), "scale"),
            None => "none".into(),
        };
        table.row([&port.name, port, &quantization]);
    }
    table.to_string()
}
