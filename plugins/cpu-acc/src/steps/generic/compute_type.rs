//! The three types in which the generic step computes, and conversions between them and all others.

use bytemuck::Pod;
use tenon_plugin::graph::{DataType, bf16, f16};

use crate::memory::{elements, elements_mut};

/// Converts as `as` does: integers wrap, and floats become integers by truncating and saturating.
/// Elements must be whole bytes.
pub trait ComputeType: Pod + PartialOrd + Send + Sync {
    /// Fills `values` from the first elements of `bytes`.
    fn load(data_type: DataType, bytes: &[u8], values: &mut [Self]);
    /// Fills `bytes` from the first of `values`.
    fn store(data_type: DataType, values: &[Self], bytes: &mut [u8]);
}

fn convert<A: Copy, B>(from: &[A], to: &mut [B], function: impl Fn(A) -> B) {
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = function(from));
}

macro_rules! compute_types {
    ($($type:ty),*) => {$(
        impl ComputeType for $type {
            fn load(data_type: DataType, bytes: &[u8], to: &mut [Self]) {
                match data_type {
                    DataType::Float16 => convert(elements(bytes), to, |x: f16| x.to_f32() as Self),
                    DataType::BFloat16 => convert(elements(bytes), to, |x: bf16| x.to_f32() as Self),
                    DataType::Float32 => convert(elements(bytes), to, |x: f32| x as Self),
                    DataType::Float64 => convert(elements(bytes), to, |x: f64| x as Self),
                    DataType::Bool => convert(bytes, to, |x| u8::from(x != 0) as Self),
                    DataType::Int8 => convert(elements(bytes), to, |x: i8| x as Self),
                    DataType::Uint8 => convert(bytes, to, |x| x as Self),
                    DataType::Int16 => convert(elements(bytes), to, |x: i16| x as Self),
                    DataType::Uint16 => convert(elements(bytes), to, |x: u16| x as Self),
                    DataType::Int32 => convert(elements(bytes), to, |x: i32| x as Self),
                    DataType::Uint32 => convert(elements(bytes), to, |x: u32| x as Self),
                    DataType::Int64 => convert(elements(bytes), to, |x: i64| x as Self),
                    DataType::Uint64 => convert(elements(bytes), to, |x: u64| x as Self),
                    other => unreachable!("no compute type holds {other}"),
                }
            }

            fn store(data_type: DataType, from: &[Self], to: &mut [u8]) {
                match data_type {
                    DataType::Float16 => convert(from, elements_mut(to), |x| f16::from_f32(x as f32)),
                    DataType::BFloat16 => convert(from, elements_mut(to), |x| bf16::from_f32(x as f32)),
                    DataType::Float32 => convert(from, elements_mut(to), |x| x as f32),
                    DataType::Float64 => convert(from, elements_mut(to), |x| x as f64),
                    DataType::Bool => convert(from, to, |x| u8::from(x != Self::default())),
                    DataType::Int8 => convert(from, elements_mut(to), |x| x as i8),
                    DataType::Uint8 => convert(from, to, |x| x as u8),
                    DataType::Int16 => convert(from, elements_mut(to), |x| x as i16),
                    DataType::Uint16 => convert(from, elements_mut(to), |x| x as u16),
                    DataType::Int32 => convert(from, elements_mut(to), |x| x as i32),
                    DataType::Uint32 => convert(from, elements_mut(to), |x| x as u32),
                    DataType::Int64 => convert(from, elements_mut(to), |x| x as i64),
                    DataType::Uint64 => convert(from, elements_mut(to), |x| x as u64),
                    other => unreachable!("no compute type holds {other}"),
                }
            }
        }
    )*};
}

compute_types!(f32, f64, i64);
