//! The shared memory in which a session's state lives while an isolated backend updates it in place.
//!
//! The helper maps each state once. The proxy knows a run's buffer for a state by its address, and
//! sends the state's number in place of its bytes.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::exchange::Call;
use super::process::no_memory;
use super::protocol::Request;
use super::tensors::Tensors;
use super::{Process, os};
use crate::backend::{HelperMemory, Outcome};
use crate::sync::lock;

/// The states that a helper has mapped.
#[derive(Default)]
pub(super) struct States {
    /// By address. Numbers begin at 1.
    numbers: Mutex<HashMap<usize, u64>>,
    last_number: AtomicU64,
}

struct SharedState {
    memory: Tensors,
    number: u64,
    process: Weak<Process>,
}

impl States {
    /// The number of the state that `buffer` is the start of.
    pub fn number_of(&self, buffer: &[u8]) -> Option<u64> {
        let numbers = lock(&self.numbers);
        numbers.get(&buffer.as_ptr().addr()).copied().filter(|_| !buffer.is_empty())
    }
}

pub(super) fn share(process: &Arc<Process>, size: usize) -> Outcome<Box<dyn HelperMemory>> {
    let made = os::shared_memory(size.max(1)).and_then(|file| Ok((Tensors::map(&file)?, file)));
    let (memory, file) = made.map_err(|error| no_memory(size, &error))?;
    let number = process.states.last_number.fetch_add(1, Ordering::Relaxed) + 1;
    process.begin(Call::new("taking a state"))?.give(&Request::ShareState(number), &file)?;
    let state = SharedState { memory, number, process: Arc::downgrade(process) };
    lock(&process.states.numbers).insert(state.start().addr(), number);
    Ok(Box::new(state))
}

impl HelperMemory for SharedState {
    fn start(&self) -> *mut u8 {
        self.memory.whole().cast()
    }
}

impl Drop for SharedState {
    fn drop(&mut self) {
        // In a fork of the host, a vanished thread may still hold the lock.
        if let Some(process) = self.process.upgrade().filter(|process| !process.is_inherited()) {
            lock(&process.states.numbers).remove(&self.start().addr());
            drop(process.tell("freeing a state", &Request::ForgetState(self.number)));
        }
    }
}
