//! Gives each id to the first usable backend that has it.

use std::sync::Arc;

use tenon_plugin::ErrorKind;

use super::setup::{Opened, retry};
use super::{Recovery, Registration, Setup};
use crate::backend::StartFailure;
use crate::discovery::Source;
use crate::suggest::hint;
use crate::{ACCELERATED, Discovery, Error, Origin, REFERENCE, Result, Skipped, interrupt};

/// The usable backends, in the order of preference. Every other source is added to `report`.
pub(crate) fn register_all(
    sources: Vec<Source>,
    setup: Setup,
    report: &mut Discovery,
) -> Result<Vec<Registration>> {
    let mut registrar = Registrar { setup: Arc::new(setup), registered: Vec::new(), report };
    for source in sources {
        let (origin, mut identity) = (source.origin(), Identity::default());
        let admitted = registrar.admit(source, &mut identity);
        let Identity { id, only_when_named } = identity;
        interrupt::check()?;
        match admitted {
            Ok(()) => {}
            Err(StartFailure::Fatal(error)) => return Err(error),
            Err(StartFailure::Died(reason)) if registrar.setup.recovery == Recovery::Fail => {
                let cause = tenon_plugin::Error::new(ErrorKind::DeviceLost, reason);
                return Err(Error::Backend { backend: id.unwrap_or(origin.to_string()), cause });
            }
            Err(failure) => {
                let skipped = Skipped::failed(&origin, id.as_deref(), &failure);
                registrar.report.skipped.push(Skipped { is_missed: !only_when_named, ..skipped });
            }
        }
    }
    registrar.check_known()?;
    for skipped in &mut registrar.report.skipped {
        // A skipped backend is not missed if another backend has its id.
        skipped.is_missed &=
            registrar.registered.iter().all(|entry| Some(&entry.id) != skipped.id.as_ref());
    }
    registrar.registered.sort_by_key(|entry| (entry.id == REFERENCE, -i64::from(entry.priority())));
    Ok(registrar.registered)
}

/// What is known of a plugin so far, kept for the report in case the plugin fails to start.
#[derive(Default)]
struct Identity {
    id: Option<String>,
    only_when_named: bool,
}

struct Registrar<'a> {
    setup: Arc<Setup>,
    registered: Vec<Registration>,
    report: &'a mut Discovery,
}

impl Registrar<'_> {
    fn admit(&mut self, source: Source, identity: &mut Identity) -> Result<(), StartFailure> {
        let (setup, origin) = (self.setup.clone(), source.origin());
        // A plugin may replace a built-in backend, so that is not reported as a clash of ids.
        let is_replacement = |holder: &Origin| origin == Origin::BuiltIn && *holder != origin;
        if matches!(source, Source::CpuAcc(_))
            && self.holder(ACCELERATED).is_some_and(|holder| is_replacement(&holder))
        {
            return Ok(());
        }
        let mut restarts = setup.recovery.restarts();
        let opened = retry(&mut restarts, || setup.open(&source))?;
        identity.only_when_named = opened.is_only_when_named();
        let id = &*identity.id.insert(opened.id().into());
        match self.holder(id) {
            Some(holder) if is_replacement(&holder) => return Ok(()),
            Some(holder) => {
                return Err(StartFailure::Unusable(format!("the id {id} is taken by {holder}")));
            }
            None if id == REFERENCE && origin != Origin::BuiltIn => {
                return Err(StartFailure::Unusable(format!("{REFERENCE} cannot be replaced")));
            }
            None => {}
        }
        // Start a backend that has options now, so that a wrong option is reported at once.
        let is_configured = setup.settings.iter().any(|setting| setting.backend == *id);
        if opened.is_only_when_named() && !is_configured {
            if let Opened::InHelper(probe) = opened {
                probe.finish()?;
            }
            self.registered.push(Registration::dormant(id.clone(), source, setup));
            return Ok(());
        }
        let mut first = Some(opened);
        let backend = retry(&mut restarts, || match first.take() {
            Some(opened) => setup.create(&source, opened),
            None => setup.start(&source, id),
        })?;
        self.registered.push(Registration::started(backend, restarts, source, setup));
        Ok(())
    }

    /// The origin of the usable backend with this id. A dormant backend is started to find out.
    fn holder(&mut self, id: &str) -> Option<Origin> {
        let position = self.registered.iter().position(|entry| entry.id == id)?;
        let Err(skipped) = self.registered[position].description() else {
            return Some(self.registered[position].origin());
        };
        self.report.skipped.push(Skipped { is_missed: false, ..skipped.clone() });
        self.registered.remove(position);
        None
    }

    /// Fails if a setting names an unknown backend. A skipped backend counts as known. If a plugin
    /// died before giving its id, any id might be that plugin's, so none is refused.
    fn check_known(&self) -> Result<()> {
        let Setup { settings, allocators, isolated, .. } = &*self.setup;
        let configured = settings.iter().map(|setting| &setting.backend).chain(allocators.keys());
        let mut named = configured.chain(&isolated.ids);
        let skipped = self.report.skipped.iter().filter_map(|skipped| skipped.id.as_deref());
        let known: Vec<_> = self.registered.iter().map(|entry| &*entry.id).chain(skipped).collect();
        match named.find(|id| !known.contains(&id.as_str())) {
            Some(id) if self.report.crashed_without_id().is_none() => Err(Error::Setting(format!(
                "there is no backend `{id}` to configure; {}",
                hint(id, known)
            ))),
            _ => Ok(()),
        }
    }
}
