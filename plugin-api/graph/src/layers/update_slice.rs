//! Writing rows into a tensor, such as a key-value cache.

use super::rule::{Inferred, Rule, Work, axis_size, ensure, exactly, resized, same_elements};
use super::{BinaryFunction, ScatterNd};
use crate::declare::layer;
use crate::{DataType, Error, Graph, GraphBuilder, Op, Result, Tensor, TensorId, TensorInfo};

layer! {
    /// The data with consecutive rows along an axis replaced. The inputs are the data, the update,
    /// which has the data's shape except along that axis, and the `Int32` starts. There is one
    /// start, or one for each index along axis 0. Row `i` of the update goes to the index
    /// `start + i`. A negative index counts from the end, and one that is out of range fails the run.
    UpdateSlice = 50 @ 2 {
        /// The axis.
        1 @ 2 => axis: usize = 0,
        /// Whether the output's buffer already holds the data when the run begins, so that only the
        /// update is written. The data is then an input of the graph that nothing else reads, and
        /// its buffer arrives empty. The output is an output of the graph. So state is updated where
        /// it lies, and still no two buffers of a run overlap.
        2 @ 2 => in_place: bool = false,
    }
}

impl Rule for UpdateSlice {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [data, update, starts] = exactly(inputs)?;
        same_elements(data, update)?;
        let (size, rows) = (axis_size(data, self.axis)?, axis_size(update, self.axis)?);
        ensure!(
            rows <= size && *resized(data, self.axis, rows)? == *update.shape(),
            "the update {update} does not fit in {data} along axis {}",
            self.axis
        );
        ensure!(
            data.shape()[..=self.axis].iter().all(|&size| size <= 1 << 30),
            "{data} is too long for `Int32` indices"
        );
        let is_list_of = |count| *starts == TensorInfo::new(DataType::Int32, [count]);
        ensure!(
            is_list_of(1) || (self.axis > 0 && is_list_of(data.shape()[0])),
            "{starts} cannot hold the starts in {data}"
        );
        Ok(vec![data.clone()])
    }

    fn decompose(
        &self,
        b: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> Result<Option<Vec<TensorId>>> {
        if self.in_place {
            return b.add_many(self.clone().in_place(false), inputs).map(Some);
        }
        // The coordinates of each row of the update if it began at 0, to which the start is added.
        let (rows, depth) = (b.info(inputs[1]).shape()[..=self.axis].to_vec(), self.axis + 1);
        let info = TensorInfo::new(DataType::Int32, [&rows[..], &[depth]].concat());
        b.limits().check_tensor(&info, "coordinates")?;
        let mut grid = Tensor::zeros(info)?;
        for (mut rest, coordinates) in grid.as_mut_slice::<i32>()?.chunks_mut(depth).enumerate() {
            for (coordinate, size) in coordinates.iter_mut().zip(&rows).rev() {
                (*coordinate, rest) = ((rest % size) as i32, rest / size);
            }
        }
        let ones = vec![1; depth];
        let along_axis = Vec::from_iter((0..depth).map(|axis| i32::from(axis == self.axis)));
        let along_axis = Tensor::from_slice([&ones[..], &[depth]].concat(), &along_axis)?;
        let starts = b.reshape(inputs[2], [b.info(inputs[2]).shape(), &ones].concat())?;
        let (grid, along_axis) = (b.constant(grid)?, b.constant(along_axis)?);
        let shifts = b.add(BinaryFunction::Mul, &[starts, along_axis])?;
        let indices = b.add(BinaryFunction::Add, &[grid, shifts])?;
        b.add_many(ScatterNd::new(), &[inputs[0], indices, inputs[1]]).map(Some)
    }
}

impl Graph {
    /// The data and the output of each [in-place](UpdateSlice::in_place) layer. In a run, the
    /// buffer of the first is empty, and that of the second holds the data.
    pub fn updates_in_place(&self) -> impl Iterator<Item = (TensorId, TensorId)> {
        self.layers().iter().filter_map(|layer| match &layer.op {
            Op::UpdateSlice(update) if update.in_place => Some((layer.inputs[0], layer.outputs[0])),
            _ => None,
        })
    }

    pub(crate) fn check_updates_in_place(&self) -> Result<()> {
        let mut updates = self.updates_in_place().peekable();
        if updates.peek().is_none() {
            return Ok(());
        }
        let (uses, producers) = (self.use_counts(), self.producers());
        let outputs = foldhash::HashSet::from_iter(self.outputs());
        let is_misused = |(data, output): &(TensorId, TensorId)| {
            let is_input =
                producers[data.index()].is_none() && self.operand(*data).constant.is_none();
            !(is_input && uses[data.index()] == 1 && outputs.contains(output))
        };
        updates.find(is_misused).map_or(Ok(()), |(data, _)| {
            Err(Error::Graph(format!(
                "tensor `{}` is updated in place, so it must be an input that nothing else reads, \
                 and the result must be an output",
                self.operand(data).name
            )))
        })
    }
}
