//! The entries for tensor handles.

use tenon_abi::{
    self as abi, TenonExternalMemory, TenonHandleBlock, TenonMessage, TenonStatus, TenonTensor,
    Void,
};

use super::guard::{self, guard, into_raw};
use super::network::factory;
use crate::wire::{self, decode_info, decode_sources};
use crate::{Error, ExternalMemory, Result, Source, TensorHandle, TensorHandleFactory};

/// `map` and `unmap` stay null. A [`TensorHandle`] that implements only `map` gets its `read` and
/// `write` from the trait.
pub(super) const BLOCK: TenonHandleBlock = TenonHandleBlock {
    create_handle: Some(create),
    import_memory: Some(import),
    create_sub_tensor: Some(sub_tensor),
    destroy_handle: Some(destroy),
    export_memory: Some(export),
    read: Some(read),
    write: Some(write),
    map: None,
    unmap: None,
};

unsafe fn handle<'a>(raw: *mut Void) -> &'a dyn TensorHandle {
    // SAFETY: the host passes a handle from one of the entries here, until `destroy`.
    unsafe { &**raw.cast::<Box<dyn TensorHandle>>() }
}

unsafe fn handle_factory<'a>(network: *mut Void) -> Result<&'a dyn TensorHandleFactory> {
    // SAFETY: the callers pass the host's argument.
    let factory = unsafe { factory(network) }.tensor_handle_factory();
    factory.ok_or_else(|| Error::failed("it declares tensor handles, but has no factory for them"))
}

unsafe extern "C" fn create(
    network: *mut Void,
    tensor: *const TenonTensor,
    created: *mut *mut Void,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract.
    unsafe {
        guard(message, || {
            *created = into_raw(handle_factory(network)?.create(&decode_info(&*tensor)?)?);
            Ok(())
        })
    }
}

unsafe extern "C" fn import(
    network: *mut Void,
    tensor: *const TenonTensor,
    memory: *const TenonExternalMemory,
    created: *mut *mut Void,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract, by which there is a stride for each axis or none.
    unsafe {
        guard(message, || {
            let TenonExternalMemory { source, file_descriptor, pointer, offset, capacity, strides } =
                *memory;
            let source = match source {
                abi::TENON_SOURCE_HOST_POINTER => Source::HostPointer(pointer),
                abi::TENON_SOURCE_FILE_DESCRIPTOR => Source::FileDescriptor(file_descriptor),
                _ => return Err(Error::unsupported("the source of the memory is unknown")),
            };
            let strides =
                (!strides.is_null()).then(|| wire::slice(strides, (*tensor).rank).to_vec());
            let memory = ExternalMemory { source, offset, capacity, strides };
            *created = into_raw(handle_factory(network)?.import(&decode_info(&*tensor)?, &memory)?);
            Ok(())
        })
    }
}

unsafe extern "C" fn sub_tensor(
    parent: *mut Void,
    tensor: *const TenonTensor,
    offset: u64,
    created: *mut *mut Void,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract.
    unsafe {
        guard(message, || {
            *created =
                into_raw(handle(parent).sub_tensor(&decode_info(&*tensor)?, offset as usize)?);
            Ok(())
        })
    }
}

unsafe extern "C" fn destroy(raw: *mut Void) {
    // SAFETY: the contract.
    unsafe { guard::destroy::<Box<dyn TensorHandle>>(raw) }
}

unsafe extern "C" fn export(
    raw: *mut Void,
    source: u32,
    exported: *mut TenonExternalMemory,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract.
    unsafe {
        guard(message, || {
            let ExternalMemory { source, offset, capacity, .. } =
                handle(raw).export(decode_sources(source))?;
            let (source, pointer, file_descriptor) = match source {
                Source::HostPointer(pointer) => (abi::TENON_SOURCE_HOST_POINTER, pointer, -1),
                Source::FileDescriptor(fd) => {
                    (abi::TENON_SOURCE_FILE_DESCRIPTOR, std::ptr::null_mut(), fd)
                }
            };
            let strides = std::ptr::null();
            *exported =
                TenonExternalMemory { source, file_descriptor, pointer, offset, capacity, strides };
            Ok(())
        })
    }
}

unsafe extern "C" fn read(
    raw: *mut Void,
    data: *mut u8,
    size: u64,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract.
    unsafe { guard(message, || handle(raw).read(wire::slice_mut(data, size))) }
}

unsafe extern "C" fn write(
    raw: *mut Void,
    data: *const u8,
    size: u64,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract.
    unsafe { guard(message, || handle(raw).write(wire::slice(data, size))) }
}
