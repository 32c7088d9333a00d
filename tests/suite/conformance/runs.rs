//! Reads of runs, and retention.

use stepbox_core::coordination::KeyOwner;
use stepbox_core::history::RunStatus::{Cancelled, Completed, Failed, Parked, Running};
use stepbox_core::history::StepStatus;
use stepbox_core::stored::Contents;
use stepbox_store::{Filter, RunId, StoredVisit, Usage};
use stepbox_tests::until;

use super::backends::{Backend, Place};
use super::writes::{Extras, TENANT, at, commit, id, ids, retention, run};

super::on!([memory, sqlite, postgres] {
    a_run_is_read_back_as_its_commits_left_it
    a_long_history_comes_in_answers_of_bounded_size
    runs_are_listed_counted_and_grouped
    due_runs_are_claimed_oldest_first
    a_sweep_frees_old_runs_and_expired_outputs
    a_run_is_swept_only_once_its_writes_are_settled
});

fn steps(visits: &[StoredVisit]) -> Vec<String> {
    visits.iter().map(|visit| visit.decode(&Contents::default()).unwrap().id).collect()
}

async fn a_run_is_read_back_as_its_commits_left_it(store: &Backend) {
    assert_eq!(store.newest_id().await.unwrap(), RunId::at(jiff::Timestamp::MIN));
    let first = run(1).key("k").visit(0, "a").visit(1, "b").part("tasks", "1", Some("old"));
    store.commit(first.part("inputs", "0", Some("input")).part("undo", "1", Some("x")).commit()).await.unwrap();
    let second = run(1).key("k").after(1).state("later").visit(1, "c").visit(2, "d").compensation(0);
    store.commit(second.part("tasks", "1", Some("new")).part("undo", "1", None).commit()).await.unwrap();
    store.commit(run(1).key("k").after(2).state("last").visit(0, "e").commit()).await.unwrap();
    store.commit(run(2).commit().tenant("other")).await.unwrap();

    let stored = store.state(TENANT, id(1)).await.unwrap().unwrap();
    let mut parts: Vec<_> = stored.parts.iter().map(|part| (&*part.table, &*part.key, part.row.as_deref())).collect();
    parts.sort_unstable();
    assert_eq!(parts, [("inputs", "0", Some("input")), ("tasks", "1", Some("new"))]);
    assert_eq!(stored.state, "last");
    assert!(stored.visits.is_empty() && !stored.held_elsewhere);

    let shown = store.shown(TENANT, id(1), 2).await.unwrap().unwrap();
    assert_eq!(shown.parts.iter().map(|part| &part.table).collect::<Vec<_>>(), ["inputs"]);
    assert_eq!(steps(&shown.visits), ["c", "d"]);
    let history = store.visits(id(1), 0..u64::MAX).await.unwrap();
    assert_eq!(steps(&history), ["e", "c", "d"]);
    assert_eq!(history[0].decode(&Contents::default()).unwrap().status, StepStatus::Compensated);
    assert_eq!(steps(&store.visits(id(1), 1..2).await.unwrap()), ["c"]);
    assert!(store.visits(id(1), 9..9).await.unwrap().is_empty());

    assert_eq!(store.newest_id().await.unwrap(), id(2));
    assert_eq!(store.tenants().await.unwrap(), [TENANT, "other"]);
    assert_eq!(store.tenant_of(id(2)).await.unwrap().as_deref(), Some("other"));
    assert_eq!(store.tenant_of(id(3)).await.unwrap(), None);
    assert_eq!(store.run_with_key(TENANT, KeyOwner::Caller, "k").await.unwrap(), Some(id(1)));
    assert_eq!(store.run_with_key("other", KeyOwner::Caller, "k").await.unwrap(), None);
    assert!(store.state("other", id(1)).await.unwrap().is_none());
    assert!(store.shown("other", id(1), 1).await.unwrap().is_none());
}

