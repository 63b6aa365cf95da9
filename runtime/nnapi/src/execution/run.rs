//! Runs the network on an execution's arguments, in place where that is possible.

use std::ops::Range;
use std::sync::Arc;

use tenon::{Input, Output, RunOptions, Tensor, TensorInfo, TensorView, TensorViewMut};

use super::argument::{Argument, Place};
use crate::compilation::Compiled;
use crate::error::{Result, Status, ensure};
use crate::memory::{Import, Location};
use crate::model::{Dimensions, combine};

/// What has become of an output.
#[derive(Clone)]
pub struct OutputShape {
    pub dimensions: Dimensions,
    /// Whether its buffer had room for it.
    pub is_sufficient: bool,
}

enum Source<'a> {
    InPlace(TensorView<'a>),
    Imported(Import),
    Own(Arc<Tensor>),
}

enum Target<'a> {
    InPlace(TensorInfo, &'a mut [u8]),
    Imported(Import),
    /// It is delivered afterwards, if the client wants it and has room.
    Own(Tensor),
}

pub fn run(
    compiled: &Compiled,
    inputs: &[&Argument],
    outputs: &[&Argument],
    options: &RunOptions,
) -> Result<Vec<OutputShape>> {
    let written = written_ranges(outputs)?;
    // Only a run whose outputs are known beforehand takes registered buffers.
    let has_shapes = outputs.iter().all(|output| output.declared.is_specified());
    let import = |argument: &Argument, info: &TensorInfo| match (&argument.place, &compiled.imports)
    {
        (Place::Region(region), Some(imports)) if has_shapes => {
            imports.take(&compiled.network, region, info)
        }
        _ => None,
    };
    let mut sources = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        let source = Source::new(input, &written, import);
        sources.push(source.map_err(|error| error.about(format!("input {index}")))?);
    }
    let mut targets = Vec::from_iter(outputs.iter().map(|_| None));
    if has_shapes {
        let mut bound = Vec::new();
        for (slot, output) in targets.iter_mut().zip(outputs) {
            let info = output.declared.info(&output.declared.dimensions);
            let imported = import(output, &info).map(Target::Imported);
            bound
                .push(slot.insert(imported.map_or_else(|| Target::new(output, info), Ok)?).bind()?);
        }
        let mut inputs = Vec::from_iter(sources.iter_mut().map(Source::bind));
        compiled.network.run_with(&mut inputs, &mut bound, options)?;
    } else {
        let views = sources.iter_mut().filter_map(|source| match source.bind() {
            Input::Tensor(view) => Some(view),
            _ => None,
        });
        let mut slots = Vec::from_iter(targets.iter_mut().map(Some));
        compiled.network.run_allocating(&Vec::from_iter(views), options, |index, info| {
            let target = Target::new(outputs[index], outputs[index].declared.info(info.shape()))?;
            match slots[index].take().map(|slot| slot.insert(target).bind()).transpose()? {
                Some(Output::Tensor(view)) => Ok(view),
                _ => Err(tenon::Error::Binding(format!("output {index} has no buffer"))),
            }
        })?;
    }
    let keep = |import| compiled.imports.iter().zip([import]).for_each(|(to, it)| to.give_back(it));
    for source in sources {
        if let Source::Imported(import) = source {
            keep(import);
        }
    }
    let delivered = targets.into_iter().flatten().zip(outputs).enumerate();
    let deliver = |(index, (target, output)): (usize, (Target, &&Argument))| {
        let failed = |why| Status::OpFailed.because(why).about(format!("output {index}"));
        target.deliver(output, keep).map_err(failed)
    };
    delivered.map(deliver).collect()
}

/// Where the outputs are, ascending. It fails if any two overlap.
fn written_ranges(outputs: &[&Argument]) -> Result<Vec<Range<Location>>> {
    let mut ranges = Vec::from_iter(outputs.iter().filter_map(|it| it.place.locations()));
    ranges.sort_unstable_by_key(|range| range.start);
    ensure!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start), "two outputs overlap");
    Ok(ranges)
}

fn is_aligned(raw: *mut [u8], info: &TensorInfo) -> bool {
    raw.addr().is_multiple_of(info.data_type().alignment())
}

