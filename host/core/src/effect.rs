//! What a component can do to the world.

use crate::text::named_enum;

named_enum! {
    /// The widest thing that a component's imports let it do.
    pub enum Class {
        /// Computes only. Clocks, randomness and logging count as this.
        Pure = "pure",
        /// Reads the world and changes nothing.
        Reads = "reads",
        /// Changes something.
        Writes = "writes",
    }
}

/// The names that a policy's `effects` may hold, besides an embedder's interfaces.
pub const GRANTS: &[&str] =
    &["kv-read", "kv-write", "http-read", "http-write", "files-read", "files-write", "mail", "secrets", "stages"];

/// One import that reads or writes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Effect {
    /// The name by which a policy grants it.
    pub name: String,
    /// The import, as the component spells it.
    pub import: String,
    pub class: Class,
}

impl Effect {
    /// Whether it changes something that the journal's own transaction does not cover.
    pub fn writes_outside(&self) -> bool {
        self.class == Class::Writes && !matches!(self.name.as_str(), "kv-write" | "stages")
    }

    /// What the `notify` step kind does.
    pub fn notify() -> Self {
        Self { name: "mail".into(), import: "notify".into(), class: Class::Writes }
    }
}
