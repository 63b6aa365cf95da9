//! Small models, and processes that have settings of their own.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tenon_tests::PluginFolder;

use crate::client::api::{self, Handle};
use crate::client::{Execution, Model, Object, Result, Type, devices, nn};

pub const UNEXPECTED_NULL: i32 = 3;
pub const BAD_DATA: i32 = 4;
pub const OP_FAILED: i32 = 5;
pub const BAD_STATE: i32 = 6;
pub const UNMAPPABLE: i32 = 7;
pub const INSUFFICIENT_SIZE: i32 = 8;
pub const UNAVAILABLE_DEVICE: i32 = 9;
pub const MISSED_DEADLINE: i32 = 10;

pub fn floats(dims: &[u32]) -> Type {
    Type::new("TENSOR_FLOAT32", dims)
}

pub fn ints(dims: &[u32]) -> Type {
    Type::new("TENSOR_INT32", dims)
}

pub fn bytes(dims: &[u32], scale: f32, zero: i32) -> Type {
    Type { scale, zero, ..Type::new("TENSOR_QUANT8_ASYMM", dims) }
}

pub fn device(id: &str) -> Handle {
    let all = devices().unwrap();
    all.iter().find(|(name, _)| *name == format!("tenon-{id}")).expect("such a device").1
}

impl Model {
    pub fn constant(&mut self, declared: &Type, values: &[f64]) -> u32 {
        let operand = self.operand(declared).unwrap();
        self.set(operand, values).unwrap();
        operand
    }

    pub fn int(&mut self, value: i32) -> u32 {
        self.constant(&Type::new("INT32", &[]), &[value.into()])
    }

    /// Adds an operation with one output.
    pub fn add(&mut self, name: &str, inputs: &[u32], output: &Type) -> u32 {
        let output = self.operand(output).unwrap();
        self.operation(name, inputs, &[output]).unwrap();
        output
    }

    /// Adds `ADD`, `MUL` or the like, without an activation.
    pub fn binary(&mut self, name: &str, a: u32, b: u32) -> u32 {
        let (none, declared) = (self.int(0), self.operands[a as usize].clone());
        self.add(name, &[a, b, none], &declared)
    }
}

/// `x * x + x`.
pub fn polynomial(dims: &[u32]) -> Model {
    let mut model = Model::new().unwrap();
    let x = model.operand(&floats(dims)).unwrap();
    let square = model.binary("MUL", x, x);
    let y = model.binary("ADD", square, x);
    model.finish(&[x], &[y]).unwrap();
    model
}

/// An execution from one vector of floats to another of the same length.
pub fn execution(compilation: &Object, x: &[f64]) -> Execution {
    let mut execution = Execution::new(compilation).unwrap();
    execution.input(&floats(&[x.len() as u32]), x).unwrap();
    execution.output(4 * x.len()).unwrap();
    execution
}

impl Execution {
    pub fn floats(&self) -> Vec<f64> {
        floats(&[]).decode(&self.outputs[0])
    }

    pub fn result(&self) -> Result<Vec<f64>> {
        self.compute().map(|()| self.floats())
    }

    pub fn start_after(&self, dependencies: &[Handle], timeout: u64) -> Result<Object> {
        let (list, count) = (dependencies.as_ptr(), dependencies.len() as u32);
        Object::new(api::Event_free, |out| {
            nn!(Execution_startComputeWithDependencies(self.object.0, list, count, timeout, out))
        })
    }
}

/// A file of three pages, with these floats at `offset`.
pub fn file_with(offset: u64, values: &[f64]) -> File {
    let file = tempfile::tempfile().unwrap();
    file.set_len(3 * 4096).unwrap();
    file.write_all_at(&floats(&[]).encode(values), offset).unwrap();
    file
}

pub fn floats_in(file: &File, offset: u64, count: usize) -> Vec<f64> {
    let mut bytes = vec![0; 4 * count];
    file.read_exact_at(&mut bytes, offset).unwrap();
    floats(&[]).decode(&bytes)
}

pub fn memory(file: &File, offset: usize, size: usize, protection: i32) -> Result<Object> {
    let descriptor = file.as_raw_fd();
    Object::new(api::Memory_free, |out| {
        nn!(Memory_createFromFd(size, protection, descriptor, offset, out))
    })
}

/// The library reads its settings once. So this runs the calling test again in a new process, with
/// the test plugin `Device` and these settings, where it calls `body`. Gives what that has logged.
pub fn with_settings(settings: &str, body: impl FnOnce(&Journal)) -> Option<String> {
    const FOLDER: &str = "TENON_TEST_FOLDER";
    if let Some(folder) = std::env::var_os(FOLDER) {
        body(&Journal(Path::new(&folder).join("the journal")));
        return None;
    }
    let plugins = PluginFolder::default();
    plugins.add_c("device", "tests/plugins/device/device.c", &[]);
    let folder = plugins.path().display();
    let options = format!(
        "default-paths=false backend-path='{folder}' 'Device.journal={folder}/the journal' {settings}"
    );
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
        .env("TENON_NNAPI_OPTIONS", options)
        .env(FOLDER, plugins.path())
        .output()
        .unwrap();
    let [shown, log] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success() && shown.contains("1 passed"), "{shown}{log}");
    Some(log)
}

/// The calls that `Device` has been given.
pub struct Journal(PathBuf);

impl Journal {
    pub fn count(&self, call: &str) -> usize {
        let text = std::fs::read_to_string(&self.0).unwrap();
        assert!(!text.contains("BROKEN"), "{text}");
        text.lines().filter(|line| line.starts_with(call)).count()
    }
}
