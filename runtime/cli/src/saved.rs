//! `run --compare`: checks a run's outputs against saved outputs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use tenon::{DataType, Port, Tensor, TensorInfo};

use crate::arguments::parse;
use crate::deviation::{Deviation, coordinates};
use crate::files::{self, Content, Contents, names};
use crate::naming::{self, Named, Ports, Slots};
use crate::numbers::{self, LargeIntegers, distance};
use crate::report::table::Table;
use crate::report::text::number;

/// Both tolerances of a float output, unless they are given.
const FLOAT_TOLERANCE: f64 = 1e-4;

#[derive(Args)]
#[command(next_help_heading = "Comparing")]
pub struct CompareArguments {
    /// Fail unless the outputs match this .npz, .npy or text file
    #[arg(long = "compare", value_name = "[NAME=]FILE")]
    saved: Vec<PathBuf>,
    /// The real error allowed [default: 1e-4 for floats, a step if quantized, else 0]
    #[arg(long, value_name = "X", requires = "saved", value_parser = parse::not_negative)]
    atol: Option<f64>,
    /// The further error allowed, as a share of the saved value [default: 1e-4 for floats, else 0]
    #[arg(long, value_name = "X", requires = "saved", value_parser = parse::not_negative)]
    rtol: Option<f64>,
}

/// What the files hold for each output.
pub struct Saved<'a> {
    arguments: &'a CompareArguments,
    ports: &'a [Port],
    contents: Vec<Option<(PathBuf, Content)>>,
}

pub struct Comparison {
    pub table: Option<String>,
    /// What is wrong with the first output that does not match.
    pub complaint: Option<String>,
}

/// The real values of an output, or those that were saved for it.
struct Values {
    real: Vec<f64>,
    large: LargeIntegers,
}

impl Values {
    /// `large` matters only to an output like `info` whose elements are the integers themselves.
    fn new(real: Vec<f64>, large: LargeIntegers, info: &TensorInfo) -> Self {
        Self { real, large: if is_plain_integer(info) { large } else { LargeIntegers::new() } }
    }

    fn distance(&self, other: &Self, at: usize) -> f64 {
        match (self.large.get(&at), other.large.get(&at)) {
            (Some(own), Some(&theirs)) => own.abs_diff(theirs) as f64,
            _ => distance(self.real[at], other.real[at]),
        }
    }

    /// With all the digits that an output like `info` has.
    fn show(&self, at: usize, info: &TensorInfo) -> String {
        match (self.large.get(&at), self.real[at]) {
            (Some(exact), _) => exact.to_string(),
            (_, value) if is_plain_integer(info) => value.to_string(),
            (_, value) if info.data_type() == DataType::Float64 => format!("{value:?}"),
            (_, value) => format!("{:?}", value as f32),
        }
    }
}

fn is_plain_integer(info: &TensorInfo) -> bool {
    info.data_type().is_integer() && info.quantization().is_none()
}

impl<'a> Saved<'a> {
    pub fn read(arguments: &'a CompareArguments, ports: &'a [Port]) -> Result<Self> {
        let outputs = Ports::outputs(ports);
        let mut slots = Slots::new(outputs, "--compare");
        for word in &arguments.saved {
            let Named { port, value: path } = naming::split(outputs, word)?;
            let contents = read_file(&path, port, ports);
            for Named { port, value } in
                contents.with_context(|| format!("cannot read {}", path.display()))?
            {
                slots.add(Named { port, value: (path.clone(), value) })?;
            }
        }
        Ok(Self { arguments, ports, contents: slots.finish()? })
    }

