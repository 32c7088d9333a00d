//! Tags, costs, the registry, the audit log and erasing a tenant.

use stepbox_core::history::RunStatus;
use stepbox_core::label::Tag;
use stepbox_core::metering::{Cost, Meter};
use stepbox_store::{CostQuery, Dimension, Error, Filter, Registry, Usage};

use super::backends::Backend;
use super::writes::{Extras, Run, TENANT, at, commit, id, ids, run};

super::on!([memory, sqlite, postgres] {
    runs_are_found_and_counted_by_all_of_their_tags
    a_refused_commit_costs_nothing
    the_registry_changes_only_what_was_seen
    erasing_needs_its_marker_and_spares_other_tenants
});

fn tagged(mut run: Run, tags: &[Tag]) -> Run {
    run.0.checkpoint.tags.extend(tags.iter().cloned());
    run
}

fn costing(mut run: Run, second: i64, owner: &str, fuel: u64) -> Run {
    let meter = Meter { period: at(second), flow: "flow".into(), component: "rule".into(), owner: owner.into() };
    run.0.checkpoint.costs.push((meter, Cost { attempts: 1, fuel, micros: 1 }));
    run
}

async fn runs_are_found_and_counted_by_all_of_their_tags(store: &Backend) {
    let [red, blue] = ["red", "blue"].map(|value| Tag::label("colour", value));
    let runs = [
        tagged(run(1), std::slice::from_ref(&red)),
        tagged(run(2).ended(RunStatus::Failed, 3), &[red.clone(), blue.clone()]),
        tagged(run(3), std::slice::from_ref(&blue)),
    ];
    store.commit(commit(runs)).await.unwrap();
    store.commit(tagged(run(4), std::slice::from_ref(&red)).commit().tenant("other")).await.unwrap();
    let with = |tags: &[&Tag]| Filter { tags: tags.iter().copied().cloned().collect(), limit: 10, ..Filter::default() };
    for (filter, expected) in [
        (with(&[&red]), vec![id(2), id(1)]),
        (with(&[&red, &blue]), vec![id(2)]),
        (Filter { statuses: vec![RunStatus::Running], ..with(&[&blue]) }, vec![id(3)]),
        (Filter { before: Some(id(2)), ..with(&[&red]) }, vec![id(1)]),
    ] {
        assert_eq!(ids(&store.runs(TENANT, &filter).await.unwrap()), expected);
        assert_eq!(store.count_matching(TENANT, &filter).await.unwrap(), expected.len() as u64);
    }
}

async fn a_refused_commit_costs_nothing(store: &Backend) {
    store.commit(commit([costing(run(1), 0, "a", 10), costing(run(2), 0, "a", 20)])).await.unwrap();
    store.commit(costing(costing(run(3), 900, "a", 40), 900, "b", 80).commit()).await.unwrap();
    store.commit(costing(run(4), 0, "a", 1000).commit().read("key", Some("stale"))).await.unwrap_err();
    let fuel = async |query: CostQuery| {
        store.costs(TENANT, &query).await.unwrap().into_iter().map(|(_, cost)| cost.fuel).collect::<Vec<_>>()
    };
    let all = CostQuery { time: at(0)..at(1800), only: Vec::new(), by: Vec::new() };
    assert_eq!(fuel(all.clone()).await, [150]);
    assert_eq!(fuel(CostQuery { by: vec![Dimension::Owner], ..all.clone() }).await, [70, 80]);
    assert_eq!(fuel(CostQuery { time: at(0)..at(900), ..all.clone() }).await, [30]);
    assert_eq!(fuel(CostQuery { only: vec![(Dimension::Owner, "b".into())], ..all }).await, [80]);
}

async fn the_registry_changes_only_what_was_seen(store: &Backend) {
    let register = async |seen, value| store.register(TENANT, Registry::Tokens, "name", seen, value).await;
    register(None, Some("one")).await.unwrap();
    for stale in [None, Some("two")] {
        assert!(matches!(register(stale, Some("three")).await, Err(Error::Conflict(_))));
    }
    register(Some("one"), Some("two")).await.unwrap();
    assert_eq!(store.find_registered(Registry::Tokens, "name").await.unwrap(), [(TENANT.into(), "two".into())]);
    assert_eq!(store.registered(TENANT, Registry::Secrets, "name").await.unwrap(), None);
    assert!(store.usage(TENANT).await.unwrap().bytes > 0);
    register(Some("two"), None).await.unwrap();
    assert_eq!(store.usage(TENANT).await.unwrap(), Usage::default());
}

async fn erasing_needs_its_marker_and_spares_other_tenants(store: &Backend) {
    for (number, tenant) in [(1, TENANT), (2, "other")] {
        let run =
            costing(tagged(run(number).key("key").visit(0, "a").adds(100, 1), &[Tag::label("a", "b")]), 0, "a", 1);
        store.commit(run.commit().set("key", "value").cache(1, "1", 100).tenant(tenant)).await.unwrap();
        store.put_audit_entry(tenant, id(number), Some("{}")).await.unwrap();
        store.register(tenant, Registry::Policy, "", None, Some("marker")).await.unwrap();
    }
    let others_usage = store.usage("other").await.unwrap();
    assert!(!matches!(store.erase(TENANT, "an older marker").await, Ok(true)));
    assert!(store.get(TENANT, "key").await.unwrap().is_some());

    while store.erase(TENANT, "marker").await.unwrap() {}
    store.forget_tenant(TENANT, "marker").await.unwrap();
    assert_eq!(store.tenants().await.unwrap(), ["other"]);
    assert_eq!(store.usage("other").await.unwrap(), others_usage);
    for (tenant, count) in [(TENANT, 0), ("other", 1)] {
        assert_eq!(store.runs(tenant, &Filter { limit: 10, ..Filter::default() }).await.unwrap().len(), count);
        assert_eq!(store.audit_entries(tenant, None, 10).await.unwrap().len(), count);
        assert_eq!(store.get(tenant, "key").await.unwrap().iter().count(), count);
    }
}
