//! A tenant's components and flows: storing them, and keeping loaded what is in use.

pub(crate) mod code;
mod compiler;
pub(crate) mod components;
pub(crate) mod deploy;
pub(crate) mod engines;
pub(crate) mod flows;
pub(crate) mod plugins;
pub(crate) mod upgrade;
pub(crate) mod upload;

use std::sync::Arc;

use self::code::CodeCache;
use self::components::Components;
use self::flows::Flows;
use self::plugins::Plugins;
use crate::env::TenantEnv;
use crate::limits::quotas::Quotas;

pub(crate) struct Catalog {
    env: Arc<TenantEnv>,
    quotas: Arc<Quotas>,
    pub components: Arc<Components>,
    pub flows: Arc<Flows>,
    pub plugins: Plugins,
    /// One change at a time.
    changing: tokio::sync::Mutex<()>,
}

impl Catalog {
    pub(crate) fn new(env: Arc<TenantEnv>, quotas: Arc<Quotas>, code: Arc<CodeCache>) -> Self {
        let components = Arc::new(Components::new(env.clone(), code));
        let flows = Arc::new(Flows::new(env.clone(), components.clone()));
        let plugins = Plugins::new(env.clone(), components.clone(), flows.clone());
        Self { env, quotas, components, flows, plugins, changing: Default::default() }
    }
}
