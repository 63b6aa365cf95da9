//! The calls of a script. Each is a name and numbers, which are 0 where they are left out.
//!
//! An object goes by its age among those of its kind, so 0 is the latest. One that has been freed,
//! or was never made, is null.

use std::ffi::{CString, c_int};
use std::fs::File;
use std::io::{PipeWriter, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::ptr::{null, null_mut};
use std::rc::Rc;

use crate::building::{Builder, Port};
use crate::client::api::{self, Handle};
use crate::client::{Object, Result, Type, devices, nn};

/// A larger buffer is not given.
const MOST_BYTES: usize = 1 << 14;

/// The objects of one kind, each with what the client knows about it.
struct Objects<T = ()>(Vec<Option<(Object, T)>>);

impl<T> Default for Objects<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Clone + Default> Objects<T> {
    fn get(&self, age: usize) -> (Handle, T) {
        let found = self.0.iter().nth_back(age).and_then(Option::as_ref);
        found.map_or((null_mut(), T::default()), |(object, known)| (object.0, known.clone()))
    }

    fn at(&self, age: usize) -> Handle {
        self.get(age).0
    }

    fn add(&mut self, made: Result<Object>, known: T) {
        self.0.push(made.ok().map(|object| (object, known)));
    }

    fn free(&mut self, age: usize) {
        self.0.iter_mut().nth_back(age).map(Option::take);
    }
}

/// The inputs and the outputs.
type Ports = Rc<[Vec<Port>; 2]>;

#[derive(Default)]
pub struct Client {
    models: Vec<Option<Builder>>,
    /// Whether the next operation joins the latest model.
    is_building: bool,
    compilations: Objects<Ports>,
    executions: Objects<Ports>,
    bursts: Objects,
    descriptions: Objects,
    /// With whether each is writable. Such a memory holds no constant, which must not change.
    memories: Objects<bool>,
    events: Objects,
    /// What signals the fences.
    gates: Vec<PipeWriter>,
    /// Whether a computation may be under way.
    is_pending: bool,
    buffers: Vec<Vec<u8>>,
    cache_file: Option<File>,
    cache_folder: Option<tempfile::TempDir>,
    has_computed: bool,
}

/// Defines `NAMES` and `Client::call`.
macro_rules! calls {
    ($client:ident; $($name:ident($($number:ident),*) => $body:expr,)*) => {
        pub const NAMES: &[&str] = &[$(stringify!($name)),*];

        impl Client {
            #[allow(non_snake_case, unused_must_use)]
            fn call(&mut self, name: &str, mut numbers: impl Iterator<Item = i64>) {
                let $client = self;
                $(if name == stringify!($name) {
                    $(let $number = numbers.next().unwrap_or(0) as usize;)*
                    let _ = $body;
                })*
            }
        }
    };
}

calls! { c;
    finish(m) => {
        c.is_building = false;
        c.builder(m).map(Builder::finish)
    },
    Model_free(m) => c.models.iter_mut().nth_back(m).map(Option::take),
    Model_finish(m) => nn!(Model_finish(c.model(m))),
    Model_identify(m, input, output) => {
        nn!(Model_identifyInputsAndOutputs(c.model(m), 1, &(input as u32), 1, &(output as u32)))
    },
    Model_setValue(m, operand, length) => {
        let (start, length) = c.buffer(vec![1; length.min(MOST_BYTES)], 0);
        nn!(Model_setOperandValue(c.model(m), operand as i32, start, length))
    },
    Model_setValueFromMemory(m, operand, memory, offset, length) => {
        let (memory, is_writable) = c.memories.get(memory);
        let memory = if is_writable { null_mut() } else { memory };
        nn!(Model_setOperandValueFromMemory(c.model(m), operand as i32, memory, offset, length))
    },
    Model_setValueFromModel(m, operand, value) => {
        nn!(Model_setOperandValueFromModel(c.model(m), operand as i32, c.model(value)))
    },
    Model_getSupported(m, mask) => c.builder(m).map(|it| it.model.supported(&chosen(mask))),

    Compilation_create(m, mask) => {
        let made = c.builder(m).map(|it| {
            (it.model.compilation(&chosen(mask)), [it.inputs.clone(), it.outputs.clone()])
        });
        made.map(|(made, ports)| c.compilations.add(made, ports.into()))
    },
    Compilation_free(k) => c.compilations.free(k),
    Compilation_finish(k) => nn!(Compilation_finish(c.compilations.at(k))),
    Compilation_setPreference(k, n) => nn!(Compilation_setPreference(c.compilations.at(k), n as i32)),
    Compilation_setPriority(k, n) => nn!(Compilation_setPriority(c.compilations.at(k), n as i32)),
    Compilation_setTimeout(k, n) => nn!(Compilation_setTimeout(c.compilations.at(k), n as u64)),
    Compilation_setCaching(k) => {
        let folder = c.cache_folder.get_or_insert_with(|| tempfile::tempdir().unwrap());
        let path = CString::new(folder.path().as_os_str().as_bytes()).unwrap();
        nn!(Compilation_setCaching(c.compilations.at(k), path.as_ptr(), [0; 32].as_ptr()))
    },
    Compilation_setCachingFromFds(k, length) => {
        type Entry = extern "C" fn(Handle, &c_int, u32, *const c_int, u32, &[u8; 32]) -> c_int;
        // SAFETY: this is its place in the support library's table.
        let entry = unsafe { api::_getSLDriverImpl().add(1).cast::<Entry>().add(71).read() };
        let file = c.cache_file.get_or_insert_with(|| file_of(length)).as_raw_fd();
        entry(c.compilations.at(k), &file, 1, null(), 0, &[0; 32])
    },
    Compilation_getAlignment(k, index) => {
        let (k, index) = (c.compilations.at(k), index as u32);
        nn!(Compilation_getPreferredMemoryAlignmentForInput(k, index, &mut 0));
        nn!(Compilation_getPreferredMemoryPaddingForOutput(k, index, &mut 0))
    },

    Execution_create(k) => {
        let (k, ports) = c.compilations.get(k);
        c.executions.add(Object::new(api::Execution_free, |out| nn!(Execution_create(k, out))), ports)
    },
    Execution_free(e) => c.executions.free(e),
    // Sets every argument. `size` stands for what is open, and `value` fills the inputs.
    bind(e, size, value, offset) => {
        let (e, ports) = c.executions.get(e);
        for (index, input) in (0..).zip(&ports[0]) {
            let declared = specified(&input.declared, size);
            let bytes = input.data.clone().unwrap_or_else(|| filled(&declared, value));
            let (start, length) = c.buffer(bytes, offset);
            nn!(Execution_setInput(e, index, &declared.raw(), start, length));
        }
        for (index, Port { declared, .. }) in (0..).zip(&ports[1]) {
            let is_open = specified(declared, 0).dims.contains(&0);
            let bytes = if is_open { vec![0; 4096] } else { filled(declared, 0) };
            let (start, length) = c.buffer(bytes, offset);
            nn!(Execution_setOutput(e, index, null(), start, length));
        }
    },
    Execution_setInput(e, index, length) => {
        let (start, length) = c.buffer(vec![1; length.min(MOST_BYTES)], 0);
        nn!(Execution_setInput(c.executions.at(e), index as i32, null(), start, length))
    },
    // With a type that specifies what is open, unless `size` is 0.
    Execution_setOutput(e, index, length, size) => {
        let ((e, ports), bytes) = (c.executions.get(e), vec![0; length.min(MOST_BYTES)]);
        let declared = ports[1].get(index).map(|it| specified(&it.declared, size));
        let (raw, (start, length)) = (declared.as_ref().map(Type::raw), c.buffer(bytes, 0));
        let raw = raw.as_ref().filter(|_| size > 0).map_or(null(), std::ptr::from_ref);
        nn!(Execution_setOutput(e, index as i32, raw, start, length))
    },
    // Gives an output the latest buffer, from `offset` on.
    Execution_shareOutput(e, index, offset) => {
        let buffer = c.buffers.last_mut().filter(|buffer| offset < buffer.len());
        buffer.map(|buffer| {
            let (start, length) = (buffer.as_mut_ptr().wrapping_add(offset), buffer.len() - offset);
            nn!(Execution_setOutput(c.executions.at(e), index as i32, null(), start, length))
        })
    },
    Execution_setInputFromMemory(e, index, memory, offset, length) => {
        let (e, memory) = (c.executions.at(e), c.memories.at(memory));
        nn!(Execution_setInputFromMemory(e, index as i32, null(), memory, offset, length))
    },
    Execution_setOutputFromMemory(e, index, memory, offset, length) => {
        let (e, memory) = (c.executions.at(e), c.memories.at(memory));
        nn!(Execution_setOutputFromMemory(e, index as i32, null(), memory, offset, length))
    },
    Execution_enablePadding(e, on) => {
        nn!(Execution_enableInputAndOutputPadding(c.executions.at(e), on > 0))
    },
    Execution_setReusable(e, on) => nn!(Execution_setReusable(c.executions.at(e), on > 0)),
    Execution_setMeasureTiming(e, on) => nn!(Execution_setMeasureTiming(c.executions.at(e), on > 0)),
    Execution_setTimeout(e, n) => nn!(Execution_setTimeout(c.executions.at(e), n as u64)),
    Execution_setLoopTimeout(e, n) => nn!(Execution_setLoopTimeout(c.executions.at(e), n as u64)),
    Execution_compute(e) => {
        c.settle();
        c.has_computed |= nn!(Execution_compute(c.executions.at(e))) == 0
    },
    Execution_burstCompute(e, burst) => {
        c.settle();
        c.has_computed |= nn!(Execution_burstCompute(c.executions.at(e), c.bursts.at(burst))) == 0
    },
    Execution_start(e) => {
        let e = c.executions.at(e);
        c.start(|out| nn!(Execution_startCompute(e, out)))
    },
    // After the latest `count` events.
    Execution_startAfter(e, count, timeout) => {
        let events = Vec::from_iter((0..count % 4).map(|age| c.events.at(age)));
        let (e, list, count) = (c.executions.at(e), events.as_ptr(), events.len() as u32);
        c.start(|out| nn!(Execution_startComputeWithDependencies(e, list, count, timeout as u64, out)))
    },
    Execution_getShape(e, index) => {
        let (e, index, mut rank) = (c.executions.at(e), index as i32, 0);
        // Another computation may give another rank.
        c.settle();
        nn!(Execution_getOutputOperandRank(e, index, &mut rank));
        nn!(Execution_getOutputOperandDimensions(e, index, vec![0; rank as usize].as_mut_ptr()))
    },
    Execution_getDuration(e, code) => nn!(Execution_getDuration(c.executions.at(e), code as i32, &mut 0)),
    Burst_create(k) => {
        let k = c.compilations.at(k);
        c.bursts.add(Object::new(api::Burst_free, |out| nn!(Burst_create(k, out))), ())
    },
    Burst_free(burst) => c.bursts.free(burst),

    // A fence that is signalled at the next wait.
    Event_create() => {
        let (fence, gate) = std::io::pipe().unwrap();
        c.gates.push(gate);
        c.add_fence(fence.as_raw_fd())
    },
    Event_copyFence(event) => {
        let mut fence = -1;
        if nn!(Event_getSyncFenceFd(c.events.at(event), &mut fence)) == 0 {
            // SAFETY: the library has made it for the caller.
            c.add_fence(unsafe { OwnedFd::from_raw_fd(fence) }.as_raw_fd());
        }
    },
    Event_wait(event) => {
        c.open_gates();
        c.has_computed |= nn!(Event_wait(c.events.at(event))) == 0
    },
    Event_free(event) => {
        c.open_gates();
        c.events.free(event)
    },

    // Of a file of 8 KiB.
    Memory_createFromFd(size, protection, offset) => {
        let (file, protection) = (file_of(8192), protection as c_int);
        let create = |out| nn!(Memory_createFromFd(size, protection, file.as_raw_fd(), offset, out));
        c.memories.add(Object::new(api::Memory_free, create), protection & libc::PROT_WRITE != 0)
    },
    Memory_createFromDesc(d) => {
        let create = |out| nn!(Memory_createFromDesc(c.descriptions.at(d), out));
        c.memories.add(Object::new(api::Memory_free, create), false)
    },
    Memory_copy(from, to) => {
        c.settle();
        nn!(Memory_copy(c.memories.at(from), c.memories.at(to)))
    },
    Memory_free(memory) => c.memories.free(memory),
    MemoryDesc_create() => {
        c.descriptions.add(Object::new(api::MemoryDesc_free, |out| nn!(MemoryDesc_create(out))), ())
    },
    MemoryDesc_addInputRole(d, k, index) => {
        nn!(MemoryDesc_addInputRole(c.descriptions.at(d), c.compilations.at(k), index as u32, 1.0))
    },
    MemoryDesc_addOutputRole(d, k, index) => {
        nn!(MemoryDesc_addOutputRole(c.descriptions.at(d), c.compilations.at(k), index as u32, 1.0))
    },
    MemoryDesc_setDimensions(d, rank, first, others) => {
        let sizes = (0..rank % 70).map(|axis| if axis == 0 { first } else { others } as u32);
        let sizes = Vec::from_iter(sizes);
        nn!(MemoryDesc_setDimensions(c.descriptions.at(d), sizes.len() as u32, sizes.as_ptr()))
    },
    MemoryDesc_finish(d) => nn!(MemoryDesc_finish(c.descriptions.at(d))),
    MemoryDesc_free(d) => c.descriptions.free(d),
}

impl Client {
    /// Says whether a computation has succeeded.
    pub fn follow(mut self, script: &str) -> bool {
        for statement in script.split(';').map(str::trim) {
            let mut words = statement.split_whitespace();
            if statement.contains('>') {
                self.add_operation(statement);
            } else if let Some(name) = words.next() {
                self.call(name, words.map(|word| word.parse().unwrap_or(0)));
            }
        }
        self.settle();
        self.has_computed
    }

    fn add_operation(&mut self, statement: &str) {
        let latest = if self.is_building { self.models.pop().flatten() } else { None };
        let mut builder = latest.unwrap_or_else(Builder::new);
        builder.add(statement, &|age| self.model(age));
        self.models.push(Some(builder));
        self.is_building = true;
    }

    fn builder(&self, age: usize) -> Option<&Builder> {
        self.models.iter().nth_back(age)?.as_ref()
    }

    fn model(&self, age: usize) -> Handle {
        self.builder(age).map_or(null_mut(), |builder| builder.model.object.0)
    }

    /// Keeps `bytes` to the end of the script, misaligned by `offset`. No bytes are null.
    fn buffer(&mut self, bytes: Vec<u8>, offset: usize) -> (*mut u8, usize) {
        let mut buffer = [&[0; 4][..offset % 4], &bytes].concat();
        let start = buffer.as_mut_ptr().wrapping_add(offset % 4);
        self.buffers.push(buffer);
        (if bytes.is_empty() { null_mut() } else { start }, bytes.len())
    }

    fn add_fence(&mut self, fence: c_int) {
        let create = |out| nn!(Event_createFromSyncFenceFd(fence, out));
        self.events.add(Object::new(api::Event_free, create), ());
    }

    fn start(&mut self, start: impl FnOnce(*mut Handle) -> c_int) {
        self.settle();
        self.events.add(Object::new(api::Event_free, start), ());
        self.is_pending = true;
    }

    fn open_gates(&mut self) {
        self.gates.drain(..).for_each(|mut gate| _ = gate.write(&[0]));
    }

    /// Waits for the computation that is under way, since nobody else may touch its memory.
    fn settle(&mut self) {
        if std::mem::take(&mut self.is_pending) {
            self.open_gates();
            self.events.0.iter().flatten().for_each(|(event, ())| _ = nn!(Event_wait(event.0)));
        }
    }
}

/// The devices whose bits are set.
fn chosen(mask: usize) -> Vec<Handle> {
    let all = devices().expect("`run` has set TENON_NNAPI_OPTIONS").into_iter().enumerate();
    all.filter(|(bit, _)| mask >> bit & 1 == 1).map(|(_, (_, device))| device).collect()
}

fn file_of(length: usize) -> File {
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(&[1, 0, 0, 0].repeat(length.min(MOST_BYTES) / 4), 0).unwrap();
    file
}

/// With `size` for each open size, and one axis for an open rank.
fn specified(declared: &Type, size: usize) -> Type {
    let mut dims = declared.dims.clone();
    dims.extend((dims.is_empty() && declared.name.starts_with("TENSOR")).then_some(0));
    dims.iter_mut().filter(|it| **it == 0).for_each(|open| *open = size as u32);
    Type { dims, ..declared.clone() }
}

fn filled(declared: &Type, value: usize) -> Vec<u8> {
    let element = declared.encode(&[value as i64 as f64]);
    let count = declared.dims.iter().fold(1, |count: usize, &it| count.saturating_mul(it as usize));
    element.repeat(count.min(MOST_BYTES))
}
