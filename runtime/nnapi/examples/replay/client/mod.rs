//! A small client of the C API, which the tests share.

// Each of its two users needs a part.
#![allow(dead_code)]

pub mod api;

use std::ffi::{CStr, c_int};
use std::ptr::{null, null_mut};

pub(crate) use api::nn;
use api::{Handle, OperandType, code};
use half::f16;

/// The error is a result code.
pub type Result<T = ()> = std::result::Result<T, c_int>;

pub fn check(status: c_int) -> Result {
    if status == 0 { Ok(()) } else { Err(status) }
}

/// One of the API's objects, which is freed with this.
pub struct Object(pub Handle, unsafe extern "C" fn(Handle));

impl Object {
    pub fn new(
        free: unsafe extern "C" fn(Handle),
        create: impl FnOnce(*mut Handle) -> c_int,
    ) -> Result<Self> {
        let mut handle = null_mut();
        check(create(&mut handle)).map(|()| Self(handle, free))
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: it is the function that frees such an object.
        unsafe { self.1(self.0) }
    }
}

#[derive(Debug, Clone, serde::Deserialize)]
pub struct Type {
    #[serde(rename = "type")]
    pub name: String,
    pub dims: Vec<u32>,
    pub scale: f32,
    pub zero: i32,
}

impl Type {
    pub fn new(name: &str, dims: &[u32]) -> Self {
        Self { name: name.into(), dims: dims.into(), scale: 0.0, zero: 0 }
    }

    pub fn raw(&self) -> OperandType {
        let Self { name, dims, scale, zero } = self;
        let dimensions = if dims.is_empty() { null() } else { dims.as_ptr() };
        OperandType {
            code: code(name),
            rank: dims.len() as u32,
            dimensions,
            scale: *scale,
            zero_point: *zero,
        }
    }

    /// The bytes of these stored values.
    pub fn encode(&self, values: &[f64]) -> Vec<u8> {
        let bytes = |&value: &f64| match self.name.trim_start_matches("TENSOR_") {
            "FLOAT32" => (value as f32).to_ne_bytes().to_vec(),
            "FLOAT16" => f16::from_f64(value).to_ne_bytes().to_vec(),
            "INT32" | "UINT32" => (value as i64 as i32).to_ne_bytes().to_vec(),
            "QUANT16_SYMM" | "QUANT16_ASYMM" => (value as i64 as i16).to_ne_bytes().to_vec(),
            _ => vec![value as i64 as u8],
        };
        values.iter().flat_map(bytes).collect()
    }

    pub fn decode(&self, bytes: &[u8]) -> Vec<f64> {
        fn all<T: bytemuck::Pod + Into<f64>>(bytes: &[u8]) -> Vec<f64> {
            let elements = bytes.chunks_exact(size_of::<T>());
            elements.map(|element| bytemuck::pod_read_unaligned::<T>(element).into()).collect()
        }
        match self.name.trim_start_matches("TENSOR_") {
            "FLOAT32" => all::<f32>(bytes),
            "FLOAT16" => all::<f16>(bytes),
            "INT32" => all::<i32>(bytes),
            "QUANT16_SYMM" => all::<i16>(bytes),
            "QUANT16_ASYMM" => all::<u16>(bytes),
            "QUANT8_ASYMM" | "BOOL8" | "BOOL" => all::<u8>(bytes),
            _ => all::<i8>(bytes),
        }
    }
}

/// Every device, with its name.
pub fn devices() -> Result<Vec<(String, Handle)>> {
    let mut count = 0;
    check(nn!(_getDeviceCount(&mut count)))?;
    let device = |index| {
        let (mut device, mut name) = (null_mut(), null());
        check(nn!(_getDevice(index, &mut device)))?;
        check(nn!(Device_getName(device, &mut name)))?;
        // SAFETY: it is a C string that lives as long as the library.
        Ok((unsafe { CStr::from_ptr(name) }.to_string_lossy().into(), device))
    };
    (0..count).map(device).collect()
}

pub struct Model {
    pub object: Object,
    pub operands: Vec<Type>,
    operations: usize,
}

impl Model {
    pub fn new() -> Result<Self> {
        let object = Object::new(api::Model_free, |out| nn!(Model_create(out)))?;
        Ok(Self { object, operands: Vec::new(), operations: 0 })
    }

