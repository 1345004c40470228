//! The distribution of an activation, in constant memory, and the range that bytes should cover of it.

use super::Calibration;

/// The bins on each side of zero.
const SIDE: usize = 4096;
const STEPS: f64 = 255.0;

/// Counts in equal bins from `-reach` to `reach`, which doubles whenever a value passes it.
pub(super) struct Histogram {
    counts: Vec<f64>,
    reach: f64,
    /// Zeros are counted apart, since every range holds them exactly.
    zeros: f64,
    low: f64,
    high: f64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: vec![0.0; 2 * SIDE], reach: 0.0, zeros: 0.0, low: 0.0, high: 0.0 }
    }
}

impl Histogram {
    /// `values` are finite.
    pub(super) fn add(&mut self, values: &[f32]) {
        let (low, high) = values.iter().fold((0f32, 0f32), |(low, high), &value| (low.min(value), high.max(value)));
        (self.low, self.high) = (self.low.min(low.into()), self.high.max(high.into()));
        let needed = self.high.max(-self.low);
        if self.reach == 0.0 {
            self.reach = needed.log2().ceil().exp2();
        }
        while self.reach < needed {
            let mut merged = vec![0.0; 2 * SIDE];
            self.counts.iter().enumerate().for_each(|(bin, count)| merged[(SIDE + bin) / 2] += count);
            (self.counts, self.reach) = (merged, 2.0 * self.reach);
        }
        let (per_unit, mut zeros) = (SIDE as f64 / self.reach, 0usize);
        for &value in values {
            let bin = ((f64::from(value) * per_unit + SIDE as f64) as usize).min(2 * SIDE - 1);
            self.counts[bin] += f64::from(u8::from(value != 0.0));
            zeros += usize::from(value == 0.0);
        }
        self.zeros += zeros as f64;
    }

    /// The two ends, which have zero between them.
    pub(super) fn range(&self, method: Calibration) -> (f32, f32) {
        let (low, high) = match method {
            _ if self.reach == 0.0 => (0.0, 0.0),
            Calibration::MinMax => (self.low, self.high),
            Calibration::Percentile(share) => self.percentiles(share),
            Calibration::Mse => self.least_squares(),
            Calibration::Kl => self.least_divergence(),
        };
        (low.clamp(self.low, 0.0) as f32, high.clamp(0.0, self.high) as f32)
    }

    /// The relative L2 error of bytes that cover this range.
    pub(super) fn error(&self, (low, high): (f32, f32)) -> f64 {
        let squares: f64 = self.bins().map(|(value, count)| count * value * value).sum();
        if squares > 0.0 { (self.squared_error(low.into(), high.into()) / squares).sqrt() } else { 0.0 }
    }

    fn width(&self) -> f64 {
        self.reach / SIDE as f64
    }

    /// The middle and the count of each bin that holds anything.
    fn bins(&self) -> impl DoubleEndedIterator<Item = (f64, f64)> + Clone {
        let held = self.counts.iter().enumerate().filter(|(_, count)| **count > 0.0);
        held.map(|(bin, &count)| (((bin as f64 - SIDE as f64 + 0.5) * self.width()).clamp(self.low, self.high), count))
    }

    fn percentiles(&self, share: f64) -> (f64, f64) {
        let tail = (1.0 - share / 100.0) * (self.zeros + self.counts.iter().sum::<f64>());
        let past_tail = |bins: &mut dyn Iterator<Item = (f64, f64)>| {
            let mut seen = bins.scan(0.0, |seen, (value, count)| {
                *seen += count;
                Some((value, *seen))
            });
            seen.find(|&(_, seen)| seen > tail).map(|(value, _)| value)
        };
        // A tensor that is nearly all zeros has only its tails to keep.
        let (low, high) = (past_tail(&mut self.bins()), past_tail(&mut self.bins().rev()));
        (low.unwrap_or(self.low) - self.width() / 2.0, high.unwrap_or(self.high) + self.width() / 2.0)
    }

    fn squared_error(&self, low: f64, high: f64) -> f64 {
        let rounding = ((high - low) / STEPS).powi(2) / 12.0;
        self.bins().map(|(value, count)| count * (rounding + (value - value.clamp(low, high)).powi(2))).sum()
    }

    fn least_squares(&self) -> (f64, f64) {
        let ends = |extreme: f64| (1..=64).rev().map(move |share| extreme * f64::from(share) / 64.0);
        let best = |ranges: &mut dyn Iterator<Item = (f64, f64)>| {
            least(ranges.map(|(low, high)| ((low, high), self.squared_error(low, high))))
        };
        (0..2).fold((self.low, self.high), |(low, _), _| {
            let (_, high) = best(&mut ends(self.high).map(|high| (low, high)));
            best(&mut ends(self.low).map(|low| (low, high)))
        })
    }

    /// Clips both ends at the magnitude where the clipped distribution and its quantised form diverge least.
    fn least_divergence(&self) -> (f64, f64) {
        let magnitudes: Vec<f64> = (0..SIDE).map(|bin| self.counts[SIDE + bin] + self.counts[SIDE - 1 - bin]).collect();
        let used = magnitudes.iter().rposition(|&count| count > 0.0).map_or(1, |last| last + 1);
        // With about as many bins as levels the two forms would agree whatever was clipped.
        let limit = least((SIDE / 8..used).step_by(16).chain([used]).map(|kept| {
            let limit = kept as f64 * self.width();
            let levels = STEPS * limit / (self.high.min(limit) - self.low.max(-limit));
            (limit, divergence(&magnitudes, kept, levels.max(1.0) as usize))
        }));
        (-limit, limit)
    }
}

/// The first of the choices with the least cost.
fn least<T>(choices: impl Iterator<Item = (T, f64)>) -> T {
    choices.min_by(|a, b| a.1.total_cmp(&b.1)).expect("there is always a choice").0
}

/// From the first `kept` bins, with the rest piled on the last of them, to those bins evened out within each level.
fn divergence(counts: &[f64], kept: usize, levels: usize) -> f64 {
    const NEARLY_NOTHING: f64 = 1e-4;
    let (inside, clipped): (f64, f64) = (counts[..kept].iter().sum(), counts[kept..].iter().sum());
    let mut sum = 0.0;
    for level in 0..levels {
        let bins = level * kept / levels..(level + 1) * kept / levels;
        let actual = bins.clone().map(|bin| counts[bin] + if bin + 1 == kept { clipped } else { 0.0 });
        let actual = actual.filter(|&count| count > 0.0);
        let even = (counts[bins].iter().sum::<f64>() / actual.clone().count() as f64).max(NEARLY_NOTHING);
        let share = |count: f64| count / (inside + clipped);
        sum += actual.map(|count| share(count) * (share(count) / (even / inside.max(1.0))).ln()).sum::<f64>();
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_of_the_values_changes_no_range() {
        let mut random = fastrand::Rng::with_seed(0);
        let parts = [0.0, 0.01, 3.0, 100.0].map(|gain| Vec::from_iter((0..999).map(|_| (random.f32() - 0.3) * gain)));
        let (mut rising, mut falling) = (Histogram::default(), Histogram::default());
        parts.iter().for_each(|part| rising.add(part));
        parts.iter().rev().for_each(|part| falling.add(part));
        for method in [Calibration::Mse, Calibration::MinMax, Calibration::Percentile(99.0), Calibration::Kl] {
            assert_eq!(rising.range(method), falling.range(method));
        }
    }
}
