//! Connections that only read. In WAL mode they never wait for the writer.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::Semaphore;

use super::connection::connect;
use super::schema::format_of;
use crate::migration::FORMAT_1_VIEWS;
use crate::model::{Error, Result};
use crate::sql::in_own_task;

/// Each takes a thread and a connection with its cache, and more of them only fight over the cores.
const READS_AT_ONCE: usize = 8;

pub(super) struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    permits: Arc<Semaphore>,
}

impl Readers {
    pub(super) fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { path, idle: Mutex::default(), permits: Semaphore::new(READS_AT_ONCE).into() })
    }

    fn connect(&self) -> Result<Connection> {
        let connection = connect(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        if format_of(&connection)? == 1 {
            connection.execute_batch(FORMAT_1_VIEWS)?;
        }
        Ok(connection)
    }

    pub(super) fn on_this_thread<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let idle = self.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.connect()?,
        };
        let done = work(&mut connection);
        self.idle.lock().push(connection);
        done
    }

    pub(super) async fn on_another_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let readers = self.clone();
        let is_busy = self.permits.available_permits() == 0;
        let read = async move {
            let permit = readers.permits.clone().acquire_owned().await;
            let read = move || {
                let _permit = permit;
                readers.on_this_thread(work)
            };
            tokio::task::spawn_blocking(read).await.map_err(|_| Error::closed())?
        };
        if is_busy { in_own_task(read).await } else { read.await }
    }

    pub(super) fn close_idle(&self) {
        self.idle.lock().clear();
    }
}
