//! What the host and its helper say to each other.
//!
//! Both are of one version, which the greeting checks, so nothing else here is frozen. A reply
//! comes from a process whose memory a plugin may have overwritten: it holds no pointer, size or
//! offset that the host would follow, and every index in it is checked where it is used.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenon_plugin::__private::wire;
use tenon_plugin::{Error, ErrorKind, NetworkId};

use super::description::Description;
use super::graphs::SentGraph;
use super::watchdog::Activity;
use crate::compile::StoredTensor;

/// The last argument of a helper.
pub(super) const MARKER: &str = "--tenon-helper";

/// What must be the same on both sides.
pub(super) fn version() -> String {
    let (version, level) = (env!("CARGO_PKG_VERSION"), tenon_abi::TENON_NEWEST_LEVEL);
    format!("{version} (ABI level {level}, {})", std::env::consts::ARCH)
}

/// Goes to the helper's main thread, which never calls the plugin and so always listens.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// The helper's end of a new connection follows.
    Connect { connection: u64 },
    /// Cancels the connection's call. The host never uses that connection again.
    Cancel { connection: u64 },
    /// Asks for a [`Reply::Activity`] on that connection, if a call is under way on it.
    Report { connection: u64 },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Stays first in every version.
    Greet,
    /// A plugin's file, or none for the helper's own `CpuAcc`.
    Open(Option<OsString>),
    Create {
        options: Vec<(String, String)>,
        threads: usize,
        compile_only: bool,
    },
    Supports(SentGraph),
    CustomOutputs(SentGraph),
    Optimize(SentGraph),
    Notify {
        event: u32,
        network: NetworkId,
        succeeded: bool,
    },
    CreateNetwork(NetworkId),
    Compile {
        job: Job,
        is_transient: bool,
    },
    CreateWorkload {
        job: Job,
        compiled: Option<Vec<u8>>,
        workload: u64,
    },
    Run(Run),
    ReleaseMemory(NetworkId),
    DestroyWorkload(u64),
    DestroyNetwork(NetworkId),
    Destroy,
    /// Has no reply: the helper exits.
    Exit,
    /// The shared memory for this connection's tensors follows.
    ShareTensors,
    /// Shared memory that holds constants follows.
    ShareWeights {
        region: u64,
    },
    ForgetWeights(Vec<u64>),
    /// The shared memory of the state with this number follows.
    ShareState(u64),
    ForgetState(u64),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub network: NetworkId,
    pub graph: SentGraph,
    pub timeout: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Run {
    pub workload: u64,
    pub priority: i32,
    pub timeout: Option<Duration>,
    pub profiles: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// Stays first in every version.
    Greeting(String),
    /// Not a final reply: the call goes on.
    Log {
        level: u32,
        text: String,
    },
    /// Not a final reply.
    Progress(f32),
    Done,
    Failed {
        status: i32,
        message: String,
    },
    WrongOption(String),
    Opened {
        id: String,
        only_when_named: bool,
    },
    Created(Box<Description>),
    Outputs(Vec<StoredTensor>),
    Optimized {
        handed_back: Vec<(Vec<u32>, String)>,
        substitutions: Vec<Substitution>,
    },
    Compiled(Vec<u8>),
    Ran(Vec<Event>),
    /// Not a final reply.
    Activity(Activity),
    /// Answers a request to compile or to create a workload.
    HandedBack(Vec<(Vec<u32>, String)>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Substitution {
    pub layers: Vec<u32>,
    pub replacement: SentGraph,
    pub inputs: Vec<u32>,
    pub outputs: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Event {
    pub name: String,
    pub layer: Option<u32>,
    pub start_ns: u64,
    pub duration_ns: u64,
}

impl Reply {
    /// Safe on any bytes: decoding allocates in proportion to their length, and does not recurse.
    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        match postcard::take_from_bytes(bytes).map_err(|error| error.to_string())? {
            (reply, []) => Ok(reply),
            (_, rest) => Err(format!("{} bytes too many", rest.len())),
        }
    }

    pub fn into_result(self) -> Result<Self, Error> {
        match self {
            Self::Failed { status, message } => {
                Err(Error::new(wire::error_kind(status).unwrap_or(ErrorKind::Failed), message))
            }
            Self::HandedBack(layers) => Err(Error::handing_back(layers)),
            reply => Ok(reply),
        }
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        match error.handed_back() {
            [] => Self::Failed { status: error.kind() as i32, message: error.to_string() },
            layers => Self::HandedBack(layers.to_vec()),
        }
    }
}
