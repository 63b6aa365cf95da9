//! A working memory as one plan sees it: the addresses of its regions, and its tensor handles.

use std::time::Instant;

use tenon_abi::{self as abi, TenonBuffer};
use tenon_plugin::ErrorKind;

use super::{Binding, Executable};
use crate::Result;
use crate::backend::{Handle, Outcome};
use crate::schedule::{Region, RegionSource, Slot, SlotSource};

#[derive(Default)]
pub(super) struct PlanMemory {
    /// The id of the executable that it is laid out for.
    pub plan: Option<u64>,
    /// By slot. A slot has none for as long as a session's state has replaced it in every run.
    handles: Vec<Option<Handle>>,
    /// By slot: whether the slot aliases the other end of its transfer, so no copy is needed.
    pub slot_is_shared: Vec<bool>,
    /// By slot: the port whose handle replaces the slot in this run, and that handle.
    pub stand_ins: Vec<Option<(usize, *mut abi::Void)>>,
    /// By port: whether its tensor is already where the port's copy would take it, in this run.
    pub port_is_shared: Vec<bool>,
    /// By region: its bytes in an arena, or null.
    pub blocks: Vec<*mut u8>,
    /// By region: where it is in this run.
    pub starts: Vec<*mut u8>,
    /// The list that a workload is called with.
    pub buffers: Vec<TenonBuffer>,
    /// The parts that have been submitted, with their tickets and start times.
    pub pending: Vec<(usize, u64, Option<Instant>)>,
    /// The tickets that the workload being submitted must wait for.
    pub fences: Vec<u64>,
}

// SAFETY: the pointers are into the arenas that travel with it, or are rewritten at the start of each run.
unsafe impl Send for PlanMemory {}

impl PlanMemory {
    /// Lays it out for `executable`, in the arenas that `arena` gives the start of. It must hold no
    /// handles. The lists keep their capacity, so a change of plans soon allocates nothing.
    pub fn lay_out(
        &mut self,
        executable: &Executable,
        ports: &[Binding<'_>],
        arena: impl Fn(usize) -> *mut u8,
    ) -> Result<()> {
        let schedule = &executable.schedule;
        let block = |region: &Region| {
            let Some((index, offset)) = region.block else { return std::ptr::null_mut() };
            let start = arena(index).wrapping_add(offset);
            start.map_addr(|address| address.next_multiple_of(region.alignment))
        };
        self.plan = None;
        self.blocks.clear();
        self.blocks.extend(schedule.regions.iter().map(block));
        self.port_is_shared.resize(ports.len(), false);
        self.handles.resize_with(schedule.slots.len(), || None);
        self.slot_is_shared.resize(schedule.slots.len(), false);
        self.stand_ins.resize(schedule.slots.len(), None);
        let mut holds_state = vec![false; schedule.slots.len()];
        for (port, binding) in schedule.ports.iter().zip(ports) {
            port.slot.inspect(|&slot| holds_state[slot] = binding.state().is_some());
        }
        for slot in (0..schedule.slots.len()).filter(|&slot| !holds_state[slot]) {
            self.ensure_handle(executable, slot)?;
        }
        self.starts.clear();
        for (region, &block) in schedule.regions.iter().zip(&self.blocks) {
            self.starts.push(match &region.source {
                RegionSource::Constant(constant) => constant.bytes()?.as_ptr().cast_mut(),
                RegionSource::Export(slot) => exported(self.handle(*slot), region).unwrap_or(block),
                RegionSource::Arena | RegionSource::Port | RegionSource::Empty => block,
            });
        }
        self.buffers.clear();
        self.buffers.reserve(
            schedule.tasks.iter().flatten().map(|task| task.buffers.len()).max().unwrap_or(0),
        );
        self.pending.reserve(schedule.tasks.len());
        self.fences.clear();
        self.fences.reserve(schedule.tasks.len());
        self.plan = Some(executable.id);
        Ok(())
    }

    pub fn ensure_handle(&mut self, executable: &Executable, slot: usize) -> Result<()> {
        if self.handles[slot].is_none() {
            let made = self.make_handle(executable, &executable.schedule.slots[slot]);
            let blame = |cause| executable.network_of(slot).backend.error(cause);
            let (handle, is_shared) = made.map_err(blame)?;
            (self.handles[slot], self.slot_is_shared[slot]) = (Some(handle), is_shared);
        }
        Ok(())
    }

    /// The handle of a slot that has no stand-in.
    pub fn handle(&self, slot: usize) -> &Handle {
        self.handles[slot].as_ref().expect("only a slot with a stand-in lacks a handle")
    }

    /// Creates a slot's handle. The flag says whether the handle imported another's memory.
    fn make_handle(&self, executable: &Executable, slot: &Slot) -> Outcome<(Handle, bool)> {
        let (network, info) =
            (&executable.workloads[slot.part].network, executable.graph().info(slot.tensor));
        let imported = match slot.source {
            SlotSource::Own => return Ok((Handle::create(network, info)?, false)),
            SlotSource::Within { slot, offset } => {
                // SAFETY: the schedule nests it within its parent, which `drop` destroys after it.
                return Ok((unsafe { self.handle(slot).sub_tensor(info, offset) }?, false));
            }
            SlotSource::Shared { slot, source } => {
                let memory = self.handle(slot).export(source);
                // SAFETY: the memory is an earlier handle's, which is dropped after this one.
                memory.and_then(|memory| unsafe { Handle::import(network, info, &memory) })
            }
            SlotSource::Host { region, offset } => {
                let size = info.byte_size() + executable.schedule.regions[region].over_read;
                let start = self.blocks[region].wrapping_add(offset);
                let memory = std::ptr::slice_from_raw_parts_mut(start, size);
                // SAFETY: the memory is an arena's, which is dropped after the handle.
                unsafe { Handle::import_host(network, info, memory) }
            }
        };
        match imported {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                tracing::debug!(
                    backend = &*network.backend.id,
                    "copying instead of importing: {error}"
                );
                Ok((Handle::create(network, info)?, false))
            }
            imported => Ok((imported?, true)),
        }
    }
}

/// The host address of a handle's memory, if it has the region's alignment and padding.
fn exported(handle: &Handle, region: &Region) -> Option<*mut u8> {
    let memory = handle.export(abi::TENON_SOURCE_HOST_POINTER).ok()?;
    let start = memory.pointer.wrapping_add(memory.offset as usize);
    let has_room = memory.capacity - memory.offset >= (region.size + region.over_read) as u64;
    (has_room && start.addr().is_multiple_of(region.alignment.max(align_of::<u64>())))
        .then_some(start)
}

impl Drop for PlanMemory {
    fn drop(&mut self) {
        // In reverse, since a handle may alias an earlier one.
        while self.handles.pop().is_some() {}
    }
}
