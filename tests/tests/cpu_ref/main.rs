//! `CpuRef`, through the runtime, against answers that are worked out from the layers' definitions.

mod conversion;
mod decomposition;
mod detection;
mod elementwise;
mod every_type;
mod fourier;
mod hostile;
mod indexing;
mod known_faults;
mod level_1_plugin;
mod limits;
mod movement;
mod out_of_memory;
mod reduction;
mod regions;
mod sequence;
mod spatial;
mod stored_scales;
mod support;
mod weighted;
