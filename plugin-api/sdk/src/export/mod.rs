//! Puts a [`Backend`] behind the C ABI.
//!
//! Each entry is sound if the host keeps the contract in `tenon-abi`: that is the reason for every
//! `unsafe` block in this module that does not give another.

mod guard;
mod handles;
mod instance;
mod network;
mod workload;

use std::ffi::CString;
use std::sync::atomic::{AtomicU32, Ordering};

use tenon_abi::{self as abi, TenonLayouts, TenonOption, TenonPlugin, Void};

use crate::wire::c_string;
use crate::{Backend, OptionInfo};

/// Exports a [`Backend`] as this library's plugin. Use it once, in a `cdylib`.
#[macro_export]
macro_rules! export_backend {
    ($backend:ty) => {
        /// The one symbol that Tenon looks for.
        #[unsafe(no_mangle)]
        pub extern "C" fn tenon_plugin_entry(
            host_level: u32,
        ) -> *const $crate::__private::abi::TenonPlugin {
            static TABLE: ::std::sync::OnceLock<$crate::__private::Table> =
                ::std::sync::OnceLock::new();
            $crate::__private::Table::note_host_level(host_level);
            TABLE.get_or_init($crate::__private::Table::for_library::<$backend>).as_ptr()
        }
    };
}

/// The lowest ABI level among the hosts that have loaded this library.
static HOST_LEVEL: AtomicU32 = AtomicU32::new(abi::TENON_NEWEST_LEVEL);

/// The level of the graphs and tensors that `B` sends to the host. The host must be able to read
/// them, and will offer them back to `B`.
fn reply_level<B: Backend>() -> u32 {
    HOST_LEVEL.load(Ordering::Relaxed).min(B::INFO.level)
}

/// A backend's table, with everything that it points at.
pub struct Table {
    raw: TenonPlugin,
    _layouts: (Vec<TenonLayouts>, Vec<*const Void>),
    _options: Vec<TenonOption>,
    _texts: Vec<CString>,
}

// SAFETY: nothing that it points at ever changes.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

impl Table {
    /// The table of a backend that is linked into the host.
    pub fn new<B: Backend>() -> Self {
        let mut texts = Vec::new();
        let mut text = |text: &str| {
            texts.push(c_string(text));
            texts[texts.len() - 1].as_ptr()
        };
        let option = |option: &OptionInfo| TenonOption {
            name: text(option.name),
            help: text(option.help),
            default_value: text(&option.default.text()),
            choices: if option.choices.is_empty() {
                std::ptr::null()
            } else {
                text(&option.choices.join("|"))
            },
            option_type: option.default.option_type(),
        };
        let options: Vec<_> = B::INFO.options.iter().map(option).collect();
        let blocks: Vec<*const Void> =
            abi::BLOCKS.iter().map(|block| std::ptr::from_ref(block.layout).cast()).collect();
        let (series, count) = (abi::LAYOUT_SERIES, blocks.len() as u32);
        let layouts = vec![TenonLayouts { series, count, blocks: blocks.as_ptr() }];
        let raw = TenonPlugin {
            magic: abi::TENON_MAGIC,
            size: size_of::<TenonPlugin>() as u32,
            level: B::INFO.level,
            layouts: layouts.as_ptr(),
            core: abi::TenonCoreBlock {
                id: text(B::INFO.id),
                version: text(B::INFO.version),
                supports: Some(instance::supports::<B>),
                create_workload: Some(network::create_workload),
                run: Some(workload::run),
                destroy_workload: Some(workload::destroy),
            },
            instance: abi::TenonInstanceBlock {
                priority: B::INFO.priority,
                flags: B::INFO.flags,
                options: options.as_ptr(),
                option_count: options.len() as u32,
                create: Some(instance::create::<B>),
                destroy: Some(instance::destroy::<B>),
                describe: Some(instance::describe::<B>),
            },
            network: abi::TenonNetworkBlock {
                notify: Some(instance::notify::<B>),
                create_network: Some(instance::create_network::<B>),
                destroy_network: Some(network::destroy),
                acquire_memory: Some(network::acquire_memory),
                release_memory: Some(network::release_memory),
            },
            compiler: abi::TenonCompilerBlock {
                infer_custom: Some(instance::infer_custom::<B>),
                optimize_subgraph: B::INFO.optimizes.then_some(instance::optimize_subgraph::<B>),
                compile: Some(network::compile),
            },
            queue: abi::TenonQueueBlock {
                submit: Some(workload::submit),
                wait: Some(workload::wait),
            },
            handles: handles::BLOCK,
        };
        Self { raw, _layouts: (layouts, blocks), _options: options, _texts: texts }
    }

    /// The table of a backend in a library of its own, whose panics are not the host's to print.
    pub fn for_library<B: Backend>() -> Self {
        guard::silence_panics();
        Self::new::<B>()
    }

    /// Records the level that a host passed to `tenon_plugin_entry`.
    pub fn note_host_level(level: u32) {
        HOST_LEVEL.fetch_min(level, Ordering::Relaxed);
    }

    /// Valid for as long as `self` stays where it is.
    pub fn as_ptr(&self) -> *const TenonPlugin {
        &self.raw
    }
}
