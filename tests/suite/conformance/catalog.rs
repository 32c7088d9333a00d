//! Components and flows.

use futures_util::future::join_all;
use stepbox_store::{ComponentRow, Error, ExpectedVersion, FlowRow};

use super::backends::{Backend, Place};
use super::writes::{TENANT, at};

super::on!([memory, sqlite, postgres] {
    components_keep_their_versions_and_share_their_bytes
    a_flow_never_has_the_same_version_twice
    changes_at_once_take_turns
    what_is_pinned_stays_and_what_is_gone_cannot_be_pinned
    an_upload_survives_deletes_of_other_components
    a_flow_is_added_only_after_the_expected_version
    a_component_is_added_only_after_the_expected_version
    one_of_the_hosts_that_expect_a_version_succeeds
});

const ANY: ExpectedVersion = ExpectedVersion::ANY;
const NO_PINS: &str = r#"{"components":{},"flows":{}}"#;

fn component(name: &str, version: u32, digest: &str, bytes: &[u8]) -> ComponentRow {
    ComponentRow {
        name: name.into(),
        version,
        digest: digest.into(),
        size: bytes.len() as i64,
        at: at(version.into()),
        for_deploy: false,
    }
}

async fn components_keep_their_versions_and_share_their_bytes(store: &Backend) {
    let large: Vec<u8> = (0..1_200_000_u32).map(|n| (n % 251) as u8).collect();
    let b1 = component("b", 1, "large", &large);
    let b2 = component("b", 2, "small", b"wasm");
    let a1 = component("a", 1, "large", &large);
    store.add_component(TENANT, &b1, &large, ANY).await.unwrap();
    store.add_component(TENANT, &b2, b"wasm", ANY).await.unwrap();
    store.add_component(TENANT, &a1, &large, ANY).await.unwrap();
    assert_eq!(store.components(TENANT, None).await.unwrap(), [a1.clone(), b2.clone(), b1.clone()]);
    assert_eq!(store.components(TENANT, Some("b")).await.unwrap(), [b2, b1]);
    assert_eq!(store.components("other", None).await.unwrap(), []);
    assert_eq!(store.component_bytes("other", "small").await.unwrap(), None);
    assert_eq!(store.usage(TENANT).await.unwrap().bytes, 2_400_004);

    store.remove_component(TENANT, "b").await.unwrap();
    assert_eq!(store.components(TENANT, None).await.unwrap(), [a1]);
    assert_eq!(store.component_bytes(TENANT, "small").await.unwrap(), None);
    assert!(store.component_bytes(TENANT, "large").await.unwrap() == Some(large));
    assert_eq!(store.usage(TENANT).await.unwrap().bytes, 1_200_000);
}

async fn a_flow_never_has_the_same_version_twice(store: &Backend) {
    let row = |name: &str, version| FlowRow { name: name.into(), version, at: at(1), pins: NO_PINS.into() };
    for (name, source) in [("b", "first"), ("b", "sécond"), ("a", "x")] {
        store.add_flow(TENANT, name, source, NO_PINS, at(1), ANY).await.unwrap();
    }
    assert_eq!(store.flows(TENANT, None).await.unwrap(), [row("a", 1), row("b", 2), row("b", 1)]);
    assert_eq!(store.flow(TENANT, "b", None).await.unwrap(), Some((row("b", 2), "sécond".into())));
    assert_eq!(store.flow(TENANT, "b", Some(1)).await.unwrap(), Some((row("b", 1), "first".into())));
    assert_eq!(store.flow(TENANT, "b", Some(3)).await.unwrap(), None);
    assert_eq!(store.flow("other", "b", None).await.unwrap(), None);
    assert_eq!(store.usage(TENANT).await.unwrap().bytes, 13 + 3 * NO_PINS.len() as i64);

    store.remove_flow(TENANT, "b").await.unwrap();
    assert_eq!(store.flow(TENANT, "b", None).await.unwrap(), None);
    assert_eq!(store.usage(TENANT).await.unwrap().bytes, 1 + NO_PINS.len() as i64);
    store.add_flow(TENANT, "b", "third", NO_PINS, at(1), ANY).await.unwrap();
    assert_eq!(store.flows(TENANT, Some("b")).await.unwrap(), [row("b", 3)]);
}

async fn changes_at_once_take_turns(store: &Backend) {
    let upload = async |digest: u32| {
        store.add_component(TENANT, &component("a", 1, &digest.to_string(), b"x"), b"x", ANY).await.unwrap().version
    };
    let mut versions = join_all((0..6).map(&upload)).await;
    versions.sort_unstable();
    assert_eq!(versions, [1, 2, 3, 4, 5, 6]);
    // A request that comes twice changes things once.
    assert_eq!(join_all([9, 9, 9].map(&upload)).await, [7, 7, 7]);

    let deploy = async |source| store.add_flow(TENANT, "flow", source, NO_PINS, at(1), ANY).await.unwrap();
    join_all(["a", "b", "c"].map(&deploy)).await;
    join_all(["d", "d", "d"].map(&deploy)).await;
    assert_eq!(store.flows(TENANT, None).await.unwrap().len(), 4);
    assert_eq!(store.usage(TENANT).await.unwrap().bytes, 7 + 4 * (1 + NO_PINS.len() as i64));
}

