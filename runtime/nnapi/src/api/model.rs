//! `ANeuralNetworksModel`.

use std::ffi::{c_char, c_void};

use tenon::{DataType, Tensor, TensorInfo};

use super::{Out, RawOperandType, create, devices, list, non_null, release, required, serve};
use crate::device::Device;
use crate::error::{Result, Status, bail, ensure};
use crate::memory::Memory;
use crate::model::{Kind, Model, Value};
use crate::support;

/// `ANeuralNetworksSymmPerChannelQuantParams`.
#[repr(C)]
pub struct ChannelScales {
    axis: u32,
    count: u32,
    scales: *const f32,
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksModel_create(model: Out<Option<Box<Model>>>) -> Status {
    serve(|| create(model, || Ok(Model::new())))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksModel_free(model: Option<Box<Model>>) {
    release(model);
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksModel_finish(model: Option<&Model>) -> Status {
    serve(|| required(model)?.finish())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ANeuralNetworksModel_addOperand(
    model: Option<&Model>,
    declared: Option<&RawOperandType>,
) -> Status {
    serve(|| {
        let (model, declared) = (required(model)?, required(declared)?);
        model.edit(|graph| {
            // SAFETY: the caller's promise.
            graph.add_operand(unsafe { declared.read() }?);
            Ok(())
        })
    })
}

/// The API would let a long value stay with the client. Android copies it, and clients rely on that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ANeuralNetworksModel_setOperandValue(
    model: Option<&Model>,
    index: i32,
    buffer: *const u8,
    length: usize,
) -> Status {
    serve(|| {
        let model = required(model)?;
        // SAFETY: the caller's promise.
        let bytes = unsafe { list(buffer, length) }?;
        let copy = || Ok(Tensor::from_bytes(TensorInfo::new(DataType::Uint8, [length]), bytes)?);
        model.edit_operand(index, |operand| {
            operand.value = match buffer.is_null() {
                true => Value::Omitted,
                false => operand.declared.constant(length, copy)?,
            };
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksModel_setOperandValueFromMemory(
    model: Option<&Model>,
    index: i32,
    memory: Option<&Memory>,
    offset: usize,
    length: usize,
) -> Status {
    serve(|| {
        let (model, memory) = (required(model)?, required(memory)?);
        model.edit_operand(index, |operand| {
            let Memory::Mapped(mapping) = memory else {
                bail!("only memory from a descriptor can hold a constant")
            };
            operand.value = operand.declared.constant(length, || mapping.region(offset, length))?;
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksModel_setOperandValueFromModel(
    model: Option<&Model>,
    index: i32,
    value: Option<&Model>,
) -> Status {
    serve(|| {
        let (model, value) = (required(model)?, required(value)?.finished()?);
        model.edit_operand(index, |operand| {
            ensure!(operand.declared.kind == Kind::Model, "it is no MODEL");
            operand.value = Value::Model(value);
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ANeuralNetworksModel_setOperandSymmPerChannelQuantParams(
    model: Option<&Model>,
    index: i32,
    channels: Option<&ChannelScales>,
) -> Status {
    serve(|| {
        let (model, &ChannelScales { axis, count, scales }) =
            (required(model)?, required(channels)?);
        model.edit_operand(index, |operand| {
            ensure!(!scales.is_null(), "its scales are null");
            // SAFETY: the caller's promise.
            let scales = unsafe { list(scales, count as usize) }?;
            operand.declared.quantize_channels(axis as usize, scales)
        })
    })
}

/// # Safety
///
/// As for [`list`].
unsafe fn operands<'a>(
    inputs: *const u32,
    input_count: u32,
    outputs: *const u32,
    output_count: u32,
) -> Result<[&'a [u32]; 2]> {
    // SAFETY: the caller's promise.
    unsafe { Ok([list(inputs, input_count as usize)?, list(outputs, output_count as usize)?]) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ANeuralNetworksModel_addOperation(
    model: Option<&Model>,
    code: i32,
    input_count: u32,
    inputs: *const u32,
    output_count: u32,
    outputs: *const u32,
) -> Status {
    serve(|| {
        // SAFETY: the caller's promise.
        let [inputs, outputs] = unsafe { operands(inputs, input_count, outputs, output_count) }?;
        required(model)?.edit(|graph| graph.add_operation(code, inputs, outputs))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ANeuralNetworksModel_identifyInputsAndOutputs(
    model: Option<&Model>,
    input_count: u32,
    inputs: *const u32,
    output_count: u32,
    outputs: *const u32,
) -> Status {
    serve(|| {
        // SAFETY: the caller's promise.
        let [inputs, outputs] = unsafe { operands(inputs, input_count, outputs, output_count) }?;
        required(model)?.edit(|graph| graph.identify(inputs, outputs))
    })
}

/// This allows less precision, and asks for none. A backend's own options choose its arithmetic.
#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksModel_relaxComputationFloat32toFloat16(
    model: Option<&Model>,
    _allow: bool,
) -> Status {
    serve(|| required(model)?.edit(|_| Ok(())))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ANeuralNetworksModel_getSupportedOperationsForDevices(
    model: Option<&Model>,
    listed: *const Option<&Device>,
    device_count: u32,
    supported: *mut bool,
) -> Status {
    serve(|| {
        non_null(supported)?;
        // SAFETY: the caller's promise.
        let (model, devices) = (required(model)?, unsafe { devices(listed, device_count) }?);
        let graph = model.finished()?;
        for (index, refusal) in support::refusals(&graph, &devices)?.into_iter().enumerate() {
            // SAFETY: the list has room for each operation.
            unsafe { supported.add(index).write(refusal.is_none()) };
            if let Some(why) = refusal {
                let name = graph.operations[index].name(index);
                tracing::info!(target: "tenon", "{name} is not supported: {why}");
            }
        }
        Ok(())
    })
}

fn no_extensions(model: Option<&Model>, name: *const c_char, code: Out<i32>) -> Result {
    non_null(name).and(required(model.zip(code)))?;
    bail!("no device has extensions")
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksModel_getExtensionOperandType(
    model: Option<&Model>,
    name: *const c_char,
    _number: u16,
    code: Out<i32>,
) -> Status {
    serve(|| no_extensions(model, name, code))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksModel_getExtensionOperationType(
    model: Option<&Model>,
    name: *const c_char,
    _number: u16,
    code: Out<i32>,
) -> Status {
    serve(|| no_extensions(model, name, code))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksModel_setOperandExtensionData(
    model: Option<&Model>,
    index: i32,
    data: *const c_void,
    length: usize,
) -> Status {
    serve(|| {
        if length > 0 {
            non_null(data)?;
        }
        required(model)?.edit_operand(index, |_| bail!("it has no extension's type"))
    })
}
