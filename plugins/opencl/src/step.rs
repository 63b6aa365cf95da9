//! A launch that is ready to be queued.

use std::ffi::CStr;

use tenon_plugin::Result;

use crate::cl::{Buffer, Context, Kernel};
use crate::kernels::GROUP;
use crate::lower::{Argument, Operand};
use crate::plan::{Place, PlannedLaunch};
use crate::programs::Programs;

/// A kernel object of its own, which keeps its arguments from run to run.
pub struct Step {
    pub layer: Option<usize>,
    pub name: &'static CStr,
    pub kernel: Kernel,
    pub items: usize,
    pub group: usize,
    tensors: Vec<Binding>,
}

/// The two arguments of a tensor.
struct Binding {
    index: usize,
    operand: Operand,
    place: Place,
    /// The serial number of the buffer and the offset that the kernel has been given.
    bound: Option<(u64, usize)>,
}

impl Step {
    /// Sets every argument except the tensors.
    pub fn new(context: &Context, programs: &Programs, planned: PlannedLaunch) -> Result<Self> {
        let PlannedLaunch { layer, launch, places } = planned;
        let (name, kernel) = (launch.variant.source.name(), programs.kernel(launch.variant)?);
        let limit = GROUP.min(context.device.largest_group).min(kernel.largest_group(context)?);
        let group = 1 << limit.ilog2();
        // A team divides the work-group, and the kernel counts all work-items in an `int`.
        let most = group.min((i32::MAX as usize - GROUP) / launch.count);
        let team = launch.team.map(|size| 1 << size.min(most).ilog2());
        let items = launch.count * team.unwrap_or(1);

        let sizes = [items].into_iter().chain(team).map(|size| Argument::Words(vec![size as u32]));
        let (mut index, mut tensors, mut places) = (0, Vec::new(), places.into_iter());
        for argument in sizes.chain(launch.arguments) {
            match argument {
                // SAFETY: the kernel is new, and lowering has given its arguments in their order.
                Argument::Words(words) => unsafe { kernel.set_value(context, index, &words) }?,
                Argument::Tensor(operand) => {
                    let place = places.next().unwrap_or(Place::Nowhere);
                    tensors.push(Binding { index, operand, place, bound: None });
                    index += 1;
                }
            }
            index += 1;
        }
        Ok(Self { layer, name, kernel, items, group, tensors })
    }

    /// Sets the tensors that have moved since the last run, which are usually none. `locate` gives
    /// a buffer, and an offset in bytes.
    ///
    /// # Safety
    ///
    /// The buffers must live until the kernel has been queued.
    pub unsafe fn bind<'a>(
        &mut self,
        context: &Context,
        locate: impl Fn(Place) -> Result<(&'a Buffer, usize)>,
    ) -> Result<()> {
        for Binding { index, operand, place, bound } in &mut self.tensors {
            let (buffer, offset) = locate(*place)?;
            if *bound == Some((buffer.serial(), offset)) {
                continue;
            }
            let start = offset + operand.first * operand.format.size();
            let info = [start as u32, operand.format as u32, operand.zero_point as u32, 0];
            *bound = None;
            // SAFETY: the caller's promise, and nothing else has the kernel.
            unsafe {
                self.kernel.set_buffer(context, *index, buffer)?;
                self.kernel.set_value(context, *index + 1, &info)?;
            }
            *bound = Some((buffer.serial(), offset));
        }
        Ok(())
    }
}