async fn what_is_pinned_stays_and_what_is_gone_cannot_be_pinned(store: &Backend) {
    let is_refused = |result| matches!(result, Err(Error::Conflict(_)));
    let pins = r#"{"components":{"a":"digest"},"flows":{"alias":["child",1]}}"#;
    let deploy = async || store.add_flow(TENANT, "parent", "source", pins, at(1), ANY).await;
    store.add_flow(TENANT, "child", "source", NO_PINS, at(1), ANY).await.unwrap();
    assert!(is_refused(deploy().await));
    for (name, digest) in [("a", "newer"), ("b", "digest"), ("c", "digest")] {
        store.add_component(TENANT, &component(name, 1, digest, b"x"), b"x", ANY).await.unwrap();
    }
    deploy().await.unwrap();

    assert!(is_refused(store.remove_flow(TENANT, "child").await));
    assert!(is_refused(store.remove_component(TENANT, "a").await));
    store.remove_component(TENANT, "b").await.unwrap();
    assert!(is_refused(store.remove_component(TENANT, "c").await));
    assert!(store.component_bytes(TENANT, "digest").await.unwrap().is_some());

    store.remove_flow(TENANT, "parent").await.unwrap();
    store.remove_flow(TENANT, "child").await.unwrap();
    assert!(is_refused(deploy().await));
    assert_eq!(store.usage(TENANT).await.unwrap().bytes, 2);
}

async fn an_upload_survives_deletes_of_other_components(store: &Backend) {
    let bytes = vec![7; 4 << 20];
    let row = component("a", 1, "digest", &bytes);
    let deletes = async {
        for _ in 0..10 {
            store.remove_component(TENANT, "b").await.unwrap();
        }
    };
    let (uploaded, ()) = tokio::join!(store.add_component(TENANT, &row, &bytes, ANY), deletes);
    assert_eq!(uploaded.unwrap(), row);
    assert!(store.component_bytes(TENANT, "digest").await.unwrap() == Some(bytes));
}

/// The message of a conflict.
fn conflict<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    match result {
        Err(Error::Conflict(cause)) => cause.to_string(),
        other => panic!("no conflict: {other:?}"),
    }
}

async fn a_flow_is_added_only_after_the_expected_version(store: &Backend) {
    let deploy = async |source, expected| {
        store.add_flow(TENANT, "a", source, NO_PINS, at(1), ExpectedVersion(Some(expected))).await
    };
    assert_eq!(conflict(deploy("first", 1).await), "`a` has no version, so version 1 is not its newest");
    deploy("first", 0).await.unwrap();
    assert_eq!(conflict(deploy("second", 0).await), "`a` exists already, at version 1");
    deploy("second", 1).await.unwrap();
    // A repeat succeeds, but only while its content is the newest.
    deploy("second", 1).await.unwrap();
    assert_eq!(conflict(deploy("first", 1).await), "the newest version of `a` is 2, and not 1");
    assert_eq!(store.flows(TENANT, None).await.unwrap().len(), 2);

    // A deleted flow has no version, though its numbers stay used.
    store.remove_flow(TENANT, "a").await.unwrap();
    deploy("third", 0).await.unwrap();
}

async fn a_component_is_added_only_after_the_expected_version(store: &Backend) {
    let upload = async |digest, expected| {
        let row = component("~a/owner", 1, digest, b"x");
        store.add_component(TENANT, &row, b"x", ExpectedVersion(Some(expected))).await
    };
    assert_eq!(conflict(upload("first", 1).await), "`a/owner` has no version, so version 1 is not its newest");
    assert_eq!(upload("first", 0).await.unwrap().version, 1);
    assert_eq!(conflict(upload("second", 0).await), "`a/owner` exists already, at version 1");
    assert_eq!(store.component_bytes(TENANT, "second").await.unwrap(), None);
    assert_eq!(upload("second", 1).await.unwrap().version, 2);
    // A repeat succeeds, but only while its content is the newest.
    assert_eq!(upload("second", 1).await.unwrap().version, 2);
    assert_eq!(conflict(upload("first", 1).await), "the newest version of `a/owner` is 2, and not 1");
    // The refused upload had the bytes of version 1, and those stay.
    assert_eq!(store.component_bytes(TENANT, "first").await.unwrap(), Some(b"x".to_vec()));
    assert_eq!(store.usage(TENANT).await.unwrap().bytes, 2);
}

async fn one_of_the_hosts_that_expect_a_version_succeeds(store: &Backend) {
    let other = match store.place {
        Place::Sqlite(_) => None,
        _ => Some(store.another_host().await),
    };
    let hosts = [&**store, other.as_deref().unwrap_or(&**store)];
    for version in 0..5 {
        let expected = ExpectedVersion(Some(version));
        let change = async |number: usize| {
            let host = hosts[number % 2];
            let content = format!("{version}-{number}");
            let deployed = host.add_flow(TENANT, "a", &content, NO_PINS, at(1), expected).await;
            let uploaded = host.add_component(TENANT, &component("a", 1, &content, b"x"), b"x", expected).await;
            (deployed, uploaded.map(drop))
        };
        let (deploys, uploads): (Vec<_>, Vec<_>) = join_all((0..4).map(&change)).await.into_iter().unzip();
        for results in [deploys, uploads] {
            let conflicts: Vec<_> = results.into_iter().filter(Result::is_err).map(conflict).collect();
            assert_eq!(conflicts.len(), 3, "{conflicts:?}");
        }
    }
    assert_eq!(store.flows(TENANT, None).await.unwrap().len(), 5);
    assert_eq!(store.components(TENANT, None).await.unwrap().len(), 5);
}
