//! A network's working memories: as many as it has had concurrent runs.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex};

use foldhash::HashSet;
use tenon_plugin::ErrorKind;

use super::working_memory::WorkingMemory;
use super::{Binding, Executable, PlanMemory};
use crate::sync::{lock, wait_while};
use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct MemoryPool {
    state: Mutex<State>,
    returned: Condvar,
    last_id: AtomicU64,
}

#[derive(Default)]
struct State {
    #[expect(clippy::vec_box, reason = "a run moves one out and back, and they are large")]
    idle: Vec<Box<WorkingMemory>>,
    lent: usize,
    /// How many loans have ended, which is what a waiting run watches.
    returns: u64,
    waiting: usize,
    /// The plans with tensor handles that have run and still exist.
    on_devices: HashSet<u64>,
}

/// A working memory that goes back to its pool, even if a callback panics.
pub(super) struct Loan<'a> {
    pool: &'a MemoryPool,
    plan: u64,
    /// Empty only while it is dropped.
    memory: Option<Box<WorkingMemory>>,
}

impl MemoryPool {
    /// Frees the working memories that no run is using.
    pub fn release(&self) {
        let idle = std::mem::take(&mut lock(&self.state).idle);
        drop(idle);
    }

    pub(super) fn new_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Destroys the tensor handles of an executable that will not run again.
    pub(super) fn forget(&self, plan: u64) {
        let mut state = lock(&self.state);
        state.idle.iter_mut().for_each(|memory| _ = memory.drop_handles(|it| it == plan));
        // A memory that is out on loan drops them when it comes back.
        state.on_devices.remove(&plan);
    }

    pub(super) fn lend(&self, executable: &Executable, ports: &[Binding<'_>]) -> Result<Loan<'_>> {
        let (mut state, plan) = (lock(&self.state), executable.id);
        let memory = loop {
            if let Some(index) =
                state.idle.iter_mut().rposition(|it| it.laid_out_for(plan).is_some())
            {
                break state.idle.remove(index);
            }
            // Allocate under the lock, or two runs could each get half of a backend's budget.
            let (is_new, mut memory) =
                (state.idle.is_empty(), state.idle.pop().unwrap_or_default());
            let Err(error) = memory.lay_out(executable, ports) else {
                state.on_devices.extend((!executable.schedule.slots.is_empty()).then_some(plan));
                break memory;
            };
            state.idle.extend((!is_new).then_some(memory));
            if !matches!(&error, Error::Backend { cause, .. } if cause.kind() == ErrorKind::OutOfMemory)
            {
                return Err(error);
            }
            // The device is full. Take the room of other plans, or else wait for another run's.
            if state.idle.iter_mut().fold(false, |any, idle| idle.drop_handles(|_| true) | any) {
                continue;
            }
            if state.lent == 0 {
                return Err(error);
            }
            let returns = state.returns;
            state.waiting += 1;
            state = wait_while(&self.returned, state, |state| state.returns == returns);
            state.waiting -= 1;
        };
        state.lent += 1;
        Ok(Loan { pool: self, plan, memory: Some(memory) })
    }
}

impl Loan<'_> {
    pub fn memory(&mut self) -> &mut PlanMemory {
        let memory = self.memory.as_mut().and_then(|memory| memory.laid_out_for(self.plan));
        memory.expect("it was laid out before it was lent")
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let Some(mut memory) = self.memory.take() else { return };
        let mut state = lock(&self.pool.state);
        memory.drop_handles(|plan| !state.on_devices.contains(&plan));
        state.idle.push(memory);
        (state.lent, state.returns) = (state.lent - 1, state.returns + 1);
        if state.waiting > 0 {
            self.pool.returned.notify_all();
        }
    }
}
