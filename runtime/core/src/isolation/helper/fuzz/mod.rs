//! A whole conversation between a host and its helper on one thread, with some messages replaced.
//!
//! Both sides are the real ones. Only the process is left out: the helper does its part whenever
//! the host is about to read.

mod backend;
mod mutations;
#[cfg(test)]
mod tests;
mod transport;

use backend::FuzzedBackend;
use mutations::Mutations;
use tenon_graph::layers::{BinaryFunction, Custom, UnaryFunction};
use tenon_graph::{Constant, DataType, Graph, GraphBuilder, Tensor, TensorInfo};

use crate::{Error, LoadOptions, Pass, Recovery, Result, Runtime};

/// Enough that the weights go through shared memory.
const LENGTH: usize = 300;

/// Runs the conversation with the replacements that `input` describes. Panics if the host panics,
/// or gives a wrong answer because of a reply that it could have checked.
pub fn fuzz_protocol(input: &[u8]) {
    let (answer, mutations) = transport::with(Mutations::parse(input), converse);
    match answer {
        Err(Error::Panic(message)) => panic!("{message}"),
        Ok(answer) if !mutations.may_change_answer => assert_eq!(answer, [7.0; LENGTH]),
        _ => {}
    }
}

/// For each message of the true conversation, an input that replaces it by itself.
pub fn fuzz_seeds() -> Vec<Vec<u8>> {
    let (answer, mutations) = transport::with(Mutations::default(), converse);
    assert_eq!(answer.expect("nothing was replaced"), [7.0; LENGTH]);
    mutations.transcript
}

/// Makes every request at least once.
fn converse() -> Result<Vec<f32>> {
    let builder = Runtime::builder().default_paths(false).threads(1).option("Fuzzed.mode", "exact");
    // The file is never opened. It only has to be there.
    let mut builder = builder.backend_file("/dev/null").allow_world_writable(true);
    builder.spawn_helper = transport::spawn;
    let runtime =
        builder.isolate_all(true).helper("unused").recovery(Recovery::Restart(1)).build()?;
    drop(runtime.instance("Fuzzed")?.custom_outputs(&custom()?));

    let options = LoadOptions::new().backends(["Fuzzed", "CpuRef"]).on_progress(|_, _| {});
    let network = runtime.load_with(model()?, &options.disable_passes(Pass::ALL.to_vec()))?;
    let input = Tensor::from_slice([LENGTH], &[2.0f32; LENGTH])?;
    let (outputs, _) = network.profile(&[input.view()])?;
    network.release_memory();
    Ok(outputs[0].as_slice()?.to_vec())
}

fn vector() -> TensorInfo {
    TensorInfo::new(DataType::Float32, [LENGTH])
}

/// `|x * 3 + 1|`. The constants' ids are the same in every process, and so in every seed.
fn model() -> Result<Graph> {
    let mut b = GraphBuilder::new();
    let x = b.input("x", vector())?;
    let mut constant = |id, values: &[f32]| {
        let tensor = Tensor::from_slice([values.len()], values)?;
        b.shared_constant(
            "c",
            tensor.info().clone(),
            Constant::with_id(id, std::sync::Arc::new(tensor)),
        )
    };
    let (three, one) = (constant(1, &[3.0; LENGTH])?, constant(2, &[1.0])?);
    let product = b.name_layers("m").add(BinaryFunction::Mul, &[x, three])?;
    let sum = b.name_layers("a").add(BinaryFunction::Add, &[product, one])?;
    let magnitude = b.name_layers(backend::UNWANTED).add(UnaryFunction::Abs, &[sum])?;
    Ok(b.finish(&[magnitude])?)
}

fn custom() -> Result<Graph> {
    let mut b = GraphBuilder::new();
    let quantization =
        tenon_graph::Quantization::new(tenon_graph::Granularity::Axis(0), vec![0.5; 2], vec![1; 2]);
    let info = TensorInfo::new(DataType::Int8, [2]).with_quantization(quantization);
    let x = b.input("x", info.clone())?;
    let y = b.add_declared(Custom::new().operator("Same".into()), &[x], vec![info])?;
    Ok(b.finish(&y)?)
}
