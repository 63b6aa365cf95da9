//! A session's state, which the host has shared so that the plugin can update it where it lies.

use std::sync::{Arc, Mutex, MutexGuard};

use tenon_graph::TensorInfo;

use crate::backend::{BackendNetwork, Outcome};
use crate::execute::StateTensor;
use crate::isolation::tensors::Tensors;
use crate::sync::lock;

pub(super) struct SharedState {
    /// First, so that it is dropped before the memory.
    import: Mutex<Option<Import>>,
    pub memory: Tensors,
}

/// The state as one network's device sees it.
pub(super) struct Import {
    network: Arc<BackendNetwork>,
    /// `None` if the device has declined, so that each run copies the state to it and back.
    pub tensor: Option<StateTensor>,
}

impl SharedState {
    pub fn new(memory: Tensors) -> Self {
        Self { import: Mutex::default(), memory }
    }

    /// Offers the memory to a backend with tensor handles, once.
    pub fn import(
        &self,
        network: &Arc<BackendNetwork>,
        info: &TensorInfo,
    ) -> Outcome<MutexGuard<'_, Option<Import>>> {
        let mut import = lock(&self.import);
        let is_known = |import: &Import| {
            Arc::ptr_eq(&import.network, network)
                && import.tensor.as_ref().is_none_or(|tensor| tensor.info() == info)
        };
        if !import.as_ref().is_some_and(is_known) {
            *import = None;
            // SAFETY: the mapping outlives the import.
            let tensor = unsafe { StateTensor::import(network, info, self.memory.whole()) }?;
            *import = Some(Import { network: network.clone(), tensor });
        }
        Ok(import)
    }

    /// Lets go of a network that is to be destroyed.
    pub fn forget(&self, network: &Arc<BackendNetwork>) {
        // A state that is locked is in a run of another network.
        if let Ok(mut import) = self.import.try_lock() {
            import.take_if(|import| Arc::ptr_eq(&import.network, network));
        }
    }
}
