//! Answers each request with a call on the real plugin.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::sync::{Arc, Mutex, Weak};

use tenon_graph::Graph;
use tenon_plugin::{Error, NetworkId};

use super::Connection;
use super::running::{Runnable, stop};
use super::state::SharedState;
use super::weights::Weights;
use crate::backend::options::{self, Setting};
use crate::backend::{
    Backend, BackendNetwork, CompileControl, Environment, Outcome, PluginTable, Pool,
};
use crate::compile::{Omissions, StoredTensor};
use crate::execute::MemoryPool;
use crate::isolation::description::Description;
use crate::isolation::graphs::{Place, SentGraph};
use crate::isolation::os;
use crate::isolation::protocol::{self, Job, Reply, Request, Substitution};
use crate::isolation::tensors::Tensors;
use crate::memory::HugePages;
use crate::sync::lock;
use crate::{GreedyPacking, Origin, discovery};

/// No lock is held during a call on the plugin, which includes dropping what it has made.
#[derive(Default)]
pub(super) struct Server {
    opened: Mutex<Option<PluginTable>>,
    backend: Mutex<Option<Arc<Backend>>>,
    pool: Mutex<Weak<Pool>>,
    networks: Table<BackendNetwork>,
    workloads: Table<Runnable>,
    weights: Weights,
    states: Table<SharedState>,
}

/// Objects by the numbers that the host has given them.
struct Table<T>(Mutex<HashMap<u64, Arc<T>>>);

impl Server {
    pub fn answer(&self, request: Request, connection: &mut Connection) -> Outcome<Reply> {
        let done = |()| Reply::Done;
        match request {
            Request::Greet => Ok(Reply::Greeting(protocol::version())),
            Request::Open(file) => self.open(file),
            Request::Create { options, threads, compile_only } => {
                self.create(options, threads, compile_only)
            }
            Request::Supports(graph) => {
                self.backend()?.supports(&self.weights.restore(&graph)?).map(done)
            }
            Request::CustomOutputs(graph) => {
                let outputs = self.backend()?.custom_outputs(&self.weights.restore(&graph)?)?;
                let outputs = outputs.iter().map(StoredTensor::unnamed);
                Ok(Reply::Outputs(outputs.collect::<Result<_, _>>()?))
            }
            Request::Optimize(graph) => self.optimize(&self.weights.restore(&graph)?),
            Request::Notify { event, network, succeeded } => {
                self.backend()?.notify(event, network, succeeded).map(done)
            }
            Request::CreateNetwork(id) => {
                Ok(self.networks.insert(id, BackendNetwork::create(&self.backend()?, id)?))
            }
            Request::Compile { job, is_transient } => {
                self.work(&job, connection, |network, graph, _, control| {
                    network.compile(&graph, is_transient, control).map(Reply::Compiled)
                })
            }
            Request::CreateWorkload { job, compiled, workload: number } => {
                self.work(&job, connection, |network, graph, withheld, control| {
                    let workload = network.create_workload(&graph, compiled.as_deref(), control);
                    let workload = withheld.check_unread().and(workload)?;
                    let runnable =
                        Runnable::new(job.network, graph, workload, self.memory_of(job.network))?;
                    Ok(self.workloads.insert(number, Arc::new(runnable)))
                })
            }
            Request::Run(run) => {
                let workload = self.workloads.get(run.workload)?;
                workload.run(&run, connection, |number| self.states.get(number)).map(Reply::Ran)
            }
            Request::ReleaseMemory(network) => {
                self.memory_of(network).release();
                Ok(Reply::Done)
            }
            Request::DestroyWorkload(number) => Ok(self.workloads.remove(number)),
            Request::DestroyNetwork(id) => {
                let states = Vec::from_iter(lock(&self.states.0).values().cloned());
                if let Ok(network) = self.networks.get(id) {
                    states.iter().for_each(|state| state.forget(&network));
                }
                Ok(self.networks.remove(id))
            }
            Request::Destroy => {
                let _backend = lock(&self.backend).take();
                Ok(Reply::Done)
            }
            Request::Exit => std::process::exit(0),
            Request::ShareTensors => {
                connection.tensors = Some(receive_tensors(connection)?);
                Ok(Reply::Done)
            }
            Request::ShareState(number) => {
                let state = SharedState::new(receive_tensors(connection)?);
                Ok(self.states.insert(number, Arc::new(state)))
            }
            Request::ForgetState(number) => Ok(self.states.remove(number)),
            Request::ShareWeights { region } => os::receive_file(connection.pipe.as_ref())
                .and_then(|file| self.weights.add(region, &file))
                .map(done)
                .map_err(cannot_map),
            Request::ForgetWeights(regions) => {
                self.weights.forget(&regions);
                Ok(Reply::Done)
            }
        }
    }

