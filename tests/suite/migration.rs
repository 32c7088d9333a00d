//! From format 1 to format 2, on both stores.
//!
//! `tests/fixtures/format-1-in-doubt` is never made again. The first release wrote it. Each run is named by its key, and
//! its input is a failure in doubt to all appearances, with the message `look-alike`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::Value as Cell;
use rustix::process::Signal;
use serde_json::{Value, json};
use stepbox::{Host, Policy, RunStatus, Verdict};
use stepbox_core::coordination::KeyOwner;
use stepbox_store::{Database, Filter, RunId};
use stepbox_tests::{Cli, Lab, Postgres, Process, has, root, until};
use tempfile::TempDir;

const MARK: &str = r#","inDoubt":true"#;
/// Each column of JSON that can hold a failure, as `NAME, JSON`.
const JSON_COLUMNS: &str = "SELECT 'error ' || id, error FROM runs WHERE error IS NOT NULL \
    UNION ALL SELECT 'state ' || id, state FROM runs \
    UNION ALL SELECT name || ' ' || run || ' ' || key, value FROM parts \
    UNION ALL SELECT 'visit ' || run || ' ' || place, visit FROM visits \
    UNION ALL SELECT 'compensation ' || run || ' ' || place, compensation FROM visits WHERE compensation IS NOT NULL";
/// How a host of format 1 gets its lease.
const OLD_HOST_JOINS: &str = "INSERT INTO hosts (expires, batch) VALUES (clock_timestamp() + interval '1 hour', 0)";

type Documents = BTreeMap<String, String>;

fn fixture(name: &str) -> PathBuf {
    root("tests/fixtures/format-1-in-doubt").join(name)
}

fn old_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("stepbox.db"), std::fs::read(fixture("stepbox.db")).unwrap()).unwrap();
    folder
}

fn sqlite(folder: &Path) -> rusqlite::Connection {
    rusqlite::Connection::open(folder.join("stepbox.db")).unwrap()
}

fn sqlite_documents(folder: &Path) -> Documents {
    let file = sqlite(folder);
    let mut statement = file.prepare(JSON_COLUMNS).unwrap();
    statement.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).unwrap().map(Result::unwrap).collect()
}

