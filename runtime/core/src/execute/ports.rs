//! Binds a run's tensors to its plan's ports: in place, through a copy, or as a tensor handle.

use std::time::Instant;

use super::state::{Access, HostNeeds};
use super::{Binding, Executable, PlanMemory};
use crate::profile::Recorder;
use crate::schedule::{Port, Twin};
use crate::{EventKind, Result};

impl Executable {
    /// The input whose buffer may serve this output too, since the plan updates it in place or
    /// passes it on as it is.
    pub fn twin_of(&self, output: usize) -> Option<usize> {
        match self.schedule.ports[self.graph().inputs().len() + output].twin? {
            Twin::Updates(input) | Twin::Repeats(input) => Some(input),
            Twin::UpdatedInto(_) => None,
        }
    }

    /// Moves each state to where this plan uses it.
    pub(super) fn settle_states(&self, bindings: &[Binding<'_>]) -> Result<()> {
        for (index, (port, binding)) in self.schedule.ports.iter().zip(bindings).enumerate() {
            let Some((state, access)) = binding.state().zip(self.access(index, bindings)) else {
                continue;
            };
            let region = &self.schedule.regions[port.region];
            let updater = region.owner.filter(|_| access == Access::Update);
            let updater = updater.map(|part| &self.workloads[part].network.backend);
            let needs = HostNeeds {
                alignment: region.alignment,
                over_read: region.over_read,
                isolated: updater.filter(|it| port.slot.is_none() && it.process().is_some()),
            };
            let host = (port.slot.is_none() || port.is_used_on_host).then_some(needs);
            let device = port.slot.map(|slot| self.network_of(slot));
            state.settle(access, device, host)?;
        }
        Ok(())
    }

    /// What the run does through this port. `None` if its twin has the same state, and stands for both.
    fn access(&self, port: usize, bindings: &[Binding<'_>]) -> Option<Access> {
        let is_same = |twin: usize| bindings[port].is_same_state(&bindings[twin]);
        match self.schedule.ports[port].twin {
            Some(Twin::Updates(twin)) if is_same(twin) => Some(Access::Update),
            Some(Twin::UpdatedInto(twin) | Twin::Repeats(twin)) if is_same(twin) => None,
            _ if port < self.graph().inputs().len() => Some(Access::Read),
            _ => Some(Access::Overwrite),
        }
    }
}

impl PlanMemory {
    /// Gives each port its memory. States must have been settled.
    pub fn bind(
        &mut self,
        executable: &Executable,
        bindings: &[Binding<'_>],
        recorder: Option<&Recorder>,
    ) -> Result<()> {
        for (index, (port, binding)) in executable.schedule.ports.iter().zip(bindings).enumerate() {
            let stand_in = match binding.state() {
                Some(_) if executable.access(index, bindings).is_none() => {
                    self.port_is_shared[index] = true;
                    continue;
                }
                Some(state) => {
                    let (start, handle) = state.addresses();
                    self.starts[port.region] = start;
                    port.slot.map(|_| handle)
                }
                None => {
                    let importer = port.slot.filter(|_| port.takes_imports);
                    let imported = importer.zip(binding.buffer()).and_then(|(slot, buffer)| {
                        Some(buffer.handle_for(executable.network_of(slot))?.raw())
                    });
                    if imported.is_none() {
                        let is_input = index < executable.graph().inputs().len();
                        let timer = recorder.filter(|_| is_input).map(|it| (it, Instant::now()));
                        self.bind_bytes(executable, port, binding, is_input);
                        self.record_copy(executable, index, binding, timer);
                    }
                    imported
                }
            };
            self.port_is_shared[index] = stand_in.is_some();
            if let Some(slot) = port.slot {
                self.stand_ins[slot] = stand_in.map(|handle| (index, handle));
                if stand_in.is_none() {
                    self.ensure_handle(executable, slot)?;
                }
            }
        }
        Ok(())
    }

    /// Uses the caller's buffer in place if it has the required alignment and padding. Otherwise
    /// the tensor goes through the port's block in the arena.
    fn bind_bytes(
        &mut self,
        executable: &Executable,
        port: &Port,
        binding: &Binding<'_>,
        is_input: bool,
    ) {
        let region = &executable.schedule.regions[port.region];
        let suits = region.over_read <= binding.padding()
            && binding.data().addr().is_multiple_of(region.alignment);
        let start = if suits { binding.data() } else { self.blocks[port.region] };
        self.starts[port.region] = start;
        if is_input {
            binding.buffer().inspect(|buffer| buffer.gather());
            if !suits {
                // SAFETY: a port that may reject the caller's buffer has a full-size block.
                unsafe { start.copy_from_nonoverlapping(binding.data(), region.size) };
            }
        }
    }

    /// Copies the outputs that were not written in place.
    pub fn deliver(
        &self,
        executable: &Executable,
        bindings: &[Binding<'_>],
        recorder: Option<&Recorder>,
    ) {
        let (schedule, input_count) = (&executable.schedule, executable.graph().inputs().len());
        for (index, (port, binding)) in
            schedule.ports.iter().zip(bindings).enumerate().skip(input_count)
        {
            if self.port_is_shared[index] || binding.state().is_some() {
                continue;
            }
            let (start, size) = (self.starts[port.region], schedule.regions[port.region].size);
            let timer = recorder.map(|recorder| (recorder, Instant::now()));
            if start != binding.data() {
                // SAFETY: as in `bind_bytes`, and an output is writable.
                unsafe { binding.data().copy_from_nonoverlapping(start, size) };
            }
            binding.buffer().inspect(|buffer| buffer.scatter());
            self.record_copy(executable, index, binding, timer);
        }
    }

    /// Shows in a profile that the host has had to copy a registered buffer.
    fn record_copy(
        &self,
        executable: &Executable,
        port: usize,
        binding: &Binding<'_>,
        timer: Option<(&Recorder, Instant)>,
    ) {
        let Some(((recorder, began), buffer)) = timer.zip(binding.buffer()) else { return };
        let (graph, region) = (executable.graph(), executable.schedule.ports[port].region);
        let Some(&id) = graph.inputs().iter().chain(graph.outputs()).nth(port) else { return };
        let name = &graph.operand(id).name;
        if buffer.is_staged() || self.starts[region] != binding.data() {
            recorder.add(EventKind::Copy, name, "within the host", "", began);
        }
        // A proxy makes this copy, so its time is part of the subgraph's.
        let edges = executable.plan.edges().iter().filter(|edge| edge.tensor == id);
        let is_input = port < graph.inputs().len();
        let direction = if is_input { "to the helper process" } else { "from the helper process" };
        for edge in edges.filter(|edge| if is_input { edge.from } else { edge.to }.is_none()) {
            let backend = edge.from.or(edge.to).map(|part| executable.workloads[part].backend());
            if let Some(backend) = backend.filter(|backend| backend.process().is_some()) {
                recorder.add(EventKind::Copy, name, direction, &backend.id, Instant::now());
            }
        }
    }
}
