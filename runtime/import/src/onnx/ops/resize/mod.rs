//! Resizing.
//!
//! ONNX has many coordinate conventions. Each is reduced here to the source position of every
//! output element. If the `Resize` layer can sample those positions, the node becomes that layer.
//! Otherwise each axis is resized with a `Gather`.

mod lower;

use tenon_graph::{DataType, TensorId};

use super::movement::listed_axes;
use super::{Operator, op};
use crate::Result;
use crate::budget::try_collect;
use crate::error::ensure;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};
use crate::onnx::types;

pub(super) const OPERATORS: &[Operator] = &[
    op("Resize", 10, 1..=4, resize).note("`align_corners` aligns the output's real corners"),
    op("Upsample", 7, 1..=2, resize),
];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Coordinates {
    HalfPixel,
    Symmetric,
    PyTorch,
    AlignCorners,
    Asymmetric,
    TfNearest,
    CropAndResize,
}

/// Turns a position, at a scale, into the nearest sample.
type Rounding = fn(f64, f64) -> f64;
/// Picks the one scale that keeps the aspect ratio.
type Policy = Option<fn(f64, f64) -> f64>;

struct Resizing {
    mode: Mode,
    coordinates: Coordinates,
    rounding: Rounding,
    cubic_a: f64,
    antialias: bool,
    exclude_outside: bool,
    extrapolation: f64,
    axes: Vec<i64>,
    policy: Policy,
    stated_scales: Option<Vec<f32>>,
    scales_input: usize,
}

/// What happens along one axis.
#[derive(Clone, Copy)]
struct Stretch {
    from: usize,
    to: usize,
    /// The scale as a fraction, so that it is exact when it comes from sizes.
    scale: [f64; 2],
    region: [f64; 2],
}

fn resize(node: &mut Node) -> Result<Lowering> {
    let resizing = Resizing::read(node)?;
    layers(move |c| {
        let x = c.movable(0)?;
        let stretches = resizing.stretches(c, x)?;
        let positions = stretches.iter().map(|stretch| resizing.positions(stretch));
        let positions = positions.collect::<Result<Vec<_>>>()?;
        if let Some(layer) = resizing.as_layer(&stretches, &positions, c.data_type(x)) {
            let x = if resizing.mode == Mode::Nearest { x } else { c.input(0)? };
            let x = c.nhwc(x)?;
            let y = c.add(layer, &[x])?;
            return c.nchw(y, stretches.len() - 2);
        }
        let x = c.input(0)?;
        resizing.gather(c, x, &stretches, &positions)
    })
}

impl Resizing {
    fn read(node: &mut Node) -> Result<Self> {
        use Coordinates as C;
        let modes = [("nearest", Mode::Nearest), ("linear", Mode::Linear), ("cubic", Mode::Cubic)];
        let conventions = [
            ("half_pixel", C::HalfPixel),
            ("half_pixel_symmetric", C::Symmetric),
            ("pytorch_half_pixel", C::PyTorch),
            ("align_corners", C::AlignCorners),
            ("asymmetric", C::Asymmetric),
            ("tf_half_pixel_for_nn", C::TfNearest),
            ("tf_crop_and_resize", C::CropAndResize),
        ];
        let roundings: [(_, Rounding); 4] = [
            ("round_prefer_floor", |x, _| (x - 0.5).ceil()),
            ("round_prefer_ceil", |x, _| (x + 0.5).floor()),
            ("floor", |x, _| x.floor()),
            ("ceil", |x, _| x.ceil()),
        ];
        let policies: [(_, Policy); 3] =
            [("stretch", None), ("not_larger", Some(f64::min)), ("not_smaller", Some(f64::max))];
        let is_old = node.opset < 11 || node.proto.operator == "Upsample";
        let (coordinates, rounding): (_, Rounding) = if is_old {
            (C::Asymmetric, |x, scale| if scale < 1.0 { x.ceil() } else { x.floor() })
        } else {
            let coordinates = node.choice("coordinate_transformation_mode", &conventions)?;
            (coordinates, node.choice("nearest_mode", &roundings)?)
        };
        Ok(Self {
            mode: node.choice("mode", &modes)?,
            coordinates,
            rounding,
            cubic_a: node.float("cubic_coeff_a", -0.75)?.into(),
            antialias: node.flag("antialias", false)?,
            exclude_outside: node.flag("exclude_outside", false)?,
            extrapolation: node.float("extrapolation_value", 0.0)?.into(),
            axes: node.ints("axes")?.unwrap_or_default(),
            policy: node.choice("keep_aspect_ratio_policy", &policies)?,
            stated_scales: node.floats("scales")?,
            scales_input: if is_old { 1 } else { 2 },
        })
    }

