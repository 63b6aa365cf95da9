//! Subnormal numbers slow a multiplier many times over, so kernels run with them flushed to zero.

/// Flushes subnormals on this thread until it is dropped.
pub struct FlushSubnormals {
    saved: control::Word,
}

impl FlushSubnormals {
    pub fn begin() -> Self {
        let saved = control::read();
        control::write(control::for_kernels(saved));
        Self { saved }
    }
}

impl Drop for FlushSubnormals {
    fn drop(&mut self) {
        control::write(self.saved);
    }
}

/// What the processor takes `x` for. The C library sees a subnormal's bits, and then computes
/// nonsense from it in this mode, so it must be given this instead.
#[inline(always)]
pub fn flushed(x: f32) -> f32 {
    const EXPONENT: u32 = f32::INFINITY.to_bits();
    // Hidden, or the compiler makes a float comparison of it, which this mode would answer wrongly.
    let bits = std::hint::black_box(x.to_bits());
    f32::from_bits(if bits & EXPONENT == 0 { bits & 1 << 31 } else { bits })
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub type Word = u32;

    /// Flush to zero, denormals are zero, every exception masked, and rounding to nearest.
    pub fn for_kernels(saved: Word) -> Word {
        // Changing the sticky flags would only cost time.
        0x9fc0 | (saved & 0x3f)
    }

    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: stores MXCSR to a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: the word has no reserved bit set, and no kernel depends on subnormal results.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub type Word = u64;

    /// Flush to zero, which covers inputs too. No traps, no default NaN, and rounding to nearest.
    pub fn for_kernels(_: Word) -> Word {
        1 << 24
    }

    pub fn read() -> Word {
        let word;
        // SAFETY: reads FPCR.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: the word has no reserved bit set, and no kernel depends on subnormal results.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub type Word = u8;

    pub fn for_kernels(saved: Word) -> Word {
        saved
    }

    pub fn read() -> Word {
        0
    }

    pub fn write(_: Word) {}
}
