//! The store's traits in SQL that SQLite and PostgreSQL both understand. All that differs is behind [`Backend`].

mod admin;
mod backend;
mod batch;
mod blobs;
mod catalog;
pub(crate) mod events;
pub(crate) mod keys;
mod lists;
pub(crate) mod places;
mod queue;
mod removal;
mod row;
mod runs;
pub(crate) mod value;

pub(crate) use self::backend::{ADD_USAGE, Backend, CatalogChange, delete_and_free, free_usage, in_own_task};
pub(crate) use self::batch::Batches;
pub(crate) use self::queue::{CommitQueue, Turn};
pub(crate) use self::removal::IS_NOT_DELETED;
pub(crate) use self::row::{FromRow, Row, Rows};
pub(crate) use self::value::{Query, ToValue, Value, query};
