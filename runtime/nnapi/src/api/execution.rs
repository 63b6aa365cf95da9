//! `ANeuralNetworksExecution` and `ANeuralNetworksBurst`.

use std::time::Duration;

use super::{Out, RawOperandType, create, non_null, objects, release, required, serve, timeout};
use crate::compilation::{Compilation, Side};
use crate::error::{Result, Status, bail, ensure};
use crate::event::Event;
use crate::execution::{
    Buffer, Burst, DEFAULT_LOOP_TIMEOUT, Execution, Given, MAXIMUM_LOOP_TIMEOUT,
};
use crate::memory::Memory;

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksExecution_create(
    compilation: Option<&Compilation>,
    execution: Out<Option<Box<Execution>>>,
) -> Status {
    serve(|| create(execution, || Ok(Execution::new(required(compilation)?.finished()?))))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksExecution_free(execution: Option<Box<Execution>>) {
    release(execution);
}

/// # Safety
///
/// As for [`Buffer::new`].
unsafe fn buffer<'a>(start: *mut u8, length: usize) -> Result<Given<'a>> {
    match (start.is_null(), length) {
        (true, 0) => Ok(Given::Nothing),
        (true, _) => bail!(UnexpectedNull, "a buffer of {length} bytes is null"),
        (false, 0) => bail!("a buffer of 0 bytes must be null, which omits the argument"),
        (false, _) if length > isize::MAX as usize => bail!("no buffer has {length} bytes"),
        // SAFETY: the caller's promise.
        (false, _) => Ok(Given::Buffer(unsafe { Buffer::new(start, length) })),
    }
}

/// # Safety
///
/// As for [`RawOperandType::read`].
unsafe fn set(
    execution: Option<&Execution>,
    (side, index): (Side, i32),
    restated: Option<&RawOperandType>,
    given: Given,
) -> Result {
    let execution = required(execution)?;
    // SAFETY: the caller's promise.
    let restated = restated.map(|restated| unsafe { restated.read() }).transpose()?;
    execution.set(side, index as usize, restated.as_ref(), given)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ANeuralNetworksExecution_setInput(
    execution: Option<&Execution>,
    index: i32,
    restated: Option<&RawOperandType>,
    start: *const u8,
    length: usize,
) -> Status {
    serve(|| {
        // SAFETY: the caller's promise.
        unsafe { set(execution, (Side::Input, index), restated, buffer(start.cast_mut(), length)?) }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ANeuralNetworksExecution_setInputFromMemory(
    execution: Option<&Execution>,
    index: i32,
    restated: Option<&RawOperandType>,
    memory: Option<&Memory>,
    offset: usize,
    length: usize,
) -> Status {
    serve(|| {
        let given = Given::Memory { memory: required(memory)?, offset, length };
        // SAFETY: the caller's promise.
        unsafe { set(execution, (Side::Input, index), restated, given) }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ANeuralNetworksExecution_setOutput(
    execution: Option<&Execution>,
    index: i32,
    restated: Option<&RawOperandType>,
    start: *mut u8,
    length: usize,
) -> Status {
    serve(|| {
        // SAFETY: the caller's promise.
        unsafe { set(execution, (Side::Output, index), restated, buffer(start, length)?) }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ANeuralNetworksExecution_setOutputFromMemory(
    execution: Option<&Execution>,
    index: i32,
    restated: Option<&RawOperandType>,
    memory: Option<&Memory>,
    offset: usize,
    length: usize,
) -> Status {
    serve(|| {
        let given = Given::Memory { memory: required(memory)?, offset, length };
        // SAFETY: the caller's promise.
        unsafe { set(execution, (Side::Output, index), restated, given) }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksExecution_enableInputAndOutputPadding(
    execution: Option<&Execution>,
    enable: bool,
) -> Status {
    serve(|| required(execution)?.edit(|request| request.allow_padding(enable)))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksExecution_setReusable(
    execution: Option<&Execution>,
    is_reusable: bool,
) -> Status {
    serve(|| {
        required(execution)?.edit(|request| {
            request.is_reusable = is_reusable;
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksExecution_setMeasureTiming(
    execution: Option<&Execution>,
    measures: bool,
) -> Status {
    serve(|| required(execution)?.edit_timing(|request| request.measures = measures))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksExecution_setTimeout(
    execution: Option<&Execution>,
    nanoseconds: u64,
) -> Status {
    serve(|| required(execution)?.edit_timing(|request| request.timeout = timeout(nanoseconds)))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksExecution_setLoopTimeout(
    execution: Option<&Execution>,
    nanoseconds: u64,
) -> Status {
    serve(|| {
        required(execution)?.edit(|request| {
            request.loop_timeout = Duration::from_nanos(nanoseconds).min(MAXIMUM_LOOP_TIMEOUT);
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworks_getDefaultLoopTimeout() -> u64 {
    DEFAULT_LOOP_TIMEOUT.as_nanos() as u64
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworks_getMaximumLoopTimeout() -> u64 {
    MAXIMUM_LOOP_TIMEOUT.as_nanos() as u64
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksExecution_compute(execution: Option<&Execution>) -> Status {
    serve(|| required(execution)?.compute())
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksExecution_startCompute(
    execution: Option<&Execution>,
    event: Out<Option<Box<Event>>>,
) -> Status {
    serve(|| create(event, || required(execution)?.start()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ANeuralNetworksExecution_startComputeWithDependencies(
    execution: Option<&Execution>,
    dependencies: *const Option<&Event>,
    count: u32,
    nanoseconds: u64,
    event: Out<Option<Box<Event>>>,
) -> Status {
    serve(|| {
        create(event, || {
            // SAFETY: the caller's promise.
            let dependencies = unsafe { objects(dependencies, count) }?.into_iter().cloned();
            required(execution)?.start_after(dependencies.collect(), timeout(nanoseconds))
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksExecution_getOutputOperandRank(
    execution: Option<&Execution>,
    index: i32,
    rank: Out<u32>,
) -> Status {
    serve(|| {
        let (rank, shape) = (required(rank)?, required(execution)?.output_shape(index as usize)?);
        rank.write(shape.dimensions.len() as u32);
        shape.check_sufficient(index as usize)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ANeuralNetworksExecution_getOutputOperandDimensions(
    execution: Option<&Execution>,
    index: i32,
    sizes: *mut u32,
) -> Status {
    serve(|| {
        non_null(sizes)?;
        let shape = required(execution)?.output_shape(index as usize)?;
        ensure!(!shape.dimensions.is_empty(), "output {index} is a scalar");
        for (axis, &size) in shape.dimensions.iter().enumerate() {
            let size = u32::try_from(size).map_err(|why| Status::OpFailed.because(why))?;
            // SAFETY: the list has room for each axis.
            unsafe { sizes.add(axis).write(size) };
        }
        shape.check_sufficient(index as usize)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksExecution_getDuration(
    execution: Option<&Execution>,
    code: i32,
    nanoseconds: Out<u64>,
) -> Status {
    serve(|| {
        let (execution, nanoseconds) =
            (required(execution)?, required(nanoseconds)?.write(u64::MAX));
        ensure!((0..=3).contains(&code), "there is no duration {code}");
        let it = execution.durations()?;
        let by_code = [it.on_hardware, it.in_driver, it.on_hardware, it.in_driver_after_fences];
        *nanoseconds = by_code[code as usize].as_nanos() as u64;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksBurst_create(
    compilation: Option<&Compilation>,
    burst: Out<Option<Box<Burst>>>,
) -> Status {
    serve(|| create(burst, || Ok(Burst::new(required(compilation)?.finished()?))))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksBurst_free(burst: Option<Box<Burst>>) {
    release(burst);
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksExecution_burstCompute(
    execution: Option<&Execution>,
    burst: Option<&Burst>,
) -> Status {
    serve(|| required(burst)?.compute(required(execution)?))
}