impl<'a> Source<'a> {
    fn new(
        input: &'a Argument,
        written: &[Range<Location>],
        import: impl Fn(&Argument, &TensorInfo) -> Option<Import>,
    ) -> Result<Self> {
        let Argument { declared, place } = input;
        let info = declared.info(&declared.dimensions);
        if let Place::Allocation(allocation) = place {
            let tensor = allocation.read()?;
            let found = tensor.info();
            ensure!(
                found.shape() == info.shape(),
                OpFailed,
                "the memory holds {found}, not {info}"
            );
            return Ok(Self::Own(tensor));
        }
        // The importer takes an empty tensor for an omitted one.
        let Some((raw, Range { start, end })) = place.as_raw().zip(place.locations()) else {
            return Ok(Self::Own(Tensor::zeros(declared.info(&[0]))?.into()));
        };
        // SAFETY: the promise made to `Buffer::new` or `Mapping::new`. If an output overlaps these
        // bytes, they are copied before that output is borrowed.
        let bytes = &unsafe { &*raw }[..info.byte_size()];
        let next_written = written.get(written.partition_point(|range| range.end <= start));
        let is_overwritten = next_written.is_some_and(|range| range.start < end);
        let normalized = declared.normalized(bytes);
        if is_overwritten || normalized.is_some() || !is_aligned(raw, &info) {
            let bytes = normalized.as_deref().unwrap_or(bytes);
            return Ok(Self::Own(Tensor::from_bytes(info, bytes)?.into()));
        }
        Ok(match import(input, &info) {
            Some(import) => Self::Imported(import),
            None => Self::InPlace(TensorView::from_bytes(info, bytes)?),
        })
    }

    fn bind(&mut self) -> Input<'_> {
        match self {
            Self::InPlace(view) => Input::Tensor(view.clone()),
            Self::Imported(import) => Input::Shared(&mut import.buffer),
            Self::Own(tensor) => Input::Tensor(tensor.view()),
        }
    }
}

impl<'a> Target<'a> {
    /// It is called once for each output of a run.
    fn new(output: &'a Argument, info: TensorInfo) -> tenon::Result<Self> {
        let suits = |raw: &*mut [u8]| raw.len() >= info.byte_size() && is_aligned(*raw, &info);
        let Some(raw) = output.place.as_raw().filter(suits) else {
            return Ok(Self::Own(Tensor::zeros(info)?));
        };
        // SAFETY: the promise made to `Buffer::new` or `Mapping::new`. No other output overlaps
        // these bytes, and no input that does is used in place.
        let bytes = &mut unsafe { &mut *raw }[..info.byte_size()];
        Ok(Self::InPlace(info, bytes))
    }

    fn bind(&mut self) -> tenon::Result<Output<'_>> {
        Ok(match self {
            Self::InPlace(info, bytes) => {
                Output::Tensor(TensorViewMut::from_bytes(info.clone(), bytes)?)
            }
            Self::Imported(import) => Output::Shared(&mut import.buffer),
            Self::Own(tensor) => Output::Tensor(tensor.view_mut()),
        })
    }

    fn deliver(self, output: &Argument, keep: impl Fn(Import)) -> Result<OutputShape> {
        let dimensions = Vec::from(match &self {
            Self::InPlace(info, _) => info.shape(),
            Self::Imported(import) => import.buffer.info().shape(),
            Self::Own(tensor) => tensor.info().shape(),
        });
        combine(&output.declared.dimensions, &dimensions)?;
        let mut is_sufficient = true;
        match (self, &output.place) {
            (Self::InPlace(..), _) => {}
            (Self::Imported(import), _) => keep(import),
            (Self::Own(tensor), Place::Allocation(allocation)) => {
                allocation.write(tensor.into())?
            }
            (Self::Own(tensor), place) => {
                let bytes = tensor.bytes();
                is_sufficient = place.as_raw().is_none_or(|raw| raw.len() >= bytes.len());
                if let Some(raw) = place.as_raw().filter(|_| is_sufficient) {
                    // SAFETY: as in `new`, and there is room.
                    unsafe { raw.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
                }
            }
        }
        Ok(OutputShape { dimensions, is_sufficient })
    }
}
