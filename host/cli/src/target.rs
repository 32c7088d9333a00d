//! Where a command that manages a tenant goes: to a server, or into a data folder.

use std::path::{Path, PathBuf};

use clap::Args;

use crate::api::Api;
use crate::args::{DEFAULT_DATA_DIR, Server};
use crate::local;
use crate::output::{Exit, Result, note};
use crate::project::TenantPolicy;

#[derive(Args)]
pub(crate) struct Target {
    /// Use this data folder and no server [default: .stepbox, unless a server is named]
    #[arg(long, value_name = "DIR", global = true)]
    data: Option<PathBuf>,
    /// The tenant's policy, whose stem names it in a data folder [default: the tenant `local`]
    #[arg(long, value_name = "FILE", global = true)]
    policy: Option<PathBuf>,
    #[command(flatten)]
    server: Server,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// That works beside a host that owns the folder.
    Reading,
    Writing,
}

impl Target {
    pub(crate) fn policy(&self) -> Option<&Path> {
        self.policy.as_deref()
    }

    pub(crate) async fn with_api(&self, need: Need, work: impl AsyncFnOnce(&Api) -> Result<()>) -> Result<Exit> {
        if self.server.is_chosen_over(self.data.as_deref()) {
            return work(&Api::remote_in_place_of_folder(&self.server, self.policy())?).await.map(|()| Exit::Success);
        }
        let data = self.data.as_deref().unwrap_or(Path::new(DEFAULT_DATA_DIR));
        let own = TenantPolicy::read(self.policy.as_deref())?;
        if need == Need::Writing {
            let write = async |host: &_, tenant| work(&Api::local(host, tenant)).await.map(|()| Exit::Success);
            return local::with_host(local::host_builder(data), own, write).await;
        }
        let reader = local::host_builder(data).read_only().tenant(&own.name, own.policy).build().await?;
        if self.policy.is_none()
            && let Some(other) = reader.tenants().iter().find(|tenant| tenant.name() != own.name)
        {
            note(&format!(
                "This reads tenant `{}`. For another, pass its policy, as in `--policy {}.toml`.",
                own.name,
                other.name()
            ));
        }
        work(&Api::local(&reader, reader.tenant(&own.name)?)).await.map(|()| Exit::Success)
    }
}
