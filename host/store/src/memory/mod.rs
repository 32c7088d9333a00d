//! A store in memory, for the simulation and for tests. It behaves as a store that hosts share does.

mod admin;
mod blobs;
mod catalog;
mod coordination;
mod database;
mod run;
mod store;
mod tenant;

pub use self::blobs::MemoryBlobs;
pub use self::coordination::MemoryCoordination;
pub use self::database::MemoryDatabase;
pub use self::store::{Fault, MemoryStore};
