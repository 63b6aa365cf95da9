//! Makes a tensor for each of a model's inputs from what the user named.

mod array;
mod filler;
mod picture;
mod scaling;
mod text;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tenon::{Model, Port, Tensor, TensorView};

pub use self::scaling::Preset;
use self::scaling::Request;
use crate::arguments::InputArguments;
use crate::arguments::parse::ShapeArgument;
use crate::files::{self, Content};
use crate::naming::{self, Named, Ports, Slots};

/// What becomes of an input that no file gives.
#[derive(Clone, Copy, PartialEq)]
pub enum Missing {
    Refuse,
    Fill,
}

struct Given {
    path: PathBuf,
    content: Content,
}

/// One tensor for each port, in order. Each optional input that a file names becomes a port of
/// `model`.
pub fn gather(
    model: &mut Model,
    arguments: &InputArguments,
    missing: Missing,
) -> Result<Vec<Tensor>> {
    let mut given = bind_files(model, &arguments.files)?;
    let ports = model.inputs();
    let shapes = bind_shapes(ports, &arguments.shapes)?;

    let absent = ports.iter().zip(&given).filter(|(_, given)| given.is_none());
    let absent = naming::list(absent.map(|(port, _)| port));
    ensure!(
        absent.is_empty() || missing == Missing::Fill,
        "nothing is given for {absent}; add --input FILE for each"
    );
    let scaling = Request::new(arguments, missing == Missing::Fill);
    let has_picture = given.iter().flatten().any(|it| matches!(it.content, Content::Picture(_)));
    ensure!(
        has_picture || !scaling.is_given(),
        "--scaling, --mean and --std scale pictures, but no input is a picture"
    );

    let make = |index: usize, given: Option<Given>, tokens: Option<&Tensor>| {
        let (port, shape) = (&ports[index], shapes[index]);
        let Some(Given { path, content }) = given else {
            return filler::fill(model, index, shape, tokens)
                .with_context(|| format!("input `{}`", port.name));
        };
        let tensor = match content {
            Content::Array(array) => array::read(&array, port, shape, model.limits()),
            Content::Picture(picture) => picture::fit(&picture, port, shape, scaling),
            Content::Text(numbers) => text::fit(&numbers, port, shape, arguments.quantize),
        };
        tensor.with_context(|| format!("cannot use {} for input `{}`", path.display(), port.name))
    };
    // A decoder's tokens come first, since the sizes of its other inputs follow from theirs.
    let first = model.cache_ports().filter(|_| model.kv_cache().is_some()).map(|it| it.tokens);
    let tokens = first.map(|index| make(index, given[index].take(), None)).transpose()?;
    let make = |(index, given)| match &tokens {
        Some(tokens) if first == Some(index) => Ok(tokens.clone()),
        _ => make(index, given, tokens.as_ref()),
    };
    given.into_iter().enumerate().map(make).collect()
}

/// The model with inputs that take `shapes`, as [`gather`] needs it.
pub fn resize(mut model: Model, shapes: &[ShapeArgument]) -> Result<Model> {
    for (input, shape) in bind_shapes(model.inputs(), shapes)?.into_iter().enumerate() {
        let (Some(shape), port) = (shape, model.inputs()[input].clone()) else { continue };
        model = model.with_input_shape(input, shape).with_context(|| {
            format!("--shape {shape:?} does not fit input `{}`, which is {port}", port.name)
        })?;
    }
    Ok(model)
}

/// Borrows each tensor.
pub fn views(tensors: &[Tensor]) -> Vec<TensorView<'_>> {
    tensors.iter().map(Tensor::view).collect()
}

fn bind_shapes<'a>(
    ports: &[Port],
    shapes: &'a [ShapeArgument],
) -> Result<Vec<Option<&'a [usize]>>> {
    let mut slots = Slots::new(Ports::inputs(ports), "--shape");
    for ShapeArgument { name, sizes } in shapes {
        let port = name.as_deref().map(|name| Ports::inputs(ports).find(name)).transpose()?;
        slots.add(Named { port, value: sizes.as_slice() })?;
    }
    slots.finish()
}

fn bind_files(model: &mut Model, words: &[PathBuf]) -> Result<Vec<Option<Given>>> {
    let required = model.inputs().len();
    let all = [model.inputs(), &model.optional_inputs()].concat();
    let (known, mut given) = (Ports::with_optional(&all, required), Vec::new());
    for word in words {
        let Named { port, value: path } = naming::split(known, word)?;
        let contents = files::read(&path).and_then(|it| naming::bind(it, port, known));
        let contents = contents.with_context(|| format!("cannot read {}", path.display()))?;
        for Named { mut port, value: content } in contents {
            if let Some(Port { name, .. }) = port.filter(|&it| it >= required).map(|it| &all[it]) {
                if Ports::inputs(model.inputs()).find(name).is_err() {
                    *model = model.feeding(name)?;
                }
                port = Some(Ports::inputs(model.inputs()).find(name)?);
            }
            given.push(Named { port, value: Given { path: path.clone(), content } });
        }
    }
    let mut slots = Slots::new(Ports::inputs(model.inputs()), "--input");
    given.into_iter().try_for_each(|named| slots.add(named))?;
    slots.finish()
}

#[cfg(test)]
mod tests {
    use tenon::graph::{GraphBuilder, Quantization};
    use tenon::{DataType, TensorInfo};

    use super::*;

    /// A row of three grey pixels.
    fn quantized_port(data_type: DataType, scale: f32, zero_point: i32) -> Port {
        let quantization = Quantization::per_tensor(scale, zero_point);
        let info = TensorInfo::new(data_type, [1, 1, 3, 1]).with_quantization(quantization);
        let mut builder = GraphBuilder::new();
        let input = builder.input("x", info).unwrap();
        Model::from(builder.finish(&[input]).unwrap()).inputs()[0].clone()
    }

    #[test]
    fn integers_are_stored_values_and_floats_real_ones() {
        let port = quantized_port(DataType::Int8, 0.5, 3);
        let fit = |array: Result<Tensor, _>| array::fit(array.unwrap(), &port, None);
        let stored = fit(Tensor::from_slice([1, 3, 1], &[-1i8, 0, 2])).unwrap();
        assert_eq!(stored.as_slice::<i8>().unwrap(), [-1, 0, 2]);
        let real = fit(Tensor::from_slice([1, 3, 1], &[-2.0f32, -1.5, -0.5])).unwrap();
        assert_eq!(real, stored);
        assert_eq!(real.info(), &port.info(&[1, 1, 3, 1]));
        assert!(fit(Tensor::from_slice([1, 3, 1], &[0.0, 0.0, f32::NAN])).is_err());
        let clipped = fit(Tensor::from_slice([1, 3, 1], &[0.0f32, 0.0, 100.0])).unwrap();
        assert_eq!(clipped.as_slice::<i8>().unwrap(), [3, 3, 127]);
        assert!(fit(Tensor::from_slice([1, 3, 1], &[0.0f32, 100.0, 100.0])).is_err());
        assert!(fit(Tensor::from_slice([1, 3, 1], &[0u8, 1, 2])).is_err());
    }
}
