//! A SQLite file in a data folder, which one host owns.

mod backup;
mod batch;
mod connection;
mod disk;
mod readers;
mod schema;
mod store;
mod writer;

pub(crate) use self::backup::copy_blobs;
pub(crate) use self::store::Sqlite;
