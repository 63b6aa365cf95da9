//! `ANeuralNetworksModel`.

use std::ffi::{c_char, c_void};

use tenon::{DataType, Tensor, TensorInfo};

use super::{Out, RawOperandType, create, list, objects, release, required, serve};
use crate::device::{self, Device};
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
        model.edit(|graph| {
            graph.edit_operand(index, |operand| {
                operand.value = match operand.declared.size() {
                    _ if buffer.is_null() => Value::Omitted,
                    Some(size) if size != length => bail!("it takes {size} bytes, not {length}"),
                    Some(_) => Value::Constant(operand.declared.constant(Tensor::from_bytes(
                        TensorInfo::new(DataType::Uint8, [length]),
                        bytes,
                    )?)?),
                    None => bail!("a constant needs all its dimensions"),
                };
                Ok(())
            })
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
        model.edit(|graph| {
            graph.edit_operand(index, |operand| {
                let Memory::Mapped(mapping) = memory else {
                    bail!("only memory from a descriptor can hold a constant")
                };
                operand.value =
                    Value::Constant(operand.declared.constant(mapping.region(offset, length)?)?);
                Ok(())
            })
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
        model.edit(|graph| {
            graph.edit_operand(index, |operand| {
                ensure!(operand.declared.kind == Kind::Model, "it is no MODEL");
                operand.value = Value::Model(value);
                Ok(())
            })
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
        model.edit(|graph| {
            graph.edit_operand(index, |operand| {
                ensure!(!scales.is_null(), "its scales are null");
                // SAFETY: the caller's promise.
                let scales = unsafe { list(scales, count as usize) }?;
                operand.declared.quantize_channels(axis as usize, scales)
            })
        })
    })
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
        let [inputs, outputs] =
            unsafe { [list(inputs, input_count as usize)?, list(outputs, output_count as usize)?] };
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
        let [inputs, outputs] =
            unsafe { [list(inputs, input_count as usize)?, list(outputs, output_count as usize)?] };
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
    devices: *const Option<&Device>,
    device_count: u32,
    supported: *mut bool,
) -> Status {
    serve(|| {
        let model = required(model)?;
        ensure!(!devices.is_null() && !supported.is_null(), UnexpectedNull, "a list is null");
        // SAFETY: the caller's promise.
        let devices = device::chosen(&unsafe { objects(devices, device_count) }?)?;
        let graph = model.finished()?;
        for (index, refusal) in support::refusals(&graph, &devices)?.into_iter().enumerate() {
            // SAFETY: the list has room for each operation.
            unsafe { supported.add(index).write(refusal.is_none()) };
            if let Some(why) = refusal {
                tracing::info!(target: "tenon", "{} is not supported: {why}", graph.operations[index].name(index));
            }
        }
        Ok(())
    })
}

fn no_extensions(model: Option<&Model>, name: *const c_char, code: Out<i32>) -> Result {
    required(model.zip(code).filter(|_| !name.is_null()))?;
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
        let model = required(model.filter(|_| !data.is_null() || length == 0))?;
        model.edit(|graph| graph.edit_operand(index, |_| bail!("it has no extension's type")))
    })
}
