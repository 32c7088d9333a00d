//! The queries that list, count and group runs. Each goes through the narrowest index that its filter has.

use std::fmt::Display;

use stepbox_core::coordination::KeyOwner;
use stepbox_core::history::RunStatus;
use stepbox_core::label::Tag;

use super::backend::Backend;
use super::value::{Query, query};
use crate::model::{Filter, MAX_CAUSES, MAX_RUNS_IN_CAUSES, RunId, run_key};

/// The index on `tenant, status, unsettled`.
const BY_STATUS: &str = "runs_by_status";

/// The columns of a [`RunSummary`](stepbox_core::history::RunSummary).
fn summary(store: &impl Backend) -> String {
    let [details, dismissed] = ["details", "dismissed"].map(|column| store.newer_column(column));
    format!("id, flow, version, key, status, started, ended, error, wake, {details}, {dismissed}")
}

pub(super) fn list_query<B: Backend>(store: &B, tenant: &str, filter: &Filter) -> Query {
    let ids = matching_ids::<B>(tenant, filter);
    ids.with_sql(format!("SELECT {} FROM runs WHERE id IN ({}) ORDER BY id DESC LIMIT ?4", summary(store), ids.sql))
}

pub(super) fn count_query<B: Backend>(tenant: &str, filter: &Filter) -> Query {
    let ids =
        if filter.asks_only_for_tags() { tagged_ids::<B>(tenant, filter) } else { matching_ids::<B>(tenant, filter) };
    ids.with_sql(format!("SELECT count(*) FROM (SELECT 1 FROM ({}) AS ranges LIMIT ?4) AS counted", ids.sql))
}

/// It reads no run's row. Those are large, and each is on another page.
fn tagged_ids<B: Backend>(tenant: &str, filter: &Filter) -> Query {
    let mut query = within_bounds(tenant, filter);
    let first = query.bind(filter.tags[0].as_str());
    let others = has_tags(&filter.tags[1..], "tags.run", &mut query);
    let deleting = format!("SELECT id FROM {} WHERE tenant = ?1 AND status = 'deleting'", B::runs_through(BY_STATUS));
    query.with_sql(format!(
        "SELECT run FROM tags WHERE tenant = ?1 AND tag = {first} AND run >= ?2 AND run < ?3 \
         AND run NOT IN ({deleting}){others}"
    ))
}

/// A query with no text yet, whose parameters are the tenant, the lowest id, the id after the highest, and the limit.
fn within_bounds(tenant: &str, filter: &Filter) -> Query {
    query!("", tenant, filter.since.map_or(RunId(0), RunId::at), filter.before.unwrap_or(RunId(i64::MAX)), filter.limit)
}

/// Conditions on the run whose id is in `column`. Each begins with `AND`.
fn has_tags(tags: &[Tag], column: &str, query: &mut Query) -> String {
    let has_tag = |tag: &Tag| {
        let tag = query.bind(tag.as_str());
        format!(
            " AND EXISTS (SELECT 1 FROM tags AS other WHERE other.tenant = ?1 AND other.tag = {tag} \
             AND other.run = {column})"
        )
    };
    tags.iter().map(has_tag).collect()
}

pub(super) fn causes_query(store: &impl Backend, tenant: &str, status: Option<RunStatus>) -> Query {
    let ranges = match status {
        Some(status) => ranges_of(status).into(),
        None => vec!["unsettled = 1".into()],
    };
    let dismissed = store.newer_column("dismissed");
    let undismissed = if status.is_some() { format!(" AND {dismissed} IS NULL") } else { String::new() };
    let source = format!("runs WHERE tenant = ?1{undismissed}");
    // Within a text of the error's JSON, these quotes would be escaped.
    let is_compensation = r#"(status = 'parked' AND error LIKE '%"compensation":true%')"#;
    let columns = format!(
        "id, flow, step, code, status, {dismissed} IS NULL AS is_undismissed, {is_compensation} AS is_compensation"
    );
    let newest = newest_in_each(&ranges, &columns, &source, MAX_RUNS_IN_CAUSES);
    let recent = format!("SELECT * FROM ({newest}) AS ranges ORDER BY id DESC LIMIT {MAX_RUNS_IN_CAUSES}");
    let groups = format!(
        "SELECT max(id) AS id, count(*) AS size FROM ({recent}) AS recent \
         GROUP BY flow, step, code, status, is_undismissed, is_compensation ORDER BY 1 DESC LIMIT {MAX_CAUSES}"
    );
    query!(
        format!("SELECT size, {} FROM ({groups}) AS causes JOIN runs USING (id) ORDER BY id DESC", summary(store)),
        tenant
    )
}

