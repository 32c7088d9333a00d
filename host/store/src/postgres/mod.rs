//! PostgreSQL, shared by any number of hosts.

mod address;
mod batch;
mod import;
mod lease;
mod notices;
mod pool;
mod schema;
mod store;
mod tls;
mod wire;
mod writer;

pub use self::address::Database;
pub(crate) use self::import::import;
pub(crate) use self::store::Postgres;
