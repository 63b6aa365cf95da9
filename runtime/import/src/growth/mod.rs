//! Traces a decoder once for every length of its key-value cache.
//!
//! The number of tokens in the cache, its *length*, is an input of the graph. An axis whose size is
//! the length plus a constant *grows*. Such an axis is given the size that it has when the cache is
//! full, and only its leading part is *filled*: that part holds what the model would compute at
//! the true size, and the rest holds anything. [`layers`] keeps that true from layer to layer.
//!
//! A size that the model reads from such a shape is an [`Extent`]. To a layer it is data, computed
//! from the length. To shape arithmetic it is known, as a function of the length.
//!
//! Whatever has no rule here is refused, so a trace that succeeds is right at every length.

mod extent;
mod layers;

use std::rc::Rc;

pub(crate) use extent::Extent;
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use tenon_graph::layers::{BinaryFunction, Comparison, Pad, UpdateSlice};
use tenon_graph::{DataType, Shape, TensorId};

use crate::Result;
use crate::error::{bail, ensure, invalid};
use crate::tracer::Tracer;

type Axes = SmallVec<[usize; 2]>;

/// What is known about the tensors that depend on the length.
pub(crate) struct Growth {
    /// One `Int32`, from 1 to `longest`.
    length: TensorId,
    longest: i64,
    /// Whether the caller gets the presents back, and so relies on their exact shapes.
    pub returns_presents: bool,
    axes: HashMap<TensorId, Axes>,
    /// The elements of small integer tensors, where at least one of them depends on the length.
    extents: HashMap<TensorId, Rc<[Extent]>>,
    /// The tensors that hold those lists, so that each is computed once.
    holders: HashMap<(DataType, Shape, Rc<[Extent]>), TensorId>,
    /// For the result of a `Reshape` that has merged a growing axis with another: its source.
    merged: HashMap<TensorId, TensorId>,
    /// For a past: the whole cache, of which it is the leading rows.
    caches: HashMap<TensorId, TensorId>,
    /// See [`Tracer::settle`].
    settled: HashSet<TensorId>,
    /// How many layers [`layers`] has seen.
    followed: usize,
    /// How often one of the tables above has been added to or found of use.
    pub changes: usize,
}

