//! Tells a host which of its nodes the backends take, without compiling any.

use tenon_graph::Shape;
use tenon_import::{Dimension, Model, Port};

use super::{Loaded, Network, recording};
use crate::{Error, LoadOptions, RefusedNode, Result, Runtime, placement_file};

/// The size that is tried for an open axis, if the model does not work out at a size of 1.
const TRIAL_SIZE: usize = 256;

/// What the backends say of a model.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Support {
    /// The nodes that the host has to run itself. It is empty if the backends take the whole model.
    pub refused: Vec<RefusedNode>,
    /// The input shapes that the backends were asked about.
    pub input_shapes: Vec<Shape>,
}

impl Runtime {
    /// Simplifies and places a model as a load would, but compiles nothing.
    ///
    /// Whether a backend takes a node depends on the node's neighbours, through folding and fusion.
    /// So a host that keeps the refused nodes should ask again about each partition that is left.
    ///
    /// The shapes are those of [`LoadOptions::input_shapes`], or else the model's own, with 1 for an
    /// open axis. If the model does not work out at 1, each such axis except the batch becomes 256.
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
        let (mut input_shapes, larger): (Vec<_>, _) = (trial_shapes(1)?, trial_shapes(TRIAL_SIZE)?);
        let mut outcome = place_at(&input_shapes);
        if matches!(outcome, Err(Error::Model(_))) && larger != input_shapes {
            (outcome, input_shapes) = (place_at(&larger), larger);
        }
        let refused = outcome.as_ref().err().map(Error::refused_nodes).unwrap_or_default();
        if refused.is_empty() {
            outcome?;
        }
        Ok(Support { refused, input_shapes })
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