async fn a_long_history_comes_in_answers_of_bounded_size(store: &Backend) {
    let mut long = run(1).visit(0, "first").visit(1, "huge").visit(2, "last");
    long.0.checkpoint.visits[1].1 += &" ".repeat(64 << 20);
    store.commit(long.commit()).await.unwrap();
    assert_eq!(steps(&store.visits(id(1), 0..3).await.unwrap()), ["first", "huge"]);
    assert_eq!(steps(&store.shown(TENANT, id(1), 3).await.unwrap().unwrap().visits), ["huge", "last"]);
}

async fn runs_are_listed_counted_and_grouped(store: &Backend) {
    let runs = [
        run(1).trigger_key("cron/1").ended(Completed, 9),
        run(2).trigger_key("cron/2").ended(Failed, 9).error("pay", "declined"),
        run(3).key("order").ended(Failed, 9).error("ship", "lost").flow("other"),
        run(4).ended(Failed, 9).error("pay", "declined").unsettled(),
        run(5).status(Parked).error("pay", "trap").unsettled(),
        run(6),
    ];
    store.commit(commit(runs.clone())).await.unwrap();
    store.commit(run(7).ended(Failed, 9).commit().tenant("other")).await.unwrap();

    let all = Filter { limit: 10, ..Filter::default() };
    let newest_first: Vec<_> = runs.iter().rev().map(|run| run.0.checkpoint.summary.clone()).collect();
    assert_eq!(store.runs(TENANT, &all).await.unwrap(), newest_first);
    let text = |text: &str| Some(text.to_owned());
    for (filter, expected) in [
        (Filter { limit: 2, ..all.clone() }, vec![6, 5]),
        (Filter { statuses: vec![Failed], limit: 2, ..all.clone() }, vec![4, 3]),
        (Filter { statuses: vec![Completed, Parked], ..all.clone() }, vec![5, 1]),
        (Filter { flow: text("other"), ..all.clone() }, vec![3]),
        (Filter { step: text("pay"), ..all.clone() }, vec![5, 4, 2]),
        (Filter { step: text("pay"), code: text("declined"), ..all.clone() }, vec![4, 2]),
        (Filter { key: text("order"), ..all.clone() }, vec![3]),
        (Filter { trigger_key_prefix: text("cron/"), ..all.clone() }, vec![2, 1]),
        (Filter { unsettled: true, ..all.clone() }, vec![5, 4]),
        (Filter { since: Some(at(2)), before: Some(id(4)), ..all.clone() }, vec![3, 2]),
    ] {
        let expected: Vec<_> = expected.into_iter().map(id).collect();
        assert_eq!(ids(&store.runs(TENANT, &filter).await.unwrap()), expected, "{filter:?}");
    }

    assert_eq!(store.count(TENANT, Failed).await.unwrap(), 3);
    assert_eq!(store.count(TENANT, Cancelled).await.unwrap(), 0);
    let causes = async |status| {
        let groups = store.causes(TENANT, status).await.unwrap();
        groups.iter().map(|(size, newest)| (*size, RunId::parse(&newest.id).unwrap())).collect::<Vec<_>>()
    };
    assert_eq!(causes(Some(Failed)).await, [(2, id(4)), (1, id(3))]);
    assert_eq!(causes(None).await, [(1, id(5)), (1, id(4))]);
}

async fn due_runs_are_claimed_oldest_first(store: &Backend) {
    assert_eq!(store.next_wake(TENANT).await.unwrap(), None);
    let runs = [run(1).waits_until(30), run(2).waits_until(20), run(3).waits_until(40), run(4), run(5).status(Parked)];
    store.commit(commit(runs)).await.unwrap();
    store.commit(commit([run(6).waits_until(10), run(7)]).tenant("other")).await.unwrap();

    assert_eq!(store.next_wake(TENANT).await.unwrap(), Some(at(20)));
    assert_eq!(store.claim_due(TENANT, at(19), 10).await.unwrap(), []);
    assert_eq!(store.claim_due(TENANT, at(30), 1).await.unwrap(), [id(2)]);
    // A claim keeps other hosts away, not this one.
    let mut due = store.claim_due(TENANT, at(30), 10).await.unwrap();
    due.sort_unstable();
    assert_eq!(due, [id(1), id(2)]);
    assert_eq!(store.abandoned(TENANT).await.unwrap(), [id(4)]);
}

