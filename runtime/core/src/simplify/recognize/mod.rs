//! Recognises layers that an exporter has decomposed into simpler float layers of up to 32 bits.

pub(super) mod attention;
mod counted;
pub(super) mod functions;
mod mask;
pub(super) mod norm;
pub(super) mod rotary;
pub(super) mod squares;

use tenon_graph::{DataType, bf16, f16};

/// Whether `found` is `exact`, allowing for the few digits that model authors write and for the
/// precision of `data_type`.
fn is_about(found: f32, exact: f32, data_type: DataType) -> bool {
    let tolerance = match data_type {
        DataType::Float16 => f16::EPSILON.to_f32(),
        DataType::BFloat16 => bf16::EPSILON.to_f32(),
        _ => 4e-6,
    };
    (found - exact).abs() <= exact.abs() * tolerance
}
