//! Tries placements, and keeps what each took.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tenon_plugin::ErrorKind;

use super::measure::{Bench, Candidate};
use super::propose::{self, Costs};
use crate::place::{LayerKey, Preferences};
use crate::{Error, Plan, REFERENCE, Result};

/// Bounds on the search for a better mixture.
const MAX_MERGERS: usize = 16;
const SEARCH_TIME: Duration = Duration::from_secs(60);
/// The best few are timed again in turns, since the least of many times is partly luck.
const FINAL_ROUNDS: usize = 3;
/// A mixture must take less than this share of the best plain list's time.
const CLEAR_WIN: f64 = 0.97;

/// A placement that was timed.
pub(super) struct Tried {
    pub candidate: Candidate,
    /// Where each layer of each stage really ran.
    pub placed: Vec<(LayerKey, String)>,
    pub subgraphs: usize,
    pub time: Duration,
}

impl Tried {
    pub fn is_mixture(&self) -> bool {
        !self.candidate.preferences.layers.is_empty()
    }
}

pub(super) struct Search<'a> {
    bench: &'a Bench<'a>,
    backends: Vec<String>,
    pub tried: Vec<Tried>,
    /// The layers of every plan so far, in the order of a run, and the same by key.
    layers: Vec<Costs>,
    places: HashMap<LayerKey, usize>,
    /// The layer that computes each node that a layer has absorbed, by the node's name.
    absorbed: BTreeMap<Arc<str>, LayerKey>,
}

impl<'a> Search<'a> {
    pub fn new(bench: &'a Bench<'a>, backends: Vec<String>) -> Self {
        let (tried, layers, places, absorbed) = Default::default();
        Self { bench, backends, tried, layers, places, absorbed }
    }

    /// For each layer, the names of the nodes that it computes and that no layer is named after.
    pub fn absorbed_nodes(&self) -> HashMap<LayerKey, Vec<String>> {
        let namesakes: HashSet<_> = self.places.keys().map(|key| &key.name).collect();
        let mut nodes = HashMap::<_, Vec<_>>::new();
        for (node, layer) in self.absorbed.iter().filter(|(node, _)| !namesakes.contains(node)) {
            nodes.entry(layer.clone()).or_default().push(node.to_string());
        }
        nodes
    }

    /// Gives the index of the winner among those tried.
    pub fn run(&mut self) -> Result<usize> {
        self.try_lists()?;
        if self.tried.len() > 1 {
            self.try_mixtures()?;
        }
        self.hold_final()
    }

    /// Each backend first, with all others behind it, and with only the reference behind it.
    fn try_lists(&mut self) -> Result<()> {
        let (all, mut first_error) = (self.backends.clone(), None);
        for (index, first) in all.iter().enumerate() {
            let behind = |keep: fn(&str) -> bool| {
                let rest = all.iter().filter(|&id| id != first && keep(id));
                let order = [first].into_iter().chain(rest).cloned().collect();
                Candidate { order, ..Candidate::default() }
            };
            match self.attempt(behind(|_| true)) {
                Ok(tried) if all.len() > 1 => tolerate(self.survey(index, tried))?,
                Ok(_) => {}
                Err(error) if is_fatal(&error) => return Err(error),
                Err(error) => {
                    tracing::warn!("with {first} first, the model does not run: {error}");
                    first_error.get_or_insert(error);
                }
            }
            tolerate(self.attempt(behind(|id| id == REFERENCE)))?;
        }
        first_error.filter(|_| self.tried.is_empty()).map_or(Ok(()), Err)
    }

    /// Times one by one the layers that a backend got when it came first.
    fn survey(&mut self, backend: usize, tried: usize) -> Result<()> {
        let Tried { candidate, placed, time, .. } = &self.tried[tried];
        let own = placed.iter().filter(|(_, id)| *id == self.backends[backend]);
        let own: HashMap<_, _> = own.map(|(key, _)| (key, self.places[key])).collect();
        if own.is_empty() {
            return Ok(());
        }
        let seconds = self.bench.survey(candidate)?;
        // Layers take less together than alone, as they fuse and share a queue.
        let alone: f64 = own.keys().filter_map(|&key| seconds.get(key)).sum();
        let saved = seconds.values().sum::<f64>() - time.as_secs_f64();
        let share = (1.0 - saved / alone.max(1e-9)).clamp(0.25, 1.0);
        for (key, place) in own {
            self.layers[place].seconds[backend] = seconds.get(key).map_or(0.0, |it| it * share);
        }
        Ok(())
    }

    fn try_mixtures(&mut self) -> Result<()> {
        let began = Instant::now();
        let mut best: Option<(Vec<usize>, Duration)> = None;
        let mut paths = Vec::from_iter(propose::mixtures(&self.layers));
        paths.dedup();
        for path in paths.into_iter().take_while(|_| began.elapsed() < SEARCH_TIME) {
            self.challenge(path, &mut best)?;
        }
        let Some((start, time)) = best.clone() else { return Ok(()) };
        let mergers = propose::mergers(&self.layers[..start.len()], &start).into_iter();
        // A change of backends that costs more than half of a run would have shown by now.
        let mergers = mergers.filter(|(.., loss)| *loss < time.as_secs_f64() / 2.0);
        for (range, backend, _) in mergers.take(MAX_MERGERS) {
            let Some((mut path, _)) = best.clone().filter(|_| began.elapsed() < SEARCH_TIME) else {
                break;
            };
            path[range].fill(backend);
            self.challenge(path, &mut best)?;
        }
        Ok(())
    }

