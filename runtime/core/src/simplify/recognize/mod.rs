//! Finds layers that an exporter has spelt out in floats of up to 32 bits.

pub(super) mod attention;
pub(super) mod functions;
mod mask;
pub(super) mod norm;
pub(super) mod squares;

use tenon_graph::{DataType, bf16, f16};

/// Whether a constant in a file is `exact`, as far as people write such numbers out and its type
/// holds them.
fn is_about(found: f32, exact: f32, data_type: DataType) -> bool {
    let tolerance = match data_type {
        DataType::Float16 => f16::EPSILON.to_f32(),
        DataType::BFloat16 => bf16::EPSILON.to_f32(),
        _ => 4e-6,
    };
    (found - exact).abs() <= exact.abs() * tolerance
}
