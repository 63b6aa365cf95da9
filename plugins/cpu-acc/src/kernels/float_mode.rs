//! The processor's floating-point mode.
//!
//! Subnormal numbers make multiplication many times slower, so GEMM and convolution kernels flush
//! them to zero. All other code keeps them, since `log(p + 1e-38)` must not become `log(0)`.
//!
//! Rust assumes the standard mode, and may compute constants or move arithmetic as if it held. So
//! only sums of products belong under [`FloatMode::flushing`]: either mode's result will do there.

/// Holds this thread in a mode until it is dropped.
pub struct FloatMode {
    /// The mode to restore, if it differs.
    saved: Option<control::Word>,
}

impl FloatMode {
    /// IEEE 754's default, whatever mode the application has left the thread in.
    pub fn standard() -> Self {
        Self::enter(false)
    }

    /// The same, but subnormal operands and results are zero.
    pub fn flushing() -> Self {
        Self::enter(true)
    }

    fn enter(flushes: bool) -> Self {
        let saved = control::read();
        let wanted = control::mode(saved, flushes);
        if wanted != saved {
            control::write(wanted);
        }
        Self { saved: (wanted != saved).then_some(saved) }
    }
}

impl Drop for FloatMode {
    fn drop(&mut self) {
        if let Some(saved) = self.saved {
            control::write(saved);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub type Word = u32;

    /// Every exception masked and rounding to nearest, perhaps with FTZ and DAZ.
    pub fn mode(saved: Word, flushes: bool) -> Word {
        // Changing the sticky flags would only cost time.
        (saved & 0x3f) | if flushes { 0x9fc0 } else { 0x1f80 }
    }

    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: stores MXCSR to a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: the word has no reserved bit set, and traps stay as they were or are masked.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub type Word = u64;

    /// No traps, no default NaN, and rounding to nearest. Flushing to zero covers inputs too.
    pub fn mode(_: Word, flushes: bool) -> Word {
        Word::from(flushes) << 24
    }

    pub fn read() -> Word {
        let word;
        // SAFETY: reads FPCR.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: the word has no reserved bit set, and traps stay as they were or are masked.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub type Word = u8;

    pub fn mode(saved: Word, _: bool) -> Word {
        saved
    }

    pub fn read() -> Word {
        0
    }

    pub fn write(_: Word) {}
}
