//! `ANeuralNetworksMemory` and `ANeuralNetworksMemoryDesc`.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;

use super::{Out, create, dimensions, duplicate, release, required, serve};
use crate::compilation::{Compilation, Side};
use crate::error::{Result, Status, bail, ensure};
use crate::lock;
use crate::memory::{Description, Mapping, Memory};

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ANeuralNetworksMemory_createFromFd(
    size: usize,
    protection: c_int,
    descriptor: c_int,
    offset: usize,
    memory: Out<Option<Box<Memory>>>,
) -> Status {
    serve(|| {
        create(memory, || {
            // SAFETY: the caller's promise.
            let mapping = unsafe { Mapping::new(duplicate(descriptor)?, offset, size, protection) };
            Ok(Memory::Mapped(mapping?.into()))
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksMemory_createFromAHardwareBuffer(
    buffer: *const c_void,
    memory: Out<Option<Box<Memory>>>,
) -> Status {
    serve(|| {
        create(memory, || {
            ensure!(!buffer.is_null(), UnexpectedNull, "the buffer is null");
            bail!(
                Unmappable,
                "hardware buffers need Android; use ANeuralNetworksMemory_createFromFd"
            )
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksMemory_createFromDesc(
    description: Option<&Mutex<Description>>,
    memory: Out<Option<Box<Memory>>>,
) -> Status {
    serve(|| {
        create(memory, || Ok(Memory::Allocated(lock(required(description)?).allocate()?.into())))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksMemory_copy(
    source: Option<&Memory>,
    target: Option<&Memory>,
) -> Status {
    serve(|| required(source)?.copy_to(required(target)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksMemory_free(memory: Option<Box<Memory>>) {
    release(memory);
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksMemoryDesc_create(
    description: Out<Option<Box<Mutex<Description>>>>,
) -> Status {
    serve(|| create(description, || Ok(Mutex::default())))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksMemoryDesc_free(description: Option<Box<Mutex<Description>>>) {
    release(description);
}

fn add_role(
    description: Option<&Mutex<Description>>,
    compilation: Option<&Compilation>,
    (side, index): (Side, u32),
    frequency: f32,
) -> Result {
    let (description, compilation) = (required(description)?, required(compilation)?);
    ensure!(frequency > 0.0 && frequency <= 1.0, "the frequency {frequency} is not in (0, 1]");
    let compiled = compilation.finished().map_err(|why| Status::BadData.because(why))?;
    lock(description).add_role(&compiled, side, index as usize)
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksMemoryDesc_addInputRole(
    description: Option<&Mutex<Description>>,
    compilation: Option<&Compilation>,
    index: u32,
    frequency: f32,
) -> Status {
    serve(|| add_role(description, compilation, (Side::Input, index), frequency))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksMemoryDesc_addOutputRole(
    description: Option<&Mutex<Description>>,
    compilation: Option<&Compilation>,
    index: u32,
    frequency: f32,
) -> Status {
    serve(|| add_role(description, compilation, (Side::Output, index), frequency))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ANeuralNetworksMemoryDesc_setDimensions(
    description: Option<&Mutex<Description>>,
    rank: u32,
    sizes: *const u32,
) -> Status {
    serve(|| {
        // SAFETY: the caller's promise.
        lock(required(description)?).set_dimensions(&unsafe { dimensions(sizes, rank) }?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksMemoryDesc_finish(
    description: Option<&Mutex<Description>>,
) -> Status {
    serve(|| lock(required(description)?).finish())
}