async fn a_sweep_frees_old_runs_and_expired_outputs(store: &Backend) {
    let kept = [run(1).ended(Failed, 5), run(2).ended(Completed, 2000), run(3).status(Running)];
    store.commit(commit(kept.map(|run| run.adds(1, 0))).cache(1, "fresh", 3000)).await.unwrap();
    store.commit(run(4).ended(Completed, 5).commit().tenant("other")).await.unwrap();
    let before = store.usage(TENANT).await.unwrap();
    assert_eq!(before, Usage { bytes: 3 + 150 + 5, unfinished: 0 });
    assert!(!store.sweep(TENANT, &retention(1000, 2500)).await.unwrap());

    let old = |number| run(number).adds(10, 0).visit(0, "a").part("inputs", "0", Some("x"));
    store.commit(commit((10..260).map(|number| old(number).ended(Completed, 500)))).await.unwrap();
    store.commit(old(300).key("k").ended(Cancelled, 500).commit().cache(2, "stale", 2000)).await.unwrap();
    for expected in [true, true, false] {
        assert_eq!(store.sweep(TENANT, &retention(1000, 2500)).await.unwrap(), expected);
    }
    let left = store.runs(TENANT, &Filter { limit: 10, ..Filter::default() }).await.unwrap();
    assert_eq!(ids(&left), [id(3), id(2), id(1)]);
    assert_eq!(store.usage(TENANT).await.unwrap(), before);
    assert_eq!(store.count("other", Completed).await.unwrap(), 1);
    assert_eq!(store.cached(TENANT, [2; 32], at(0)).await.unwrap(), None);

    // Nothing is left of a swept run: not its key, its parts or its history.
    store.commit(run(300).key("k").commit()).await.unwrap();
    let again = store.shown(TENANT, id(300), 10).await.unwrap().unwrap();
    assert!(again.parts.is_empty() && again.visits.is_empty());
}

async fn a_run_is_swept_only_once_its_writes_are_settled(store: &Backend) {
    // There are more of them than one sweep takes, and they are older than the run that can go.
    store.commit(commit((1..=250).map(|number| run(number).ended(Completed, 500).unsettled()))).await.unwrap();
    store.commit(commit([run(251).ended(Cancelled, 500).unsettled(), run(252).ended(Completed, 500)])).await.unwrap();
    let sweep = async || store.sweep(TENANT, &retention(1000, 1000)).await.unwrap();
    assert!(sweep().await && !sweep().await);
    assert_eq!(store.newest_id().await.unwrap(), id(251));
    assert_eq!(store.count(TENANT, Completed).await.unwrap(), 250);

    store.commit(run(7).after(1).ended(Completed, 500).commit()).await.unwrap();
    assert!(sweep().await && !sweep().await);
    assert!(store.state(TENANT, id(7)).await.unwrap().is_none());
    assert_eq!(store.count(TENANT, Completed).await.unwrap(), 249);
}

#[tokio::test(flavor = "multi_thread")]
async fn on_postgresql_a_sweep_does_not_read_the_runs_that_it_keeps() {
    let store = Backend::postgres().await;
    let Place::Postgres(server) = &store.place else { unreachable!() };
    let kept = (1..=2000).map(|number| run(number).ended(Completed, 2500).unsettled());
    let recent = (3001..=20_000).map(|number| run(number).ended(Completed, number));
    store.commit(commit(kept.chain(recent))).await.unwrap();
    store.sql("ANALYZE runs").await;
    assert!(!store.sweep(TENANT, &retention(3000, 3000)).await.unwrap());

    // A connection reports its statistics when it ends.
    store.close().await;
    let scans = "SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = 'runs_by_status'";
    until("the sweep is counted", async || server.sql(scans).await.filter(|scans| scans != "0")).await;
    let read = server.sql("SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'runs'").await;
    assert!(read.unwrap().parse::<u32>().unwrap() < 100);
}
