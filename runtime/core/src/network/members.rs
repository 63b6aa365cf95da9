//! The backends that one load of a network may use, and which of them are lost.

use std::ops::Deref;
use std::sync::Arc;

use tenon_plugin::ErrorKind;

use super::Notifier;
use crate::backend::{Backend, BackendNetwork};
use crate::place::{Member, Placement, Steering};
use crate::{
    ACCELERATED, Error, LoadOptions, REFERENCE, Recovery, Refusal, Result, Runtime, Skipped,
    interrupt,
};

pub(super) struct Members {
    /// In the order of preference, then those that are only there for some layers.
    members: Vec<Member>,
    /// How many of the former there are.
    pub listed: usize,
    /// The backends that this load would have used, had they started.
    missing: Vec<Refusal>,
    recovery: Recovery,
}

impl Deref for Members {
    type Target = [Member];

    fn deref(&self) -> &[Member] {
        &self.members
    }
}

impl Members {
    /// Tells each backend that `options` name that a load begins.
    pub fn join(runtime: &Runtime, options: &LoadOptions, notifier: &mut Notifier) -> Result<Self> {
        let (policy, recovery) = (&options.policy, runtime.0.recovery);
        let (mut backends, missing) = listed_backends(runtime, options)?;
        let listed = backends.len();
        for pin in &policy.pins {
            add(&mut backends, runtime.instance(&pin.backend)?);
        }
        if policy.has_cpu_adapters || policy.has_cpu_conversions {
            add(
                &mut backends,
                runtime.instance(ACCELERATED).or_else(|_| runtime.instance(REFERENCE))?,
            );
        }
        if policy.has_last_resort {
            add(&mut backends, runtime.instance(REFERENCE)?);
        }
        for backend in &backends {
            // A compiled file would lack a lost backend's layers for good.
            if recovery == Recovery::Fail || (policy.is_ahead && backend.is_given_up()) {
                backend.check_not_lost()?;
            }
        }
        for ban in policy.bans.iter().filter(|ban| !runtime.may_have_died(&ban.backend)) {
            runtime.registration(&ban.backend)?;
        }
        let join = |backend: Arc<Backend>| {
            // A backend that was lost just now may yet be restarted, and this load is then redone.
            let loss = backend.loss().filter(|_| backend.is_given_up());
            let was_lost = loss.is_some();
            let network = loss
                .map_or_else(|| notifier.before_load(&backend), Err)
                .and_then(|()| BackendNetwork::create(&backend, notifier.network));
            // It may choose to stay out, and a loss is reported where it is noticed.
            if let Err(cause) = &network
                && !matches!(cause.kind(), ErrorKind::Unsupported | ErrorKind::DeviceLost)
            {
                policy.go_on_without(&backend, "take part in this load", cause)?;
            }
            Ok(Member { backend, network, was_lost })
        };
        let members = backends.into_iter().map(join).collect::<Result<_>>()?;
        Ok(Self { members, listed, missing, recovery })
    }

    fn find(&self, id: &str) -> Option<&Member> {
        self.iter().find(|member| *member.backend.id == *id)
    }

    /// Adds the missing backends to the refusals of the layers on the CPU, which they might have taken.
    pub fn note_missing(&self, placement: &mut Placement, steering: &Steering) {
        let Placement { graph, refusals, parts } = placement;
        let parts =
            parts.iter().filter(|part| !self.missing.is_empty() && self[part.member].is_cpu());
        for &layer in parts.flat_map(|part| &part.layers) {
            if steering.pin(&graph.layers()[layer]).is_none() {
                refusals[layer].splice(..0, self.missing.iter().cloned());
            }
        }
    }

