//! Draws the values of a model's random operators.

use std::f32::consts::TAU;

use tenon_import::Noise;

use crate::{Error, Result};

/// What decides the noise of one run.
#[derive(Clone, Copy)]
pub(super) struct RunSeed {
    /// The caller's seed, for the operators that have none in the file.
    pub seed: Option<u64>,
    /// How many runs the network has begun before this one.
    pub run: u64,
}

impl RunSeed {
    /// `value` is the noise's number within the run. In a rolled loop, `turn` tells the draws of one
    /// value apart. It is 0 elsewhere.
    pub fn draw(self, value: usize, turn: u64, noise: &Noise, values: &mut [f32]) -> Result<()> {
        let stream = match (noise.seed, self.seed) {
            (Some(seed), _) => seed,
            (None, Some(seed)) => SplitMix64(seed).next() ^ value as u64,
            // Asked for each time, so that forked processes do not share their noise.
            (None, None) => getrandom::u64().map_err(|error| {
                Error::System(format!("the system gives no random numbers ({error}); set a seed"))
            })?,
        };
        let stream = if turn == 0 { stream } else { stream ^ SplitMix64(turn).next() };
        let mut generator = SplitMix64(SplitMix64(SplitMix64(stream).next() ^ self.run).next());
        for pair in values.chunks_mut(2) {
            let uniform = generator.uniform_pair();
            let drawn = if noise.is_normal { box_muller(uniform) } else { uniform };
            pair.copy_from_slice(&drawn[..pair.len()]);
        }
        Ok(())
    }
}

/// Two independent standard normal values from two uniform ones.
fn box_muller([u, v]: [f32; 2]) -> [f32; 2] {
    let (radius, (sin, cos)) = ((-2.0 * (1.0 - u).ln()).sqrt(), (TAU * v).sin_cos());
    [radius * cos, radius * sin]
}

/// A generator whose sequence for a seed does not depend on the version of any library.
struct SplitMix64(u64);

impl SplitMix64 {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    }

    /// From 0 up to 1, in the steps that `f32` holds exactly.
    fn uniform_pair(&mut self) -> [f32; 2] {
        let bits = self.next();
        [bits as u32, (bits >> 32) as u32].map(|half| (half >> 8) as f32 / (1 << 24) as f32)
    }
}
