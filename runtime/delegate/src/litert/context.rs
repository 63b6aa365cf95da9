//! One subgraph of an interpreter, for the length of one call from it.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{self, NonNull};

use anyhow::{Context as _, Result, ensure};
#[cfg(not(all(windows, target_env = "gnu")))]
use libc::malloc;
use tenon::graph::Shape;
use tenon::{DataType, TensorInfo, TensorView, TensorViewMut};
use tenon_import::fragment::{Code, Node};

use super::abi::{self, Array};
use super::parameters;

// MinGW's `malloc` is that of msvcrt.dll, whose blocks LiteRT's C library cannot free.
#[cfg(all(windows, target_env = "gnu"))]
#[link(name = "ucrtbase", kind = "raw-dylib")]
unsafe extern "C" {
    #[link_name = "_malloc_base"]
    fn malloc(size: usize) -> *mut std::ffi::c_void;
}

pub struct Context(NonNull<abi::Context>);

/// Nodes that LiteRT would replace by one kernel.
pub struct Partition {
    pub nodes: Vec<c_int>,
    /// What they write and something else reads.
    pub outputs: Vec<usize>,
}

impl Context {
    /// # Safety
    ///
    /// `raw` must be null or come from LiteRT, in a call that lasts as long as the result.
    pub unsafe fn new(raw: *mut abi::Context) -> Option<Self> {
        NonNull::new(raw).map(Self)
    }

