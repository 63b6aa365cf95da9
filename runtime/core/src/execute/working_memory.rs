//! The memory that one run uses exclusively. It serves every plan and stage of its network in turn,
//! and its arenas grow to the largest of them.

use std::sync::Arc;

use super::{Binding, Executable, PlanMemory};
use crate::Result;
use crate::backend::Acquisition;
use crate::memory::{Allocator, Arena};

/// The fields are dropped in this order: handles may import an arena, and need an acquisition.
#[derive(Default)]
pub(super) struct WorkingMemory {
    /// One for each plan that has tensor handles, since those are slow to make. Each keeps the
    /// arenas that it was laid out in, even when larger ones have replaced them.
    on_devices: Vec<(PlanMemory, Vec<Arc<Arena>>)>,
    /// Serves all other plans, and is laid out anew when the plan changes.
    on_host: PlanMemory,
    /// One for each allocator.
    arenas: Vec<Arc<Arena>>,
    acquisitions: Vec<Acquisition>,
}

impl WorkingMemory {
    /// The memory as it is laid out for the executable with this id, if it is.
    pub fn laid_out_for(&mut self, plan: u64) -> Option<&mut PlanMemory> {
        let on_devices = self.on_devices.iter_mut().map(|(memory, _)| memory);
        let mut all = [&mut self.on_host].into_iter().chain(on_devices);
        all.find(|memory| memory.plan == Some(plan))
    }

    /// After this, [`laid_out_for`](Self::laid_out_for) finds the executable.
    pub fn lay_out(&mut self, executable: &Executable, ports: &[Binding<'_>]) -> Result<()> {
        for workload in &executable.workloads {
            if !self.acquisitions.iter().any(|held| held.is_of(&workload.network)) {
                let acquired = workload.network.acquire();
                self.acquisitions.push(acquired.map_err(|cause| workload.backend().error(cause))?);
            }
        }
        let needed = &executable.schedule.arenas;
        needed.iter().try_for_each(|(allocator, size)| self.reserve(allocator, *size))?;
        let start = |index: usize| {
            let arena = self.arenas.iter().find(|arena| arena.is_from(&needed[index].0));
            arena.expect("it has just been reserved").start()
        };
        if executable.schedule.slots.is_empty() {
            return self.on_host.lay_out(executable, ports, start);
        }
        let mut memory = PlanMemory::default();
        memory.lay_out(executable, ports, start)?;
        self.on_devices.push((memory, self.arenas.clone()));
        Ok(())
    }

    /// Destroys the tensor handles of the plans that are `unwanted`. Says whether there were any.
    pub fn drop_handles(&mut self, unwanted: impl Fn(u64) -> bool) -> bool {
        let before = self.on_devices.len();
        self.on_devices.retain(|(memory, _)| !memory.plan.is_some_and(&unwanted));
        self.on_devices.len() < before
    }

    fn reserve(&mut self, allocator: &Arc<dyn Allocator>, size: usize) -> Result<()> {
        let mut roomy = size;
        if let Some(index) = self.arenas.iter().position(|arena| arena.is_from(allocator)) {
            let old = self.arenas[index].size();
            if old >= size {
                return Ok(());
            }
            self.on_host.plan = None;
            if Arc::get_mut(&mut self.arenas[index]).is_some_and(|arena| arena.grow(size)) {
                return Ok(());
            }
            // Shapes that grow a little with each run must not get fresh pages each time.
            roomy = size.max(old + old / 2);
            self.arenas.swap_remove(index);
        }
        let arena = Arena::new(roomy, allocator).or_else(|_| Arena::new(size, allocator))?;
        self.arenas.push(arena.into());
        Ok(())
    }
}
