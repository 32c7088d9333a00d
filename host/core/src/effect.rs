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
pub const GRANTS: &[&str] = &[
    "kv-read",
    "kv-write",
    "http-read",
    "http-write",
    "files-read",
    "files-write",
    "mail",
    "secrets",
    "stages",
    "config",
];

/// A way to read or change the world. Safety is decided by matching on this, and never by its name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum EffectKind {
    KvRead,
    KvWrite,
    HttpRead,
    HttpWrite,
    FilesRead,
    FilesWrite,
    Mail,
    Secrets,
    Stages,
    /// Reads the policy's `vars`.
    Config,
    /// Only `emit` has it, and it needs no grant.
    Events,
    /// An interface of the embedder's, named without its version.
    Embedded {
        name: String,
        class: Class,
    },
}

impl EffectKind {
    /// The name by which a policy grants it.
    pub fn name(&self) -> &str {
        match self {
            Self::KvRead => "kv-read",
            Self::KvWrite => "kv-write",
            Self::HttpRead => "http-read",
            Self::HttpWrite => "http-write",
            Self::FilesRead => "files-read",
            Self::FilesWrite => "files-write",
            Self::Mail => "mail",
            Self::Secrets => "secrets",
            Self::Stages => "stages",
            Self::Config => "config",
            Self::Events => "events",
            Self::Embedded { name, .. } => name,
        }
    }

    pub fn class(&self) -> Class {
        match self {
            Self::KvRead | Self::HttpRead | Self::FilesRead | Self::Secrets | Self::Config => Class::Reads,
            Self::KvWrite | Self::HttpWrite | Self::FilesWrite | Self::Mail | Self::Stages | Self::Events => {
                Class::Writes
            }
            Self::Embedded { class, .. } => *class,
        }
    }

    /// Whether it changes something that the run's own commit does not cover.
    pub fn writes_outside(&self) -> bool {
        match self {
            Self::HttpWrite | Self::FilesWrite | Self::Mail => true,
            Self::Embedded { class, .. } => *class == Class::Writes,
            Self::KvRead
            | Self::KvWrite
            | Self::HttpRead
            | Self::FilesRead
            | Self::Secrets
            | Self::Config
            | Self::Stages
            | Self::Events => false,
        }
    }

    /// Whether all that it touches is the tenant's keys.
    pub fn touches_only_keys(&self) -> bool {
        matches!(self, Self::KvRead | Self::KvWrite)
    }
}

/// One import that reads or writes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Effect {
    pub kind: EffectKind,
    /// The import, as the component spells it.
    pub import: String,
}

impl Effect {
    /// What the `notify` step kind does.
    pub fn notify() -> Self {
        Self { kind: EffectKind::Mail, import: "notify".into() }
    }

    pub fn name(&self) -> &str {
        self.kind.name()
    }

    pub fn class(&self) -> Class {
        self.kind.class()
    }

    pub fn writes_outside(&self) -> bool {
        self.kind.writes_outside()
    }

    /// Orders effects by how much they can do: by class, and then by whether they write outside.
    pub(crate) fn width(&self) -> (Class, bool) {
        (self.class(), self.writes_outside())
    }
}

/// How an attempt's use of keys is isolated from that of others. It follows from the component's imports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// It writes no key, and nothing outside. What it read is checked to have been so at one moment.
    Snapshot,
    /// It writes keys and nothing outside. Its reads are checked in its commit, and after a conflict it runs again.
    Serializable,
    /// It writes outside, so it must never run again for a conflict, and its reads are not checked.
    ReadCommitted,
}

impl Isolation {
    pub fn of(effects: &[Effect]) -> Self {
        if effects.iter().any(Effect::writes_outside) {
            Self::ReadCommitted
        } else if effects.iter().any(|effect| effect.kind == EffectKind::KvWrite) {
            Self::Serializable
        } else {
            Self::Snapshot
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_embedders_interface_is_judged_by_its_class_whatever_its_name() {
        let kind = EffectKind::Embedded { name: "kv-store:x/y".into(), class: Class::Writes };
        assert!(kind.writes_outside() && !kind.touches_only_keys());
        assert_eq!(Isolation::of(&[Effect { kind, import: String::new() }]), Isolation::ReadCommitted);
    }
}
