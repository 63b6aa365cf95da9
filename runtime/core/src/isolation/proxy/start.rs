//! Opens a plugin in a helper, and makes its proxy.

use std::cell::Cell;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use tenon_plugin::ErrorKind;

use super::{Proxy, Remote};
use crate::backend::options::Setting;
use crate::backend::{Backend, Environment, PluginTable, StartFailure, is_id};
use crate::compile::has_self_contained_blobs;
use crate::isolation::exchange::Call;
use crate::isolation::protocol::{Reply, Request};
use crate::isolation::{Launcher, Process};
use crate::{Error, Origin};

thread_local! {
    /// Passes the proxy to `Backend::create`, which takes no context but runs on the same thread.
    pub(super) static NEXT: Cell<Option<Proxy>> = const { Cell::new(None) };
}

/// What a helper can open.
pub(crate) enum Target<'a> {
    /// A library by its real path, and the name that users know it by.
    File { real: &'a Path, shown: &'a Path },
    /// The `CpuAcc` that is linked into the helper.
    CpuAcc,
}

/// A helper that has opened a plugin, and read its table.
pub(crate) struct Probe {
    pub id: String,
    pub only_when_named: bool,
    process: Process,
}

impl Probe {
    pub fn open(launcher: &Launcher, target: &Target<'_>) -> Result<Self, StartFailure> {
        let (name, file) = match target {
            Target::File { real, shown } => {
                (shown.display().to_string(), Some(real.as_os_str().into()))
            }
            Target::CpuAcc => ("CpuAcc".into(), None),
        };
        let process = launcher.launch(name)?;
        let call = Call { limit: Some(process.limits.library), ..Call::new("being opened") };
        let opened = process.begin(call).and_then(|mut exchange| {
            match exchange.ask(&Request::Open(file))? {
                Reply::Opened { id, only_when_named } if is_id(&id) => Ok((id, only_when_named)),
                _ => Err(exchange.unexpected()),
            }
        });
        let (id, only_when_named) = opened.map_err(failure)?;
        process.id.get_or_init(|| id.clone());
        Ok(Self { id, only_when_named, process })
    }

    /// Checks that the library unloads cleanly in the helper, before the host loads it.
    pub fn finish(self) -> Result<(), StartFailure> {
        self.process.finish().map_err(|death| StartFailure::Died(death.into()))
    }

    /// Creates the backend in the helper. The options of `environment` are not used.
    pub fn create(
        self,
        origin: Origin,
        settings: &[Setting],
        environment: Environment,
    ) -> Result<Backend, StartFailure> {
        let Self { id, process, .. } = self;
        let own = settings.iter().filter(|setting| setting.backend == id);
        let request = Request::Create {
            options: own.map(|setting| (setting.name.clone(), setting.value.clone())).collect(),
            threads: environment.pool.thread_count(),
            compile_only: environment.compile_only,
        };
        let mut exchange = process.begin(Call::new("being created")).map_err(failure)?;
        let description = match exchange.ask(&request).map_err(failure)? {
            Reply::Created(description) => description,
            Reply::WrongOption(message) => return Err(Error::Setting(message).into()),
            _ => return Err(failure(exchange.unexpected())),
        };
        drop(exchange);
        process.is_serving.store(true, Ordering::Relaxed);
        if description.is_single_threaded() {
            process.turn.get_or_init(Mutex::default);
        }
        let process = Arc::new(process);
        let remote =
            Remote { process: process.clone(), weights: Mutex::default(), next_workload: 0.into() };
        let mut table = PluginTable::linked::<Proxy>().map_err(StartFailure::Unusable)?;
        table.id = id;
        let capabilities = description.proxy_capabilities();
        let has_self_contained_blobs =
            has_self_contained_blobs(&description.declared_capabilities());
        NEXT.set(Some(Proxy { remote: Arc::new(remote), capabilities, has_self_contained_blobs }));
        let mut backend =
            Backend::create(table, origin, environment).map_err(StartFailure::Unusable)?;
        description.apply_to(&mut backend.description);
        backend.set_process(process);
        Ok(backend)
    }
}

/// A live helper never reports `DeviceLost` while starting, so that kind means the helper died.
fn failure(error: tenon_plugin::Error) -> StartFailure {
    match error.kind() {
        ErrorKind::DeviceLost => StartFailure::Died(error.to_string()),
        _ => StartFailure::Unusable(error.to_string()),
    }
}
