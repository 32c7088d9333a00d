//! The key-value store and the cache.

use stepbox_core::kv::Write;

use super::backends::Backend;
use super::writes::{Extras, TENANT, at, commit, key_size, scan};

super::on!([memory, sqlite, postgres] {
    keys_are_written_scanned_and_charged_for
    outputs_are_cached_until_they_expire
});

fn size_of(entries: &[(&str, &str)]) -> i64 {
    entries.iter().map(|(key, value)| key_size(key, value)).sum()
}

async fn keys_are_written_scanned_and_charged_for(store: &Backend) {
    let first = commit([]).set("a", "0").set("a/1", "x").set("a/2", "yy").set("a/é", "z").set("b", "7");
    assert_eq!(
        store.commit(first).await.unwrap().bytes,
        size_of(&[("a", "0"), ("a/1", "x"), ("a/2", "yy"), ("a/é", "z"), ("b", "7")])
    );
    store.commit(commit([]).set("a/0", "theirs").tenant("other")).await.unwrap();
    assert_eq!(store.get(TENANT, "a/2").await.unwrap().as_deref(), Some(&b"yy"[..]));
    assert_eq!(store.get(TENANT, "a/0").await.unwrap(), None);
    for (scan, expected) in [
        (scan("a/", None, 10), vec!["a/1", "a/2", "a/é"]),
        (scan("a/", Some("a/1"), 1), vec!["a/2"]),
        (scan("a/", Some("A"), 1), vec!["a/1"]),
        (scan("a/", Some("b"), 10), vec![]),
        (scan("a", Some("a"), 1), vec!["a/1"]),
        (scan("", None, 0), vec![]),
    ] {
        assert_eq!(store.keys(TENANT, &scan).await.unwrap(), expected, "{scan:?}");
    }

    let seen = commit([]).read("b", Some("7")).read("c", None).scanned(scan("a/", None, 2), &["a/1", "a/2"]);
    assert!(store.reads_are_current(TENANT, &seen.kv).await.unwrap());
    assert!(!store.reads_are_current("other", &seen.kv).await.unwrap());

    let second = commit([]).write("a/1", Write::Delete).write("none", Write::Delete).set("a/2", "");
    let usage = store.commit(second.write("b", Write::Add(5)).write("n", Write::Add(-1))).await.unwrap();
    assert_eq!(usage.bytes, size_of(&[("a", "0"), ("a/2", ""), ("a/é", "z"), ("b", "12"), ("n", "-1")]));
    assert_eq!(store.usage(TENANT).await.unwrap(), usage);
    assert_eq!(store.get(TENANT, "b").await.unwrap().as_deref(), Some(&b"12"[..]));
    assert_eq!(store.get(TENANT, "a/2").await.unwrap().as_deref(), Some(&b""[..]));
    for stale in [commit([]).read("b", Some("7")), commit([]).scanned(scan("a/", None, 2), &["a/1", "a/2"])] {
        assert!(!store.reads_are_current(TENANT, &stale.kv).await.unwrap());
    }
}

async fn outputs_are_cached_until_they_expire(store: &Backend) {
    assert_eq!(store.commit(commit([]).cache(1, "a long one", 10)).await.unwrap().bytes, 150 + 10);
    assert_eq!(store.commit(commit([]).cache(1, "second", 10).cache(1, "third", 20)).await.unwrap().bytes, 150 + 5);
    assert_eq!(store.cached(TENANT, [1; 32], at(19)).await.unwrap().as_deref(), Some("third"));
    assert_eq!(store.cached(TENANT, [1; 32], at(20)).await.unwrap(), None);
    assert_eq!(store.cached(TENANT, [2; 32], at(0)).await.unwrap(), None);
    assert_eq!(store.cached("other", [1; 32], at(0)).await.unwrap(), None);
}
