//! The instruction sets, and the choice among them.

use crate::kernels::Kernels;
use crate::simd;

pub struct Isa {
    pub name: &'static str,
    /// Gives the kernels if this processor can run them.
    pub detect: fn() -> Option<Box<dyn Kernels>>,
}

/// Makes both lists below from rows of a name, an architecture and a token, if it is detected.
macro_rules! isas {
    ($($name:literal $(on $arch:literal)? => $token:expr,)*) => {
        /// The values of the `isa` option. They are the same on every target, so settings carry over.
        pub const CHOICES: &[&str] = &["auto", $($name),*];

        /// This target's instruction sets, lowest first.
        pub const ISAS: &[Isa] = &[$(
            $(#[cfg(target_arch = $arch)])?
            Isa { name: $name, detect: || Some(Box::new($token?)) },
        )*];
    };
}

isas! {
    "portable" => Some(simd::PORTABLE),
    "avx2" on "x86_64" => simd::Avx2::<false>::detect(),
    "avx-vnni" on "x86_64" => simd::Avx2::<true>::detect(),
    "avx512-bw" on "x86_64" => simd::Avx512::<false>::detect(),
    "avx512" on "x86_64" => simd::Avx512::<true>::detect(),
    "neon" on "aarch64" => simd::Neon::<false>::detect(),
    "neon-dot" on "aarch64" => simd::Neon::<true>::detect(),
    "neon-i8mm" on "aarch64" => simd::Neon::detect_i8mm(),
}

/// The highest instruction set that the processor has, going no higher than the one named `cap`.
/// A name of another architecture caps nothing.
pub fn best_up_to(cap: &str) -> (&'static Isa, Box<dyn Kernels>) {
    let allowed = ISAS.iter().position(|isa| isa.name == cap).map_or(ISAS.len(), |i| i + 1);
    let best = ISAS[..allowed].iter().rev().find_map(|isa| Some((isa, (isa.detect)()?)));
    best.unwrap_or_else(|| (&ISAS[0], Box::new(simd::PORTABLE)))
}
