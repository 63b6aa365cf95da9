//! Decides what a picture's pixels become. A wrong guess would give a wrong answer and no error.

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use tenon::{DataType, Normalization, Port};

use crate::arguments::InputArguments;

/// The usual ways to scale pixels.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Preset {
    /// 0 to 255, unscaled
    Raw,
    /// 0 to 1
    Unit,
    /// -1 to 1, as for TensorFlow's MobileNets and Inceptions
    Signed,
    /// ImageNet's mean and deviation, as for torchvision's models
    Imagenet,
    /// Black to white spans an 8-bit input's stored integers
    Stored,
}

/// How far an end of a quantized input's range may lie from that of a scaling, as a share of the
/// range. Converters round the range, and calibration may not meet pure black or white.
const SLACK: f64 = 0.02;

/// A pixel from 0 to 255 becomes `(pixel - mean) / deviation`. Each list has one value, or one for
/// each channel.
pub struct Scaling {
    mean: Vec<f64>,
    deviation: Vec<f64>,
    /// Whether that is the integer to store, rather than a real value that is then quantized.
    pub is_stored: bool,
}

/// What the command line says about scaling.
#[derive(Clone, Copy, Default)]
pub struct Request<'a> {
    pub preset: Option<Preset>,
    pub mean: &'a [f64],
    pub deviation: &'a [f64],
    /// Whether the command shows no outputs, so that any scaling will do if none is stated.
    pub any_serves: bool,
}

impl<'a> Request<'a> {
    pub fn new(arguments: &'a InputArguments, any_serves: bool) -> Self {
        let InputArguments { scaling, mean, std, .. } = arguments;
        Self { preset: *scaling, mean, deviation: std, any_serves }
    }

    pub fn is_given(&self) -> bool {
        self.preset.is_some() || !self.mean.is_empty() || !self.deviation.is_empty()
    }

    /// The scaling for `port`: as the flags say, or else as the model does.
    pub fn resolve(&self, port: &Port, channels: usize) -> Result<Scaling> {
        if let Some(preset) = self.preset {
            return preset.scaling(port)?.checked(channels, ["--scaling"; 2]);
        }
        if self.is_given() {
            let or = |values: &[f64], neutral| match values {
                [] => vec![neutral],
                _ => values.into(),
            };
            let scaling = Scaling::real(or(self.mean, 0.0), or(self.deviation, 1.0));
            return scaling.checked(channels, ["--mean", "--std"]);
        }
        match stated(port, channels) {
            Ok(scaling) => Ok(scaling),
            Err(_) if self.any_serves && is_byte(port) => Preset::Stored.scaling(port),
            Err(_) if self.any_serves => Preset::Unit.scaling(port),
            Err(why) => bail!("{why}. Add one of these:\n{}", choices(port)),
        }
    }
}

/// The scaling that the model's metadata or the input's type gives.
fn stated(port: &Port, channels: usize) -> Result<Scaling> {
    if !port.data_type.is_float() && port.quantization.is_none() {
        // Plain integers cannot hold scaled values, so such a model scales the pixels itself.
        return if is_byte(port) { Preset::Stored } else { Preset::Raw }.scaling(port);
    }
    let range = real_range(port);
    if let Some(Normalization { mean, std, .. }) = &port.metadata.normalization {
        let widen = |values: &[f32]| Vec::from_iter(values.iter().copied().map(f64::from));
        let scaling = Scaling::real(widen(mean), widen(std))
            .checked(channels, ["the metadata's mean", "the metadata's deviation"])?;
        if let Some(held @ [low, high]) = range {
            let [least, most] = scaling.range();
            // Calibration may clip some of the range, but losing a quarter means a mismatch.
            ensure!(
                most.min(high) - least.max(low) >= 0.75 * (most - least),
                "the model's metadata scales pixels to {:.3?}, but the input holds only {held:.3?}",
                scaling.range()
            );
        }
        return Ok(scaling);
    }
    // An 8-bit input's range is that of its calibration images, which reveals their scaling. A
    // wider input's range is made symmetric, and so reveals nothing.
    if let Some(range) = range.filter(|_| is_byte(port)) {
        let imagenet = Preset::Imagenet.scaling(port)?;
        if channels == 3 && is_near(imagenet.range(), range) {
            return Ok(imagenet);
        }
        let usual = [[0.0, 255.0], [0.0, 1.0], [-1.0, 1.0], [-0.5, 0.5], [-128.0, 127.0]];
        ensure!(
            usual.into_iter().any(|usual| is_near(usual, range)),
            "the model does not say how pixels are scaled, and the input's range of {range:.3?} \
             is no usual one"
        );
        return Preset::Stored.scaling(port);
    }
    bail!("the model does not say how pixels are scaled")
}

