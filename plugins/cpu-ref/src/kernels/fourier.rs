//! The discrete Fourier transform: by halves for a power of two, and else by Bluestein's algorithm.

use std::f64::consts::TAU;

use tenon_plugin::graph::layers::Fft;

use crate::format::Unit;
use crate::kernel::{Kernel, Signature};
use crate::walk::row;
use crate::widen::{Widen, take};

type Complex = [f64; 2];

pub(super) fn fft(op: &Fft, layer: Signature) -> Kernel {
    let [size, parts] = [2, 1].map(|back| layer.inputs[0].shape()[layer.inputs[0].rank() - back]);
    let (op, length, [written, written_parts]) = (op.clone(), op.length, op.output_sizes());
    let padded = if length.is_power_of_two() { length } else { (2 * length).next_power_of_two() };
    let room = 2 * padded + padded / 2 + length;
    Widen::new(layer, Unit::Real).spare(2 * room).kernel::<f64>(move |values| {
        let mut room = bytemuck::cast_slice_mut(values.spare);
        let transform = Transform::new(length, padded, &mut room);
        let data = take(&mut room, padded);
        for (index, output) in values.outputs[0].chunks_mut(written * written_parts).enumerate() {
            data.fill([0.0; 2]);
            let numbers = row(values.inputs[0], index, size * parts).chunks(parts);
            for (to, from) in data.iter_mut().zip(numbers).take(op.input_length()) {
                to[..parts].copy_from_slice(from);
            }
            for k in op.input_length()..length {
                data[k] = conjugate(data[length - k]);
            }
            transform.forward(data);
            for (k, output) in output.chunks_mut(written_parts).enumerate() {
                // The inverse is the forward transform, read backwards.
                let mut y = match op.inverse {
                    true => data[(length - k) % length].map(|part| part / length as f64),
                    false => data[k],
                };
                if parts == 1 && (2 * k).is_multiple_of(length) {
                    y[1] = 0.0;
                }
                output.copy_from_slice(&y[..written_parts]);
            }
        }
    })
}

/// The tables of a transform. They are made in each run, so that they count as working memory.
struct Transform<'a> {
    twiddles: &'a [Complex],
    /// For Bluestein's algorithm, the chirp `exp(-pi * i * n^2 / N)` and its conjugate's spectrum.
    chirp: Option<[&'a [Complex]; 2]>,
}

impl<'a> Transform<'a> {
    fn new(length: usize, padded: usize, room: &mut &'a mut [Complex]) -> Self {
        let twiddles = take(room, padded / 2);
        twiddles.iter_mut().enumerate().for_each(|(step, to)| *to = turn(step, padded));
        if padded == length {
            return Self { twiddles, chirp: None };
        }
        let (chirp, filter) = (take(room, length), take(room, padded));
        filter.fill([0.0; 2]);
        for (n, to) in chirp.iter_mut().enumerate() {
            let square = (n as u64).pow(2) % (2 * length as u64);
            *to = turn(square as usize, 2 * length);
            (filter[n], filter[(padded - n) % padded]) = (conjugate(*to), conjugate(*to));
        }
        by_halves(filter, twiddles);
        Self { twiddles, chirp: Some([chirp, filter]) }
    }

    /// Transforms the first `length` numbers of `data`, whose other numbers are zero.
    fn forward(&self, data: &mut [Complex]) {
        let Some([chirp, filter]) = self.chirp else { return by_halves(data, self.twiddles) };
        // The transform is a convolution with the chirp's conjugate, between products with the chirp.
        data.iter_mut().zip(chirp).for_each(|(x, &factor)| *x = times(*x, factor));
        by_halves(data, self.twiddles);
        data.iter_mut().zip(filter).for_each(|(x, &factor)| *x = conjugate(times(*x, factor)));
        by_halves(data, self.twiddles);
        let padded = data.len() as f64;
        for (x, &factor) in data.iter_mut().zip(chirp) {
            *x = times(conjugate(*x), factor).map(|part| part / padded);
        }
    }
}

/// The radix-2 transform of a power of two of numbers, in place.
fn by_halves(data: &mut [Complex], twiddles: &[Complex]) {
    let bits = data.len().ilog2();
    for index in 1..data.len() {
        let mirrored = index.reverse_bits() >> (usize::BITS - bits);
        if index < mirrored {
            data.swap(index, mirrored);
        }
    }
    for level in 0..bits {
        tenon_plugin::checkpoint_after(data.len());
        let (half, stride) = (1 << level, data.len() >> (level + 1));
        for block in data.chunks_mut(2 * half) {
            for at in 0..half {
                let (even, odd) = (block[at], times(block[at + half], twiddles[at * stride]));
                block[at] = [even[0] + odd[0], even[1] + odd[1]];
                block[at + half] = [even[0] - odd[0], even[1] - odd[1]];
            }
        }
    }
}

/// `exp(-2 * pi * i * step / steps)`.
fn turn(step: usize, steps: usize) -> Complex {
    let (sin, cos) = libm::sincos(TAU * step as f64 / steps as f64);
    [cos, -sin]
}

fn times([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a * c - b * d, a * d + b * c]
}

fn conjugate([real, imaginary]: Complex) -> Complex {
    [real, -imaginary]
}
