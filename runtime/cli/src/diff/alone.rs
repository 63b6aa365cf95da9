//! Compares one layer.

use anyhow::Result;
use tenon::graph::Op;
use tenon::{DataType, Tensor, TensorInfo};
use tenon_conformance::{Mismatch, RoundingBias};

use super::stage::{Piece, Stage, Values};
use super::{LayerFinding, Outcome, REFERENCE};
use crate::deviation::coordinates;
use crate::numbers;
use crate::report::text::{number, visible};

pub const READS_NAN: &str = "reads NaN";

/// Compares a layer with the reference. A layer that a backend under test can load is also added to
/// `stage.singles`.
pub fn examine(stage: &mut Stage, index: usize, stage_number: usize) -> Result<LayerFinding> {
    let layer = &stage.graph.layers()[index];
    let first_output = layer.outputs.first().map(|&id| stage.graph.info(id));
    let mut finding = LayerFinding {
        name: layer.name.to_string(),
        kind: layer.op.name(),
        stage: stage_number,
        backend: stage.backend_of(index).into(),
        error: None,
        peak: 0.0,
        is_quantized: first_output.is_some_and(|info| info.quantization().is_some()),
        bias: None,
        outcome: Outcome::OnReference,
    };
    if finding.backend == REFERENCE {
        return Ok(finding);
    }
    stage.subject.progress.set_message(visible(&finding.name));
    tracing::info!("running {} `{}` on {}", finding.kind, finding.name, finding.backend);
    let mut errors = vec![0.0; layer.outputs.len()];
    let piece = match stage.load(&[index]) {
        Ok(Some(piece)) if matches!(layer.op, Op::Custom(_)) => {
            finding.outcome = Outcome::Skipped("no reference");
            piece
        }
        Ok(Some(piece)) => {
            finding.outcome = compare(stage, index, &piece, &mut errors, &mut finding)?;
            if finding.outcome != Outcome::Skipped(READS_NAN) {
                finding.error = errors.iter().copied().reduce(f64::max);
            }
            piece
        }
        Err(error) => return Ok(LayerFinding { outcome: stage.blame(error)?, ..finding }),
        Ok(None) => {
            finding.outcome = Outcome::Skipped("not taken alone");
            stage.load_on_reference(index)?
        }
    };
    stage.singles.insert(index, (piece, errors));
    Ok(finding)
}

fn compare(
    stage: &Stage,
    layer: usize,
    piece: &Piece,
    errors: &mut [f64],
    finding: &mut LayerFinding,
) -> Result<Outcome> {
    let (mut problem, mut sum, mut count) = (None, 0.0, None);
    for reference in &stage.references {
        let outputs = match piece.run(|id| &reference[&id]) {
            Ok(outputs) => outputs,
            Err(error) => {
                errors.fill(f64::INFINITY);
                return stage.blame(error);
            }
        };
        if stage.is_unspecified(&[layer], reference)? {
            continue;
        }
        let compared = count.get_or_insert(0);
        for ((&id, found), error) in piece.outputs.iter().zip(&outputs).zip(&mut *errors) {
            let expected = reference[&id].view();
            let comparison = stage.tolerance(layer, id)?.compare(&expected, &found.view());
            *error = comparison.largest_error.max(*error);
            let values = numbers::stored(&expected);
            finding.peak = finding.peak.max(numbers::peak(&values));
            if let (Some(worst), None) = (comparison.worst, &problem) {
                let (wrong, count) = (comparison.wrong, found.info().element_count());
                let worst = describe(&worst, found.info());
                problem = Some(format!("{wrong} of {count} elements are wrong; {worst}"));
            }
            if found.info().quantization().is_some() {
                sum +=
                    numbers::stored(&found.view()).iter().sum::<f64>() - values.iter().sum::<f64>();
                *compared += values.len();
                if problem.is_none() && comparison.largest_error > 0.0 {
                    problem = find_bias(stage, layer, reference, found)?.map(|it| it.to_string());
                }
            }
        }
    }
    let Some(count) = count else { return Ok(Outcome::Skipped(READS_NAN)) };
    finding.bias = (count > 0).then(|| sum / count as f64);
    Ok(problem.map_or(Outcome::Right, Outcome::Wrong))
}

fn find_bias(
    stage: &Stage,
    index: usize,
    reference: &Values,
    found: &Tensor,
) -> Result<Option<RoundingBias>> {
    let (layer, operands) = (&stage.graph.layers()[index], stage.operands(index, reference)?);
    let (runtime, arithmetic) = (stage.subject.runtime, stage.arithmetic(index)?);
    Ok(RoundingBias::find(runtime, (stage.graph, layer), &operands, &found.view(), arithmetic))
}

pub fn describe(mismatch: &Mismatch, info: &TensorInfo) -> String {
    let position = coordinates(mismatch.index, info.shape());
    let digits = |value: f64| match info.data_type() {
        DataType::Float64 => format!("{value:?}"),
        narrow if narrow.is_float() && value != 0.0 => format!("{:?}", value as f32),
        _ => value.to_string(),
    };
    let (found, expected) = (digits(mismatch.found), digits(mismatch.expected));
    format!("element {position:?} is {found}, not {expected} ± {}", number(mismatch.allowed))
}