/// Selects at least the newest `?4` of the runs that match.
fn matching_ids<B: Backend>(tenant: &str, filter: &Filter) -> Query {
    let mut query = within_bounds(tenant, filter);
    let mut conditions = conditions_on_columns(filter, &mut query);
    let statuses = RunStatus::ALL.iter().copied().filter(|status| filter.admits(*status));

    let mut tags = filter.tags.iter();
    let leading_tag = if filter.key.is_none() { tags.next() } else { None };
    conditions += &has_tags(tags.as_slice(), "runs.id", &mut query);

    let sql = if let Some(tag) = leading_tag {
        let tag = query.bind(tag.as_str());
        let statuses: Vec<_> = statuses.map(|status| format!("'{status}'")).collect();
        // SQLite keeps the order of the tables in a cross join.
        format!(
            "SELECT run AS id FROM tags CROSS JOIN runs WHERE tags.tenant = ?1 AND tag = {tag} AND run >= ?2 \
             AND run < ?3 AND runs.id = run AND status IN ({}){conditions} ORDER BY run DESC LIMIT ?4",
            statuses.join(", ")
        )
    } else {
        let index = narrowest_index(filter);
        let ranges: Vec<_> = if index == BY_STATUS {
            statuses.flat_map(ranges_of).collect()
        } else {
            statuses.map(|status| format!("status = '{status}'")).collect()
        };
        let source = format!("{} WHERE tenant = ?1 AND id >= ?2 AND id < ?3{conditions}", B::runs_through(index));
        newest_in_each(&ranges, "id", &source, "?4")
    };
    query.sql = sql.into();
    query
}

/// Each begins with `AND`.
fn conditions_on_columns(filter: &Filter, query: &mut Query) -> String {
    let mut conditions = String::new();
    if filter.unsettled {
        conditions += " AND unsettled = 1";
    }
    for (column, value) in [("flow", &filter.flow), ("step", &filter.step), ("code", &filter.code)] {
        if let Some(value) = value {
            conditions += &format!(" AND {column} = {}", query.bind(value));
        }
    }
    if let Some(key) = &filter.key {
        let forms = run_key::in_any_namespace(key).map(|form| query.bind(&form));
        conditions += &format!(" AND key IN ({})", forms.join(", "));
    }
    if let Some(prefix) = &filter.trigger_key_prefix {
        let [own, shared] = run_key::in_namespace(KeyOwner::Trigger, prefix).map(|form| query.bind(&form));
        conditions += &format!(" AND substr(key, 1, length({own})) IN ({own}, {shared})");
    }
    conditions
}

/// Left to itself, SQLite's planner would as soon walk all of a flow's runs as the few with one error.
fn narrowest_index(filter: &Filter) -> &'static str {
    if filter.key.is_some() {
        "runs_by_key"
    } else if filter.unsettled {
        "runs_unsettled"
    } else if filter.code.is_some() {
        "runs_by_code"
    } else if filter.step.is_some() {
        "runs_by_step"
    } else if filter.flow.is_some() {
        "runs_by_flow"
    } else {
        BY_STATUS
    }
}

/// The two ranges that a status has in [`BY_STATUS`].
fn ranges_of(status: RunStatus) -> [String; 2] {
    [0, 1].map(|unsettled| format!("status = '{status}' AND unsettled = {unsettled}"))
}

/// An index is in the order of ids only within one of its `ranges`, so each range gives its own newest few. `source`
/// is a table with a `WHERE` clause.
fn newest_in_each(ranges: &[String], columns: &str, source: &str, limit: impl Display) -> String {
    let newest = |range| {
        format!("SELECT * FROM (SELECT {columns} FROM {source} AND {range} ORDER BY id DESC LIMIT {limit}) AS newest")
    };
    ranges.iter().map(newest).collect::<Vec<_>>().join(" UNION ALL ")
}
