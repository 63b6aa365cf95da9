//! Runs the job in the working directory: `tenon-arm-runner PLUGIN [BACKEND.OPTION=VALUE]...`.
//!
//! `tests/arm/jobs.py` says what a job's folder holds.

use std::error::Error;
use std::os::unix::process::parent_id;
use std::{env, fs};

use tenon::{Model, Runtime, Tensor};

/// Starts or stops the tracer, which watches for this system call.
fn mark() {
    std::hint::black_box(parent_id());
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let plugin = arguments.next().ok_or("name CpuAcc's library")?;
    let mut builder = Runtime::builder().threads(1).default_paths(false).backend_file(plugin);
    for option in arguments {
        let (name, value) = option.split_once('=').ok_or("write an option as NAME=VALUE")?;
        builder = builder.option(name, value);
    }
    let runtime = builder.build()?;
    runtime.check_no_backend_is_missing()?;
    let network = runtime.load(Model::from_file("model.tflite")?)?;

    let mut inputs = Vec::new();
    for (place, port) in network.inputs().iter().enumerate() {
        let shape = port.default_shape().ok_or("an input's shape is open")?;
        inputs.push(Tensor::from_bytes(port.info(&shape), &fs::read(format!("input{place}"))?)?);
    }
    let inputs: Vec<_> = inputs.iter().map(Tensor::view).collect();
    let mut outputs = network.run(&inputs)?;
    for (place, output) in outputs.iter().enumerate() {
        fs::write(format!("output{place}"), output.bytes())?;
    }

    let mut outputs: Vec<_> = outputs.iter_mut().map(Tensor::view_mut).collect();
    mark();
    network.run_into(&inputs, &mut outputs)?;
    mark();
    Ok(())
}
