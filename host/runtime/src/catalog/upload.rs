//! Changes to a tenant's components and plug-ins: uploading, rolling back and deleting.

use std::sync::Arc;

use stepbox_core::signature::Signature;
use stepbox_sandbox::LoadedScript;
use stepbox_store::{ComponentRow, ExpectedVersion};

use super::Catalog;
use super::components::{CheckedUpload, Source};
use super::plugins::PluginId;
use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UploadKind {
    Plain,
    /// Part of one flow's deploy.
    ForDeploy,
}

impl Catalog {
    /// Compiles a component, and makes it the newest under `name` unless it already is.
    pub(crate) async fn upload(
        &self,
        name: &str,
        bytes: Arc<[u8]>,
        kind: UploadKind,
        expected: ExpectedVersion,
    ) -> Result<ComponentRow> {
        self.store_upload(self.components.check_upload(name, bytes).await?, kind, None, expected).await
    }

    /// Checks a component as an upload does, but neither compiles nor stores it.
    pub(crate) async fn preview_upload(&self, name: &str, bytes: Arc<[u8]>) -> Result<Arc<Signature>> {
        Ok(self.components.check_upload(name, bytes).await?.signature)
    }

    /// `extension` is that of a script, if `bytes` are its text.
    pub(crate) async fn upload_plugin(
        &self,
        id: &PluginId,
        extension: Option<&str>,
        bytes: Arc<[u8]>,
        expected: ExpectedVersion,
    ) -> Result<ComponentRow> {
        // Before any work is spent on a name that no flow declares.
        self.plugins.contracts(&id.name).await?;
        self.plugins.check_room(id).await?;
        let file = extension.map_or(id.name.clone(), |extension| format!("{}.{extension}", id.name));
        let checked = self.components.check_upload(&file, bytes).await?;
        self.plugins.check_fit(&id.name, checked.signature.clone()).await?;
        let checked = CheckedUpload { name: id.component(), ..checked };
        let upload = self.store_upload(checked, UploadKind::Plain, Some(id), expected).await;
        self.after_new_version(id).await;
        upload
    }

    /// Makes an earlier version the newest again.
    pub(crate) async fn roll_back_plugin(
        &self,
        id: &PluginId,
        version: u32,
        expected: ExpectedVersion,
    ) -> Result<ComponentRow> {
        let earlier = self.plugins.version(id, Some(version)).await?;
        let signature = self.components.signature(&earlier.digest).await?;
        let _changing = self.changing.lock().await;
        let newest = self.plugins.version(id, None).await?;
        if newest.digest != earlier.digest {
            // The store decides. This only puts the conflict before any other refusal.
            expected.check(&newest.name, Some(newest.version)).map_err(Error::store)?;
        }
        self.plugins.check_fit(&id.name, signature).await?;
        self.plugins.check_room(id).await?;
        let bytes = self.components.stored_bytes(&earlier.digest).await?;
        let row = ComponentRow { at: self.env.clock().now(), ..earlier };
        let restored = self.env.store().add_component(&self.env.name, &row, &bytes, expected).await;
        self.after_new_version(id).await;
        restored.map_err(Error::store)
    }

    async fn after_new_version(&self, id: &PluginId) {
        self.plugins.forget(&id.path());
        if let Err(error) = self.plugins.remove_old_versions(id).await {
            tracing::debug!(tenant = &*self.env.name, %error, "a plug-in's old versions stay until its next upload");
        }
        self.quotas.refresh().await;
    }

    async fn store_upload(
        &self,
        checked: CheckedUpload,
        kind: UploadKind,
        plugin: Option<&PluginId>,
        expected: ExpectedVersion,
    ) -> Result<ComponentRow> {
        let CheckedUpload { name, bytes, signature, description, loaded } = checked;
        let name = name.as_str();
        // A few bytes of script can leave a large snapshot in each host's cache.
        let size = bytes.len() as u64 + loaded.as_ref().map_or(0, LoadedScript::size);
        let for_deploy = kind == UploadKind::ForDeploy;
        let is_same = |upload: &ComponentRow| upload.covers(&signature.digest, for_deploy);
        if !self.components.newest(name).await?.as_ref().is_some_and(is_same) {
            self.quotas.check_current_storage(size).await?;
        }
        let source = match loaded {
            Some(script) => Source::LoadedScript(script),
            None => Source::Upload(bytes.clone()),
        };
        self.components.link(&signature, source).await?;

        let _changing = self.changing.lock().await;
        if let Some(plugin) = plugin {
            // A flow may have been deployed while it was compiled.
            self.plugins.check_fit(&plugin.name, signature.clone()).await?;
        }
        let upload = match self.components.newest(name).await? {
            Some(newest) if is_same(&newest) => newest,
            _ => {
                let upload = ComponentRow {
                    name: name.into(),
                    // The store numbers it.
                    version: 0,
                    digest: signature.digest.clone(),
                    size: size as i64,
                    at: self.env.clock().now(),
                    for_deploy,
                };
                self.env.store().add_component(&self.env.name, &upload, &bytes, expected).await.map_err(Error::store)?
            }
        };
        self.components.remember(signature, &description).await;
        self.quotas.refresh().await;
        Ok(upload)
    }

    pub(crate) async fn delete_component(&self, name: &str) -> Result<()> {
        let _changing = self.changing.lock().await;
        let uploads = self.components.uploads(name).await?;
        self.env.store().remove_component(&self.env.name, name).await.map_err(Error::store)?;
        self.quotas.refresh().await;
        for upload in uploads {
            self.components.forget(&upload.digest).await;
        }
        Ok(())
    }
}