    fn stretches(&self, c: &mut Call, x: TensorId) -> Result<Vec<Stretch>> {
        let same =
            |&size: &usize| Stretch { from: size, to: size, scale: [1.0; 2], region: [0.0, 1.0] };
        let mut stretches = Vec::from_iter(c.shape(x).iter().map(same));
        let count = if self.axes.is_empty() { stretches.len() } else { self.axes.len() };
        let axes = listed_axes(&self.axes, count, stretches.len())?;
        let sizes = types::shape(&c.optional_ints(3)?.unwrap_or_default())?;
        if sizes.is_empty() {
            let given = |c: &mut Call| c.input(self.scales_input).and_then(|id| c.read_f32s(id));
            let scales = self.stated_scales.clone().map_or_else(|| given(c), Ok)?;
            let fits = scales.len() == count && scales.iter().all(|&scale| scale > 0.0);
            ensure!(fits, "it needs {count} positive scales, not {scales:?}");
            for (&axis, scale) in axes.iter().zip(scales) {
                // In single precision, 10 times 0.7 is the 7 that the exporter meant.
                stretches[axis].to = (stretches[axis].from as f32 * scale) as usize;
                stretches[axis].scale = [scale.into(), 1.0];
            }
        } else {
            ensure!(sizes.len() == count, "it needs {count} sizes, not {sizes:?}");
            let ratios =
                axes.iter().zip(&sizes).map(|(&a, &to)| to as f64 / stretches[a].from as f64);
            let shared = self.policy.and_then(|policy| ratios.reduce(policy));
            for (&axis, to) in axes.iter().zip(sizes) {
                let from = stretches[axis].from as f64;
                stretches[axis].to = shared.map_or(to, |scale| (scale * from).round() as usize);
                stretches[axis].scale = shared.map_or([to as f64, from], |scale| [scale, 1.0]);
            }
        }
        if self.coordinates == Coordinates::CropAndResize {
            let region = c.input(1).and_then(|id| c.read_f64s(id))?;
            ensure!(region.len() == 2 * count, "its `roi` needs {} values", 2 * count);
            for (index, &axis) in axes.iter().enumerate() {
                stretches[axis].region = [region[index], region[count + index]];
            }
        }
        // PyTorch and ONNX Runtime copy a tensor that keeps its shape, whatever the scales.
        if stretches.iter().all(|stretch| stretch.from == stretch.to) {
            stretches.iter_mut().for_each(|stretch| stretch.scale = [1.0; 2]);
        }
        for Stretch { from, to, .. } in &stretches {
            ensure!(*from > 0 || *to == 0, "it cannot stretch an empty axis");
            c.charge_table(DataType::Int64, &[*to])?;
        }
        Ok(stretches)
    }

    /// Where in the input each output lies. For the nearest sample, which one that is.
    fn positions(&self, stretch: &Stretch) -> Result<Vec<f64>> {
        let Stretch { scale: [up, down], region: [start, end], .. } = *stretch;
        let (from, to) = (stretch.from as f64, stretch.to as f64);
        let is_untouched = stretch.from == stretch.to && up == down && stretch.region == [0.0, 1.0];
        let centre = |index: f64| (index + 0.5) * down / up;
        let position = |index: f64| match self.coordinates {
            _ if is_untouched => index,
            Coordinates::PyTorch | Coordinates::AlignCorners if to == 1.0 => 0.0,
            Coordinates::HalfPixel | Coordinates::PyTorch => centre(index) - 0.5,
            Coordinates::Symmetric => centre(index) - 0.5 + (from - to * down / up) / 2.0,
            Coordinates::AlignCorners => index * (from - 1.0) / (to - 1.0),
            Coordinates::Asymmetric => index * down / up,
            Coordinates::TfNearest => centre(index),
            Coordinates::CropAndResize if to == 1.0 => (start + end) / 2.0 * (from - 1.0),
            Coordinates::CropAndResize => {
                (start + index * (end - start) / (to - 1.0)) * (from - 1.0)
            }
        };
        let is_inside = |x: f64| {
            self.coordinates != Coordinates::CropAndResize
                || (0.0..=from - 1.0).contains(&(x as f32).into())
        };
        let settle = |x: f64| match self.mode {
            _ if !is_inside(x) => f64::NAN,
            // Round to `f32`, the scales' precision, so that an intended tie stays a tie.
            Mode::Nearest => (self.rounding)((x as f32).into(), up / down).clamp(0.0, from - 1.0),
            Mode::Linear if !self.antialias => x.clamp(0.0, from - 1.0),
            _ => x,
        };
        try_collect((0..stretch.to).map(|index| settle(position(index as f64))))
    }
}