fn is_byte(port: &Port) -> bool {
    matches!(port.data_type, DataType::Uint8 | DataType::Int8)
}

/// The least and the greatest real value that a quantized input holds.
fn real_range(port: &Port) -> Option<[f64; 2]> {
    let (scale, zero_point) = port.quantization.as_ref()?.uniform()?;
    let (least, most) = port.data_type.integer_range()?.into_inner();
    Some([least, most].map(|stored| f64::from(scale) * (stored as f64 - f64::from(zero_point))))
}

fn is_near(a: [f64; 2], b: [f64; 2]) -> bool {
    (0..2).all(|end| (a[end] - b[end]).abs() <= SLACK * (a[1] - a[0]))
}

/// A line for each flag that can scale pixels for `port`.
fn choices(port: &Port) -> String {
    let presets = Preset::value_variants().iter().filter(|preset| preset.scaling(port).is_ok());
    let line = |preset: &Preset| {
        let value = preset.to_possible_value()?;
        Some(format!("  --scaling {:<9} {}\n", value.get_name(), value.get_help()?))
    };
    String::from_iter(presets.filter_map(line)) + "  --mean X --std Y    (pixel - X) / Y"
}

impl Preset {
    fn scaling(self, port: &Port) -> Result<Scaling> {
        Ok(match self {
            Self::Raw => Scaling::real([0.0], [1.0]),
            Self::Unit => Scaling::real([0.0], [255.0]),
            Self::Signed => Scaling::real([127.5], [127.5]),
            Self::Imagenet => Scaling::real([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
            Self::Stored => {
                ensure!(is_byte(port), "--scaling stored is for inputs of 8 bits");
                let mean = if port.data_type == DataType::Int8 { 128.0 } else { 0.0 };
                Scaling { is_stored: true, ..Scaling::real([mean], [1.0]) }
            }
        })
    }
}

impl Scaling {
    fn real(mean: impl Into<Vec<f64>>, deviation: impl Into<Vec<f64>>) -> Self {
        Self { mean: mean.into(), deviation: deviation.into(), is_stored: false }
    }

    /// `origins` are what a message calls the mean and the deviation.
    fn checked(self, channels: usize, origins: [&str; 2]) -> Result<Self> {
        for (origin, count) in origins.into_iter().zip([self.mean.len(), self.deviation.len()]) {
            ensure!(
                count == 1 || count == channels,
                "{origin} has {count} values, but the input has {}",
                crate::report::text::counted(channels, "channel")
            );
        }
        Ok(self)
    }

    pub fn apply(&self, pixel: f64, channel: usize) -> f64 {
        let pick = |values: &[f64]| values[channel % values.len()];
        (pixel - pick(&self.mean)) / pick(&self.deviation)
    }

    /// The least and the greatest value that it gives in any channel.
    fn range(&self) -> [f64; 2] {
        let ends = (0..3).flat_map(|channel| [0.0, 255.0].map(|pixel| self.apply(pixel, channel)));
        ends.fold([f64::MAX, f64::MIN], |[least, most], end| [least.min(end), most.max(end)])
    }
}
