//! What triggers need of a store: a namespace for their keys, and the installation's id.

use stepbox_core::coordination::KeyOwner::{Caller, Trigger};
use stepbox_core::history::RunStatus::Completed;
use stepbox_store::{CommitError, Filter};

use super::backends::{Backend, Place};
use super::writes::{TENANT, commit, id, ids, retention, run};

super::on!([memory, sqlite, postgres] {
    callers_and_triggers_each_have_a_namespace_for_keys
    each_store_is_one_installation_of_its_own
});

async fn callers_and_triggers_each_have_a_namespace_for_keys(store: &Backend) {
    store.commit(commit([run(1).trigger_key("cron:a").ended(Completed, 5), run(2).key("cron:a")])).await.unwrap();
    store.commit(run(3).key("cron:b").commit()).await.unwrap();
    for repeat in [run(4).trigger_key("cron:a"), run(4).key("cron:a")] {
        assert!(matches!(store.commit(repeat.commit()).await, Err(CommitError::Duplicate)));
    }
    let find = async |owner, key| store.run_with_key(TENANT, owner, key).await.unwrap();
    assert_eq!([find(Trigger, "cron:a").await, find(Caller, "cron:a").await], [Some(id(1)), Some(id(2))]);
    assert_eq!(find(Trigger, "cron:b").await, None);

    let by_key =
        store.runs(TENANT, &Filter { key: Some("cron:a".into()), limit: 9, ..Filter::default() }).await.unwrap();
    assert_eq!(ids(&by_key), [id(2), id(1)]);
    assert!(by_key.iter().all(|run| run.key.as_deref() == Some("cron:a")));
    let by_prefix = Filter { trigger_key_prefix: Some("cron:".into()), limit: 9, ..Filter::default() };
    assert_eq!(ids(&store.runs(TENANT, &by_prefix).await.unwrap()), [id(1)]);

    // Sweeping the trigger's run frees its key, and not the caller's.
    store.sweep(TENANT, &retention(100, 100)).await.unwrap();
    assert_eq!([find(Trigger, "cron:a").await, find(Caller, "cron:a").await], [None, Some(id(2))]);
}

async fn each_store_is_one_installation_of_its_own(store: &Backend) {
    let installation = store.installation().await.unwrap();
    assert!(installation.id.len() == 16 && !installation.had_flows_in_format_1, "{installation:?}");
    let (same_store, other_store) = match &store.place {
        Place::Memory(_) => (store.another_host().await, Backend::memory().await),
        Place::Sqlite(folder) => (stepbox_store::open_read_only(folder.path()).unwrap(), Backend::sqlite().await),
        Place::Postgres(_) => (store.another_host().await, Backend::postgres().await),
    };
    assert_eq!(same_store.installation().await.unwrap(), installation);
    assert_ne!(other_store.installation().await.unwrap().id, installation.id);
}
