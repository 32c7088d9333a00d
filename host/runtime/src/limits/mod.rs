//! What keeps one tenant, or one component, from taking more than its share.

pub(crate) mod checks;
pub(crate) mod fair;
pub(crate) mod gates;
pub(crate) mod pace;
pub(crate) mod quotas;
mod rate;
