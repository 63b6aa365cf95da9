//! Drives the `tenon` binary from outside, on the bundled model and on files made here.

mod arrays;
mod check;
mod decoders;
mod diff;
mod failures;
mod harness;
#[cfg(target_os = "linux")]
mod isolation;
mod models;
mod names;
mod new;
mod outputs;
mod overwriting;
mod pictures;
mod released;
mod reports;
mod text;
mod tune;

// Only a TFLite file can have quantized ports or recurrent state.
#[allow(dead_code)]
#[path = "../../../../tests/tests/tflite/code.rs"]
mod code;
#[allow(dead_code)]
#[path = "../../../../tests/tests/tflite/flat.rs"]
mod flat;
#[allow(dead_code)]
#[path = "../../../../tests/tests/onnx/write.rs"]
mod onnx;
#[allow(dead_code)]
#[path = "../../../../tests/tests/tflite/writer.rs"]
mod writer;
