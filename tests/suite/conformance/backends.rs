//! The stores under test, and what a test does to them from outside.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use stepbox_store::{Database, MemoryStore, Store};
use stepbox_tests::Postgres;
use tempfile::TempDir;

pub(super) enum Place {
    Memory(Arc<MemoryStore>),
    Sqlite(TempDir),
    Postgres(Box<Postgres>),
}

/// An empty store, as its first host sees it.
pub(super) struct Backend {
    store: Arc<dyn Store>,
    pub place: Place,
}

impl Deref for Backend {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.store
    }
}

async fn connect(server: &Postgres) -> Arc<dyn Store> {
    // Leases end, and are renewed, only when a test sees to it.
    let lease = Duration::from_secs(3600);
    let database = Database { url: server.url.clone(), lease };
    stepbox_store::connect(&database).await.unwrap()
}

impl Backend {
    pub(super) async fn memory() -> Self {
        let store = Arc::new(MemoryStore::new());
        Self { store: store.clone(), place: Place::Memory(store) }
    }

    pub(super) async fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { store: stepbox_store::open(folder.path()).unwrap(), place: Place::Sqlite(folder) }
    }

    pub(super) async fn postgres() -> Self {
        let server = Postgres::start().await;
        Self { store: connect(&server).await, place: Place::Postgres(Box::new(server)) }
    }

    pub(super) async fn another_host(&self) -> Arc<dyn Store> {
        match &self.place {
            Place::Memory(store) => Arc::new(store.another_host()),
            Place::Sqlite(_) => panic!("one host owns a data folder"),
            Place::Postgres(server) => connect(server).await,
        }
    }

    /// Ends the first host's lease, and has another host notice.
    pub(super) async fn expire_lease(&self) {
        if let Place::Memory(store) = &self.place {
            return store.expire_lease();
        }
        self.sql(&format!("UPDATE hosts SET expires = now() WHERE id = {}", self.lease().unwrap())).await;
        self.another_host().await.close().await;
    }

    /// Changes the tables behind the store's back.
    pub(super) async fn sql(&self, sql: &str) {
        match &self.place {
            Place::Memory(_) => panic!("memory has no tables"),
            Place::Sqlite(folder) => {
                rusqlite::Connection::open(folder.path().join("stepbox.db")).unwrap().execute_batch(sql).unwrap();
            }
            Place::Postgres(server) => {
                server.sql(&format!("SET search_path = stepbox; {sql}")).await;
            }
        }
    }
}
