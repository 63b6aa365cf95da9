//! The backend contract and the host's side of it, through loaded plugins that act as devices.

#![cfg(unix)]

mod blame;
mod compiling;
mod decoder;
mod embedding;
mod graphs;
mod handing_back;
mod hosts;
mod identity;
mod interrupting;
#[cfg(target_os = "linux")]
mod isolated;
mod lifecycle;
mod limits;
mod memory;
mod observing;
mod placement;
mod process;
mod rig;
mod running;
mod shapes;
mod sharing;
mod small_subgraphs;
mod splitting;
mod state;
mod stored;

// Only a file can have open shapes or state.
#[allow(dead_code)]
#[path = "../tflite/code.rs"]
mod code;
#[allow(dead_code)]
#[path = "../tflite/flat.rs"]
mod flat;
#[allow(dead_code)]
#[path = "../onnx/write.rs"]
mod onnx;
#[allow(dead_code)]
#[path = "../tflite/writer.rs"]
mod writer;
