//! What fills a chain's ring.

use std::ops::Range;

use tenon_plugin::Result;

use super::Blocking;
use super::ring::Ring;
use crate::gemm::{Conv, Destination, Output, PackedGemm, Panel, Staged, Staging};
use crate::kernels::{Conversion, FloatMode, Function, PackPlanes, PlaneType, Row};
use crate::machine::Machine;
use crate::memory::SharedSlice;
use crate::weight_cache::WeightCache;

pub enum Source {
    /// The input of this depthwise layer.
    Input(Box<Conv>),
    Expand(Box<Expand>),
}

/// The convolution before the depthwise layer.
pub struct Expand {
    gemm: PackedGemm,
    staging: Staging,
    rows: Vec<Row>,
    width: usize,
    functions: Vec<Function>,
}

/// A source that is ready to fill the ring for one band of one image.
pub enum Feed<'a> {
    Input {
        conv: &'a Conv,
        image: &'a [u8],
        scratch: &'a mut [u8],
    },
    Expand {
        expand: &'a Expand,
        staged: Staged<'a>,
        first_row: usize,
    },
    /// The band sees only padding.
    Nothing,
}

impl Source {
    pub fn new(
        machine: &Machine,
        cache: &WeightCache,
        expand: Option<(Conv, Vec<Function>)>,
        (depthwise, ring): (&Conv, &Ring),
        blocking: &Blocking,
    ) -> Result<Self> {
        let Some((mut conv, functions)) = expand else {
            return Ok(Self::Input(Box::new(depthwise.clone())));
        };
        if ring.plane_type == PlaneType::Bytes {
            conv.output = Output::Real(depthwise.input.with_flip(machine.dot.offset()));
        }
        let [height, width] = conv.output_size;
        let band = depthwise.padded_rows(&(0..blocking.band_height)).len().min(height);
        let staging = Staging::new(machine, &conv, band);
        let pitches = [ring.row_size, ring.plane_type.pixel_words(machine.lanes)];
        let rows = staging.rows(ring.rows, pitches.map(|words| 4 * words));
        let tile = (conv.microkernel(machine), blocking.vectors);
        let gemm = PackedGemm::with_panels(machine, cache, &conv, tile)?;
        Ok(Self::Expand(Box::new(Expand { gemm, staging, rows, width, functions })))
    }

    pub fn scratch_size(&self) -> usize {
        match self {
            Self::Input(conv) if conv.filters == conv.channels => 0,
            Self::Input(conv) => conv.input_size[1] * conv.filters * conv.input.size(),
            Self::Expand(expand) => expand.staging.scratch_size(),
        }
    }

    /// Prepares to give these `rows` of the depthwise layer's input.
    pub fn feed<'a>(
        &'a self,
        machine: &Machine,
        image: &'a [u8],
        rows: Range<usize>,
        scratch: &'a mut [u8],
    ) -> Feed<'a> {
        match self {
            _ if rows.is_empty() => Feed::Nothing,
            Self::Input(conv) => Feed::Input { conv, image, scratch },
            Self::Expand(expand) => {
                let staged = expand.staging.stage(machine, image, &rows, scratch);
                Feed::Expand { expand, staged, first_row: rows.start }
            }
        }
    }
}

impl Feed<'_> {
    /// Writes a panel's channels of `rows`, which must not wrap around the ring.
    pub fn fill(
        &mut self,
        machine: &Machine,
        (index, panel): (usize, &Panel),
        rows: Range<usize>,
        ring: &Ring,
        planes: &mut [u32],
    ) {
        let planes = &mut planes[ring.start(rows.start)..];
        match self {
            Self::Nothing => {}
            Self::Input { conv, image, scratch } => {
                let row_size = image.len() / conv.input_size[0];
                for (slot, row) in rows.enumerate() {
                    let row = &image[row * row_size..][..row_size];
                    let job = pack_planes(machine, (conv, panel), row, ring, scratch);
                    machine.kernels.pack_planes(&job, &mut planes[slot * ring.row_size..]);
                }
            }
            Self::Expand { expand, staged, first_row } => {
                let staged = expand.staging.skip(*staged, rows.start - *first_row);
                let table = &expand.rows[..rows.len() * expand.width];
                let destination = Destination::Planes {
                    planes: SharedSlice::new(planes),
                    size: 4 * ring.plane_size,
                    plane_type: ring.plane_type,
                };
                // SAFETY: the planes are borrowed exclusively.
                unsafe { expand.gemm.multiply(staged, table, index..index + 1, destination) };
                // A single function lies between two kernels that flush, so it may flush too.
                let _mode = (expand.functions.len() > 1).then(FloatMode::standard);
                for &function in &expand.functions {
                    for plane in
                        planes.chunks_mut(ring.plane_size).take(panel.lanes / machine.lanes)
                    {
                        for row in plane.chunks_mut(ring.row_size).take(rows.len()) {
                            let floats = bytemuck::cast_slice_mut(&mut row[..ring.interior.len()]);
                            machine.kernels.unary(function, None, floats);
                        }
                    }
                }
            }
        }
    }
}

/// The job that takes a panel's channels from an input row. With a depth multiplier, the channels
/// are first repeated into `scratch`.
fn pack_planes<'a>(
    machine: &Machine,
    (conv, panel): (&Conv, &Panel),
    row: &'a [u8],
    ring: &Ring,
    scratch: &'a mut [u8],
) -> PackPlanes<'a> {
    let (element, pixels) = (conv.input.size(), conv.input_size[1]);
    let (input, pitch) = if conv.filters == conv.channels {
        (&row[panel.first_column * element..], conv.channels)
    } else {
        for column in 0..panel.columns {
            let channel = (panel.first_column + column) / (conv.filters / conv.channels);
            for x in 0..pixels {
                let (from, to) = (x * conv.channels + channel, x * panel.columns + column);
                match element {
                    1 => scratch[to] = row[from],
                    _ => scratch[4 * to..][..4].copy_from_slice(&row[4 * from..][..4]),
                }
            }
        }
        (&*scratch, panel.columns)
    };
    let conversion = match (conv.input.bytes(), ring.plane_type) {
        (None, _) => Conversion::Floats,
        (Some(bytes), PlaneType::Floats) => Conversion::CenteredFloats(bytes),
        (Some(bytes), PlaneType::Bytes) => Conversion::Flip(bytes.flip() ^ machine.dot.offset()),
    };
    let (channels, plane_size) = (panel.columns, ring.plane_size);
    PackPlanes { input, conversion, pixel_pitch: pitch * element, pixels, channels, plane_size }
}
