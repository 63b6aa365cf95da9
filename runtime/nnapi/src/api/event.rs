//! `ANeuralNetworksEvent`.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, IntoRawFd};

use super::{Out, create, duplicate, release, required, serve};
use crate::error::Status;
use crate::event::Event;

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksEvent_createFromSyncFenceFd(
    fence: c_int,
    event: Out<Option<Box<Event>>>,
) -> Status {
    serve(|| create(event, || Ok(Event::Fence(duplicate(fence)?.into()))))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksEvent_getSyncFenceFd(
    event: Option<&Event>,
    fence: Out<c_int>,
) -> Status {
    serve(|| {
        let fence = required(fence)?.write(-1);
        *fence = duplicate(required(event)?.fence()?.as_raw_fd())?.into_raw_fd();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksEvent_wait(event: Option<&Event>) -> Status {
    serve(|| required(event)?.wait(None).unwrap_or(Ok(())))
}

/// It waits for an execution, since the client may free that execution's buffers next.
#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksEvent_free(event: Option<Box<Event>>) {
    if let Some(event @ Event::Execution(_)) = event.as_deref() {
        event.wait(None);
    }
    release(event);
}
