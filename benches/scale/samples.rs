//! Rounds of measurement, and their statistics.

use std::{
    fmt,
    time::{Duration, Instant},
};

use crate::size::sized;

/// One figure from each round.
#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn quantile(&self, share: f64) -> f64 {
        self.sorted()[((self.0.len() - 1) as f64 * share).round() as usize]
    }

    pub fn median(&self) -> f64 {
        let sorted = self.sorted();
        sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
    }

    /// Round by round, so that a slow minute on the machine cancels out.
    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a / b).collect())
    }

    /// The sign test's 95% confidence interval for the median, which assumes no distribution. It takes six rounds.
    pub fn interval(&self) -> Option<(f64, f64)> {
        let (sorted, count) = (self.sorted(), self.0.len());
        // The chance that exactly `below` rounds fall below the true median. As a logarithm, or it would underflow.
        let (mut log_chance, mut tail, mut interval) = (count as f64 * 0.5f64.ln(), 0.0, None);
        for below in 0..count / 2 {
            tail += log_chance.exp();
            if tail > 0.025 {
                break;
            }
            interval = Some((sorted[below], sorted[count - 1 - below]));
            log_chance += ((count - below) as f64 / (below + 1) as f64).ln();
        }
        interval
    }

    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }
}

impl From<f64> for Samples {
    fn from(value: f64) -> Self {
        Self(vec![value])
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let median = self.median();
        let is_whole = self.0.iter().all(|value| value.fract() == 0.0);
        let digits = if is_whole { 0 } else { [100.0, 10.0, 1.0].iter().filter(|step| median.abs() < **step).count() };
        write!(f, "{median:.digits$}")?;
        if self.0.len() > 1 {
            write!(f, " ({:.digits$}–{:.digits$}; {})", self.quantile(0.0), self.quantile(1.0), self.0.len())?;
        }
        Ok(())
    }
}

/// Counts rounds for as long as one more should fit in this many seconds, so that a slow machine takes no longer.
/// There are at least two.
pub fn rounds(seconds: u64) -> impl Iterator<Item = usize> {
    let (started, limit) = (Instant::now(), Duration::from_secs(seconds) / sized(1, 20));
    (0..).take_while(move |&done| done < 2 || started.elapsed().mul_f64((done + 1) as f64 / done as f64) < limit)
}

/// Measures each of `N` contenders once a round, and starts each round with the next of them.
pub fn interleaved<const N: usize, const M: usize>(
    seconds: u64,
    mut measure: impl FnMut(usize) -> [f64; M],
) -> [[Samples; M]; N] {
    let mut samples: [[Samples; M]; N] = std::array::from_fn(|_| std::array::from_fn(|_| Samples::default()));
    for round in rounds(seconds) {
        for contender in (0..N).map(|turn| (round + turn) % N) {
            for (series, value) in samples[contender].iter_mut().zip(measure(contender)) {
                series.0.push(value);
            }
        }
    }
    samples
}