    /// A count that changes whenever a task on the worker threads ends, for any call.
    pub fn task_heartbeats(&self) -> u64 {
        lock(&self.pool).upgrade().map_or(0, |pool| pool.heartbeat().count())
    }

    fn backend(&self) -> Outcome<Arc<Backend>> {
        lock(&self.backend).clone().ok_or_else(out_of_order)
    }

    fn open(&self, file: Option<OsString>) -> Outcome<Reply> {
        let table = match file {
            Some(file) => discovery::open(file.as_ref()),
            #[cfg(feature = "cpu-acc")]
            None => PluginTable::linked::<tenon_cpu_acc::CpuAcc>(),
            #[cfg(not(feature = "cpu-acc"))]
            None => Err("the helper was built without it".into()),
        };
        Ok(self.adopt(table.map_err(Error::failed)?))
    }

    pub fn adopt(&self, table: PluginTable) -> Reply {
        let (id, only_when_named) = (table.id.clone(), table.is_only_when_named());
        *lock(&self.opened) = Some(table);
        Reply::Opened { id, only_when_named }
    }

    fn create(
        &self,
        options: Vec<(String, String)>,
        threads: usize,
        compile_only: bool,
    ) -> Outcome<Reply> {
        let table = lock(&self.opened).take().ok_or_else(out_of_order)?;
        let setting = |(name, value)| Setting { backend: table.id.clone(), name, value };
        let settings: Vec<_> = options.into_iter().map(setting).collect();
        let options = match options::resolve(&table, &settings) {
            Ok(options) => options,
            Err(error) => return Ok(Reply::WrongOption(error.to_string())),
        };
        let (pool, allocator) =
            (Arc::new(Pool::new(threads, None, None)), HugePages::shared().clone());
        *lock(&self.pool) = Arc::downgrade(&pool);
        let environment = Environment { pool, allocator, options, compile_only };
        let backend =
            Backend::create(table, Origin::BuiltIn, environment).map_err(Error::failed)?;
        let description = Description::new(&backend.description);
        *lock(&self.backend) = Some(Arc::new(backend));
        Ok(Reply::Created(Box::new(description)))
    }

    fn optimize(&self, subgraph: &Graph) -> Outcome<Reply> {
        let reply = self.backend()?.optimize(subgraph)?;
        // The host already has the subgraph's constants, so only their ids are sent back.
        let known: HashSet<_> = subgraph.constants().map(|constant| constant.id()).collect();
        let substitutions = reply.substitutions.into_iter().map(|substitution| {
            Ok(Substitution {
                replacement: SentGraph::new(&substitution.replacement, |constant| {
                    known.contains(&constant.id()).then(Place::default)
                })?,
                layers: substitution.layers,
                inputs: substitution.inputs,
                outputs: substitution.outputs,
            })
        });
        let substitutions = substitutions.collect::<Outcome<_>>()?;
        Ok(Reply::Optimized { handed_back: reply.handed_back, substitutions })
    }

    fn work(
        &self,
        job: &Job,
        connection: &Connection,
        work: impl FnOnce(&Arc<BackendNetwork>, Graph, &Omissions, CompileControl<'_>) -> Outcome<Reply>,
    ) -> Outcome<Reply> {
        let (outbox, pipe) = (connection.outbox.clone(), connection.pipe.clone());
        let control = CompileControl {
            stop: &stop(connection, job.timeout),
            progress: Some(&move |_, fraction| outbox.progress(&pipe, fraction)),
            strategy: &GreedyPacking,
        };
        let (network, mut withheld) = (self.networks.get(job.network)?, Omissions::default());
        work(&network, self.weights.restore_noting(&job.graph, &mut withheld)?, &withheld, control)
    }

    /// The pool lives for as long as some workload of the network does.
    fn memory_of(&self, network: NetworkId) -> Arc<MemoryPool> {
        let workloads = lock(&self.workloads.0);
        let sibling = workloads.values().find(|workload| workload.network == network);
        sibling.map(|workload| workload.memory.clone()).unwrap_or_default()
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Table<T> {
    fn get(&self, number: u64) -> Outcome<Arc<T>> {
        lock(&self.0).get(&number).cloned().ok_or_else(out_of_order)
    }

    fn insert(&self, number: u64, object: Arc<T>) -> Reply {
        lock(&self.0).insert(number, object);
        Reply::Done
    }

    fn remove(&self, number: u64) -> Reply {
        let _object = lock(&self.0).remove(&number);
        Reply::Done
    }
}

pub(super) fn out_of_order() -> Error {
    Error::failed("its helper was asked for something that it does not have")
}

fn receive_tensors(connection: &Connection) -> Outcome<Tensors> {
    let file = os::receive_file(connection.pipe.as_ref());
    file.and_then(|file| Tensors::map(&file)).map_err(cannot_map)
}

fn cannot_map(error: std::io::Error) -> Error {
    Error::failed(format!("its helper cannot map shared memory: {error}"))
}
