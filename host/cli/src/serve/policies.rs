//! The folder of policies, which has a file for each tenant and is read again at SIGHUP.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::{join, join_all};
use stepbox::{Host, Policy};

use crate::project;

const TOKENS_SETTLE: Duration = Duration::from_millis(100);

/// The TOML files in `folder`, but for hidden ones.
pub(super) fn policy_files(folder: Option<&Path>) -> Result<BTreeSet<PathBuf>, String> {
    let Some(folder) = folder else { return Ok(BTreeSet::new()) };
    let unreadable = |why| format!("the policy folder `{}` cannot be read: {why}", folder.display());
    let mut files = BTreeSet::new();
    for entry in std::fs::read_dir(folder).map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        let is_toml = path.extension().is_some_and(|extension| extension == "toml");
        if is_toml && !project::stem(&path).starts_with('.') {
            files.insert(path);
        }
    }
    Ok(files)
}

pub(super) fn tenant_names(files: &BTreeSet<PathBuf>) -> BTreeSet<String> {
    files.iter().map(|path| project::stem(path)).collect()
}

/// `named` are the tenants of the last reload. The host does not list those that it is still waiting to add.
pub(super) async fn reload_policies(host: &Host, folder: Option<&Path>, named: &RefCell<BTreeSet<String>>) {
    let files = match policy_files(folder) {
        Ok(files) => files,
        Err(error) => {
            tracing::error!(error, "the policies stay as they were");
            return;
        }
    };
    // Each change takes its tokens out of use before it waits for anything, and all begin at once. Removals come
    // first, so that a renamed file's tokens are free.
    let names = tenant_names(&files);
    let named_before = named.replace(names.clone());
    let removals = named_before.difference(&names).map(async |tenant| match host.remove_tenant(tenant).await {
        Ok(()) => tracing::info!(tenant, "removed a tenant; its data stays"),
        // Its policy never loaded.
        Err(stepbox::Error::NotFound(_)) => {}
        Err(error) => tracing::error!(tenant, %error, "cannot remove a tenant"),
    });
    let loads = files.iter().map(async |path| {
        let mut loaded = load_tenant(host, path).await;
        if let Err(stepbox::Error::Conflict(_)) = loaded {
            // A token may have moved here from a file that is yet to be read.
            tokio::time::sleep(TOKENS_SETTLE).await;
            loaded = load_tenant(host, path).await;
        }
        if let Err(error) = loaded {
            let file = path.display();
            tracing::error!(%file, %error, "a policy is broken; its tenant keeps its last good one, and its tokens");
        }
    });
    join(join_all(removals), join_all(loads)).await;
    tracing::info!(tenants = host.tenants().len(), "reloaded the policies");
}

async fn load_tenant(host: &Host, policy_file: &Path) -> Result<(), stepbox::Error> {
    let policy = Policy::from_file(policy_file)?;
    host.set_tenant(&project::stem(policy_file), policy).await?;
    Ok(())
}
