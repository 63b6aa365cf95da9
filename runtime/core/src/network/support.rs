//! Tells a host which of its nodes the backends take, without compiling any.

use std::cmp::Reverse;

use tenon_graph::Shape;
use tenon_import::{Dimension, Model, Port};

use super::{Loaded, Network, recording};
use crate::{Error, LoadOptions, RefusedNode, Result, Runtime, placement_file};

/// The sizes that are tried in turn for an open axis, if a size of 1 does not suit.
const TRIAL_SIZES: [usize; 2] = [256, 32];

/// What the backends say of a model.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Support {
    /// The nodes that the host has to run itself. It is empty if the backends take the whole model.
    pub refused: Vec<RefusedNode>,
    /// Whether the backends were asked. If not, `refused` has only the first node that cannot be
    /// turned into layers at these shapes, or not without data.
    pub is_complete: bool,
    /// The input shapes that the backends were asked about.
    pub input_shapes: Vec<Vec<usize>>,
}

impl Runtime {
    /// Simplifies and places a model as a load would, but compiles nothing.
    ///
    /// Whether a backend takes a node depends on the node's neighbours, through folding and fusion.
    /// So a host that keeps the refused nodes should ask again about each partition that is left.
    ///
    /// The shapes are those of [`LoadOptions::input_shapes`], or else the model's own, with 1 for an
    /// open axis. If the model does not work out at 1, or is refused, each such axis except the batch
    /// becomes 256, and then 32. The answer is for the shapes that fare best.
    ///
    /// ```
    /// # std::env::set_current_dir("../../tests/examples").unwrap();
    /// use tenon::{LoadOptions, Model, Runtime, Selector};
    ///
    /// let no_softmax = Selector::Kind("Softmax".into());
    /// let options = LoadOptions::new().backends(["CpuRef"]).forbid(no_softmax, "CpuRef");
    /// let support = Runtime::new()?.support(Model::from_file("digits.tflite")?, &options)?;
    /// assert_eq!(support.refused.len(), 1);
    /// assert_eq!(support.refused[0].reason, "CpuRef: the caller forbids it there");
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn support(&self, model: impl Into<Model>, options: &LoadOptions) -> Result<Support> {
        let model = model.into();
        let options = placement_file::resolve(self, &model, options)?;
        let trial_shapes = |size| match &options.input_shapes {
            Some(given) => Ok(given.clone()),
            None => model.inputs().iter().map(|port| trial_shape(port, size)).collect(),
        };
        let place_at = |shapes: &[Shape]| {
            Network::open(self, model.clone(), &options, |loaded| loaded.place(shapes)).map(drop)
        };
        let mut input_shapes: Vec<_> = trial_shapes(1)?;
        let mut outcome = place_at(&input_shapes);
        for size in TRIAL_SIZES {
            let larger = trial_shapes(size)?;
            if matches!(merit(&outcome), Merit::Halted(_) | Merit::Refused(_))
                && larger != input_shapes
            {
                let other = place_at(&larger);
                if merit(&other) > merit(&outcome) {
                    (outcome, input_shapes) = (other, larger);
                }
            }
        }
        let is_complete = !matches!(merit(&outcome), Merit::Halted(_));
        let refused = outcome.as_ref().err().map(Error::refused_nodes).unwrap_or_default();
        if refused.is_empty() {
            outcome?;
        }
        let input_shapes = input_shapes.into_iter().map(Shape::into_vec).collect();
        Ok(Support { refused, is_complete, input_shapes })
    }
}

/// How well a guess at the shapes has turned out, worst first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Merit {
    Failed,
    /// At this node.
    Halted(Option<usize>),
    /// So many layers.
    Refused(Reverse<usize>),
    Accepted,
}

fn merit(outcome: &Result<()>) -> Merit {
    match outcome {
        Ok(()) => Merit::Accepted,
        Err(Error::Unplaced { layers, .. }) => Merit::Refused(Reverse(layers.len())),
        Err(error @ Error::Model(_)) => {
            Merit::Halted(error.refused_nodes().first().map(|it| it.index))
        }
        Err(_) => Merit::Failed,
    }
}

impl Loaded {
    fn place(&self, shapes: &[Shape]) -> Result<()> {
        let (mut layers, mut advice) = (Vec::new(), Default::default());
        for graph in recording::graphs(self, &self.input_infos(shapes)?)? {
            let mut budget = self.budget(&self.compiler.options.stop);
            match self.compiler.place(graph, &mut budget, |_, _, _| Ok(())) {
                Err(Error::Unplaced { layers: more, advice: its }) => {
                    layers.extend(more);
                    advice = its;
                }
                placed => drop(placed?),
            }
        }
        if layers.is_empty() { Ok(()) } else { Err(Error::Unplaced { layers, advice }) }
    }
}

/// The port's shape, with `size` for each open axis after the first that would otherwise be 1.
fn trial_shape(port: &Port, size: usize) -> Result<Shape> {
    let unranked = || format!("the input `{}` has no declared rank; give its shape", port.name);
    let dimensions = port.dimensions.as_ref().ok_or_else(|| Error::ShapesUnknown(unranked()))?;
    let size_of = |(axis, dimension): (usize, &Dimension)| match *dimension {
        Dimension::Fixed(fixed) => fixed,
        Dimension::Variable { default: Some(default), .. } if default != 1 => default,
        _ if axis == 0 => 1,
        _ => size,
    };
    Ok(dimensions.iter().enumerate().map(size_of).collect())
}
