//! An outage, damage and a wrong set-up are different errors, and each keeps its source.

use std::error::Error as _;
use std::time::Duration;

use futures_util::future::join_all;
use stepbox_core::stored::Contents;
use stepbox_store::{
    CatalogStore, ClusterStore, CommitError, Database, Error, Fault, KeyStore, MemoryStore, Objects, RunStore,
};
use stepbox_tests::Postgres;
use tokio_postgres::error::SqlState;

use super::backends::{Backend, Place};
use super::writes::{TENANT, commit, id, run};

super::on!([memory, sqlite, postgres] {
    an_unreadable_row_is_damage
});

mod in_sql {
    use super::{a_commit_that_breaks_a_constraint_fails_alone, a_missing_table_is_damage};

    crate::conformance::on!([sqlite, postgres] {
        a_commit_that_breaks_a_constraint_fails_alone
        a_missing_table_is_damage
    });
}

fn store_error<T: std::fmt::Debug>(result: Result<T, CommitError>) -> Error {
    match result {
        Err(CommitError::Store(error)) => error,
        other => panic!("{other:?}"),
    }
}

fn source<T: std::error::Error + 'static>(error: &Error) -> &T {
    error.source().and_then(|source| source.downcast_ref()).unwrap_or_else(|| panic!("{error:?}"))
}

async fn an_unreadable_row_is_damage(store: &Backend) {
    let mut garbled = run(1);
    garbled.0.checkpoint.visits.push((0, "{".into()));
    store.commit(garbled.commit()).await.unwrap();
    let error = store.visits(id(1), 0..1).await.unwrap()[0].decode(&Contents::default()).unwrap_err();
    assert!(matches!(error, Error::Damaged(_)) && !error.is_outage());
    assert!(source::<serde_json::Error>(&error).is_eof());
}

async fn a_commit_that_breaks_a_constraint_fails_alone(store: &Backend) {
    store.sql("CREATE UNIQUE INDEX one_of_each ON runs (state)").await;
    store.commit(run(0).state("taken").commit()).await.unwrap();
    let is_bad = |number| number % 100 == 37;
    let write = |number| if is_bad(number) { run(number).state("taken") } else { run(number) };
    let receipts: Vec<_> = (1..=300).map(|number| store.commit(write(number).adds(1, 0).commit())).collect();
    for (number, result) in (1..).zip(join_all(receipts).await) {
        if !is_bad(number) {
            result.unwrap();
            continue;
        }
        let error = store_error(result);
        assert!(matches!(error, Error::Damaged(_)), "{error:?}");
        if let Place::Postgres(_) = store.place {
            assert_eq!(source::<tokio_postgres::Error>(&error).code(), Some(&SqlState::UNIQUE_VIOLATION));
        } else {
            let code = source::<rusqlite::Error>(&error).sqlite_error_code();
            assert_eq!(code, Some(rusqlite::ErrorCode::ConstraintViolation));
        }
    }
    assert_eq!(store.usage(TENANT).await.unwrap().bytes, 297);
}

async fn a_missing_table_is_damage(store: &Backend) {
    store.sql("DROP TABLE kv").await;
    let error = store.get(TENANT, "key").await.unwrap_err();
    assert!(matches!(error, Error::Damaged(_)) && error.source().is_some(), "{error:?}");
}

#[tokio::test]
async fn a_locked_file_is_an_outage_and_a_corrupt_one_is_damage() {
    let store = Backend::sqlite().await;
    let Place::Sqlite(folder) = &store.place else { unreachable!() };
    let file = folder.path().join("stepbox.db");
    let intruder = rusqlite::Connection::open(&file).unwrap();
    intruder.execute_batch("BEGIN IMMEDIATE").unwrap();
    let error = store_error(store.commit(run(1).commit()).await);
    assert!(error.is_outage());
    assert_eq!(source::<rusqlite::Error>(&error).sqlite_error_code(), Some(rusqlite::ErrorCode::DatabaseBusy));
    intruder.execute_batch("ROLLBACK").unwrap();
    store.commit(run(1).commit()).await.unwrap();

    let sql = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size WHERE name = 'runs'";
    let first_byte_of_runs: u32 = intruder.query_row(sql, [], |row| row.get(0)).unwrap();
    drop(intruder);
    store.close().await;
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[first_byte_of_runs as usize] = 0xff;
    std::fs::write(&file, bytes).unwrap();
    let error = stepbox_store::open(folder.path()).unwrap().state(TENANT, id(1)).await.unwrap_err();
    assert!(matches!(error, Error::Damaged(_)), "{error:?}");
    assert_eq!(source::<rusqlite::Error>(&error).sqlite_error_code(), Some(rusqlite::ErrorCode::DatabaseCorrupt));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_that_is_away_is_an_outage_and_a_wrong_name_is_not() {
    let mut server = Postgres::start().await;
    let connect = async |url: String| {
        let lease = Duration::from_secs(2);
        stepbox_store::connect(&Database { url, lease }).await
    };
    let error = connect(format!("{}_missing", server.url)).await.err().unwrap();
    assert!(matches!(error, Error::Unusable(_)), "{error:?}");
    assert_eq!(source::<tokio_postgres::Error>(&error).code(), Some(&SqlState::INVALID_CATALOG_NAME));

    let store = connect(server.url.clone()).await.unwrap();
    assert!(matches!(
        store.backup(&server.folder.path().join("copy"), &Objects::open(None, server.folder.path()).unwrap()).await,
        Err(Error::Unusable(_))
    ));
    server.crash();
    for error in [store.usage(TENANT).await.unwrap_err(), store_error(store.commit(run(1).commit()).await)] {
        assert!(error.is_outage() && error.source().is_some(), "{error:?}");
    }
}

#[tokio::test]
async fn the_memory_store_fails_as_it_is_told_to_and_counts_loads() {
    let store = MemoryStore::new();
    let other = store.another_host();
    store.fail_commits(2, Fault::Outage);
    for _ in 0..2 {
        assert!(store_error(store.commit(run(1).commit()).await).is_outage());
    }
    store.commit(run(1).commit()).await.unwrap();

    store.fail_reads(1, Fault::Damage);
    other.get(TENANT, "key").await.unwrap();
    let error = store.get(TENANT, "key").await.unwrap_err();
    assert!(matches!(error, Error::Damaged(_)) && *source::<Fault>(&error) == Fault::Damage);
    store.get(TENANT, "key").await.unwrap();

    let lease = store.lease();
    store.lose_answers(1);
    assert!(matches!(store.commit(run(1).after(1).state("landed").commit()).await, Err(CommitError::Unknown)));
    let stored = other.state(TENANT, id(1)).await.unwrap().unwrap();
    assert!(stored.state == "landed" && !stored.held_elsewhere && store.lease() != lease);
    store.commit(commit([])).await.unwrap();

    store.component_bytes(TENANT, "digest").await.unwrap();
    store.flow(TENANT, "a", None).await.unwrap();
    store.flow(TENANT, "b", None).await.unwrap();
    assert_eq!((store.component_reads(), store.flow_reads(), other.flow_reads()), (1, 2, 0));
}
