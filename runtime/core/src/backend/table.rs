//! Reads a plugin's table, and refuses one that cannot be trusted.

use std::mem::MaybeUninit;

use abi_stable::abi_stability::abi_checking::{
    AbiInstability, AbiInstabilityError, check_layout_compatibility,
};
use abi_stable::type_layout::{TLFieldOrFunction, TypeLayout};
use tenon_abi::{self as abi, BLOCKS, TenonLayouts, TenonPlugin};
use tenon_plugin::__private::wire;

/// The host's copy of a plugin's table, in which the blocks that the plugin lacks are null.
pub(crate) struct PluginTable {
    pub(super) raw: TenonPlugin,
    pub id: String,
    /// The level at which host and plugin work: the lower of theirs.
    pub level: u32,
    pub layout_checked: bool,
    /// A linked-in backend's table, which `raw` points into.
    _owner: Option<Box<tenon_plugin::__private::Table>>,
}

// SAFETY: by the contract, nothing that a table points at changes.
unsafe impl Send for PluginTable {}
// SAFETY: as above.
unsafe impl Sync for PluginTable {}

impl PluginTable {
    /// A linked-in backend goes through the same table and the same checks as a loaded one.
    pub fn linked<B: tenon_plugin::Backend>() -> Result<Self, String> {
        let table = Box::new(tenon_plugin::__private::Table::new::<B>());
        // SAFETY: the SDK made the table, and it is kept.
        let entries = unsafe { Self::read(table.as_ptr()) }?;
        Ok(Self { _owner: Some(table), ..entries })
    }

    /// # Safety
    ///
    /// `table` must be null or point at four readable bytes. If those are the magic number, it
    /// must be a table as the ABI describes it, valid for as long as the result is.
    pub unsafe fn read(table: *const TenonPlugin) -> Result<Self, String> {
        if table.is_null() {
            return Err(format!(
                "it does not work with a host of ABI level {}",
                abi::TENON_NEWEST_LEVEL
            ));
        }
        // SAFETY: the caller's promise. Nothing past `size` is read, so no reference is made.
        let (size, level) = unsafe {
            if (&raw const (*table).magic).read_unaligned() != abi::TENON_MAGIC {
                return Err("wrong ABI: its table does not begin with TENON_MAGIC".into());
            }
            let size = (*table).size as usize;
            if size < BLOCKS[0].end {
                return Err(format!(
                    "wrong ABI: its table has {size} bytes, and the least is {}",
                    BLOCKS[0].end
                ));
            }
            (size, (*table).level.min(abi::TENON_NEWEST_LEVEL))
        };
        let blocks = BLOCKS.iter().take_while(|block| block.end <= size && block.level <= level);
        let Some((last, block)) = blocks.enumerate().last() else {
            return Err("wrong ABI: its level is 0, and the first is 1".into());
        };
        let mut raw = MaybeUninit::<TenonPlugin>::zeroed();
        // SAFETY: whole blocks within `size` are copied, and zero is valid for every other field.
        let raw = unsafe {
            raw.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(table.cast(), block.end);
            raw.assume_init()
        };
        // SAFETY: the head of the table, which holds this pointer, is the same at every level.
        let layout_checked = unsafe { check_layouts(raw.layouts, last + 1) }?;
        // SAFETY: the core block is as we know it, so `id` is null or text.
        let id = unsafe { wire::string(raw.core.id) };
        let entries = Self { raw, id, level, layout_checked, _owner: None };
        entries.check_required().map(|()| entries)
    }

    pub fn is_only_when_named(&self) -> bool {
        self.raw.instance.flags & abi::TENON_PLUGIN_ONLY_WHEN_NAMED != 0
    }

    fn check_required(&self) -> Result<(), String> {
        if !is_id(&self.id) {
            return Err(format!(
                "its id {:?} is not made of ASCII letters, digits, _ and -",
                self.id
            ));
        }
        let core = &self.raw.core;
        require(&[
            ("supports", core.supports.is_some()),
            ("create_workload", core.create_workload.is_some()),
            ("run", core.run.is_some()),
        ])
    }

