//! Signal links, and the random seed that their tokens derive from.
//!
//! A link belongs to the open wait for its signal, or else to the next one to open. It dies however that wait ends,
//! so an answer to one question never reaches another.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Machine;
use super::state::Mailbox;
use crate::types::Type;

/// How many of a signal's dead links can still say how they ended.
const REMEMBERED_LINKS: u32 = 100;

/// Why a signal link can or cannot be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkState {
    /// It can be used.
    Open,
    /// Its wait has its answer, through this link or in another way.
    Answered,
    /// Its wait ended without an answer, or its run has ended.
    Expired,
    /// There is no such link.
    Invalid,
}

impl LinkState {
    /// In words, for whoever tried to use it.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Open => "this link works once",
            Self::Answered => "this link has been used, or its request was answered in another way",
            Self::Expired => "this link has expired, since its request is no longer open",
            Self::Invalid => "this link is not valid",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LinkEnding {
    Answered,
    Expired,
}

impl Mailbox {
    fn next_link(&mut self, ending: LinkEnding) {
        if ending == LinkEnding::Expired {
            self.expired.push(self.generation);
        }
        self.generation += 1;
        self.link_owner = None;
        let oldest = self.generation.saturating_sub(REMEMBERED_LINKS);
        self.expired.retain(|generation| *generation >= oldest);
    }
}

impl Machine {
    /// Bytes that nobody without the run's seed can predict.
    pub(super) fn derive(&self, purpose: &str) -> [u8; 32] {
        Sha256::new().chain_update(&self.head.seed).chain_update(purpose).finalize().into()
    }

    /// The token of the current link of signal `name`.
    pub(super) fn link_token(&self, name: &str) -> String {
        let generation = self.tables.signals.get(&name.to_owned()).map_or(0, |mailbox| mailbox.generation);
        self.link_prefix() + &self.link_suffix(name, generation)
    }

    fn link_prefix(&self) -> String {
        format!("{}.{}", self.head.id, hex::encode(&self.derive("links")[..8]))
    }

    fn link_suffix(&self, name: &str, generation: u32) -> String {
        hex::encode(&self.derive(&format!("link {name} {generation}"))[..16])
    }

    /// The rest of `token`, if it begins as this run's links do. That can be told without loading the flow.
    fn after_link_prefix<'t>(&self, token: &'t str) -> Option<&'t str> {
        let prefix = self.link_prefix();
        let (start, rest) = token.split_at_checked(prefix.len())?;
        // Without its seed, anyone could work out a run's tokens.
        (!self.head.seed.is_empty() && bool::from(start.as_bytes().ct_eq(prefix.as_bytes()))).then_some(rest)
    }

    /// Whether [`Machine::link_state`] needs the run's flow to judge `token`.
    pub fn needs_flow_for_link(&self, token: &str) -> bool {
        self.head.root.is_some() && self.after_link_prefix(token).is_some()
    }

    /// The signal and the generation that `token` stands for.
    fn find_link(&self, token: &str) -> Option<(&String, u32)> {
        let suffix = self.after_link_prefix(token)?;
        let untouched = self.signals().map(|(name, _)| (name, 0));
        let touched = self.tables.signals.iter().flat_map(|(name, mailbox)| {
            let remembered = mailbox.generation.saturating_sub(REMEMBERED_LINKS)..=mailbox.generation;
            remembered.rev().map(move |generation| (name, generation))
        });
        let is_it = |(name, generation): &(&String, u32)| {
            self.link_suffix(name, *generation).as_bytes().ct_eq(suffix.as_bytes()).into()
        };
        touched.chain(untouched).find(is_it)
    }

    pub fn link_state(&self, token: &str) -> LinkState {
        let Some((name, generation)) = self.find_link(token) else { return LinkState::Invalid };
        let unused = Mailbox::default();
        let mailbox = self.tables.signals.get(name).unwrap_or(&unused);
        if mailbox.expired.contains(&generation) {
            LinkState::Expired
        } else if generation < mailbox.generation || !mailbox.queue.is_empty() {
            // The next wait to open takes the oldest signal that came early.
            LinkState::Answered
        } else if self.head.status.has_ended() {
            LinkState::Expired
        } else {
            LinkState::Open
        }
    }

    /// The signal that an open link delivers, and the type of its payload.
    pub fn open_link(&self, token: &str) -> Result<(String, Type), LinkState> {
        let state = self.link_state(token);
        let open = self.find_link(token).filter(|_| state == LinkState::Open);
        let signal = open.and_then(|(name, _)| self.signals().find(|(known, _)| *known == name));
        match signal {
            Some((name, ty)) => Ok((name.clone(), ty.clone())),
            // The added step that waited for it has gone with its frame.
            None if state == LinkState::Open => Err(LinkState::Expired),
            None => Err(state),
        }
    }

    /// The prompt of the wait that the current link of signal `name` belongs to, if that is open.
    pub fn prompt_of_link(&self, name: &String) -> Option<&str> {
        let owner = self.tables.signals.get(name)?.link_owner?;
        self.tables.tasks.get(&owner)?.visit.prompt.as_ref()?.as_str()
    }

    /// Notes that the wait `id` for signal `name` is open. It gets the current link, unless another wait has that.
    pub(super) fn wait_is_open(&mut self, id: u64, name: &String) {
        // Asking for a row to change puts it in the next commit, so look first.
        if self.tables.tasks.get(&id).is_some_and(|task| task.awaits.is_none())
            && let Some(task) = self.tables.tasks.get_mut(&id)
        {
            task.awaits = Some(name.clone());
        }
        if self.tables.signals.get(name).is_none_or(|mailbox| mailbox.link_owner.is_none()) {
            self.tables.signals.or_default(name.clone()).link_owner = Some(id);
        }
    }

    /// Ends the current link of signal `name` with the wait `id`, unless it belongs to another wait.
    pub(super) fn wait_has_ended(&mut self, id: u64, name: &str, ending: LinkEnding) {
        let mailbox = self.tables.signals.or_default(name.into());
        if mailbox.link_owner.is_none_or(|owner| owner == id) {
            mailbox.next_link(ending);
        }
    }

    /// For a run that is over: keeps just what it takes to say how each of its links ended.
    pub(super) fn close_links(&mut self) {
        let mut names: Vec<String> = self.signals().map(|(name, _)| name.clone()).collect();
        names.extend(self.tables.signals.keys_where(|_| true));
        if names.is_empty() {
            self.head.seed.clear();
        }
        for name in names {
            let mailbox = self.tables.signals.or_default(name);
            if !std::mem::take(&mut mailbox.queue).is_empty() {
                mailbox.next_link(LinkEnding::Answered);
            }
        }
    }
}
