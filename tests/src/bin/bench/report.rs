//! A table of figures, with the baseline's beside them if there is one.

use crate::builds::Build;
use crate::median;

pub(crate) struct Report {
    title: String,
    rows: Vec<Row>,
}

/// One figure from each turn.
struct Row {
    name: String,
    current: Vec<f64>,
    baseline: Vec<f64>,
}

impl Report {
    pub(crate) fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), rows: Vec::new() }
    }

    /// Adds one turn's figure to the row `name`, which ends in its unit.
    pub(crate) fn add(&mut self, build: &Build, name: &str, figure: f64) {
        let index = self.rows.iter().position(|row| row.name == name).unwrap_or_else(|| {
            self.rows.push(Row { name: name.into(), current: Vec::new(), baseline: Vec::new() });
            self.rows.len() - 1
        });
        let row = &mut self.rows[index];
        if build.is_baseline {
            row.baseline.push(figure);
        } else {
            row.current.push(figure);
        }
    }

    /// The median of this build's figures in the row `name`.
    pub(crate) fn median(&self, name: &str) -> Option<f64> {
        let row = self.rows.iter().find(|row| row.name == name)?;
        Some(median(row.current.clone()))
    }

    pub(crate) fn print(&self) {
        if self.rows.is_empty() {
            return;
        }
        let width = self.rows.iter().map(|row| row.name.chars().count()).fold(self.title.len(), usize::max);
        if self.rows.iter().any(|row| !row.baseline.is_empty()) {
            println!("\n{:width$} {:>10} {:>10} {:>6}  its range", self.title, "this", "baseline", "ratio");
        } else {
            println!("\n{}", self.title);
        }
        for row in &self.rows {
            println!("{:width$} {:>10}{}", row.name, rounded(median(row.current.clone())), row.comparison());
        }
    }
}

impl Row {
    /// The baseline's median, and the median and range of the turns' ratios. The two figures of one turn are taken
    /// within seconds, so their ratio varies less than either does.
    fn comparison(&self) -> String {
        if self.baseline.is_empty() {
            return String::new();
        }
        let ratios: Vec<f64> = self.current.iter().zip(&self.baseline).map(|(ours, theirs)| ours / theirs).collect();
        let lowest = ratios.iter().copied().fold(f64::INFINITY, f64::min);
        let highest = ratios.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let baseline = rounded(median(self.baseline.clone()));
        format!(" {baseline:>10} {:6.2}  {lowest:.2} to {highest:.2}", median(ratios))
    }
}

fn rounded(figure: f64) -> String {
    if figure >= 1000.0 { format!("{figure:.0}") } else { format!("{figure:.2}") }
}

pub(crate) fn milliseconds(duration: std::time::Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}
