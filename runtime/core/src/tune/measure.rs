//! Loads a model under some placement, and times it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tenon_graph::{Layer, Tensor, TensorView};
use tenon_import::Model;

use crate::backend::Backend;
use crate::place::{LayerKey, Policy, Preferences};
use crate::sync::lock;
use crate::{EventKind, LoadOptions, Network, Plan, Result, Runtime};

/// A measurement goes on until it has both this many runs and this much time.
const MIN_RUNS: usize = 5;
const MIN_TIME: Duration = Duration::from_millis(100);
/// Timing single layers stops after either.
const MAX_SURVEYS: usize = 20;
const SURVEY_TIME: Duration = Duration::from_millis(300);
/// A run of this length says enough on its own, if it is far too slow.
const LONG_RUN: Duration = Duration::from_millis(200);

/// A list of backends, and the layers that are offered to another one first.
#[derive(Clone, Default)]
pub(super) struct Candidate {
    pub order: Vec<String>,
    pub preferences: Arc<Preferences>,
}

pub(super) struct Bench<'a> {
    pub runtime: &'a Runtime,
    /// The backends, as they were when tuning began.
    pub instances: Vec<Arc<Backend>>,
    pub model: Model,
    pub options: &'a LoadOptions,
    pub inputs: &'a [TensorView<'a>],
}

impl Bench<'_> {
    /// The network, and the plan of each stage.
    pub fn load(&self, candidate: &Candidate) -> Result<(Network, Vec<Plan>)> {
        let network = self.runtime.load_with(self.model.clone(), &self.options_for(candidate))?;
        let plans = network.plans_for(self.inputs)?;
        Ok((network, plans))
    }

    /// The time of a whole inference: the lower quartile, which other programs disturb less than
    /// the median. It stops early if the network is far slower than `rival`.
    pub fn time(&self, network: &Network, rival: Option<Duration>) -> Result<Duration> {
        let mut outputs = network.run(self.inputs)?;
        let mut outputs: Vec<_> = outputs.iter_mut().map(Tensor::view_mut).collect();
        let (began, mut times) = (Instant::now(), Vec::new());
        while times.len() < MIN_RUNS || began.elapsed() < MIN_TIME {
            self.options.stop.check()?;
            let start = Instant::now();
            network.run_into(self.inputs, &mut outputs)?;
            times.push(start.elapsed());
            let is_far_slower = |time: &Duration| rival.is_some_and(|rival| *time > rival * 3);
            let is_sure = times.len() == 3 || (times.len() == 1 && times[0] > LONG_RUN);
            if is_sure && times.iter().all(is_far_slower) {
                break;
            }
        }
        self.ensure_none_is_lost()?;
        times.sort_unstable();
        Ok(times[(times.len() - 1) / 4])
    }

    /// The least seconds that each layer took in a run, with each running alone. Not every backend
    /// reports its layers' times, but the host times every subgraph.
    pub fn survey(&self, candidate: &Candidate) -> Result<HashMap<LayerKey, f64>> {
        let finished = Arc::new(Mutex::new(Vec::new()));
        let noted = Arc::clone(&finished);
        let note = move |layer: &Layer, output: usize, _: TensorView<'_>| {
            let (mut noted, key) = (lock(&noted), LayerKey::of(layer));
            // A layer with several outputs shows each in turn.
            if noted.last().is_some_and(|(last, slot)| *last == key && *slot < output) {
                noted.pop();
            }
            noted.push((key, output));
        };
        let options = self.options_for(candidate).on_tensor(note);
        let network = self.runtime.load_with(self.model.clone(), &options)?;
        let (began, mut least) = (Instant::now(), HashMap::new());
        for round in 0..MAX_SURVEYS {
            // The first run also pays for memory, so a second follows unless it was very long.
            if began.elapsed() > SURVEY_TIME * if round < 2 { 10 } else { 1 } {
                break;
            }
            let (_, mut events) = network.profile(self.inputs)?;
            events.retain(|event| event.kind == EventKind::Subgraph);
            events.sort_by_key(|event| event.start + event.duration);
            let mut totals: HashMap<LayerKey, f64> = HashMap::new();
            for ((key, _), event) in lock(&finished).drain(..).zip(events) {
                *totals.entry(key).or_default() += event.duration.as_secs_f64();
            }
            for (key, seconds) in totals {
                let least = least.entry(key).or_insert(seconds);
                *least = seconds.min(*least);
            }
        }
        Ok(least)
    }

    /// A run that loses a backend may be finished on the others, and so succeed.
    fn ensure_none_is_lost(&self) -> Result<()> {
        self.instances.iter().try_for_each(|backend| backend.check_not_lost())
    }

    fn options_for(&self, candidate: &Candidate) -> LoadOptions {
        let shapes = self.inputs.iter().map(|input| input.info().shape());
        let preferences = Arc::clone(&candidate.preferences);
        LoadOptions {
            backends: Some(candidate.order.clone()),
            policy: Policy { preferences, file: None, ..self.options.policy.clone() },
            compiled: None,
            ..self.options.clone().input_shapes(shapes)
        }
    }
}