async fn postgres(database: &Postgres) -> tokio_postgres::Client {
    let (client, connection) = tokio_postgres::connect(&database.url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute("SET search_path = stepbox").await.unwrap();
    client
}

async fn postgres_documents(database: &Postgres) -> Documents {
    let rows = postgres(database).await.query(JSON_COLUMNS, &[]).await.unwrap();
    rows.iter().map(|row| (row.get(0), row.get(1))).collect()
}

/// A database of format 1 that holds what `folder` holds.
async fn old_database(folder: &Path) -> Postgres {
    let tables = std::fs::read_to_string(root("host/store/src/migration/1.postgres.sql")).unwrap();
    let mut script = format!("CREATE SCHEMA stepbox; {tables} UPDATE format SET version = 1;");
    let literal = |cell| match cell {
        Cell::Integer(number) => number.to_string(),
        Cell::Text(text) => format!("'{}'", text.replace('\'', "''")),
        Cell::Blob(bytes) => format!("'\\x{}'", hex::encode(bytes)),
        Cell::Null | Cell::Real(_) => "NULL".into(),
    };
    for table in ["usage", "chunks", "components", "flows", "runs", "parts", "visits"] {
        let file = sqlite(folder);
        let mut statement = file.prepare(&format!("SELECT * FROM {table}")).unwrap();
        let columns = statement.column_count();
        let mut rows = statement.query([]).unwrap();
        while let Some(row) = rows.next().unwrap() {
            let values: Vec<_> = (0..columns).map(|column| literal(row.get(column).unwrap())).collect();
            script += &format!("INSERT INTO {table} VALUES ({});", values.join(", "));
        }
    }
    let database = Postgres::start().await;
    postgres(&database).await.batch_execute(&script).await.unwrap();
    database
}

async fn connect(database: &Postgres) -> stepbox_store::Result<()> {
    let database = Database { url: database.url.clone(), lease: Duration::from_secs(60) };
    stepbox_store::connect(&database).await?.close().await;
    Ok(())
}

/// Checks that each failure in doubt is marked, and nothing else is, and counts them. It knows nothing of paths.
fn count_marked(value: &Value, is_users: bool) -> usize {
    match value {
        Value::Array(items) => items.iter().map(|item| count_marked(item, is_users)).sum(),
        Value::Object(fields) => {
            let is_doubt = value["class"] == "defect"
                && value["code"] == "in-doubt"
                && value["message"] != "look-alike"
                && !is_users;
            assert_eq!(fields.contains_key("inDoubt"), is_doubt, "{value}");
            // The table `errors` has what flows read as `{error}`.
            let within = fields.iter().map(|(name, field)| count_marked(field, is_users || name == "errors"));
            usize::from(is_doubt) + within.sum::<usize>()
        }
        _ => 0,
    }
}

fn assert_migrated(before: &Documents, after: &Documents) {
    assert!(before.keys().eq(after.keys()));
    let mut marked = BTreeMap::<&str, usize>::new();
    for (name, json) in after {
        assert_eq!(json.replace(MARK, ""), before[name]);
        let kind = name.split(' ').next().unwrap();
        *marked.entry(kind).or_default() += count_marked(&serde_json::from_str(json).unwrap(), kind == "errors");
    }
    for kind in ["error", "state", "tasks", "visit", "compensation"] {
        assert!(marked[kind] > 0, "{marked:?}");
    }
}

/// The runs as the first release showed them.
fn old_runs() -> Vec<Value> {
    serde_json::from_slice(&std::fs::read(fixture("runs.json")).unwrap()).unwrap()
}

async fn doubt_is_still_doubt(lab: Lab) {
    // Retention may remove the one run that never was in doubt.
    for old in old_runs().into_iter().filter(|old| old["key"] != "look-alike") {
        let id = old["id"].as_str().unwrap();
        let run = json!(lab.tenant.run(id).await.unwrap());
        has!(run, old);
        assert_eq!(run["input"], old["input"]);
        has!(run["error"], { "code": "in-doubt", "inDoubt": true });
        if old["status"] == "parked" {
            // Nothing but a verdict moves a run that is in doubt.
            assert!(lab.tenant.resume(id, false).await.is_err(), "{}", old["key"]);
            lab.tenant.resolve(id, None, Verdict::Failed).await.unwrap();
            has!(lab.finished(id).await, { "status": "failed" });
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stored_doubt_is_marked_in_a_data_folder() {
    let folder = old_folder();
    let before = sqlite_documents(folder.path());
    stepbox_store::open(folder.path()).unwrap().close().await;
    assert_migrated(&before, &sqlite_documents(folder.path()));
    doubt_is_still_doubt(Lab::open(folder, Policy::local(), |builder| builder).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn stored_doubt_is_marked_in_postgresql_once_however_many_hosts_start() {
    let database = old_database(old_folder().path()).await;
    let before = postgres_documents(&database).await;
    tokio::try_join!(connect(&database), connect(&database)).unwrap();
    assert_migrated(&before, &postgres_documents(&database).await);
    doubt_is_still_doubt(Lab::on(Some(&database.url)).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn stored_doubt_is_marked_when_a_data_folder_moves_into_postgresql() {
    let folder = old_folder();
    let database = Postgres::start().await;
    let before = sqlite_documents(folder.path());
    let said = Cli::default().run(&[
        "migrate",
        "--data",
        folder.path().to_str().unwrap(),
        "--database",
        &database.url,
        "--json",
    ]);
    has!(said.exits(0).json(), { "runs": old_runs().len() });
    assert_migrated(&before, &postgres_documents(&database).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_past_one_batch_and_failures_deep_in_a_state_are_marked_and_a_damaged_row_is_left() {
    let doubt = json!({ "class": "defect", "code": "in-doubt" });
    let failed = json!({ "closing": { "ending": { "Failed": doubt } } });
    let nested = json!({ "work": { "One": { "child": failed } } });
    let root = json!({ "main": { "work": { "Parallel": { "branches": [{}, nested] } } }, "closing": { "ending": "Cancelled", "finally": nested } });
    let visit = json!({ "attempts": [{ "error": null }, { "error": doubt }], "fallback": { "error": doubt } });
    let task = json!({ "phase": { "Answered": { "result": { "Err": doubt } } }, "visit": visit });
    let state = json!({ "head": { "root": root }, "tables": { "tasks": [[0, task]] } });
    // Parsing and printing would change this number.
    let state = format!(r#"{{ "n": 1234567890123456789012.10, {}"#, &state.to_string()[1..]);

    let folder = old_folder();
    let script = format!(
        "INSERT INTO runs VALUES (1, 'acme', 'f', 1, NULL, 0, 'parked', NULL, NULL, NULL, NULL, 0, 0, NULL, '{state}');
         WITH RECURSIVE places (n) AS (SELECT 0 UNION SELECT n + 1 FROM places WHERE n < 1200)
         INSERT INTO visits SELECT 1 + n % 2, n, '{visit}', NULL FROM places;
         INSERT INTO visits VALUES (0, 0, '{{\"in-doubt\"', NULL);"
    );
    sqlite(folder.path()).execute_batch(&script).unwrap();
    let mut before = sqlite_documents(folder.path());
    let damaged = before.remove("visit 0 0");
    let database = old_database(folder.path()).await;

    stepbox_store::open(folder.path()).unwrap().close().await;
    connect(&database).await.unwrap();
    for mut after in [sqlite_documents(folder.path()), postgres_documents(&database).await] {
        assert_eq!(after.remove("visit 0 0"), damaged);
        assert_eq!(after["state 1"].matches(MARK).count(), 5);
        assert_migrated(&before, &after);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_migration_that_is_cut_off_in_its_last_step_leaves_format_1() {
    let folder = old_folder();
    let before = sqlite_documents(folder.path());
    let database = old_database(folder.path()).await;

    let trap = "CREATE TRIGGER trap BEFORE UPDATE OF compensation ON visits BEGIN SELECT RAISE(FAIL, 'cut off'); END";
    sqlite(folder.path()).execute_batch(trap).unwrap();
    assert!(stepbox_store::open(folder.path()).err().unwrap().to_string().contains("cut off"));
    assert_eq!(sqlite_documents(folder.path()), before);
    sqlite(folder.path()).execute_batch("DROP TRIGGER trap").unwrap();
    stepbox_store::open(folder.path()).unwrap().close().await;
    assert_migrated(&before, &sqlite_documents(folder.path()));

    let trap = "CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS \
        'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NEW; END'; \
        CREATE TRIGGER trap BEFORE UPDATE OF compensation ON visits FOR EACH ROW EXECUTE FUNCTION die()";
    let client = postgres(&database).await;
    client.batch_execute(trap).await.unwrap();
    assert!(connect(&database).await.unwrap_err().is_outage());
    assert_eq!(postgres_documents(&database).await, before);
    client.batch_execute("DROP TRIGGER trap ON visits").await.unwrap();
    connect(&database).await.unwrap();
    assert_migrated(&before, &postgres_documents(&database).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn all_that_format_1_stored_is_counted_anew_and_deleting_gives_all_of_it_back() {
    let folder = old_folder();
    let documents: usize = sqlite_documents(folder.path()).values().map(String::len).sum();
    let catalog = "SELECT (SELECT sum(size) FROM components) \
        + (SELECT sum(octet_length(source) + octet_length(pins)) FROM flows)";
    let catalog: i64 = sqlite(folder.path()).query_row(catalog, [], |row| row.get(0)).unwrap();
    // Runs that cannot be deleted yet are made so that they can.
    sqlite(folder.path()).execute_batch("UPDATE runs SET status = 'failed', ended = 0, unsettled = 0").unwrap();
    let database = old_database(folder.path()).await;
    let address = Database { url: database.url.clone(), lease: Duration::from_secs(60) };

    for store in [stepbox_store::open(folder.path()).unwrap(), stepbox_store::connect(&address).await.unwrap()] {
        let of_runs = (store.usage("acme").await.unwrap().bytes - catalog) as usize;
        assert!((documents..2 * documents).contains(&of_runs), "{of_runs} for {documents}");
        let ids: Vec<_> = old_runs()
            .iter()
            .map(|run| (RunId::parse(run["id"].as_str().unwrap()).unwrap(), RunStatus::Failed))
            .collect();
        assert_eq!(store.delete("acme", &ids, jiff::Timestamp::now()).await.unwrap().len(), ids.len());
        while store.purge("acme").await.unwrap() {}
        assert_eq!(store.usage("acme").await.unwrap().bytes, catalog);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_that_is_killed_at_any_point_of_the_migration_loses_nothing() {
    let filler = "WITH RECURSIVE numbers (n) AS (SELECT 0 UNION SELECT n + 1 FROM numbers WHERE n < 2000)
        INSERT INTO kv SELECT 'acme', CAST('key ' || n AS BLOB), randomblob(5000) FROM numbers";
    let keys = |folder: &Path| -> i64 {
        sqlite(folder).query_row("SELECT sum(length(value)) FROM kv", [], |row| row.get(0)).unwrap()
    };
    // The log grows while the tables are rebuilt, and again while the file is compacted.
    for logged in [1 << 20, 8 << 20, 16 << 20] {
        let folder = old_folder();
        sqlite(folder.path()).pragma_update(None, "journal_mode", "wal").unwrap();
        sqlite(folder.path()).execute_batch(filler).unwrap();
        let (documents, size_of_keys) = (sqlite_documents(folder.path()), keys(folder.path()));
        let cli = Cli::default();
        cli.write("policies/nobody.toml", "");
        let mut serve = cli.command(&["serve", "--policies", "policies", "--listen", "127.0.0.1:0", "--data"]);
        let mut host = Process::spawn(serve.arg(folder.path()));
        let log_size = || std::fs::metadata(folder.path().join("stepbox.db-wal")).map_or(0, |log| log.len());
        until("it is far enough", async || (log_size() > logged || host.log().contains("listening")).then_some(()))
            .await;
        host.stop(Signal::KILL).await;

        stepbox_store::open(folder.path()).unwrap().close().await;
        assert_migrated(&documents, &sqlite_documents(folder.path()));
        assert_eq!(keys(folder.path()), size_of_keys);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn hosts_of_two_formats_never_share_a_database() {
    let database = old_database(old_folder().path()).await;
    let old_host = postgres(&database).await;
    old_host.batch_execute(OLD_HOST_JOINS).await.unwrap();
    assert!(connect(&database).await.unwrap_err().to_string().contains("older hosts are using it"));
    assert_eq!(database.sql("SELECT version FROM stepbox.format").await.unwrap(), "1");

    // It freezes past its lease, and wakes after the migration.
    old_host.batch_execute("UPDATE hosts SET expires = now()").await.unwrap();
    connect(&database).await.unwrap();
    let refusal = old_host.batch_execute(OLD_HOST_JOINS).await.unwrap_err();
    assert_eq!(refusal.as_db_error().unwrap().constraint(), Some("this_store_needs_a_newer_stepbox"));
}

#[tokio::test(flavor = "multi_thread")]
async fn format_1_can_be_read_and_backed_up_without_being_changed() {
    let folder = old_folder();
    let host = Host::builder().data_dir(folder.path()).read_only().build().await.unwrap();
    let tenant = host.tenant("acme").unwrap();
    assert_eq!(tenant.runs(&Default::default()).await.unwrap().runs.len(), old_runs().len());
    for old in old_runs() {
        has!(tenant.run(old["id"].as_str().unwrap()).await.unwrap(), old);
    }
    assert!(!tenant.attention().await.unwrap().parked.is_empty());
    assert!(!tenant.components().await.unwrap().is_empty() && !tenant.flows().await.unwrap().is_empty());
    host.backup(folder.path().join("backup.db")).await.unwrap();
    host.shutdown().await;
    assert!(std::fs::read(folder.path().join("stepbox.db")).unwrap() == std::fs::read(fixture("stepbox.db")).unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_that_may_be_a_triggers_count_for_callers_too_and_the_installation_moves_with_its_store() {
    const KEYS: [&str; 4] = ["cron:a:1", "hook:a:1", "jetstream:a:1", "order:1"];
    let folder = old_folder();
    for (place, key) in KEYS.iter().enumerate() {
        let sql =
            format!("UPDATE runs SET key = ?1 WHERE id = (SELECT id FROM runs ORDER BY id LIMIT 1 OFFSET {place})");
        assert_eq!(sqlite(folder.path()).execute(&sql, [key]).unwrap(), 1);
    }
    let address = |server: &Postgres| Database { url: server.url.clone(), lease: Duration::from_secs(60) };
    let upgraded_database = old_database(folder.path()).await;
    let moved_database = Postgres::start().await;
    stepbox_store::migrate(folder.path(), &address(&moved_database), None).await.unwrap();
    let in_folder = stepbox_store::open(folder.path()).unwrap();
    let upgraded = stepbox_store::connect(&address(&upgraded_database)).await.unwrap();
    let moved = stepbox_store::connect(&address(&moved_database)).await.unwrap();

    assert_eq!(moved.installation().await.unwrap(), in_folder.installation().await.unwrap());
    for store in [in_folder, upgraded, moved] {
        assert!(store.installation().await.unwrap().had_flows_in_format_1);
        let tenant = &store.tenants().await.unwrap()[0];
        for key in KEYS {
            let callers = store.run_with_key(tenant, KeyOwner::Caller, key).await.unwrap();
            let triggers = store.run_with_key(tenant, KeyOwner::Trigger, key).await.unwrap();
            assert!(callers.is_some(), "{key}");
            assert_eq!(triggers, if key == "order:1" { None } else { callers }, "{key}");
            let by_key = Filter { key: Some(key.into()), limit: 9, ..Filter::default() };
            has!(store.runs(tenant, &by_key).await.unwrap(), [{ "key": key }]);
        }
        let ticks = Filter { trigger_key_prefix: Some("cron:a:".into()), limit: 9, ..Filter::default() };
        has!(store.runs(tenant, &ticks).await.unwrap(), [{ "key": "cron:a:1" }]);
    }
}
