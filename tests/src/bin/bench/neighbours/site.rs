//! A server on either store, and what it has stored and computed.

use std::time::Duration;

use stepbox_tests::{Postgres, Server, tokens};

use crate::builds::Build;

#[derive(Clone, Copy)]
pub(super) enum StoreKind {
    Sqlite,
    Postgres,
}

impl StoreKind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Sqlite => "SQLite",
            Self::Postgres => "PostgreSQL",
        }
    }
}

pub(super) struct Site {
    pub server: Server,
    pub database: Option<Postgres>,
}

/// In bytes, of all tenants.
pub(super) struct Storage {
    /// Against their quotas.
    pub counted: i64,
    /// By tables and indexes, without the room that the store is free to use again.
    pub taken: i64,
}

impl Site {
    /// With the policies of the tenants `acme` and `other`.
    pub(super) async fn start(build: &Build, store: StoreKind, acme: &str, other: &str) -> Self {
        Self::with_tenants(build, store, acme, &[("other".into(), other.into())]).await
    }

    pub(super) async fn with_tenants(build: &Build, store: StoreKind, acme: &str, others: &[(String, String)]) -> Self {
        let database = match store {
            StoreKind::Sqlite => None,
            StoreKind::Postgres => Some(Postgres::start().await),
        };
        let server = Server::with(acme, |cli, serve| {
            for (name, policy) in others {
                cli.write(&format!("policies/{name}.toml"), format!("{policy}{}", tokens(name)));
            }
            let mut command = build.stepbox(cli, serve);
            command.envs(database.iter().map(|database| ("STEPBOX_DATABASE", &database.url)));
            command
        });
        Self { server: server.await, database }
    }

    pub(super) async fn storage(&self) -> Storage {
        let counted = "SELECT coalesce(sum(bytes), 0) FROM usage";
        let Some(database) = &self.database else {
            let store = rusqlite::Connection::open(self.server.cli.path(".stepbox/stepbox.db")).expect("the store");
            let number = |sql| store.query_row(sql, [], |row| row.get::<_, i64>(0)).expect("a number");
            let pages = number("PRAGMA page_count") - number("PRAGMA freelist_count");
            return Storage { counted: number(counted), taken: pages * number("PRAGMA page_size") };
        };
        let number = async |sql| database.sql(sql).await.expect("a row").parse::<i64>().expect("a number");
        let tables = "FROM pg_tables WHERE schemaname = 'stepbox'";
        let names = database.sql(&format!("SELECT string_agg(tablename, ', ') {tables}")).await.expect("tables");
        database.sql(&format!("VACUUM FULL {names}")).await;
        let taken = format!("SELECT sum(pg_total_relation_size(tablename::regclass)) {tables}");
        Storage { counted: number(counted).await, taken: number(&taken).await }
    }

    /// How much CPU the server has used.
    pub(super) fn cpu(&self) -> Duration {
        self.server.process.cpu()
    }
}
