//! Compares stretches of layers, which a backend may fuse, and shrinks a failing stretch to a minimum.

use anyhow::Result;

use super::stage::Stage;
use super::{FusedFault, LayerFinding, Outcome, REFERENCE, alone, drift};
use crate::numbers::distance;

/// How many stretches were compared, and the first fault. `singles` has a finding for each layer.
pub fn examine(stage: &Stage, singles: &[LayerFinding]) -> Result<(usize, Option<FusedFault>)> {
    let (stretches, mut compared) = (stretches(stage, singles), 0);
    for (done, stretch) in stretches.iter().enumerate() {
        stage.subject.progress.set_message(format!("Stretch {done} of {}", stretches.len()));
        match judge(stage, stretch)? {
            Outcome::Wrong(problem) => {
                let fault = narrow(stage, FusedFault { layers: stretch.clone(), problem })?;
                return Ok((compared + 1, Some(fault)));
            }
            outcome => compared += usize::from(outcome == Outcome::Right),
        }
    }
    Ok((compared, None))
}

/// The stretches to compare: each layer with each of its readers, then overlapping windows that double
/// in length up to whole subgraphs. Short stretches come first, as they have less rounding to hide a
/// fault.
fn stretches(stage: &Stage, singles: &[LayerFinding]) -> Vec<Vec<usize>> {
    let (mut stretches, producers) = (Vec::new(), stage.graph.producers());
    for subgraph in stage.placement.subgraphs().iter().filter(|it| it.backend != REFERENCE) {
        let mut layers = subgraph.layers.clone();
        layers.sort_unstable();
        for right in layers.split(|&layer| matches!(singles[layer].outcome, Outcome::Wrong(_))) {
            for &reader in right {
                let inputs = stage.graph.layers()[reader].inputs.iter();
                let writers = inputs.filter_map(|input| producers[input.index()]);
                let writers = writers.filter(|writer| right.binary_search(writer).is_ok());
                stretches.extend(writers.map(|writer| vec![writer, reader]));
            }
            for step in (0..).map(|power| 1 << power).take_while(|&step| step < right.len()) {
                let window =
                    |start: usize| right[start..right.len().min(start + 2 * step)].to_vec();
                stretches.extend((0..right.len() - step).step_by(step).map(window));
            }
        }
    }
    stretches.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    stretches.dedup();
    stretches
}

/// Leaves layers out, many at first and then one at a time, for as long as the rest stay wrong.
fn narrow(stage: &Stage, mut fault: FusedFault) -> Result<FusedFault> {
    let mut count = fault.layers.len() / 2;
    while count > 0 {
        stage.subject.progress.set_message(format!("Narrowing {} layers", fault.layers.len()));
        let (before, mut start) = (fault.layers.len(), 0);
        while start < fault.layers.len() && !stage.is_lost.get() {
            let mut layers = fault.layers.clone();
            layers.drain(start..layers.len().min(start + count));
            match (layers.len() > 1).then(|| judge(stage, &layers)).transpose()? {
                Some(Outcome::Wrong(problem)) => fault = FusedFault { layers, problem },
                _ => start += count,
            }
        }
        if count > 1 || fault.layers.len() == before {
            count /= 2;
        }
    }
    Ok(fault)
}

/// Compares a stretch with the reference. Each output may be off by its own layer's tolerance, plus
/// the drift of the layers before it.
fn judge(stage: &Stage, layers: &[usize]) -> Result<Outcome> {
    tracing::info!("running the layers {layers:?} together");
    let piece = match stage.load(layers) {
        Ok(Some(piece)) => piece,
        Ok(None) => return Ok(Outcome::Skipped("not taken")),
        Err(error) => return stage.blame(error),
    };
    let mut compared = Outcome::Skipped(alone::READS_NAN);
    for reference in &stage.references {
        let outputs = match piece.run(|id| &reference[&id]) {
            Ok(outputs) => outputs,
            Err(error) => return stage.blame(error),
        };
        if stage.is_unspecified(layers, reference)? {
            continue;
        }
        compared = Outcome::Right;
        let (mut suspects, mut excesses) = (Vec::new(), Vec::new());
        for (&id, found) in piece.outputs.iter().zip(&outputs) {
            let writes = |&&layer: &&usize| stage.graph.layers()[layer].outputs.contains(&id);
            let writer = *layers.iter().find(writes).unwrap_or(&layers[0]);
            let tolerance = stage.tolerance(writer, id)?;
            if let Some(worst) = tolerance.compare(&reference[&id].view(), &found.view()).worst {
                excesses.push((id, distance(worst.expected, worst.found) - worst.allowed));
                suspects.push((writer, found.info(), worst));
            }
        }
        let unexplained = drift::first_unexplained(stage, layers, reference, &excesses)?;
        if let Some((suspect, allowance)) = unexplained {
            let (writer, info, mut worst) = suspects[suspect];
            worst.allowed += allowance;
            let (name, worst) = (&stage.graph.layers()[writer].name, alone::describe(&worst, info));
            return Ok(Outcome::Wrong(format!("in the output of `{name}`, {worst}")));
        }
    }
    Ok(compared)
}
