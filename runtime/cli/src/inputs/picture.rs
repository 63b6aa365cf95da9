//! Resizes, scales and quantizes a picture to fit an input.

use anyhow::{Context, Result, ensure};
use image::imageops::{self, FilterType};
use image::{DynamicImage, GenericImageView, ImageBuffer, Rgb};
use tenon::{Dimension, Port, Tensor};

use super::scaling::{Request, Scaling};
use crate::files::picture::MAX_PIXELS;
use crate::numbers;

/// The weights of red, green and blue in grey (ITU-R BT.601), as Pillow and OpenCV have them.
const LUMA: [f64; 3] = [0.299, 0.587, 0.114];

/// The picture as a tensor for `port`: stretched to `shape`, or else to the size that the port
/// has. Along an axis that is left open, it keeps its own size.
pub fn fit(
    picture: &DynamicImage,
    port: &Port,
    shape: Option<&[usize]>,
    scaling: Request,
) -> Result<Tensor> {
    let layout = Layout::of(picture, port, shape).with_context(|| {
        let (width, height) = (picture.width(), picture.height());
        format!("expected {port}, but got a picture of {width}×{height} pixels")
    })?;
    let scaling = scaling.resolve(port, layout.channels)?;
    let info = port.info(&layout.shape);
    info.validate()?;
    let pixels = resize(picture, &layout)?;
    if let Some(doubt) = doubt(picture) {
        tracing::warn!("the picture for input `{}` {doubt}", port.name);
    }
    let samples = layout.samples(&pixels, &scaling);
    if scaling.is_stored {
        numbers::from_stored(info, samples)
    } else {
        numbers::from_real(info, samples)
    }
}

/// A warning, if the tensor may differ from what the user sees in the picture.
fn doubt(picture: &DynamicImage) -> Option<&'static str> {
    let colours = picture.as_flat_samples_u16().filter(|_| !picture.has_alpha());
    let brightest = colours.and_then(|colours| colours.samples.iter().max());
    if brightest.is_some_and(|value| (1..=255).contains(value)) {
        return Some("has 16 bits but no value above 255, so it is all but black");
    }
    let is_transparent = picture.has_alpha() && picture.pixels().any(|(.., pixel)| pixel[3] < 255);
    is_transparent.then_some("is partly transparent; its colours are taken as if it were opaque")
}

type Pixels = ImageBuffer<Rgb<u16>, Vec<u16>>;

fn resize(picture: &DynamicImage, layout: &Layout) -> Result<Pixels> {
    let Layout { width, height, .. } = *layout;
    // The resize scales the height first, so its temporary image has the old width.
    let most = width.max(picture.width() as usize).saturating_mul(height.max(1));
    ensure!(most as u64 <= MAX_PIXELS, "{width}×{height} pixels are too many to resize to");
    Ok(imageops::resize(&picture.to_rgb16(), width as u32, height as u32, FilterType::Triangle))
}

/// Where a picture's axes lie in a tensor.
struct Layout {
    shape: Vec<usize>,
    height: usize,
    width: usize,
    channels: usize,
    channels_first: bool,
}

impl Layout {
    fn of(picture: &DynamicImage, port: &Port, shape: Option<&[usize]>) -> Result<Self> {
        let size = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => Some(*size),
            // Converters write 1 for a size that they leave open.
            Dimension::Variable { default, .. } => default.filter(|&size| size > 1),
        };
        let declared = port.dimensions.as_ref().map(|axes| Vec::from_iter(axes.iter().map(size)));
        let given = shape.map(|shape| Vec::from_iter(shape.iter().copied().map(Some)));
        let sizes = given.as_ref().or(declared.as_ref());
        let sizes = sizes.context("the model gives no shape; add --shape")?;
        // Prefer the model's sizes: a given height or width of 1 or 3 would look like channels.
        let axes = declared.as_deref().and_then(find_axes).or_else(|| find_axes(sizes));
        let (rows, channels, channels_first) =
            axes.context("a picture needs a height, a width, and 1 or 3 channels")?;
        let columns = rows + 1;
        let height = sizes[rows].unwrap_or(picture.height() as usize);
        let width = sizes[columns].unwrap_or(picture.width() as usize);
        let mut shape: Vec<_> = sizes.iter().map(|size| size.unwrap_or(1)).collect();
        (shape[rows], shape[columns]) = (height, width);
        let count = port.info(&shape).element_count();
        let one = height.saturating_mul(width).saturating_mul(channels);
        ensure!(count == one, "a picture is a batch of one, which {shape:?} is not");
        Ok(Self { shape, height, width, channels, channels_first })
    }

    /// The scaled samples, in the tensor's order.
    fn samples(&self, pixels: &Pixels, scaling: &Scaling) -> impl Iterator<Item = f64> {
        let (area, channels) = (self.height * self.width, self.channels);
        (0..area * channels).map(move |index| {
            let (position, channel) = match self.channels_first {
                true => (index % area, index / area),
                false => (index / channels, index % channels),
            };
            let colour =
                |channel: usize| f64::from(pixels.as_raw()[3 * position + channel]) / 257.0;
            let grey = || (0..3).map(|channel| colour(channel) * LUMA[channel]).sum();
            scaling.apply(if channels == 1 { grey() } else { colour(channel) }, channel)
        })
    }
}

/// The axis of the height, which the width follows; the number of channels; and whether they come
/// first.
fn find_axes(sizes: &[Option<usize>]) -> Option<(usize, usize, bool)> {
    match *sizes {
        [_, _, _, Some(channels @ (1 | 3))] => Some((1, channels, false)),
        [_, Some(channels @ (1 | 3)), _, _] => Some((2, channels, true)),
        [_, _, Some(channels @ (1 | 3))] => Some((0, channels, false)),
        [Some(3), _, _] => Some((1, 3, true)),
        [Some(1) | None, _, _] => Some((1, 1, true)),
        _ => None,
    }
}
