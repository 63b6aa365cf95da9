//! How the windows of convolutions and pools slide, for any number of spatial axes.
//!
//! A *cell* is a spatial position in the input, and a *tap* is a position in the kernel.

use tenon_graph::layers::{ScatterFunction, ScatterNd};
use tenon_graph::{DataType, Shape, TensorId};

use crate::Result;
use crate::error::ensure;
use crate::lower::same_padding;
use crate::onnx::call::Call;
use crate::onnx::node::Node;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Padding {
    Stated,
    Valid,
    /// `SAME` padding. If the total is odd, the extra cell goes after.
    SameUpper,
    /// `SAME` padding, with the extra cell before.
    SameLower,
}

/// What a node says of its windows. An empty list stands for the defaults.
pub(super) struct Geometry {
    pub kernel: Vec<usize>,
    pub padding: Padding,
    pub ceil_mode: bool,
    /// Whether a window may be larger than the padded input, as a pool's may in ONNX Runtime.
    pub may_overhang: bool,
    strides: Vec<usize>,
    dilations: Vec<usize>,
    pads: Vec<usize>,
}

/// The windows along one spatial axis of `size`.
#[derive(Clone, Copy)]
pub(super) struct AxisWindow {
    pub size: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
    pub count: usize,
}

impl Geometry {
    pub fn read(node: &mut Node) -> Result<Self> {
        use Padding::{SameLower, SameUpper, Stated, Valid};
        let paddings = [
            ("NOTSET", Stated),
            ("", Stated),
            ("VALID", Valid),
            ("SAME_UPPER", SameUpper),
            ("SAME_LOWER", SameLower),
        ];
        let geometry = Self {
            kernel: node.sizes("kernel_shape", 1)?,
            padding: node.choice("auto_pad", &paddings)?,
            ceil_mode: false,
            may_overhang: false,
            strides: node.sizes("strides", 1)?,
            dilations: node.sizes("dilations", 1)?,
            pads: node.sizes("pads", 0)?,
        };
        ensure!(geometry.kernel.len() <= 3, "more than 3 spatial axes are unsupported");
        Ok(geometry)
    }

    /// The attributes for each axis, before automatic padding and the output size are worked out.
    pub fn stated(&self, sizes: &[usize], kernel: &[usize]) -> Result<Vec<AxisWindow>> {
        let rank = sizes.len();
        let lists = [(&self.strides, rank), (&self.dilations, rank), (&self.pads, 2 * rank)];
        let fits = lists.iter().all(|(list, length)| list.is_empty() || list.len() == *length);
        ensure!(fits && kernel.len() == rank, "its windows do not have {rank} axes");
        ensure!((1..=3).contains(&rank), "{rank} spatial axes are unsupported");
        let is_usable = kernel.iter().all(|size| (1..=1 << 30).contains(size));
        ensure!(is_usable, "a kernel of {kernel:?} is out of range");
        ensure!(
            self.kernel.is_empty() || self.kernel == kernel,
            "`kernel_shape` is not {kernel:?}"
        );
        let pads = if self.padding == Padding::Stated { &self.pads[..] } else { &[] };
        let slide = |axis: usize| AxisWindow {
            size: sizes[axis],
            kernel: kernel[axis],
            stride: self.strides.get(axis).copied().unwrap_or(1),
            dilation: self.dilations.get(axis).copied().unwrap_or(1),
            before: pads.get(axis).copied().unwrap_or(0),
            after: pads.get(rank + axis).copied().unwrap_or(0),
            count: 0,
        };
        Ok((0..rank).map(slide).collect())
    }

    /// The windows over spatial axes of these sizes.
    pub fn slides(&self, sizes: &[usize], kernel: &[usize]) -> Result<Vec<AxisWindow>> {
        let mut slides = self.stated(sizes, kernel)?;
        for slide in &mut slides {
            let [less, more] = same_padding(slide.size, slide.kernel, slide.stride, slide.dilation);
            match self.padding {
                Padding::SameUpper => (slide.before, slide.after) = (less, more),
                Padding::SameLower => (slide.before, slide.after) = (more, less),
                Padding::Stated | Padding::Valid => {}
            }
            let (padded, span) = (slide.before + slide.size + slide.after, slide.span());
            // ONNX Runtime's output size rounds towards zero, which leaves one window or none.
            if self.may_overhang && span > padded && (span - padded) / slide.stride < 2 {
                slide.count = 1 - (span - padded) / slide.stride;
                continue;
            }
            let reach = padded + if self.ceil_mode { slide.stride - 1 } else { 0 };
            ensure!(span <= reach, "a window of {span} does not fit in {padded} elements");
            let last = (reach - span) / slide.stride;
            let starts_in_padding = last * slide.stride >= slide.before + slide.size;
            slide.count = if self.ceil_mode && starts_in_padding { last } else { last + 1 };
        }
        Ok(slides)
    }
}

impl AxisWindow {
    const SINGLE: Self =
        Self { size: 1, kernel: 1, stride: 1, dilation: 1, before: 0, after: 0, count: 1 };