    /// If layers find no place because a backend is busy, that is the error to report, since the
    /// caller may try again. `failure` is the latest that a member's compiler has reported.
    pub fn blame_busy(&self, error: Error, failure: Option<(usize, tenon_plugin::Error)>) -> Error {
        let Error::Unplaced { layers, .. } = &error else { return error };
        let absent =
            self.iter().filter_map(|it| Some((&*it.backend.id, it.network.as_ref().err()?)));
        let has_refused = |id| layers.iter().flat_map(|it| &it.refusals).any(|it| it.backend == id);
        let mut causes =
            absent.chain(failure.iter().map(|(at, cause)| (&*self[*at].backend.id, cause)));
        match causes.find(|&(id, cause)| cause.kind() == ErrorKind::Busy && has_refused(id)) {
            Some((id, cause)) => Error::Backend { backend: id.into(), cause: cause.clone() },
            None => error,
        }
    }

    /// Whether none was lost before this load.
    pub fn is_complete(&self) -> bool {
        !self.iter().any(|member| member.was_lost)
    }

    /// Fails if one has been lost since this load began.
    pub fn check_intact(&self) -> Result<()> {
        let mut present = self.iter().filter(|member| !member.was_lost);
        present.try_for_each(|member| member.backend.check_not_lost())
    }

    /// Marks a backend as lost if its error says so.
    pub fn note_error(&self, id: &str, cause: &tenon_plugin::Error) {
        if cause.kind() == ErrorKind::DeviceLost && self.recovery != Recovery::Fail {
            self.find(id).inspect(|member| member.backend.report_loss(cause));
        }
    }

    /// What the caller is to get, or nothing if a backend was lost and the work must be redone.
    pub fn unless_lost<T>(&self, result: Result<T>) -> Option<Result<T>> {
        if let Err(Error::Backend { backend, cause }) = &result {
            self.note_error(backend, cause);
        }
        if interrupt::is_interrupted() {
            return Some(Err(Error::Cancelled));
        }
        self.check_intact().is_ok().then(|| result.map_err(|error| self.root_cause(error)))
    }

    /// If layers find no place because a backend is lost, the loss is the error to report.
    fn root_cause(&self, error: Error) -> Error {
        let Error::Unplaced { layers, advice } = &error else { return error };
        let mut refusals = layers.iter().flat_map(|layer| &layer.refusals);
        let lost = refusals.find_map(|refusal| {
            let member = self.find(&refusal.backend).filter(|member| member.was_lost)?;
            let loss = member.network.as_ref().err()?;
            let text = format!("{loss}; no other backend may take over its layers{advice}");
            Some(member.backend.error(tenon_plugin::Error::new(ErrorKind::DeviceLost, text)))
        });
        lost.unwrap_or(error)
    }
}

/// The backends of the caller's list, or of the default one, and why any others are not among them.
fn listed_backends(
    runtime: &Runtime,
    options: &LoadOptions,
) -> Result<(Vec<Arc<Backend>>, Vec<Refusal>)> {
    let needs_all = options.policy.needs_every_backend();
    let may_fall_back = runtime.0.recovery != Recovery::Fail && !needs_all;
    let ids = match &options.backends {
        Some(ids) => ids.iter().map(String::as_str).collect(),
        None => runtime.default_list(needs_all)?,
    };
    let refusal = |Skipped { id, path, reason, .. }: &Skipped| Refusal {
        backend: id.clone().unwrap_or_else(|| path.display().to_string()),
        reason: reason.clone(),
    };
    let missed = runtime.missed().filter(|_| options.backends.is_none());
    let mut missing = Vec::from_iter(missed.map(refusal));
    let (mut backends, mut first_error) = (Vec::new(), None);
    for id in ids {
        match runtime.instance(id) {
            Err(error) if may_fall_back && runtime.may_have_died(id) => {
                runtime.warn_once(format!("going on without {id}: {error}"));
                missing.push(Refusal { backend: id.into(), reason: error.to_string() });
                first_error.get_or_insert(error);
            }
            backend => add(&mut backends, backend?),
        }
    }
    if backends.is_empty() {
        return Err(first_error.unwrap_or(Error::Setting("the list of backends is empty".into())));
    }
    Ok((backends, missing))
}

fn add(backends: &mut Vec<Arc<Backend>>, backend: Arc<Backend>) {
    if backends.iter().all(|other| other.id != backend.id) {
        backends.push(backend);
    }
}
