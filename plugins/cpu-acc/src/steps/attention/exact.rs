//! One query's attention, a key at a time, without reading the keys and values that are hidden.

use tenon_plugin::graph::layers::Attention;

/// A query, with the keys and values that the causal mask leaves to it.
pub struct Query<'a> {
    /// The query times the layer's scale.
    pub scaled: &'a [f32],
    pub keys: &'a [f32],
    pub values: &'a [f32],
    /// The query's part of the mask, and the distance between its terms.
    pub mask: (&'a [f32], usize),
}

impl Query<'_> {
    pub fn attend(&self, output: &mut [f32]) {
        let scores = self.keys.chunks_exact(self.scaled.len()).enumerate().map(|(source, key)| {
            let mask = self.mask.0[source * self.mask.1];
            let is_hidden = mask <= Attention::HIDING_MASK;
            (if is_hidden { mask } else { dot(self.scaled, key) + mask }, is_hidden)
        });
        let mut peak = f32::NEG_INFINITY;
        for (score, _) in scores.clone() {
            if score.is_nan() {
                return output.fill(f32::NAN);
            }
            peak = peak.max(score);
        }
        // Without a finite peak, every weight is NaN.
        if peak.is_infinite() {
            return output.fill(f32::NAN);
        }
        let mut total = 0.0;
        output.fill(0.0);
        for ((score, is_hidden), value) in scores.zip(self.values.chunks_exact(output.len())) {
            // Floats as low as a hiding mask are so far apart that only the peak has any weight.
            if !is_hidden || score == peak {
                let weight = (score - peak).exp();
                total += weight;
                output.iter_mut().zip(value).for_each(|(sum, x)| *sum += weight * x);
            }
        }
        output.iter_mut().for_each(|sum| *sum /= total);
    }
}

/// Keeps eight partial sums, so that the compiler can vectorize it.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<8>(), b.as_chunks::<8>(), [0.0; 8]);
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}