    pub fn span(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// From the start of the first of `count` windows to the end of the last.
    pub fn extent(&self, count: usize) -> usize {
        count.saturating_sub(1).saturating_mul(self.stride).saturating_add(self.span())
    }

    /// Where a tap of a window lies. It is in the padding unless that is within `0..size`.
    pub fn position(&self, window: usize, tap: usize) -> i64 {
        (window * self.stride + tap * self.dilation) as i64 - self.before as i64
    }
}

/// `field` of each of `N` axes. With fewer slides, axes of a single cell are added in front.
pub(super) fn per_axis<const N: usize>(
    slides: &[AxisWindow],
    field: fn(&AxisWindow) -> usize,
) -> [usize; N] {
    let slide = |axis: usize| (axis + slides.len()).checked_sub(N).map(|index| &slides[index]);
    std::array::from_fn(|axis| field(slide(axis).unwrap_or(&AxisWindow::SINGLE)))
}

/// The product of `field` over all axes.
pub(super) fn volume(slides: &[AxisWindow], field: fn(&AxisWindow) -> usize) -> usize {
    slides.iter().map(field).fold(1, usize::saturating_mul)
}

/// `[batch, channels]`, then the number of windows along each axis.
pub(super) fn windowed_shape(batch: usize, channels: usize, slides: &[AxisWindow]) -> Shape {
    [batch, channels].into_iter().chain(slides.iter().map(|slide| slide.count)).collect()
}

/// The input coordinates, last axis first, that a flat tap index reads in a flat window index.
pub(super) fn positions(
    slides: &[AxisWindow],
    mut window: usize,
    mut tap: usize,
) -> impl Iterator<Item = (&AxisWindow, i64)> {
    slides.iter().rev().map(move |slide| {
        let position = slide.position(window % slide.count, tap % slide.kernel);
        (window, tap) = (window / slide.count, tap / slide.kernel);
        (slide, position)
    })
}

impl Call<'_, '_> {
    /// The sizes of `x` after its batch and channels.
    pub(super) fn spatial(&self, x: TensorId) -> Result<Shape> {
        self.size(x, 2)?;
        Ok(self.shape(x)[2..].into())
    }

    /// `x` channels-last, with a height of 1 if it has only one spatial axis.
    pub(super) fn nhwc(&mut self, x: TensorId) -> Result<TensorId> {
        let x = self.channels_last(x)?;
        if self.rank(x) == 3 { self.unsqueeze(x, &[1]) } else { Ok(x) }
    }

    /// Undoes [`nhwc`](Self::nhwc) for a result with this many spatial axes.
    pub(super) fn nchw(&mut self, y: TensorId, axes: usize) -> Result<TensorId> {
        let y = if axes == 1 { self.squeeze(y, &[1])? } else { y };
        self.channels_first(y)
    }

    /// The flat index of the cell that each tap of each window reads, `[taps, windows]`. A tap in
    /// the padding gets the index just past the last cell.
    pub(super) fn taps(&mut self, slides: &[AxisWindow]) -> Result<TensorId> {
        let (windows, cells) = (volume(slides, |s| s.count), volume(slides, |s| s.size));
        self.table(DataType::Int64, &[volume(slides, |s| s.kernel), windows], |index| {
            let (mut cell, mut pitch) = (0.0, 1.0);
            for (slide, position) in positions(slides, index % windows, index / windows) {
                if !(0..slide.size as i64).contains(&position) {
                    return cells as f64;
                }
                cell += position as f64 * pitch;
                pitch *= slide.size as f64;
            }
            cell
        })
    }

    /// im2col: the windows of `x` as `[N, C, taps, windows]`, padded with the scalar `padding`.
    pub(super) fn im2col(
        &mut self,
        x: TensorId,
        slides: &[AxisWindow],
        padding: TensorId,
    ) -> Result<TensorId> {
        let (flat, taps) = (self.flatten_from(x, 2)?, self.taps(slides)?);
        let [batch, channels, _] = self.dimensions(flat)?;
        let padding = self.view(padding, [])?;
        let padding = self.broadcast_to(padding, &[batch, channels, 1])?;
        let padded = self.concat(&[flat, padding], 2)?;
        self.gather(padded, taps, 2)
    }

    /// col2im: sums windows `[N, C, taps * windows]` into the cells that they cover.
    pub(super) fn fold(&mut self, windows: TensorId, slides: &[AxisWindow]) -> Result<TensorId> {
        let [batch, channels, count] = self.dimensions(windows)?;
        let (taps, cells) = (self.taps(slides)?, volume(slides, |slide| slide.size));
        let zeros = self.full_like(windows, &[cells.saturating_add(1), batch, channels], 0.0)?;
        let inputs = [zeros, self.view(taps, [count, 1])?, self.move_axis(windows, 2, 0)?];
        let sums = self.add(ScatterNd::new().function(ScatterFunction::Add), &inputs)?;
        let sums = self.narrow(sums, 0, 0, cells)?;
        let sums = self.move_axis(sums, 0, 2)?;
        let sizes = slides.iter().map(|slide| slide.size);
        self.view(sums, Shape::from_iter([batch, channels].into_iter().chain(sizes)))
    }
}
