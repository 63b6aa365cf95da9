//! Lets a kernel be a function of slices of numbers, whatever its tensors store.

use smallvec::SmallVec;

use crate::format::{Format, Unit};
use crate::kernel::{Kernel, Signature};
use crate::number::{Number, elements_mut};

/// One run's tensors as numbers. The outputs start as zeros.
pub(crate) struct Values<'a, N> {
    pub inputs: SmallVec<[&'a [N]; 10]>,
    pub outputs: SmallVec<[&'a mut [N]; 4]>,
    /// Room for the kernel's own use.
    pub spare: &'a mut [N],
}

/// Describes a kernel that reads its whole inputs into scratch, and stores its outputs from there.
pub(crate) struct Widen {
    pub inputs: Vec<Format>,
    outputs: Vec<Format>,
    spare: usize,
}

type Compute<N> = Box<dyn Fn(&mut Values<'_, N>) + Send + Sync>;

impl Widen {
    pub fn new(layer: Signature, unit: Unit) -> Self {
        let format = |info: &&_| Format::new(info, unit);
        let inputs = layer.inputs.iter().map(format).collect();
        Self { inputs, outputs: layer.outputs.iter().map(format).collect(), spare: 0 }
    }

    pub fn spare(self, spare: usize) -> Self {
        Self { spare, ..self }
    }

    pub fn kernel<N: Number>(
        self,
        compute: impl Fn(&mut Values<'_, N>) + Send + Sync + 'static,
    ) -> Kernel {
        self.boxed(Box::new(compute))
    }

    fn boxed<N: Number>(self, compute: Compute<N>) -> Kernel {
        let tensors = self.inputs.iter().chain(&self.outputs).map(Format::element_count);
        let room = tensors.fold(self.spare, usize::saturating_add);
        let kernel = Kernel::new(move |run| {
            let mut scratch = scratch(run.scratch, room);
            let spare = take(&mut scratch, self.spare);
            let mut values = Values { inputs: SmallVec::new(), outputs: SmallVec::new(), spare };
            for (format, input) in self.inputs.iter().zip(run.inputs) {
                let numbers = take(&mut scratch, format.element_count());
                format.read(input.bytes(), 0, numbers);
                values.inputs.push(numbers);
            }
            for format in &self.outputs {
                let numbers = take(&mut scratch, format.element_count());
                for chunk in numbers.chunks_mut(1 << 16) {
                    tenon_plugin::checkpoint_after(chunk.len());
                    chunk.fill(N::ZERO);
                }
                values.outputs.push(numbers);
            }
            compute(&mut values);
            for ((format, output), numbers) in
                self.outputs.iter().zip(run.outputs).zip(values.outputs)
            {
                format.write(numbers, output.bytes_mut(), 0);
            }
        });
        kernel.with_scratch::<N>(room)
    }
}

/// The first `count` numbers of a run's scratch.
pub(crate) fn scratch<N: Number>(bytes: &mut [u8], count: usize) -> &mut [N] {
    elements_mut(&mut bytes[..count * size_of::<N>()])
}

/// Splits `count` values off the front of `room`.
pub(crate) fn take<'a, T>(room: &mut &'a mut [T], count: usize) -> &'a mut [T] {
    room.split_off_mut(..count).expect("a kernel takes only the scratch that it asked for")
}
