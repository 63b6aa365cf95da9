//! A small client of ONNX Runtime's C API.

use std::ffi::{CStr, CString, c_char};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use libloading::Library;
use onnxruntime_ep_tenon as _;
use ort_sys::{
    GraphOptimizationLevel, ONNXTensorElementDataType as Element, OrtAllocator, OrtApi, OrtApiBase,
    OrtEnv, OrtEpDevice, OrtLoggingLevel, OrtSession, OrtStatusPtr, OrtValue,
};

use crate::variable;

/// A model with a larger input is not run.
const MOST_ELEMENTS: i64 = 1 << 13;

pub type Result<T = ()> = std::result::Result<T, String>;

/// Calls a function of the API that returns a status. `=> out` names the place for its result.
macro_rules! ort {
    ($ort:expr, $name:ident($($argument:expr),*) => $out:expr) => {{
        let mut out = $out;
        ort!($ort, $name($($argument,)* &raw mut out)).map(|()| out)
    }};
    ($ort:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: callers pass objects that are alive, and lists of the lengths that they give.
        $ort.check(unsafe { ($ort.api.$name)($($argument),*) })
    };
}

struct Owned<T>(*mut T, unsafe extern "system" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is its own release function, which takes null too.
        unsafe { (self.1)(self.0) }
    }
}

pub struct Ort {
    api: &'static OrtApi,
    env: *mut OrtEnv,
    allocator: *mut OrtAllocator,
    provider: *const OrtEpDevice,
}

/// How a session is made.
#[derive(Clone, Default)]
pub struct Options {
    pub optimizes: bool,
    pub entries: Vec<(String, String)>,
    /// The provider's options, if it is used.
    pub provider: Option<Vec<(String, String)>>,
}

/// The arguments of a run.
#[derive(Clone, Copy)]
pub struct Feed {
    /// What each open size is.
    pub size: i64,
    /// What each integer is.
    pub value: i64,
    /// Pairs of an input and an output that have the same tensor.
    pub shared: &'static [[usize; 2]],
}

pub struct Session<'o>(&'o Ort, Owned<OrtSession>);

impl Ort {
    pub fn open() -> Self {
        let paths = [variable("TENON_FUZZ_ORT"), variable("TENON_FUZZ_LIBRARIES") + "/forward.so"];
        // SAFETY: the two libraries have these symbols, and are never closed.
        let api = unsafe {
            unsafe extern "system" {
                fn CreateEpFactories();
                fn ReleaseEpFactory();
            }
            let [ort, forward] =
                paths.each_ref().map(|path| ManuallyDrop::new(Library::new(path).unwrap()));
            let slot = |name: &str| *forward.get::<*mut unsafe extern "system" fn()>(name).unwrap();
            slot("create_factories").write(CreateEpFactories);
            slot("release_factory").write(ReleaseEpFactory);
            let base = ort.get::<unsafe extern "system" fn() -> *const OrtApiBase>("OrtGetApiBase");
            &*((*base.unwrap()()).GetApi)(24)
        };
        let mut ort = Self { api, env: null_mut(), allocator: null_mut(), provider: null_mut() };
        ort.start(&c_path(paths[1].as_ref())).unwrap();
        ort
    }

    fn start(&mut self, library: &CStr) -> Result {
        let quiet = OrtLoggingLevel::ORT_LOGGING_LEVEL_FATAL;
        self.env = ort!(self, CreateEnv(quiet, c"".as_ptr()) => null_mut())?;
        ort!(self, DisableTelemetryEvents(self.env))?;
        self.allocator = ort!(self, GetAllocatorWithDefaultOptions() => null_mut())?;
        ort!(
            self,
            RegisterExecutionProviderLibrary(self.env, c"tenon".as_ptr(), library.as_ptr())
        )?;
        let mut devices = std::ptr::null();
        let count = ort!(self, GetEpDevices(self.env, &mut devices) => 0)?;
        // SAFETY: the list has `count` devices, each with a name.
        self.provider = unsafe {
            let name = |device| CStr::from_ptr((self.api.EpDevice_EpName)(device));
            let mut all = (0..count).map(|at| *devices.add(at));
            all.find(|&device| name(device) == c"TenonExecutionProvider").ok_or("no provider")?
        };
        Ok(())
    }

    fn check(&self, status: OrtStatusPtr) -> Result {
        if status.0.is_null() {
            return Ok(());
        }
        let status = Owned(status.0, self.api.ReleaseStatus);
        // SAFETY: the status owns the message.
        Err(unsafe { CStr::from_ptr((self.api.GetErrorMessage)(status.0)) }
            .to_string_lossy()
            .into())
    }

