//! The limits that a policy sets on a tenant's runs and on its components.

pub(crate) mod gates;
pub(crate) mod owners;
pub(crate) mod quotas;
