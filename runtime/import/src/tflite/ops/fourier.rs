//! Complex numbers. `rewrite::complex` has split each tensor into a real and an imaginary tensor.

use std::f64::consts::TAU;
use std::sync::OnceLock;

use tenon_graph::layers::{BinaryFunction, FullyConnected, UnaryFunction};
use tenon_graph::{DataType, TensorId, TensorInfo};

use super::padding::pad_by;
use super::{Operands, Operator, Prepared, Site, builtin, many, one};
use crate::Result;
use crate::budget::try_collect;
use crate::error::{bail, ensure};
use crate::lower::Stride;
use crate::tflite::description::Declared;
use crate::tracer::Tracer;

pub(super) const OPERATORS: &[Operator] = &[
    builtin(131, "RFFT2D", 2, real_transform),
    builtin(133, "IMAG", 2, |_| one(|_, operands| operands.input(1))),
    builtin(134, "REAL", 2, |_| one(|_, operands| operands.input(0))),
    builtin(135, "COMPLEX_ABS", 2, |_| one(magnitude)),
];

fn magnitude(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let [real, imaginary] = operands.inputs()?;
    let real = t.add(BinaryFunction::Mul, &[real, real])?;
    let imaginary = t.add(BinaryFunction::Mul, &[imaginary, imaginary])?;
    let sum = t.add(BinaryFunction::Add, &[real, imaginary])?;
    Ok(t.add(UnaryFunction::Sqrt, &[sum])?)
}

/// The first `bins` rows of the discrete Fourier transform's matrix, made when first used.
struct Basis {
    length: usize,
    bins: usize,
    parts: [OnceLock<Declared>; 2],
}

impl Basis {
    fn new(length: usize, bins: usize) -> Self {
        Self { length, bins, parts: Default::default() }
    }

    /// The real and imaginary parts of the transform of a real `x` along its last axis.
    fn transform(&self, t: &mut Tracer, x: TensorId) -> Result<[TensorId; 2]> {
        let mut results = [x; 2];
        for ((result, part), wave) in results.iter_mut().zip(&self.parts).zip([f64::cos, f64::sin])
        {
            let matrix = match part.get() {
                Some(matrix) => matrix,
                None => self.matrix(t, wave).map(|matrix| part.get_or_init(|| matrix))?,
            };
            let matrix = matrix.add_to(t)?;
            *result = t.add(FullyConnected::new(), &[x, matrix])?;
        }
        Ok(results)
    }

    fn matrix(&self, t: &Tracer, wave: fn(f64) -> f64) -> Result<Declared> {
        const NAME: &str = "Fourier basis";
        let length = self.length;
        t.charge_table(DataType::Float32, &[self.bins, length])?;
        let turn =
            try_collect((0..length).map(|step| wave(-TAU * step as f64 / length as f64) as f32))?;
        let mut matrix =
            t.budget.zeros(NAME, TensorInfo::new(DataType::Float32, [self.bins, length]))?;
        for (index, value) in matrix.as_mut_slice()?.iter_mut().enumerate() {
            *value = turn[(index / length) * (index % length) % length];
        }
        Ok(Declared::constant(NAME, matrix))
    }
}

fn real_transform(site: &Site) -> Prepared {
    let Some(lengths) = site.input(1)?.numbers() else { bail!("it needs two constant lengths") };
    ensure!(lengths.iter().all(|&length| length >= 1.0), "{lengths:?} are no lengths");
    let [height, width] = lengths.map(|length| length as usize);
    let (along_rows, along_columns) =
        (Basis::new(width, width / 2 + 1), Basis::new(height, height));
    many(move |t, operands| {
        let x = fit(t, operands.input(0)?, [height, width])?;
        let [real, imaginary] = along_rows.transform(t, x)?;
        if height == 1 {
            return Ok(vec![real, imaginary]);
        }
        let mut swap = Vec::from_iter(0..t.rank(x));
        swap[t.rank(x) - 2..].reverse();
        let (real, imaginary) = (t.transpose(real, &swap)?, t.transpose(imaginary, &swap)?);
        let ([a, b], [c, d]) =
            (along_columns.transform(t, real)?, along_columns.transform(t, imaginary)?);
        // (a + ib) + i(c + id)
        let (real, imaginary) =
            (t.add(BinaryFunction::Sub, &[a, d])?, t.add(BinaryFunction::Add, &[b, c])?);
        Ok(vec![t.transpose(real, &swap)?, t.transpose(imaginary, &swap)?])
    })
}

/// Cuts or pads the last two axes to `sizes`.
fn fit(t: &mut Tracer, x: TensorId, sizes: [usize; 2]) -> Result<TensorId> {
    let (mut strides, mut pads) = (t.whole(x), vec![[0, 0]; t.rank(x)]);
    ensure!(strides.len() >= 2, "{} is no matrix", t.info(x));
    for (axis, size) in (strides.len() - 2..).zip(sizes) {
        strides[axis] = Stride::contiguous(0, strides[axis].count.min(size));
        pads[axis] = [0, size - strides[axis].count];
    }
    let x = t.slice(x, &strides)?;
    pad_by(t, x, &pads, None)
}