    pub fn session(&self, model: &Path, options: &Options) -> Result<Session<'_>> {
        let made = ort!(self, CreateSessionOptions() => null_mut())?;
        let _owner = Owned(made, self.api.ReleaseSessionOptions);
        // Each tensor is then an allocation of its own, whose bounds the sanitizer knows.
        ort!(self, DisableCpuMemArena(made))?;
        ort!(self, DisableMemPattern(made))?;
        ort!(self, SetIntraOpNumThreads(made, 1))?;
        let level = match options.optimizes {
            true => GraphOptimizationLevel::ORT_ENABLE_BASIC,
            false => GraphOptimizationLevel::ORT_DISABLE_ALL,
        };
        ort!(self, SetSessionGraphOptimizationLevel(made, level))?;
        for [key, value] in c_pairs(&options.entries) {
            ort!(self, AddSessionConfigEntry(made, key.as_ptr(), value.as_ptr()))?;
        }
        if let Some(pairs) = options.provider.as_deref().map(c_pairs) {
            let [keys, values] =
                [0, 1].map(|at| Vec::from_iter(pairs.iter().map(|it| it[at].as_ptr())));
            let (keys, values, device) = (keys.as_ptr(), values.as_ptr(), &self.provider);
            ort!(
                self,
                SessionOptionsAppendExecutionProvider_V2(
                    made,
                    self.env,
                    device,
                    1,
                    keys,
                    values,
                    pairs.len()
                )
            )?;
        }
        let session =
            ort!(self, CreateSession(self.env, c_path(model).as_ptr(), made) => null_mut())?;
        Ok(Session(self, Owned(session, self.api.ReleaseSession)))
    }

    /// Takes over a name that ONNX Runtime has allocated.
    fn take(&self, name: *mut c_char) -> Result<CString> {
        // SAFETY: it is a C string.
        let copy = unsafe { CStr::from_ptr(name) }.into();
        ort!(self, AllocatorFree(self.allocator, name.cast())).map(|()| copy)
    }
}

impl Session<'_> {
    pub fn run(&self, feed: Feed) -> Result {
        let &Self(ort, Owned(session, _)) = self;
        let (mut input_names, mut inputs, mut output_names) = (Vec::new(), Vec::new(), Vec::new());
        for at in 0..ort!(ort, SessionGetInputCount(session) => 0)? {
            let name = ort!(ort, SessionGetInputName(session, at, ort.allocator) => null_mut())?;
            input_names.push(ort.take(name)?);
            inputs.push(self.input(at, feed)?);
        }
        for at in 0..ort!(ort, SessionGetOutputCount(session) => 0)? {
            let name = ort!(ort, SessionGetOutputName(session, at, ort.allocator) => null_mut())?;
            output_names.push(ort.take(name)?);
        }
        let given = Vec::from_iter(inputs.iter().map(|input| input.0));
        let mut outputs = vec![null_mut(); output_names.len()];
        for &[input, output] in feed.shared {
            if let (Some(input), Some(output)) = (given.get(input), outputs.get_mut(output)) {
                *output = *input;
            }
        }
        let [from, to] = [&input_names, &output_names]
            .map(|names| Vec::from_iter(names.iter().map(|name| name.as_ptr())));
        let (values, results) = (given.as_ptr().cast(), outputs.as_mut_ptr());
        let outcome = ort!(
            ort,
            Run(
                session,
                std::ptr::null(),
                from.as_ptr(),
                values,
                from.len(),
                to.as_ptr(),
                to.len(),
                results
            )
        );
        let new = outputs.into_iter().filter(|output| !given.contains(output));
        new.for_each(|output| drop(Owned(output, ort.api.ReleaseValue)));
        outcome
    }

    fn input(&self, index: usize, feed: Feed) -> Result<Owned<OrtValue>> {
        let &Self(ort, Owned(session, _)) = self;
        let declared = ort!(ort, SessionGetInputTypeInfo(session, index) => null_mut())?;
        let _owner = Owned(declared, ort.api.ReleaseTypeInfo);
        let info = ort!(ort, CastTypeInfoToTensorInfo(declared) => std::ptr::null())?;
        let info = Some(info).filter(|it| !it.is_null()).ok_or("an input is no tensor")?;
        let mut code = 0i32;
        ort!(ort, GetTensorElementType(info, (&raw mut code).cast()))?;
        let Some((element, bytes)) = element(code, feed.value) else {
            return Err(format!("an input has the type {code}"));
        };
        let mut sizes = vec![0; ort!(ort, GetDimensionsCount(info) => 0)?];
        ort!(ort, GetDimensions(info, sizes.as_mut_ptr(), sizes.len()))?;
        sizes.iter_mut().filter(|size| **size < 0).for_each(|open| *open = feed.size.max(0));
        if sizes.iter().fold(1, |count: i64, &it| count.saturating_mul(it.max(1))) > MOST_ELEMENTS {
            return Err("an input is too large".into());
        }
        let (start, rank) = (sizes.as_ptr(), sizes.len());
        let value =
            ort!(ort, CreateTensorAsOrtValue(ort.allocator, start, rank, element) => null_mut())?;
        let data = ort!(ort, GetTensorMutableData(value) => null_mut())?.cast::<u8>();
        let content = bytes.repeat(sizes.iter().product::<i64>() as usize);
        if !content.is_empty() {
            // SAFETY: the tensor has this many elements of this type.
            unsafe { data.copy_from(content.as_ptr(), content.len()) };
        }
        Ok(Owned(value, ort.api.ReleaseValue))
    }
}

/// The type with this number, and `value` as one of its elements.
fn element(code: i32, value: i64) -> Option<(Element, Vec<u8>)> {
    use Element::*;
    let integer = |width: usize| value.to_le_bytes()[..width].to_vec();
    let all = [
        (ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, (value as f32).to_le_bytes().into()),
        (ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, (value as f64).to_le_bytes().into()),
        (
            ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
            half::f16::from_f32(value as f32).to_le_bytes().into(),
        ),
        (ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, vec![(value != 0).into()]),
        (ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, integer(1)),
        (ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, integer(1)),
        (ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16, integer(2)),
        (ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, integer(4)),
        (ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32, integer(4)),
        (ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, integer(8)),
        (ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64, integer(8)),
    ];
    all.into_iter().find(|&(element, _)| element as i32 == code)
}

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap()
}

fn c_pairs(pairs: &[(String, String)]) -> Vec<[CString; 2]> {
    pairs
        .iter()
        .map(|(key, value)| [key, value].map(|it| CString::new(&**it).unwrap_or_default()))
        .collect()
}
