//! Components and flows.

use stepbox_store::{ComponentRow, FlowRow};

use super::backends::Backend;
use super::writes::{TENANT, at};

super::on!([memory, sqlite, postgres] {
    components_keep_their_versions_and_share_their_bytes
    a_flow_never_has_the_same_version_twice
});

const NO_PINS: &str = r#"{"components":{},"flows":{}}"#;

fn component(name: &str, version: u32, digest: &str, bytes: &[u8]) -> ComponentRow {
    ComponentRow { name: name.into(), version, digest: digest.into(), size: bytes.len() as i64, at: at(version.into()) }
}

async fn components_keep_their_versions_and_share_their_bytes(store: &Backend) {
    let large: Vec<u8> = (0..1_200_000_u32).map(|n| (n % 251) as u8).collect();
    let b1 = component("b", 1, "large", &large);
    let b2 = component("b", 2, "small", b"wasm");
    let a1 = component("a", 1, "large", &large);
    store.add_component(TENANT, &b1, &large).await.unwrap();
    store.add_component(TENANT, &b2, b"wasm").await.unwrap();
    store.add_component(TENANT, &a1, &large).await.unwrap();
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
        store.add_flow(TENANT, name, source, NO_PINS, at(1)).await.unwrap();
    }
    assert_eq!(store.flows(TENANT, None).await.unwrap(), [row("a", 1), row("b", 2), row("b", 1)]);
    assert_eq!(store.flow(TENANT, "b", None).await.unwrap(), Some((row("b", 2), "sécond".into())));
    assert_eq!(store.flow(TENANT, "b", Some(1)).await.unwrap(), Some((row("b", 1), "first".into())));
    assert_eq!(store.flow(TENANT, "b", Some(3)).await.unwrap(), None);
    assert_eq!(store.flow("other", "b", None).await.unwrap(), None);
    assert_eq!(store.usage(TENANT).await.unwrap().bytes, 13);

    store.remove_flow(TENANT, "b").await.unwrap();
    assert_eq!(store.flow(TENANT, "b", None).await.unwrap(), None);
    assert_eq!(store.usage(TENANT).await.unwrap().bytes, 1);
    store.add_flow(TENANT, "b", "third", NO_PINS, at(1)).await.unwrap();
    assert_eq!(store.flows(TENANT, Some("b")).await.unwrap(), [row("b", 3)]);
}
