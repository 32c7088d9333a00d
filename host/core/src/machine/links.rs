//! What derives from a run's random seed, and above all the tokens of its signal links.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Machine;
use crate::types::Type;

impl Machine {
    /// Bytes that nobody without the run's seed can predict.
    pub(super) fn derive(&self, purpose: &str) -> [u8; 32] {
        Sha256::new().chain_update(&self.head.seed).chain_update(purpose).finalize().into()
    }

    /// The token of the link that delivers signal `name` next.
    pub(super) fn link_token(&self, name: &str) -> String {
        let generation = self.tables.signals.get(&name.to_owned()).map_or(0, |mailbox| mailbox.generation);
        self.link_prefix() + &hex::encode(&self.derive(&format!("link {name} {generation}"))[..16])
    }

    fn link_prefix(&self) -> String {
        format!("{}.{}", self.head.id, hex::encode(&self.derive("links")[..8]))
    }

    /// Whether `token` begins as this run's links do. That can be told without the cost of loading its flow.
    pub fn may_know_link(&self, token: &str) -> bool {
        if self.head.status.has_ended() {
            return false;
        }
        let prefix = self.link_prefix();
        token.as_bytes().get(..prefix.len()).is_some_and(|start| start.ct_eq(prefix.as_bytes()).into())
    }

    /// The signal that an unused link delivers, and the type of its payload.
    pub fn link(&self, token: &str) -> Option<(String, Type)> {
        if self.head.status.has_ended() {
            return None;
        }
        let (name, ty) =
            self.signals().find(|(name, _)| self.link_token(name).as_bytes().ct_eq(token.as_bytes()).into())?;
        Some((name.clone(), ty.clone()))
    }
}
