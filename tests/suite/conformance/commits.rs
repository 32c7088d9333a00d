//! What the judge refuses, whether the commit in the way is stored already or is in the same batch.

use futures_util::future::join_all;
use stepbox_core::kv::Write;
use stepbox_store::{Commit, CommitError, MemoryDatabase, Usage};

use super::backends::Backend;
use super::writes::{Extras, TENANT, commit, id, key_size, run, scan};

super::on!([memory, sqlite, postgres] {
    a_refused_commit_writes_nothing
    commits_that_are_queued_together_see_each_other
    random_commits_get_the_verdicts_that_they_would_get_alone
    closing_waits_for_what_is_queued
});

fn verdict(result: &Result<Usage, CommitError>) -> &'static str {
    match result {
        Ok(_) => "stored",
        Err(CommitError::Conflict) => "conflict",
        Err(CommitError::Duplicate) => "duplicate",
        Err(CommitError::Fenced) => "fenced",
        Err(error) => panic!("{error}"),
    }
}

/// Queues them all before it waits for any.
async fn verdicts(store: &Backend, commits: Vec<Commit>) -> Vec<&'static str> {
    let receipts: Vec<_> = commits.into_iter().map(|commit| store.commit(commit)).collect();
    join_all(receipts).await.iter().map(verdict).collect()
}

async fn a_refused_commit_writes_nothing(store: &Backend) {
    let usage = store.commit(run(1).key("k").adds(100, 1).commit().set("a/1", "x")).await.unwrap();
    assert_eq!(usage, Usage { bytes: 100 + key_size("a/1", "x"), unfinished: 1 });
    for (refused, expected) in [
        (commit([run(3).key("k")]), "duplicate"),
        (commit([run(3).key("twin"), run(4).key("twin")]), "duplicate"),
        (commit([run(3).after(1)]), "fenced"),
        (commit([]).read("a/1", Some("y")), "conflict"),
        (commit([]).read("a/1", None), "conflict"),
        (commit([]).read("a/2", Some("x")), "conflict"),
        (commit([]).scanned(scan("a/", None, 5), &[]), "conflict"),
    ] {
        let mut refused = refused.set("b", "1").cache(1, "output", 10);
        refused.runs.insert(0, run(2).adds(5, 1).0);
        assert_eq!(verdict(&store.commit(refused).await), expected);
        assert_eq!(store.usage(TENANT).await.unwrap(), usage);
        assert_eq!(store.newest_id().await.unwrap(), id(1));
        assert_eq!(store.get(TENANT, "b").await.unwrap(), None);
    }
    store.commit(run(2).key("k").commit().read("a/1", None).tenant("other")).await.unwrap();
}

async fn commits_that_are_queued_together_see_each_other(store: &Backend) {
    store.commit(commit([]).set("q/1", "").set("q/2", "").set("q/3", "")).await.unwrap();
    let head = || scan("q/", None, 2);
    let (commits, expected): (Vec<_>, Vec<_>) = [
        (run(1).key("k").commit(), "stored"),
        (run(2).key("k").commit(), "duplicate"),
        (commit([]).read("n", None).set("n", "1"), "stored"),
        (commit([]).read("n", None).set("n", "1"), "conflict"),
        (commit([]).write("n", Write::Add(2)), "stored"),
        (commit([]).read("n", Some("3")), "stored"),
        (commit([]).set("q/1", "changed").set("q/4", ""), "stored"),
        (commit([]).scanned(head(), &["q/1", "q/2"]).set("q/0", ""), "stored"),
        (commit([]).scanned(head(), &["q/1", "q/2"]), "conflict"),
        (commit([]).scanned(head(), &["q/0", "q/1"]).write("q/0", Write::Delete).write("q/1", Write::Delete), "stored"),
        (commit([]).scanned(head(), &["q/2"]), "conflict"),
        (commit([]).scanned(head(), &["q/2", "q/4"]), "conflict"),
        (run(1).key("k").after(1).state("second").commit(), "stored"),
        (run(1).key("k").after(2).state("third").commit(), "stored"),
    ]
    .into_iter()
    .unzip();
    assert_eq!(verdicts(store, commits).await, expected);
    assert_eq!(store.state(TENANT, id(1)).await.unwrap().unwrap().state, "third");
    assert_eq!(store.usage(TENANT).await.unwrap().bytes, 3 * key_size("q/2", "") + key_size("n", "3"));
}

fn random_commit(random: &mut fastrand::Rng, number: i64) -> Commit {
    let key = |random: &mut fastrand::Rng| format!("k{}", random.u8(..4));
    let value = |random: &mut fastrand::Rng| random.u8(..3).to_string();
    let mut commit = run(number).key(&random.u16(..1000).to_string()).adds(random.i64(..9).max(0), 1).commit();
    if random.bool() {
        let seen = random.bool().then(|| value(random));
        commit = commit.read(&key(random), seen.as_deref());
    }
    if random.u8(..4) == 0 {
        commit = commit.scanned(scan("k", Some("k1"), 9), &["k2", "k3"][..random.usize(..3)]);
    }
    commit = match random.u8(..4) {
        0 => commit.write(&key(random), Write::Delete),
        1 => commit.write(&key(random), Write::Add(random.i64(-1..2))),
        2 => commit.set(&key(random), &value(random)),
        _ => commit.cache(random.u8(..2), &"x".repeat(random.usize(..9)), 10),
    };
    commit.tenant(["acme", "other"][random.usize(..2)])
}

async fn random_commits_get_the_verdicts_that_they_would_get_alone(store: &Backend) {
    let mut random = fastrand::Rng::with_seed(1);
    let commits: Vec<_> = (0..1500).map(|number| random_commit(&mut random, number)).collect();
    let mut alone = MemoryDatabase::new();
    let host = alone.join();
    let expected: Vec<_> = commits.iter().map(|commit| verdict(&alone.commit(host, commit.clone()))).collect();
    assert!(["stored", "conflict", "duplicate"].iter().all(|verdict| expected.contains(verdict)));

    assert_eq!(verdicts(store, commits).await, expected);
    for tenant in ["acme", "other"] {
        assert_eq!(store.usage(tenant).await.unwrap(), alone.usage(tenant));
        for key in ["k0", "k1", "k2", "k3"] {
            assert_eq!(store.get(tenant, key).await.unwrap(), alone.get(tenant, key));
        }
    }
}

async fn closing_waits_for_what_is_queued(store: &Backend) {
    let queued = store.commit(run(1).commit());
    store.close().await;
    queued.await.unwrap();
    assert!(matches!(store.commit(run(2).commit()).await, Err(CommitError::Store(error)) if error.is_outage()));
}
