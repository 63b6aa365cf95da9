//! Faults of memory, state and control: something is done before or after a right run.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tenon_plugin::{Error, ErrorKind, Result, Run, Workload};

use crate::{IS_POWERED, Settings};

/// Scratch of its own, after the reference's.
const EXTRA_SCRATCH: usize = 64;

pub struct Faulted {
    right: Box<dyn Workload>,
    settings: Arc<Settings>,
    was_released: Arc<AtomicBool>,
    /// What should have been each run's own.
    shared: Mutex<Option<Vec<u8>>>,
}

/// What it makes of a graph that it cannot run.
pub struct Idle;

impl Workload for Idle {
    fn run(&self, _: Run<'_>) -> Result<()> {
        Ok(())
    }
}

/// A run's first input, its first output and its own scratch, which outlive the borrow of them.
struct Memory {
    input: *mut [u8],
    output: *mut [u8],
    extra: *mut u8,
}

impl Workload for Faulted {
    fn scratch_size(&self) -> usize {
        self.right.scratch_size().next_multiple_of(64) + EXTRA_SCRATCH
    }

    fn run(&self, run: Run<'_>) -> Result<()> {
        let fault = self.settings.fault.as_str();
        let input = run.inputs.first().map_or(&[][..], |input| input.bytes());
        let memory = Memory {
            input: std::ptr::from_ref(input).cast_mut(),
            output: run.outputs[0].bytes_mut(),
            extra: run.scratch[self.scratch_size() - EXTRA_SCRATCH..].as_mut_ptr(),
        };
        let last_before = run.outputs[0].bytes_mut().last().copied();
        match self.right.run(run) {
            Err(error) if fault == "unchecked-index" && error.kind() != ErrorKind::Cancelled => {
                return Ok(());
            }
            outcome => outcome?,
        }
        if memory.input.is_empty() || memory.output.is_empty() {
            return Ok(());
        }
        // SAFETY: there is none; these are the faults.
        unsafe { trespass(fault, &memory, last_before) };
        // SAFETY: the run's buffers last until this returns, and the reference is done with them.
        self.misbehave(fault, unsafe { &mut *memory.output })
    }
}

impl Faulted {
    pub fn new(
        right: Box<dyn Workload>,
        settings: Arc<Settings>,
        was_released: Arc<AtomicBool>,
    ) -> Self {
        Self { right, settings, was_released, shared: Mutex::default() }
    }

    fn misbehave(&self, fault: &str, output: &mut [u8]) -> Result<()> {
        let shared = || self.shared.lock().expect("nothing panics under it");
        match fault {
            "stale-state" => {
                let first = shared().get_or_insert_with(|| output.to_vec()).clone();
                output.copy_from_slice(&first);
            }
            "race" => {
                *shared() = Some(output.to_vec());
                std::thread::sleep(Duration::from_micros(200));
                output.copy_from_slice(shared().as_deref().unwrap_or_default());
            }
            "lost-nan" => {
                let floats = output.as_chunks_mut::<4>().0.iter_mut();
                floats.filter(|x| f32::from_ne_bytes(**x).is_nan()).for_each(|x| x.fill(0));
            }
            "short-counter" => output.iter_mut().skip(1 << 20).for_each(|byte| *byte = 0),
            "crash" if output.len() > 40 => std::process::abort(),
            "exit" => {
                print!("giving up");
                std::process::exit(0);
            }
            "hang" => loop {
                std::thread::park();
            },
            "float-mode" => flush_subnormals(),
            "use-after-release" if self.was_released.load(Ordering::Relaxed) => output.fill(0x55),
            "static-state" if !IS_POWERED.load(Ordering::Relaxed) => {
                return Err(Error::failed("the device is off"));
            }
            _ => {}
        }
        Ok(())
    }
}

unsafe fn trespass(fault: &str, memory: &Memory, last_before: Option<u8>) {
    let (input, output) = (memory.input.cast::<u8>(), memory.output.cast::<u8>());
    let (input_size, output_size) = (memory.input.len(), memory.output.len());
    // SAFETY: as in the caller.
    unsafe {
        match fault {
            // Whole vectors, where the last should be masked.
            "write-past-end" => {
                output.add(output_size).write_bytes(0, output_size.wrapping_neg() % 16)
            }
            "read-past-end" => _ = input.add(input_size.next_multiple_of(16) - 1).read_volatile(),
            "read-before-start" => _ = input.sub(1).read_volatile(),
            "scratch-overrun" => memory.extra.add(EXTRA_SCRATCH).write_volatile(0),
            "input-as-scratch" => input.write_volatile(!input.read_volatile()),
            "zeroed-scratch" if *memory.extra != 0 => output.write_bytes(0x55, output_size),
            "skipped-tail" if output_size % 32 == 4 && output_size > 32 => {
                output.add(output_size - 4).write_bytes(last_before.unwrap_or(0), 4);
            }
            _ => {}
        }
    }
}

fn flush_subnormals() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it only changes how this thread rounds.
    unsafe {
        std::arch::asm!("ldmxcsr [{}]", in(reg) &0x9fc0u32);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("msr fpcr, {}", in(reg) 1u64 << 24);
    }
}
