//! How a scatter combines its updates with the data.

use tenon_plugin::graph::layers::ScatterFunction;
use tenon_plugin::graph::{DataType, TensorInfo};
use tenon_plugin::{Error, Result};

use super::generic::ComputeType;
use super::no_kernel;
use crate::memory::{elements, elements_mut};

/// Applies updates, the second argument, to as many elements.
pub type Combine = Box<dyn Fn(&mut [u8], &[u8]) + Send + Sync>;

/// `None` if updates replace the elements of `data`.
pub fn combine(function: ScatterFunction, data: &TensorInfo) -> Result<Option<Combine>> {
    use ScatterFunction::{Add, Max, Min, Mul, Replace};
    let data_type = data.data_type();
    Ok(Some(match (function, data_type) {
        (Replace, _) => return Ok(None),
        _ if data.quantization().is_some() => {
            return Err(Error::unsupported("its updates must replace quantized values"));
        }
        (Min | Max, DataType::Uint64) => {
            return Err(Error::unsupported("it does not compute in uint64"));
        }
        (Add, DataType::Float32) => floats(|a, b| a + b),
        (Mul, DataType::Float32) => floats(|a, b| a * b),
        (Min, DataType::Float32) => floats(lesser),
        (Max, DataType::Float32) => floats(greater),
        (Add, _) if data_type.is_float() => converting::<f64>(data_type, |a, b| a + b),
        (Mul, _) if data_type.is_float() => converting::<f64>(data_type, |a, b| a * b),
        (Min, _) if data_type.is_float() => converting::<f64>(data_type, lesser),
        (Max, _) if data_type.is_float() => converting::<f64>(data_type, greater),
        (Add, _) => converting(data_type, i64::wrapping_add),
        (Mul, _) => converting(data_type, i64::wrapping_mul),
        (Min, _) => converting(data_type, i64::min),
        (Max, _) => converting(data_type, i64::max),
        (other, _) => return Err(no_kernel(other)),
    }))
}

/// NaN if either is.
fn lesser<N: Copy + PartialOrd + Into<f64>>(a: N, b: N) -> N {
    if b < a || b.into().is_nan() { b } else { a }
}

/// NaN if either is.
fn greater<N: Copy + PartialOrd + Into<f64>>(a: N, b: N) -> N {
    if b > a || b.into().is_nan() { b } else { a }
}

fn floats(function: impl Fn(f32, f32) -> f32 + Send + Sync + 'static) -> Combine {
    Box::new(move |values, updates| {
        let pairs = elements_mut(values).iter_mut().zip(elements(updates));
        pairs.for_each(|(value, &update)| *value = function(*value, update));
    })
}

fn converting<N: ComputeType>(data_type: DataType, function: fn(N, N) -> N) -> Combine {
    let size = data_type.alignment();
    Box::new(move |values, updates| {
        for (value, update) in values.chunks_mut(size).zip(updates.chunks(size)) {
            let [mut a, mut b] = [[N::zeroed()]; 2];
            N::load(data_type, value, &mut a);
            N::load(data_type, update, &mut b);
            N::store(data_type, &[function(a[0], b[0])], value);
        }
    })
}