    pub fn operand(&mut self, declared: &Type) -> Result<u32> {
        check(nn!(Model_addOperand(self.object.0, &declared.raw())))?;
        self.operands.push(declared.clone());
        Ok(self.operands.len() as u32 - 1)
    }

    /// No values omit the operand.
    pub fn set(&self, operand: u32, values: &[f64]) -> Result {
        let bytes = self.operands[operand as usize].encode(values);
        let start = if bytes.is_empty() { null() } else { bytes.as_ptr() };
        check(nn!(Model_setOperandValue(self.object.0, operand as i32, start, bytes.len())))
    }

    pub fn operation(&mut self, name: &str, inputs: &[u32], outputs: &[u32]) -> Result {
        let [(a, inputs), (b, outputs)] =
            [inputs, outputs].map(|it| (it.len() as u32, it.as_ptr()));
        check(nn!(Model_addOperation(self.object.0, code(name), a, inputs, b, outputs)))?;
        self.operations += 1;
        Ok(())
    }

    pub fn finish(&self, inputs: &[u32], outputs: &[u32]) -> Result {
        let [(a, inputs), (b, outputs)] =
            [inputs, outputs].map(|it| (it.len() as u32, it.as_ptr()));
        check(nn!(Model_identifyInputsAndOutputs(self.object.0, a, inputs, b, outputs)))?;
        check(nn!(Model_finish(self.object.0)))
    }

    pub fn supported(&self, devices: &[Handle]) -> Result<Vec<bool>> {
        let (mut answers, count) = (vec![false; self.operations], devices.len() as u32);
        let (model, out) = (self.object.0, answers.as_mut_ptr());
        check(nn!(Model_getSupportedOperationsForDevices(model, devices.as_ptr(), count, out)))?;
        Ok(answers)
    }

    /// A compilation that has yet to be finished. Without devices, the choice is the library's.
    pub fn compilation(&self, devices: &[Handle]) -> Result<Object> {
        Object::new(api::Compilation_free, |out| match devices.len() as u32 {
            0 => nn!(Compilation_create(self.object.0, out)),
            count => nn!(Compilation_createForDevices(self.object.0, devices.as_ptr(), count, out)),
        })
    }

    pub fn compile(&self, devices: &[Handle]) -> Result<Object> {
        let compilation = self.compilation(devices)?;
        check(nn!(Compilation_finish(compilation.0))).map(|()| compilation)
    }
}

/// An execution with its buffers.
pub struct Execution {
    pub object: Object,
    inputs: Vec<Vec<u8>>,
    pub outputs: Vec<Vec<u8>>,
}

impl Execution {
    pub fn new(compilation: &Object) -> Result<Self> {
        let object =
            Object::new(api::Execution_free, |out| nn!(Execution_create(compilation.0, out)))?;
        Ok(Self { object, inputs: Vec::new(), outputs: Vec::new() })
    }

    /// Sets the next input. No values omit it.
    pub fn input(&mut self, declared: &Type, values: &[f64]) -> Result {
        let (index, bytes) = (self.inputs.len() as i32, declared.encode(values));
        let start = if bytes.is_empty() { null() } else { bytes.as_ptr() };
        check(nn!(Execution_setInput(self.object.0, index, &declared.raw(), start, bytes.len())))?;
        self.inputs.push(bytes);
        Ok(())
    }

    /// Gives the next output a buffer of this many bytes.
    pub fn output(&mut self, size: usize) -> Result {
        let (index, mut bytes) = (self.outputs.len() as i32, vec![0xA5; size]);
        check(nn!(Execution_setOutput(self.object.0, index, null(), bytes.as_mut_ptr(), size)))?;
        self.outputs.push(bytes);
        Ok(())
    }

    pub fn compute(&self) -> Result {
        check(nn!(Execution_compute(self.object.0)))
    }

    /// An output's dimensions, and whether it had room.
    pub fn shape(&self, index: usize) -> (Vec<u32>, Result) {
        let (mut rank, execution, index) = (0, self.object.0, index as i32);
        let mut status = nn!(Execution_getOutputOperandRank(execution, index, &mut rank));
        let mut sizes = vec![0; rank as usize];
        if rank > 0 {
            status =
                nn!(Execution_getOutputOperandDimensions(execution, index, sizes.as_mut_ptr()));
        }
        (sizes, check(status))
    }
}