    /// Times a mixture, which becomes `best` if it is faster.
    fn challenge(
        &mut self,
        path: Vec<usize>,
        best: &mut Option<(Vec<usize>, Duration)>,
    ) -> Result<()> {
        let choose = |(key, &place): (&LayerKey, &usize)| {
            Some((key.clone(), self.backends[*path.get(place)?].clone()))
        };
        let layers = self.places.iter().filter_map(choose).collect();
        let preferences = Arc::new(Preferences { layers, ..Preferences::default() });
        let outcome = self.attempt(Candidate { order: self.backends.clone(), preferences });
        if let Ok(tried) = outcome
            && best.as_ref().is_none_or(|(_, time)| self.tried[tried].time < *time)
        {
            *best = Some((path, self.tried[tried].time));
        }
        tolerate(outcome)
    }

    /// Loads a candidate, and times it unless it comes to a placement that has been tried.
    fn attempt(&mut self, candidate: Candidate) -> Result<usize> {
        let (network, plans) = self.bench.load(&candidate)?;
        let placed = self.record(&plans);
        if let Some(same) = self.tried.iter().position(|tried| tried.placed == placed) {
            return Ok(same);
        }
        let time = self.bench.time(&network, self.tried.iter().map(|tried| tried.time).min())?;
        let subgraphs = plans.iter().map(|plan| plan.subgraphs().len()).sum();
        tracing::info!("placement {} takes {time:?} in {subgraphs} subgraphs", self.tried.len());
        self.tried.push(Tried { candidate, placed, subgraphs, time });
        Ok(self.tried.len() - 1)
    }

    fn record(&mut self, plans: &[Plan]) -> Vec<(LayerKey, String)> {
        let mut placed = Vec::new();
        for (plan, graph) in plans.iter().map(|plan| (plan, plan.graph())) {
            for (layer, placement) in graph.layers().iter().zip(plan.layers()) {
                let key = LayerKey::of(layer);
                self.places.entry(key.clone()).or_insert_with(|| {
                    let inputs = layer.inputs.iter().map(|&id| graph.operand(id));
                    let varying = inputs.filter(|input| input.constant.is_none());
                    let input_bytes = varying.map(|input| input.info.byte_size()).sum();
                    let seconds = vec![f64::INFINITY; self.backends.len()];
                    self.layers.push(Costs { input_bytes, seconds });
                    self.layers.len() - 1
                });
                for source in layer.sources.iter().skip(1) {
                    self.absorbed.entry(source.name.clone()).or_insert_with(|| key.clone());
                }
                placed.push((key, placement.backend.clone()));
            }
        }
        placed
    }

    /// Times the best two lists and the best mixture afresh, unless one is far ahead.
    fn hold_final(&mut self) -> Result<usize> {
        let mut ranking = Vec::from_iter(0..self.tried.len());
        ranking.sort_by_key(|&index| self.tried[index].time);
        let bound = self.tried[ranking[0]].time * 3;
        ranking.retain(|&index| self.tried[index].time <= bound);
        let (mixtures, lists): (Vec<_>, Vec<_>) =
            ranking.into_iter().partition(|&index| self.tried[index].is_mixture());
        let finalists =
            Vec::from_iter(lists.into_iter().take(2).chain(mixtures.into_iter().take(1)));
        if finalists.len() > 1 {
            let mut times = vec![Vec::new(); finalists.len()];
            for _ in 0..FINAL_ROUNDS {
                for (&index, times) in finalists.iter().zip(&mut times) {
                    // One at a time, since two networks might not both fit on a device.
                    let (network, _) = self.bench.load(&self.tried[index].candidate)?;
                    times.push(self.bench.time(&network, None)?);
                }
            }
            for (&index, times) in finalists.iter().zip(&mut times) {
                times.sort_unstable();
                self.tried[index].time = times[FINAL_ROUNDS / 2];
            }
        }
        let handicapped = |&index: &usize| {
            let tried = &self.tried[index];
            tried.time.div_f64(if tried.is_mixture() { CLEAR_WIN } else { 1.0 })
        };
        Ok(finalists.into_iter().min_by_key(handicapped).unwrap_or(0))
    }
}

/// After a backend is lost, neither the times so far nor those to come would be its own.
fn is_fatal(error: &Error) -> bool {
    match error {
        Error::Backend { cause, .. } => cause.kind() == ErrorKind::DeviceLost,
        error => matches!(error, Error::Cancelled),
    }
}

/// A placement that does not work is only a loser.
fn tolerate<T>(outcome: Result<T>) -> Result<()> {
    match outcome {
        Err(error) if is_fatal(&error) => return Err(error),
        Err(error) => tracing::info!("passing over a placement: {error}"),
        Ok(_) => {}
    }
    Ok(())
}