impl Tracer<'_> {
    /// From now on, tensors may depend on `length`, which is from 1 to `longest`.
    pub fn begin_growth(&mut self, length: TensorId, longest: usize, returns_presents: bool) {
        // With only one possible length, every size is simply a constant.
        self.growth = (longest > 1).then(|| Growth {
            length,
            longest: longest as i64,
            returns_presents,
            axes: HashMap::default(),
            extents: HashMap::default(),
            holders: HashMap::default(),
            merged: HashMap::default(),
            caches: HashMap::default(),
            settled: HashSet::default(),
            followed: self.graph().layers().len(),
            changes: 0,
        });
    }

    /// Says that these axes of `x` grow.
    pub fn set_growing(&mut self, x: TensorId, axes: impl IntoIterator<Item = usize>) {
        let axes = Axes::from_iter(axes);
        if let Some(growth) = self.growth.as_mut().filter(|_| !axes.is_empty()) {
            growth.axes.insert(x, axes);
            growth.changes += 1;
        }
    }

    /// Says that `past` is the rows of `cache` that may have been filled along `axis`.
    pub fn set_past(&mut self, past: TensorId, cache: TensorId, axis: usize) {
        self.set_growing(past, [axis]);
        if let Some(growth) = &mut self.growth {
            growth.caches.insert(past, cache);
        }
    }

    /// The axes of `x` that grow, ascending.
    pub fn growing_axes(&self, x: TensorId) -> &[usize] {
        self.growth.as_ref().and_then(|growth| growth.axes.get(&x)).map_or(&[], |axes| axes)
    }

    /// Says that all of `x` is filled, whatever its inputs are, and returns it.
    pub fn settle(&mut self, x: TensorId) -> TensorId {
        if let Some(growth) = &mut self.growth {
            growth.axes.remove(&x);
            growth.settled.insert(x);
        }
        x
    }

    pub fn grows(&self, x: TensorId, axis: usize) -> bool {
        self.growing_axes(x).contains(&axis)
    }

    /// Whether only a part of `x` is filled.
    pub fn is_padded(&self, x: TensorId) -> bool {
        self.growth
            .as_ref()
            .is_some_and(|it| it.axes.contains_key(&x) || it.merged.contains_key(&x))
    }

    /// The whole cache that `past` lies in, if it is a past.
    pub fn cache_of(&self, past: TensorId) -> Option<TensorId> {
        self.growth.as_ref()?.caches.get(&past).copied()
    }

    /// The least and the greatest length.
    pub fn lengths(&self) -> [i64; 2] {
        [1, self.growth.as_ref().map_or(1, |growth| growth.longest)]
    }

    /// The true size of each axis of `x`.
    pub fn true_shape(&self, x: TensorId) -> Result<Vec<Extent>> {
        let is_merged = self.growth.as_ref().is_some_and(|growth| growth.merged.contains_key(&x));
        ensure!(
            !is_merged,
            "it needs the shape of a tensor that has the cache's length as a factor"
        );
        Ok((0..self.rank(x)).map(|axis| self.true_size(x, axis)).collect())
    }

    /// The true size of an axis that `x` has.
    pub fn true_size(&self, x: TensorId, axis: usize) -> Extent {
        let size = self.info(x).shape()[axis] as i64;
        if self.grows(x, axis) {
            Extent { slope: 1, offset: size - self.lengths()[1] }
        } else {
            size.into()
        }
    }

    /// The size that an axis of this true size is given, and whether the axis grows.
    pub fn padded_size(&self, size: Extent) -> Result<(i64, bool)> {
        let [least, most] = self.lengths().map(|length| size.at(length));
        let is_usable = size.slope == 0 || (size.slope == 1 && least >= 0);
        ensure!(is_usable, "it needs an axis of size {size}");
        Ok((most, size.slope == 1))
    }

    /// The elements of `x`, if some of them are known to depend on the length.
    pub fn known_extents(&self, x: TensorId) -> Option<Rc<[Extent]>> {
        self.growth.as_ref()?.extents.get(&x).cloned()
    }

    /// Like [`read_i64s`](Self::read_i64s), for numbers that may depend on the length.
    pub fn read_extents(&mut self, x: TensorId) -> Result<Vec<Extent>> {
        match self.known_extents(x) {
            Some(known) => Ok(known.to_vec()),
            None => Ok(self.read_i64s(x)?.into_iter().map(Extent::from).collect()),
        }
    }

    /// A tensor of these numbers. It is a constant unless one of them depends on the length.
    pub fn extents(
        &mut self,
        data_type: DataType,
        shape: &[usize],
        elements: &[Extent],
    ) -> Result<TensorId> {
        let offsets = Vec::from_iter(elements.iter().map(|element| element.offset));
        let is_constant = elements.iter().all(|element| element.slope == 0);
        let Some(growth) = self.growth.as_mut().filter(|_| !is_constant) else {
            return self.integers(data_type, shape, &offsets);
        };
        growth.changes += 1;
        let (key, length) = ((data_type, shape.into(), Rc::from(elements)), growth.length);
        if let Some(&holder) = growth.holders.get(&key) {
            return Ok(holder);
        }
        let slopes = Vec::from_iter(elements.iter().map(|element| element.slope));
        let (slopes, offsets) =
            (self.integers(data_type, shape, &slopes)?, self.integers(data_type, shape, &offsets)?);
        let length = self.cast(length, data_type)?;
        let length = self.reshape(length, Shape::from_elem(1, shape.len()))?;
        let products = self.binary(BinaryFunction::Mul, slopes, length)?;
        let holder = self.binary(BinaryFunction::Add, products, offsets)?;
        if let Some(growth) = &mut self.growth {
            growth.extents.insert(holder, key.2.clone());
            growth.holders.insert(key, holder);
        }
        Ok(holder)
    }

    /// The true size of an axis, as an `Int32` with `rank` axes of size 1.
    pub fn filled_count(&mut self, x: TensorId, axis: usize, rank: usize) -> Result<TensorId> {
        let count = self.extents(DataType::Int32, &[1], &[self.true_size(x, axis)])?;
        Ok(self.reshape(count, Shape::from_elem(1, rank))?)
    }

    /// `x` with `value` in the part of `axis` that is not filled. The pass that recognises attention
    /// knows these layers, and turns them into a count of keys.
    pub fn fill_unused(&mut self, x: TensorId, axis: usize, value: f64) -> Result<TensorId> {
        let rest = self.scalar_like(x, value)?;
        let (rank, size) = (self.rank(x), self.info(x).shape()[axis]);
        let numbers = self.numbers(size)?;
        let shape = Shape::from_iter((0..rank).map(|other| if other == axis { size } else { 1 }));
        let (numbers, count) = (self.reshape(numbers, shape)?, self.filled_count(x, axis, rank)?);
        let is_filled = self.compare(Comparison::Less, numbers, count)?;
        let y = self.select(is_filled, x, rest)?;
        self.set_growing(y, Axes::from_slice(self.growing_axes(x)));
        Ok(y)
    }

    /// 0 to `count - 1` as `Int32`. Every block of a decoder asks for the same list.
    fn numbers(&mut self, count: usize) -> Result<TensorId> {
        let key = (DataType::Int32, Shape::from_slice(&[count]), Rc::from([]));
        if let Some(&known) = self.growth.as_ref().and_then(|growth| growth.holders.get(&key)) {
            return Ok(known);
        }
        let numbers = self.range(DataType::Int32, [0, count as i64, 1])?;
        self.growth.as_mut().map(|growth| growth.holders.insert(key, numbers));
        Ok(numbers)
    }

    /// `new` after the filled part of `old`, whose `axis` grows. If `old` is a past and the result
    /// has the cache's size, only the new rows are written.
    pub fn append(&mut self, old: TensorId, new: TensorId, axis: usize) -> Result<TensorId> {
        ensure!(
            self.growing_axes(old) == [axis] && !self.is_padded(new),
            "it joins two tensors that depend on the cache's length"
        );
        let no_axis = || invalid!("{} has no axis {axis}", self.info(new));
        let rows = *self.info(new).shape().get(axis).ok_or_else(no_axis)?;
        let size = self.info(old).shape()[axis] + rows;
        let room = match self.cache_of(old).filter(|&it| self.info(it).shape()[axis] == size) {
            Some(cache) => cache,
            None => {
                let after = (0..self.rank(old)).map(|other| if other == axis { rows } else { 0 });
                let layer = Pad::new().before(vec![0; self.rank(old)]).after(after.collect());
                let room = self.add(layer, &[old])?;
                self.set_growing(room, [axis]);
                room
            }
        };
        let start = self.filled_count(old, axis, 1)?;
        let joined = self.add(UpdateSlice::new().axis(axis), &[room, new, start])?;
        self.set_growing(joined, [axis]);
        Ok(joined)
    }

    /// Fails if tracing would have to read `x`, and so to begin again for each token. A condition may
    /// be read, since it has only two values.
    pub fn check_readable(&mut self, x: TensorId) -> Result<()> {
        let is_condition = self.data_type(x) == DataType::Bool && self.info(x).element_count() == 1;
        if self.is_padded(x) || (self.growth.is_some() && !is_condition && !self.is_constant(x)) {
            bail!("its shapes depend on data, or on the cache's length in an unknown way");
        }
        Ok(())
    }
}
