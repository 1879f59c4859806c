//! Figures over rounds, and ratios that say whether they can be trusted.

use std::fmt;

/// Of one figure over the rounds.
#[derive(Default, Clone)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn quantile(&self, quantile: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) as f64 * quantile).round() as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// Compares round by round: the machine's speed drifts, and two figures of one round share the drift.
    pub fn over(&self, other: &Self) -> Ratio {
        let logs: Vec<f64> = self.0.iter().zip(&other.0).map(|(ours, theirs)| (ours / theirs).ln()).collect();
        let rounds = logs.len() as f64;
        let mean = logs.iter().sum::<f64>() / rounds;
        let variance = logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (rounds - 1.0);
        // Student's t, to within 2% from five rounds on.
        let margin = (1.96 + 2.4 / (rounds - 2.0)) * (variance / rounds).sqrt();
        Ratio { mean: mean.exp(), low: (mean - margin).exp(), high: (mean + margin).exp() }
    }
}

/// The median, and half the range between the quartiles as a share of it.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spread = 50.0 * (self.quantile(0.75) - self.quantile(0.25)) / self.median();
        write!(f, "{:.*} ±{spread:.0}%", usize::from(self.median() < 100.0), self.median())
    }
}

/// The geometric mean of the rounds' ratios, and its 95% confidence interval.
pub struct Ratio {
    mean: f64,
    low: f64,
    high: f64,
}

impl Ratio {
    pub fn against(&self, target: f64) -> String {
        let verdict = if self.high <= target {
            "met"
        } else if self.low > target {
            "**missed**"
        } else {
            "undecided"
        };
        format!("{self}; {target}× {verdict}")
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2}× ({:.2}–{:.2})", self.mean, self.low, self.high)
    }
}

/// For a figure that is no ratio.
pub fn at_most(figure: f64, target: f64) -> String {
    format!("{figure:.1} (target {target}{})", if figure > target { ": **missed**" } else { "" })
}
