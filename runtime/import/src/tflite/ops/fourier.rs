//! Complex numbers. `rewrite::complex` has split each tensor into a real and an imaginary tensor.

use tenon_graph::TensorId;
use tenon_graph::layers::{BinaryFunction, Fft, UnaryFunction};

use super::{Operands, Operator, Prepared, Site, builtin, many, one};
use crate::Result;
use crate::error::{bail, ensure};
use crate::lower::Stride;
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

fn real_transform(site: &Site) -> Prepared {
    let Some(lengths) = site.input(1)?.numbers() else { bail!("it needs two constant lengths") };
    ensure!(lengths.iter().all(|&length| length >= 1.0), "{lengths:?} are no lengths");
    let [height, width] = lengths.map(|length| length as usize);
    many(move |t, operands| {
        let x = operands.input(0)?;
        let rank = t.rank(x);
        ensure!(rank >= 2, "{} is no matrix", t.info(x));
        let rows = t.shape(x)[rank - 2].min(height);
        let x = t.slice_axis(x, rank - 2, Stride::contiguous(0, rows))?;
        let x = t.unsqueeze(x, &[rank])?;
        let mut y = t.add(Fft::new().length(width).one_sided(true), &[x])?;
        if [rows, height] != [1; 2] {
            let mut swap = Vec::from_iter(0..=rank);
            swap.swap(rank - 2, rank - 1);
            let columns = t.transpose(y, &swap)?;
            let columns = t.add(Fft::new().length(height), &[columns])?;
            y = t.transpose(columns, &swap)?;
        }
        let part = |part| {
            let part = t.slice_axis(y, rank, Stride::contiguous(part, 1))?;
            t.squeeze(part, &[rank])
        };
        (0..2).map(part).collect()
    })
}
