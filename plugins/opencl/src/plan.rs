//! A subgraph's launches, with a place for each of their tensors. It needs no device.

use std::collections::HashMap;

use tenon_plugin::graph::{DataType, Tensor, TensorId, TensorInfo};
use tenon_plugin::{MemoryBlock, Request, Result};

use crate::fault::Fault;
use crate::kernels::Variant;
use crate::lower::{self, Launch, Operand, Storage, Tensors};
use crate::precision::Precision;
use crate::weights::{Layout, Upload};

/// Where a tensor's bytes are during a run.
#[derive(Clone, Copy)]
pub enum Place {
    Input(usize),
    Output(usize),
    /// An index into [`Plan::uploads`].
    Constant(usize),
    /// An offset in bytes.
    Scratch(usize),
    Nowhere,
}

pub struct PlannedLaunch {
    pub layer: Option<usize>,
    pub launch: Launch,
    /// One for each of the launch's tensors.
    pub places: Vec<Place>,
}

#[derive(Default)]
pub struct Plan {
    pub launches: Vec<PlannedLaunch>,
    pub uploads: Vec<Upload>,
    pub scratch_size: usize,
    /// The offset of the run's [`Fault`] in the scratch, if any kernel can report one.
    pub fault: Option<usize>,
}

/// Until the end, an offset in the scratch is the index of a block.
struct Planner<'a> {
    tensors: &'a Tensors<'a>,
    /// By root.
    places: HashMap<TensorId, Place>,
    blocks: Vec<MemoryBlock>,
    plan: Plan,
}

impl Plan {
    pub fn new(request: &Request<'_>, precision: Precision) -> Result<Self> {
        let graph = request.graph();
        graph.layers().iter().try_for_each(|layer| lower::check_sizes(graph, layer))?;
        let tensors = &Tensors::new(graph, precision);
        let inputs = graph.inputs().iter().enumerate();
        let places = inputs.map(|(index, &id)| (id, Place::Input(index))).collect();
        let mut planner = Planner { tensors, places, blocks: Vec::new(), plan: Self::default() };
        let copied_outputs = planner.claim_outputs();
        for (layer, launches) in lower::lower_all(tensors)? {
            let mut temporary = None;
            for launch in launches {
                planner.add(Some(layer), launch, &mut temporary)?;
            }
        }
        for index in copied_outputs {
            let (id, length) =
                (graph.outputs()[index], graph.info(graph.outputs()[index]).element_count());
            let from = tensors.operand(id);
            let to = Operand { storage: Storage::Nothing, first: 0, ..from };
            planner.add(None, lower::copy_whole([from, to], length)?, &mut None)?.places[1] =
                Place::Output(index);
        }

        let Planner { mut blocks, mut plan, .. } = planner;
        // It is cleared before the first launch, and read after the last.
        plan.fault.inspect(|&block| blocks[block].steps = 0..=plan.launches.len());
        let offsets;
        (offsets, plan.scratch_size) = request.plan_memory(&blocks)?;
        plan.fault = plan.fault.map(|block| offsets[block]);
        for place in plan.launches.iter_mut().flat_map(|it| &mut it.places) {
            if let Place::Scratch(block) = place {
                *block = offsets[*block];
            }
        }
        Ok(plan)
    }

    /// The programs that it needs.
    pub fn variants(&self) -> Vec<Variant> {
        let mut variants = Vec::new();
        for PlannedLaunch { launch, .. } in &self.launches {
            if !variants.contains(&launch.variant) {
                variants.push(launch.variant);
            }
        }
        variants
    }
}

impl Planner<'_> {
    /// Has layers write straight to the outputs. Gives those that are an input, a constant, another
    /// output or a part of some tensor, and so must be copied.
    fn claim_outputs(&mut self) -> Vec<usize> {
        let (graph, mut copied) = (self.tensors.graph, Vec::new());
        let mut outputs = Vec::from_iter(graph.outputs().iter().enumerate());
        // Roots come first, since state that is updated in place must stay in its own output.
        outputs.sort_by_key(|&(_, &id)| !self.tensors.is_root(id));
        for (index, &id) in outputs {
            let root = self.tensors.view(id).root;
            let is_placed =
                self.places.contains_key(&root) || graph.operand(root).constant.is_some();
            if is_placed || !self.tensors.is_whole(id) {
                copied.push(index);
            } else {
                self.places.insert(root, Place::Output(index));
            }
        }
        copied
    }

    /// `temporary` is the place of the layer's temporary, once it has one.
    fn add(
        &mut self,
        layer: Option<usize>,
        mut launch: Launch,
        temporary: &mut Option<Place>,
    ) -> Result<&mut PlannedLaunch> {
        let places = launch.tensors().map(|operand| self.place(operand.storage, temporary));
        let (places, index) = (places.collect::<Result<_>>()?, self.plan.launches.len());
        self.plan.launches.push(PlannedLaunch { layer, launch, places });
        Ok(&mut self.plan.launches[index])
    }

    fn place(&mut self, storage: Storage, temporary: &mut Option<Place>) -> Result<Place> {
        let place = match storage {
            Storage::Nothing => Place::Nowhere,
            Storage::Temporary(size) => {
                *temporary.get_or_insert_with(|| Place::Scratch(self.add_block(size)))
            }
            Storage::Fault => {
                let block = self.plan.fault.unwrap_or_else(|| self.add_block(size_of::<Fault>()));
                Place::Scratch(*self.plan.fault.insert(block))
            }
            Storage::Zero => {
                let info = TensorInfo::new(DataType::Int64, [1]);
                let constant = Tensor::zeros(info.clone())?.into();
                self.add_upload(Upload { constant, info, layout: Layout::Plain })
            }
            Storage::Tensor(root, layout) => {
                let operand = self.tensors.graph.operand(root);
                if let Some(constant) = operand.constant.clone() {
                    return Ok(self.add_upload(Upload {
                        constant,
                        info: operand.info.clone(),
                        layout,
                    }));
                }
                let size = operand
                    .info
                    .element_count()
                    .saturating_mul(self.tensors.operand(root).format.size());
                let known = self.places.get(&root).copied();
                let place = known.unwrap_or_else(|| Place::Scratch(self.add_block(size)));
                *self.places.entry(root).or_insert(place)
            }
        };
        if let Place::Scratch(block) = place {
            let steps = &mut self.blocks[block].steps;
            *steps = *steps.start()..=self.plan.launches.len();
        }
        Ok(place)
    }

    fn add_upload(&mut self, upload: Upload) -> Place {
        self.plan.uploads.push(upload);
        Place::Constant(self.plan.uploads.len() - 1)
    }

    fn add_block(&mut self, size: usize) -> usize {
        let now = self.plan.launches.len();
        self.blocks.push(MemoryBlock::new(size, now..=now));
        self.blocks.len() - 1
    }
}
