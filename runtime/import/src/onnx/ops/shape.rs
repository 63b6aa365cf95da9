//! Operators that tell or change a shape, and leave the elements in their order.

use tenon_graph::{DataType, TensorId};

use super::{Operator, op};
use crate::Result;
use crate::error::{ensure, invalid};
use crate::growth::Extent;
use crate::lower::{Stride, broadcast_shapes, resolve_axes, resolve_shape};
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};
use crate::onnx::types;

pub(super) const OPERATORS: &[Operator] = &[
    op("Expand", 8, 2..=2, expand),
    op("Flatten", 1, 1..=1, flatten),
    op("Identity", 1, 1..=1, |_| layers(|c| c.any(0))),
    op("Reshape", 5, 2..=2, reshape),
    op("Shape", 1, 1..=1, shape),
    op("Size", 1, 1..=1, size),
    op("Squeeze", 1, 1..=2, squeeze),
    op("Unsqueeze", 1, 1..=2, unsqueeze),
];

/// A list of numbers that was an attribute until some opset made it an input.
pub(super) enum List {
    Attribute(Option<Vec<i64>>),
    Input(usize),
}

impl List {
    pub fn new(node: &mut Node, name: &str, input: usize, input_since: i64) -> Result<Self> {
        if node.opset >= input_since {
            return Ok(Self::Input(input));
        }
        let opset = node.opset;
        ensure!(!node.has_input(input), "`{name}` is an attribute in opset {opset}, not an input");
        node.ints(name).map(Self::Attribute)
    }

    /// Refuses a node that lacks the list.
    pub fn required(node: &mut Node, name: &str, input: usize, input_since: i64) -> Result<Self> {
        let list = Self::new(node, name, input, input_since)?;
        let is_given = matches!(list, Self::Attribute(Some(_))) || node.has_input(input);
        ensure!(is_given, "`{name}` is missing");
        Ok(list)
    }

    /// Like [`read`](Self::read), for a list that is required and may depend on a cache's length.
    pub fn read_sizes(&self, c: &mut Call) -> Result<Vec<Extent>> {
        match self {
            Self::Attribute(values) => Ok(values.iter().flatten().map(|&it| it.into()).collect()),
            Self::Input(index) => c.sizes(*index),
        }
    }

    /// Empty if the list is left out.
    pub fn read(&self, c: &mut Call) -> Result<Vec<i64>> {
        Ok(match self {
            Self::Attribute(values) => values.clone().unwrap_or_default(),
            Self::Input(index) => c.optional_ints(*index)?.unwrap_or_default(),
        })
    }
}

fn shape(node: &mut Node) -> Result<Lowering> {
    let (start, end) = (node.optional_int("start")?, node.optional_int("end")?);
    layers(move |c| {
        let shape = c.true_shape(c.labelled(0)?)?;
        let Stride { start, count, .. } = Stride::python(shape.len(), start, end, 1)?;
        c.extents(DataType::Int64, &[count], &shape[start..][..count])
    })
}

fn size(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        let count = c.element_count(c.labelled(0)?);
        c.integers(DataType::Int64, &[], &[count as i64])
    })
}

fn reshape(node: &mut Node) -> Result<Lowering> {
    let zero_copies = !node.flag("allowzero", false)?;
    layers(move |c| {
        let (x, longest) = (c.movable(0)?, c.lengths()[1]);
        let asked = c.sizes(1)?;
        let mut sizes = Vec::from_iter(asked.iter().map(|size| size.at(longest)));
        let mut source = c.shape(x);
        let mut copied = Vec::new();
        // Leave copied axes out when resolving -1, so that a copied size of 0 does not divide by 0.
        for (axis, size) in sizes.iter_mut().enumerate().filter(|(_, s)| zero_copies && **s == 0) {
            let own =
                source.get_mut(axis).ok_or_else(|| invalid!("it has no axis {axis} to copy"))?;
            copied.push((axis, std::mem::replace(own, 1)));
            *size = 1;
        }
        let mut shape = resolve_shape(&sizes, source.iter().product())?;
        copied.into_iter().for_each(|(axis, size)| shape[axis] = size);
        let mut y = c.view(x, shape)?;
        if c.is_padded(x) {
            c.follow_growth([&mut y])?;
            check_growing_axes(c, x, y, &asked)?;
        }
        Ok(y)
    })
}

/// The tracer finds the growing axes of a reshape by their sizes with a full cache. A fixed axis may
/// happen to have such a size, so this holds the result against the sizes that the model asked for.
fn check_growing_axes(c: &Call, x: TensorId, y: TensorId, asked: &[Extent]) -> Result<()> {
    let agrees = |(axis, size): (usize, &Extent)| match (size.slope, size.offset) {
        (0, -1) => true,
        (0, 0) => c.grows(y, axis) == c.grows(x, axis),
        (slope, _) => c.grows(y, axis) == (slope != 0),
    };
    ensure!(
        c.growing_axes(y).is_empty() || asked.iter().enumerate().all(agrees),
        "it mixes the cache's length with another axis"
    );
    Ok(())
}

fn flatten(node: &mut Node) -> Result<Lowering> {
    let axis = node.int("axis", 1)?;
    layers(move |c| {
        let x = c.movable(0)?;
        let shape = c.shape(x);
        let axis = if axis == shape.len() as i64 { shape.len() } else { c.axis(x, axis)? };
        let (outer, inner) = shape.split_at(axis);
        c.view(x, [outer.iter().product(), inner.iter().product()])
    })
}

fn squeeze(node: &mut Node) -> Result<Lowering> {
    let axes = List::new(node, "axes", 1, 13)?;
    layers(move |c| {
        let x = c.movable(0)?;
        let shape = c.shape(x);
        let mut axes = resolve_axes(&axes.read(c)?, shape.len())?;
        if axes.is_empty() {
            axes.extend((0..shape.len()).filter(|&axis| shape[axis] == 1));
        }
        c.squeeze(x, &axes)
    })
}

fn unsqueeze(node: &mut Node) -> Result<Lowering> {
    let axes = List::required(node, "axes", 1, 13)?;
    layers(move |c| {
        let (x, named) = (c.movable(0)?, axes.read(c)?);
        let axes = resolve_axes(&named, c.rank(x) + named.len())?;
        ensure!(axes.len() == named.len(), "{named:?} names an axis twice");
        c.unsqueeze(x, &axes)
    })
}

fn expand(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        let (x, (sizes, growing)) = (c.movable(0)?, c.padded_shape(1)?);
        let (shape, own_sizes) =
            (broadcast_shapes(&c.shape(x), &types::shape(&sizes)?)?, c.true_shape(x)?);
        let [own, asked] = [c.rank(x), sizes.len()].map(|rank| shape.len() - rank);
        let grows = |&axis: &usize| {
            axis.checked_sub(own).is_some_and(|axis| own_sizes[axis].slope != 0)
                || axis.checked_sub(asked).is_some_and(|axis| growing.contains(&axis))
        };
        let growing = Vec::from_iter((0..shape.len()).filter(grows));
        let y = c.broadcast_to(x, &shape)?;
        c.set_growing(y, growing);
        Ok(y)
    })
}
