//! Gives each id to the first usable backend that has it.

use std::sync::Arc;

use tenon_plugin::ErrorKind;

use super::setup::{ACCELERATED, Opened, persist};
use super::{Failure, Recovery, Seat, Setup, Source};
use crate::runtime::REFERENCE;
use crate::suggest::hint;
use crate::{Discovery, Error, Origin, Result, Skipped, interrupt};

/// The seats in the order of preference. Whatever gets none is added to `report`.
pub(crate) fn fill(
    sources: Vec<Source>,
    setup: Setup,
    report: &mut Discovery,
) -> Result<Vec<Seat>> {
    let mut filler = Filler { setup: Arc::new(setup), seats: Vec::new(), report };
    for source in sources {
        let (origin, mut learnt) = (source.origin(), Learnt::default());
        let admitted = filler.admit(source, &mut learnt);
        let Learnt { id, only_when_named } = learnt;
        interrupt::check()?;
        match admitted {
            Ok(()) => {}
            Err(Failure::Fatal(error)) => return Err(error),
            Err(Failure::Died(reason)) if filler.setup.recovery == Recovery::Fail => {
                let cause = tenon_plugin::Error::new(ErrorKind::DeviceLost, reason);
                return Err(Error::Backend { backend: id.unwrap_or(origin.to_string()), cause });
            }
            Err(failure) => {
                let skipped = Skipped::failed(&origin, id.as_deref(), &failure);
                filler.report.skipped.push(Skipped { is_missed: !only_when_named, ..skipped });
            }
        }
    }
    filler.check_known()?;
    for skipped in &mut filler.report.skipped {
        // Another backend with its id serves in its place.
        skipped.is_missed &= filler.seats.iter().all(|seat| Some(&seat.id) != skipped.id.as_ref());
    }
    filler.seats.sort_by_key(|seat| (seat.id == REFERENCE, -i64::from(seat.priority())));
    Ok(filler.seats)
}

/// What a plugin has said of itself, before it perhaps failed.
#[derive(Default)]
struct Learnt {
    id: Option<String>,
    only_when_named: bool,
}

struct Filler<'a> {
    setup: Arc<Setup>,
    seats: Vec<Seat>,
    report: &'a mut Discovery,
}

impl Filler<'_> {
    fn admit(&mut self, source: Source, learnt: &mut Learnt) -> Result<(), Failure> {
        let (setup, origin) = (self.setup.clone(), source.origin());
        // Replacing a linked-in backend is what a plugin is for.
        let is_replacement = |holder: &Origin| origin == Origin::BuiltIn && *holder != origin;
        if matches!(source, Source::CpuAcc(_))
            && self.holder(ACCELERATED).is_some_and(|holder| is_replacement(&holder))
        {
            return Ok(());
        }
        let mut restarts = setup.recovery.restarts();
        let opened = persist(&mut restarts, || setup.open(&source))?;
        learnt.only_when_named = opened.is_only_when_named();
        let id = &*learnt.id.insert(opened.id().into());
        match self.holder(id) {
            Some(holder) if is_replacement(&holder) => return Ok(()),
            Some(holder) => {
                return Err(Failure::Unusable(format!("the id {id} is taken by {holder}")));
            }
            None if id == REFERENCE && origin != Origin::BuiltIn => {
                return Err(Failure::Unusable(format!("{REFERENCE} cannot be replaced")));
            }
            None => {}
        }
        // Whoever sets an option means to use the backend, and should hear now if it is wrong.
        let is_configured = setup.settings.iter().any(|setting| setting.backend == *id);
        if opened.is_only_when_named() && !is_configured {
            if let Opened::InHelper(probe) = opened {
                probe.finish()?;
            }
            self.seats.push(Seat::dormant(id.clone(), source, setup));
            return Ok(());
        }
        let mut first = Some(opened);
        let instance = persist(&mut restarts, || match first.take() {
            Some(opened) => setup.create(&source, opened),
            None => setup.start(&source, id),
        })?;
        self.seats.push(Seat::new(instance, restarts, source, setup));
        Ok(())
    }

    /// Who has this id. A dormant backend has to show now that it is usable.
    fn holder(&mut self, id: &str) -> Option<Origin> {
        let position = self.seats.iter().position(|seat| seat.id == id)?;
        let Err(skipped) = self.seats[position].occupant() else {
            return Some(self.seats[position].origin());
        };
        self.report.skipped.push(Skipped { is_missed: false, ..skipped.clone() });
        self.seats.remove(position);
        None
    }

    /// A backend that was found but cannot be used may still be configured. So may any, if a
    /// plugin died before it gave its id.
    fn check_known(&self) -> Result<()> {
        let Setup { settings, allocators, isolated, .. } = &*self.setup;
        let configured = settings.iter().map(|setting| &setting.backend).chain(allocators.keys());
        let mut named = configured.chain(&isolated.ids);
        let skipped = self.report.skipped.iter().filter_map(|skipped| skipped.id.as_deref());
        let known: Vec<_> = self.seats.iter().map(|seat| &*seat.id).chain(skipped).collect();
        match named.find(|id| !known.contains(&id.as_str())) {
            Some(id) if self.report.nameless_casualty().is_none() => Err(Error::Setting(format!(
                "there is no backend `{id}` to configure; {}",
                hint(id, known)
            ))),
            _ => Ok(()),
        }
    }
}
