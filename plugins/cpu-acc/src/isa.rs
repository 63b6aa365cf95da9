//! The instruction-set levels, and the choice among them.

use crate::kernels::Kernels;
#[cfg(target_arch = "aarch64")]
use crate::simd::Neon;
use crate::simd::{Arrays, Portable};
#[cfg(target_arch = "x86_64")]
use crate::simd::{Avx2, Avx512};

/// The values of the `isa` option. They are the same on every target, so settings carry over.
pub const CHOICES: &[&str] =
    &["auto", "portable", "avx2", "avx-vnni", "avx512-bw", "avx512", "neon", "neon-dot"];

pub struct Isa {
    pub name: &'static str,
    /// Gives the kernels if this processor can run them.
    pub detect: fn() -> Option<Box<dyn Kernels>>,
}

/// This target's levels, lowest first.
pub const ISAS: &[Isa] = &[
    Isa { name: "portable", detect: || Some(portable()) },
    #[cfg(target_arch = "x86_64")]
    Isa { name: "avx2", detect: || Some(Box::new(Avx2::<false>::detect()?)) },
    #[cfg(target_arch = "x86_64")]
    Isa { name: "avx-vnni", detect: || Some(Box::new(Avx2::<true>::detect()?)) },
    #[cfg(target_arch = "x86_64")]
    Isa { name: "avx512-bw", detect: || Some(Box::new(Avx512::<false>::detect()?)) },
    #[cfg(target_arch = "x86_64")]
    Isa { name: "avx512", detect: || Some(Box::new(Avx512::<true>::detect()?)) },
    #[cfg(target_arch = "aarch64")]
    Isa { name: "neon", detect: || Some(Box::new(Neon::<false>::detect()?)) },
    #[cfg(target_arch = "aarch64")]
    Isa { name: "neon-dot", detect: || Some(Box::new(Neon::<true>::detect()?)) },
];

fn portable() -> Box<dyn Kernels> {
    Box::<Portable>::new(Arrays)
}

/// The highest level that the processor has, going no higher than the one named `cap`. Another
/// architecture's level caps nothing.
pub fn best_up_to(cap: &str) -> (&'static Isa, Box<dyn Kernels>) {
    let allowed = ISAS.iter().position(|isa| isa.name == cap).map_or(ISAS.len(), |i| i + 1);
    let best = ISAS[..allowed].iter().rev().find_map(|isa| Some((isa, (isa.detect)()?)));
    best.unwrap_or_else(|| (&ISAS[0], portable()))
}