    /// Text holds a quantized output's stored integers, unless it `is_real`.
    pub fn compare(&self, outputs: &[Tensor], is_real: bool) -> Result<Comparison> {
        let header = ["Output", "Greatest error", "RMS error", "Beyond tolerance"];
        let (mut table, mut complaint) = (Table::new(header).numbers(1..4), None);
        for ((port, output), saved) in self.ports.iter().zip(outputs).zip(&self.contents) {
            let Some((path, content)) = saved else { continue };
            let (name, path, info) = (&port.name, path.display(), output.info());
            let expected = saved_values(content, info, is_real)
                .with_context(|| format!("cannot use {path} for output `{name}`"))?;
            let real = numbers::real(&output.view()).collect();
            let found = Values::new(real, numbers::large_integers(output)?, info);
            let errors =
                Vec::from_iter((0..info.element_count()).map(|at| expected.distance(&found, at)));
            let beyond = self.beyond_tolerance(info, &expected.real, &errors);
            let share = format!("{} of {}", beyond.len(), errors.len());
            let Deviation { greatest, root_mean_square } = Deviation::of(errors.into_iter());
            table.row([name, &number(greatest), &number(root_mean_square), &share]);
            if let (Some(&at), None) = (beyond.first(), &complaint) {
                let position = coordinates(at, info.shape());
                let [found, expected] = [found, expected].map(|values| values.show(at, info));
                complaint = Some(format!(
                    "output `{name}` is {found} at {position:?}, but {path} has {expected}"
                ));
            }
        }
        Ok(Comparison { table: table.unless_empty(), complaint })
    }

    fn beyond_tolerance(&self, info: &TensorInfo, expected: &[f64], errors: &[f64]) -> Vec<usize> {
        let usual = if info.data_type().is_float() { FLOAT_TOLERANCE } else { 0.0 };
        let (scales, relative) = (numbers::scales(info), self.arguments.rtol.unwrap_or(usual));
        let is_beyond = |&at: &usize| {
            // A little over a step, since saved real values have been rounded.
            let step = scales.as_ref().map(|scales| scales(at).0 * 1.01);
            let absolute = self.arguments.atol.or(step).unwrap_or(usual);
            errors[at].is_infinite() || errors[at] > absolute + relative * expected[at].abs()
        };
        (0..errors.len()).filter(is_beyond).collect()
    }
}

fn read_file(path: &Path, port: Option<usize>, ports: &[Port]) -> Result<Vec<Named<Content>>> {
    let (contents, mut keyed) = (files::read(path)?, ports.to_vec());
    if let Contents::Archive(arrays) = &contents {
        // `--output` keeps a name that is unsafe or repeated under another key.
        let keys = names::archive_keys(ports.iter().map(|port| port.name.as_str()));
        for (port, key) in keyed.iter_mut().zip(keys) {
            if arrays.iter().any(|(found, _)| *found == key) {
                port.name = key;
            }
        }
    }
    naming::bind(contents, port, Ports::outputs(&keyed))
}

fn saved_values(content: &Content, info: &TensorInfo, text_is_real: bool) -> Result<Values> {
    let (mut values, large, are_real) = match content {
        Content::Array(array) => {
            let array = array.read(|found| {
                let (shape, needed) = (found.shape(), info.shape());
                let fits = shape == needed || [&[1], shape].concat() == needed;
                ensure!(fits, "its shape is {shape:?}, and the output's is {needed:?}");
                Ok(())
            })?;
            let are_real = array.info().data_type().is_float();
            (numbers::stored(&array.view()), numbers::large_integers(&array)?, are_real)
        }
        Content::Text(text) => {
            text.ensure_count(info.element_count(), "the output")?;
            text.ensure_not_transposed(info.shape())?;
            // Text has the shortest digits that identify a float, so round back to `f32`.
            let is_narrow = info.data_type().is_float() && info.data_type().bits() <= 32;
            let round = |&value: &f64| if is_narrow { f64::from(value as f32) } else { value };
            let has_fraction = text.values.iter().any(|value| value.fract() != 0.0);
            (
                text.values.iter().map(round).collect(),
                text.large.clone(),
                text_is_real || has_fraction,
            )
        }
        Content::Picture(_) => bail!("it is a picture; give an array or text"),
    };
    if !are_real {
        values = values.into_iter().enumerate().map(numbers::dequantizer(info)).collect();
    }
    Ok(Values::new(values, large, info))
}
