//! What a tenant's attempts have cost.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_core::metering::{Cost, period_of};
use stepbox_store::{CostQuery, Dimension};

use super::tenant::Tenant;
use crate::error::{Error, Result};

/// What usage can be summed by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum UsageGroup {
    /// The flow that a run was started with.
    Flow,
    /// The name of a component or a plug-in.
    Component,
    /// The owner of a plug-in.
    Owner,
}

/// Which attempts to sum, and by what. The default is all that are kept, in one row.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct UsageFilter {
    /// Attempts that began at or after this time, which is rounded down to a quarter of an hour.
    pub since: Option<Timestamp>,
    /// Attempts that began before this time, which is rounded down too, so that periods which meet share no attempt.
    pub until: Option<Timestamp>,
    /// One row for each combination of these.
    pub by: Vec<UsageGroup>,
    /// Only this flow's.
    pub flow: Option<String>,
    /// Only this component's or plug-in's.
    pub component: Option<String>,
    /// Only those of this owner's plug-ins.
    pub owner: Option<String>,
}

/// The attempts of a period.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// Where the period really begins.
    pub since: Option<Timestamp>,
    /// Where it really ends.
    pub until: Option<Timestamp>,
    /// In the order of what they are summed by.
    pub rows: Vec<UsageRow>,
}

/// The sum of some attempts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct UsageRow {
    /// Their flow, if they are summed by that.
    pub flow: Option<String>,
    /// Likewise. `http` and `notify` steps have none.
    pub component: Option<String>,
    /// Likewise. Only attempts at a plug-in, or at its `like`, have one.
    pub owner: Option<String>,
    /// How many there were.
    pub attempts: u64,
    /// The fuel that they burned.
    pub fuel: u64,
    /// How long they took, in milliseconds.
    pub ms: f64,
}

impl UsageGroup {
    fn dimension(self) -> Dimension {
        match self {
            Self::Flow => Dimension::Flow,
            Self::Component => Dimension::Component,
            Self::Owner => Dimension::Owner,
        }
    }
}

impl Tenant {
    /// Sums the attempts that runs' histories have recorded, on any host, within the last 400 days. Each is counted in
    /// the commit that records it, so none is lost or counted twice, and deleting a run changes nothing here.
    pub async fn usage(&self, filter: &UsageFilter) -> Result<Usage> {
        let env = &self.state.env;
        if filter.since.zip(filter.until).is_some_and(|(since, until)| since > until) {
            return Err(Error::Invalid("`until` is before `since`".into()));
        }
        let since = filter.since.map(period_of);
        let until = filter.until.map(period_of);
        let only = [
            (Dimension::Flow, &filter.flow),
            (Dimension::Component, &filter.component),
            (Dimension::Owner, &filter.owner),
        ];
        let only: Vec<_> =
            only.into_iter().filter_map(|(dimension, value)| Some((dimension, value.clone()?))).collect();
        if only.iter().any(|(_, value)| value.is_empty() || value.contains(char::is_control)) {
            return Err(Error::Invalid("a flow, component or owner is empty, or has a control character".into()));
        }
        let mut by = Vec::new();
        for group in &filter.by {
            if !by.contains(&group.dimension()) {
                by.push(group.dimension());
            }
        }
        let query =
            CostQuery { time: since.unwrap_or(Timestamp::UNIX_EPOCH)..until.unwrap_or(Timestamp::MAX), only, by };
        let sums = env.read(env.store().costs(self.name(), &query)).await?;
        let rows = sums.into_iter().map(|(values, cost)| row(&query.by, &values, cost)).collect();
        Ok(Usage { since, until, rows })
    }
}

fn row(by: &[Dimension], values: &[String], cost: Cost) -> UsageRow {
    let value_of = |wanted| {
        by.iter()
            .zip(values)
            .find(|(dimension, value)| **dimension == wanted && !value.is_empty())
            .map(|(_, value)| value.clone())
    };
    UsageRow {
        flow: value_of(Dimension::Flow),
        component: value_of(Dimension::Component),
        owner: value_of(Dimension::Owner),
        attempts: cost.attempts,
        fuel: cost.fuel,
        ms: cost.micros as f64 / 1000.0,
    }
}