    /// Checks that each capability has the entries that it needs.
    pub(super) fn check_capabilities(
        &self,
        has: &tenon_plugin::Capabilities,
    ) -> Result<(), String> {
        if has.alignment > 4096 || has.alignment.count_ones() > 1 {
            return Err(format!("its alignment, {}, is no power of two up to 4096", has.alignment));
        }
        let TenonPlugin { compiler, queue, handles, .. } = &self.raw;
        let copies = (handles.read.is_some() && handles.write.is_some())
            || (handles.map.is_some() && handles.unmap.is_some());
        let none = tenon_plugin::Sources::default();
        require(&[
            ("compile", !has.compiles || compiler.compile.is_some()),
            ("submit and wait", !has.queues || (queue.submit.is_some() && queue.wait.is_some())),
            ("create_handle", !has.tensor_handles || handles.create_handle.is_some()),
            ("read and write, or map and unmap", !has.tensor_handles || copies),
            ("create_sub_tensor", !has.sub_tensors || handles.create_sub_tensor.is_some()),
            ("import_memory", has.imports == none || handles.import_memory.is_some()),
            ("export_memory", has.exports == none || handles.export_memory.is_some()),
        ])
    }
}

pub(crate) fn is_id(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}

fn require(entries: &[(&str, bool)]) -> Result<(), String> {
    match entries.iter().find(|(_, present)| !present) {
        Some((name, _)) => Err(format!("its table lacks {name}")),
        None => Ok(()),
    }
}

/// Whether the layouts of the first `count` blocks could be compared, and are right.
unsafe fn check_layouts(layouts: *const TenonLayouts, count: usize) -> Result<bool, String> {
    // SAFETY: the caller passes the pointer from a valid table.
    let Some(layouts) = (unsafe { layouts.as_ref() }).filter(|l| l.series == abi::LAYOUT_SERIES)
    else {
        return Ok(false);
    };
    // SAFETY: within one series of abi_stable, a `TypeLayout` is itself stable.
    let theirs =
        unsafe { wire::slice(layouts.blocks.cast::<&'static TypeLayout>(), layouts.count) };
    for (ours, theirs) in BLOCKS[..count].iter().zip(theirs) {
        // A linked-in backend has the host's own.
        if std::ptr::eq(ours.layout, *theirs) {
            continue;
        }
        let Err(errors) = check_layout_compatibility(ours.layout, theirs) else { continue };
        // A field that changes size also moves its neighbours; the deepest difference is the cause.
        let cause = errors.errors.iter().max_by_key(|error| error.stack_trace.len());
        let place = locate(ours.layout, cause);
        return Err(format!("wrong ABI: the layout of {place} differs from the host's"));
    }
    Ok(theirs.len() >= count)
}

/// Names a difference by the innermost of our structs that has it, as in `TenonAttribute.count`.
fn locate(block: &TypeLayout, difference: Option<&AbiInstabilityError>) -> String {
    let mut path = vec![block.name()];
    for step in difference.iter().flat_map(|difference| &difference.stack_trace) {
        match step.expected {
            TLFieldOrFunction::Field(field) if field.layout().name().starts_with("Tenon") => {
                path = vec![field.layout().name()];
            }
            TLFieldOrFunction::Field(field) => path.push(field.name()),
            TLFieldOrFunction::Function(function) => path.push(function.name.as_str()),
        }
    }
    let mut errors = difference.iter().flat_map(|difference| &difference.errs);
    path.extend(errors.find_map(|error| match error {
        AbiInstability::UnexpectedField(field) => Some(field.expected.name()),
        _ => None,
    }));
    path.retain(|name| is_declared(name));
    path.dedup();
    path.join(".")
}

/// Tells our fields from the names that abi_stable gives parameters and the insides of pointers.
fn is_declared(name: &str) -> bool {
    !name.ends_with(|c: char| c.is_ascii_digit())
}