    /// LiteRT changes the struct while it is called, so this must not be held across a call.
    fn fields(&self) -> &abi::Context {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.as_ref() }
    }

    pub(super) fn tensors(&self) -> &[abi::Tensor] {
        // SAFETY: the array changes only in calls that take `&mut self`.
        unsafe { abi::slice(self.fields().tensors, self.fields().tensors_size) }
    }

    pub(super) fn tensor(&self, index: usize) -> Result<&abi::Tensor> {
        self.tensors().get(index).with_context(|| format!("LiteRT has no tensor {index}"))
    }

    pub fn report(&mut self, message: &str) {
        let (report, message) = (self.fields().report_error, c_text(message));
        // SAFETY: the format takes one string.
        unsafe { report(self.0.as_ptr(), c"%s".as_ptr(), message.as_ptr()) }
    }

    /// The indices of the nodes, in the order in which they run.
    pub fn execution_plan(&mut self) -> Result<Vec<c_int>> {
        let (get, mut plan) = (self.fields().get_execution_plan, ptr::null());
        // SAFETY: the plan is valid until the next such call, and is copied at once.
        unsafe {
            check(get(self.0.as_ptr(), &mut plan), "list its nodes")?;
            Ok(Array::elements(plan).to_vec())
        }
    }

    /// The node that runs at this `place` of the order, named by its index and its first output.
    pub fn node(&mut self, index: c_int, place: usize) -> Result<Node> {
        let get = self.fields().get_node_and_registration;
        let (mut node, mut registration) = (ptr::null(), ptr::null());
        // SAFETY: on success both are valid until the graph changes, and all is copied at once. An
        // older LiteRT's registration is shorter than ours, so no reference to it is made.
        unsafe {
            check(get(self.0.as_ptr(), index, &mut node, &mut registration), "give a node")?;
            let (node, number) = (&*node, (*registration).builtin_code);
            let code = match number {
                abi::CUSTOM_OPERATOR => Code::Custom {
                    name: text((*registration).custom_name),
                    options: abi::slice(node.custom_initial_data, node.custom_initial_data_size)
                        .to_vec(),
                },
                _ => Code::Builtin(number),
            };
            let indices = |array| Array::elements(array).iter().map(|&i| self.tensor_index(i));
            let outputs: Vec<_> = indices(node.outputs).flatten().collect();
            let namesake = outputs.first().map_or(ptr::null(), |&first| self.tensors()[first].name);
            Ok(Node {
                index: place,
                name: format!("#{index} {}", text(namesake)).into(),
                code,
                version: (*registration).version,
                options: parameters::read(number, node.builtin_data),
                // A struct does not say where it ends, so only the version shows a new field.
                unknown_field: None,
                inputs: indices(node.inputs).collect(),
                intermediates: indices(node.intermediates).flatten().collect(),
                outputs,
            })
        }
    }

    /// `None` for a tensor that is left out.
    fn tensor_index(&self, index: c_int) -> Option<usize> {
        usize::try_from(index).ok().filter(|&index| index < self.tensors().len())
    }

    /// How LiteRT would group these nodes.
    pub fn partitions(&mut self, nodes: &[c_int]) -> Result<Vec<Partition>> {
        let (preview, nodes) = (self.fields().preview_delegate_partitioning, int_array(nodes));
        let (mut first, mut count) = (ptr::null(), 0);
        // SAFETY: the answer is valid until the next such call, and is copied at once.
        unsafe {
            let status = preview(self.0.as_ptr(), nodes.as_ptr().cast(), &mut first, &mut count);
            check(status, "partition its graph")?;
            let partition = |params: &abi::DelegateParams| {
                let outputs = Array::elements(params.output_tensors).iter();
                Partition {
                    nodes: Array::elements(params.nodes_to_replace).to_vec(),
                    outputs: outputs.filter_map(|&index| self.tensor_index(index)).collect(),
                }
            };
            Ok(abi::slice(first, count).iter().map(partition).collect())
        }
    }

    /// Replaces each partition of `nodes` by a kernel, whose `init` is called before this returns.
    ///
    /// # Safety
    ///
    /// `delegate` must be the one that LiteRT is applying.
    pub unsafe fn replace(
        &mut self,
        nodes: &[c_int],
        kernel: abi::Registration,
        delegate: *mut abi::Delegate,
    ) -> Result<()> {
        let replace = self.fields().replace_node_subsets_with_delegate_kernels;
        let nodes = int_array(nodes);
        // SAFETY: the caller's promise; LiteRT copies the array.
        let status = unsafe { replace(self.0.as_ptr(), kernel, nodes.as_ptr().cast(), delegate) };
        check(status, "replace its nodes")
    }

    pub fn shape(&self, index: usize) -> Result<Shape> {
        // SAFETY: the sizes change only in calls that take `&mut self`.
        let sizes = unsafe { Array::elements(self.tensor(index)?.dims) };
        let shape = sizes.iter().map(|&size| usize::try_from(size)).collect::<Result<_, _>>();
        shape.with_context(|| format!("tensor {index} has the shape {sizes:?}"))
    }

    /// Whether LiteRT's kernels expect its value before anything has run.
    pub fn is_prepared(&self, index: usize) -> bool {
        self.tensor(index).is_ok_and(|tensor| tensor.allocation_type == abi::allocation::PREPARED)
    }

    /// Takes a tensor out of the arena, so that it can be resized during a run.
    pub fn make_dynamic(&mut self, index: usize) -> Result<()> {
        if self.tensor(index)?.allocation_type == abi::allocation::ARENA {
            // SAFETY: the index is in range, and LiteRT's own kernels do the same to their outputs.
            let tensor = unsafe { &mut *self.fields().tensors.add(index) };
            (tensor.allocation_type, tensor.data) = (abi::allocation::DYNAMIC, ptr::null_mut());
        }
        Ok(())
    }

    pub fn resize(&mut self, index: usize, shape: &[usize]) -> Result<()> {
        self.tensor(index)?;
        let sizes = shape.iter().map(|&size| c_int::try_from(size)).collect::<Result<Vec<_>, _>>();
        let array =
            int_array(&sizes.with_context(|| format!("{shape:?} is too large for LiteRT"))?);
        let (resize, tensors) = (self.fields().resize_tensor, self.fields().tensors);
        // SAFETY: the index is in range, and LiteRT takes over a block from `malloc` that is filled.
        unsafe {
            let owned = malloc(size_of_val(&*array)).cast::<c_int>();
            ensure!(!owned.is_null(), "out of memory");
            owned.copy_from_nonoverlapping(array.as_ptr(), array.len());
            check(resize(self.0.as_ptr(), tensors.add(index), owned.cast()), "resize an output")
        }
    }

    pub fn view(&self, index: usize, data_type: DataType) -> Result<TensorView<'_>> {
        let (info, tensor) = (TensorInfo::new(data_type, self.shape(index)?), self.tensor(index)?);
        // SAFETY: the tensor holds `bytes` bytes, which only `view_mut` lets anybody write.
        let bytes = unsafe { abi::slice(tensor.data, tensor.bytes.min(info.byte_size())) };
        Ok(TensorView::from_bytes(info, bytes)?)
    }

    /// # Safety
    ///
    /// The tensor must be writable, and there must be no other view of its memory.
    pub unsafe fn view_mut(&self, index: usize, data_type: DataType) -> Result<TensorViewMut<'_>> {
        let (info, tensor) = (TensorInfo::new(data_type, self.shape(index)?), self.tensor(index)?);
        let size = tensor.bytes.min(info.byte_size());
        let bytes = match NonNull::new(tensor.data) {
            // SAFETY: the caller's promise.
            Some(data) => unsafe { std::slice::from_raw_parts_mut(data.as_ptr(), size) },
            None => &mut [],
        };
        Ok(TensorViewMut::from_bytes(info, bytes)?)
    }
}

fn check(status: abi::Status, action: &str) -> Result<()> {
    ensure!(status == abi::OK, "LiteRT failed to {action}");
    Ok(())
}

/// The layout of an [`abi::IntArray`].
fn int_array(elements: &[c_int]) -> Vec<c_int> {
    [&[elements.len() as c_int], elements].concat()
}

/// Empty for a null pointer.
///
/// # Safety
///
/// `text` must be null or end with a zero.
pub unsafe fn text(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}
