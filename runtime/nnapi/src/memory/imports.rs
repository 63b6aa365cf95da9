//! The regions of descriptors that a compilation's backends have been offered to use in place.
//!
//! Importing costs a call into a driver, and a client makes a new execution for each frame. So a
//! compilation keeps what it has registered, until the memory or the compilation is freed.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tenon::{BufferLayout, Network, SharedBuffer, TensorInfo};

use super::{Mapping, Region};
use crate::lock;

/// Each holds a descriptor, and a client may use a new offset every time.
const MOST_KEPT: usize = 128;

/// Those that no execution is using, the least recently used first.
#[derive(Default)]
pub struct Imports(Mutex<VecDeque<Import>>);

pub struct Import {
    pub buffer: SharedBuffer,
    /// The address of the mapping, and the offset in its file.
    place: (usize, usize),
}

impl Imports {
    /// `None` if the region cannot be registered, and must be given as host memory.
    pub fn take(
        self: &Arc<Self>,
        network: &Network,
        region: &Region,
        info: &TensorInfo,
    ) -> Option<Import> {
        let place = (Arc::as_ptr(&region.mapping).addr(), region.offset_in_file());
        let mut idle = lock(&self.0);
        if let Some(at) = idle.iter().rposition(|it| it.place == place && it.buffer.info() == info)
        {
            return idle.remove(at);
        }
        drop(idle);
        let layout = BufferLayout::default().offset(place.1);
        let memory = region.mapping.share_with(self);
        let buffer =
            memory.and_then(|memory| Ok(network.register(info.clone(), memory, &layout)?));
        let buffer = buffer.inspect_err(|why| tracing::debug!(target: "tenon", "no import: {why}"));
        Some(Import { buffer: buffer.ok()?, place })
    }

    pub fn give_back(&self, import: Import) {
        let mut idle = lock(&self.0);
        if idle.len() == MOST_KEPT {
            idle.pop_front();
        }
        idle.push_back(import);
    }

    pub(super) fn forget(&self, mapping: &Mapping) {
        lock(&self.0).retain(|import| import.place.0 != std::ptr::from_ref(mapping).addr());
    }
}
