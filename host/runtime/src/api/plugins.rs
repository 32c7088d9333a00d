//! Owners' plug-ins: uploading, listing, rolling back and deleting them.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_core::signature::Signature;
use stepbox_core::text::quote;
use stepbox_sandbox::Language;
use stepbox_store::ComponentRow;

use super::components::{ComponentInfo, FunctionInfo};
use super::list::{next_cursor, page_size};
use super::tenant::Tenant;
use crate::catalog::plugins::{PluginId, owner_of};
use crate::error::{Error, Result, check_name};

/// One upload of an owner's plug-in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Plugin {
    /// The name that flows declare it under.
    pub name: String,
    /// Whose it is.
    pub owner: String,
    /// Which of the owner's uploads it is, from 1.
    pub version: u32,
    /// `sha256:` and the hash of the file.
    pub digest: String,
    /// Its size in bytes.
    pub size: u64,
    /// When it was uploaded.
    pub uploaded_at: Timestamp,
}

/// What the deployed flows ask of a plug-in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PluginInfo {
    /// Its name.
    pub name: String,
    /// The component that runs for an owner who has none.
    pub like: String,
    /// What it may import.
    pub effects: Vec<String>,
    /// Where it may send requests.
    pub origins: Vec<String>,
    /// What it must export.
    pub functions: Vec<FunctionInfo>,
    /// The flows that declare it, themselves or through a child.
    pub flows: Vec<String>,
}

/// The newest uploads of some owners, in the order of their names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PluginPage {
    /// One for each owner.
    pub plugins: Vec<Plugin>,
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
}

fn plugin(name: &str, row: ComponentRow) -> Plugin {
    let owner = owner_of(&row).into();
    Plugin {
        name: name.into(),
        owner,
        version: row.version,
        digest: row.digest,
        size: row.size as u64,
        uploaded_at: row.at,
    }
}

fn subject(id: &PluginId) -> String {
    format!("plugins/{}", id.path())
}

impl Tenant {
    /// Makes `bytes` the newest version of `owner`'s plug-in `name`, which runs take from now on. It is
    /// [refused](Error::Refused) unless it fits every deployed flow that declares the plug-in.
    ///
    /// `bytes` are as for [`Tenant::upload`]. If they are the text of a script, give its `extension`, such as `ts`.
    pub async fn upload_plugin(
        &self,
        name: &str,
        owner: &str,
        extension: Option<&str>,
        bytes: impl Into<Vec<u8>>,
    ) -> Result<Plugin> {
        let id = PluginId::new(name, owner)?;
        if let Some(unknown) = extension.filter(|extension| Language::of_file(format!("script.{extension}")).is_none())
        {
            return Err(Error::Invalid(format!(
                "{} is not the extension of a script: give `ts`, `js` or `py`",
                quote(unknown)
            )));
        }
        let upload = self.state.catalog.upload_plugin(&id, extension, bytes.into().into(), self.expected);
        Ok(plugin(name, self.audited_upload("upload", subject(&id), upload).await?))
    }

    /// The plug-ins that the deployed flows declare, by name.
    pub async fn declared_plugins(&self) -> Result<Vec<PluginInfo>> {
        let mut declared = BTreeMap::<String, PluginInfo>::new();
        for (flow_name, flow) in self.state.catalog.plugins.flows_with_plugins().await? {
            for contract in &flow.contracts {
                let plugin = &contract.plugin;
                let info = declared.entry(plugin.name.clone()).or_insert_with(|| PluginInfo {
                    name: plugin.name.clone(),
                    like: plugin.like.clone(),
                    effects: plugin.effect_names().into_iter().map(String::from).collect(),
                    origins: Vec::new(),
                    functions: Vec::new(),
                    flows: Vec::new(),
                });
                let functions = contract.calls.iter().map(|(export, _)| Arc::clone(&export.function)).collect();
                add_new(
                    &mut info.functions,
                    ComponentInfo::of(&Signature { functions, ..Signature::default() }).functions,
                );
                add_new(&mut info.origins, plugin.origins.iter().map(ToString::to_string));
                add_new(&mut info.flows, [flow_name.clone()]);
            }
        }
        Ok(declared.into_values().collect())
    }

    /// One page of the owners who have a plug-in `name`: 100 by default, and 1,000 at most.
    pub async fn plugins(&self, name: &str, cursor: Option<&str>, limit: Option<u32>) -> Result<PluginPage> {
        check_name("a plug-in", name)?;
        if let Some(cursor) = cursor {
            PluginId::new(name, cursor)?;
        }
        let limit = page_size(limit);
        let read = self.state.catalog.plugins.owners(name, cursor.unwrap_or_default(), limit + 1);
        let mut plugins = self.state.env.account.read(read).await?.into_iter().map(|row| plugin(name, row)).collect();
        Ok(PluginPage { cursor: next_cursor(&mut plugins, limit, |last: &Plugin| last.owner.clone()), plugins })
    }

    /// An owner's uploads, newest first. There is at least one.
    /// The newest 20 are kept, and any that unfinished runs have.
    pub async fn plugin_versions(&self, name: &str, owner: &str) -> Result<Vec<Plugin>> {
        let versions = self.state.catalog.plugins.versions(&PluginId::new(name, owner)?).await?;
        Ok(versions.into_iter().map(|row| plugin(name, row)).collect())
    }

    /// Makes the code of an earlier version the newest again, if it still fits.
    pub async fn roll_back_plugin(&self, name: &str, owner: &str, version: u32) -> Result<Plugin> {
        let id = PluginId::new(name, owner)?;
        let rollback = self.state.catalog.roll_back_plugin(&id, version, self.expected);
        Ok(plugin(name, self.audited_upload("rollback", subject(&id), rollback).await?))
    }

    /// Deletes every version, so that the owner gets `like` again. It is refused while an unfinished run has one. With
    /// `erase` the owner's keys go too, also if the owner has nothing else.
    pub async fn delete_plugin(&self, name: &str, owner: &str, erase: bool) -> Result<()> {
        let id = PluginId::new(name, owner)?;
        let keys = self.plugin_keys(name, owner)?;
        let delete = async {
            match self.state.catalog.plugins.delete(&id).await {
                Ok(()) if erase => keys.delete_all().await?,
                Err(Error::NotFound(_)) if erase && !keys.list("", None, Some(1)).await?.keys.is_empty() => {
                    keys.delete_all().await?
                }
                deleted => deleted?,
            }
            self.state.env.store().scrub().await.map_err(Error::store)
        };
        self.audited("delete", subject(&id), delete).await
    }

    /// For Stepbox's own command line: runs take the uploaded component `digest` for `NAME/OWNER`, or for every owner
    /// of `NAME`. It is no part of the stable API.
    #[doc(hidden)]
    pub fn give_plugin(&self, path: &str, digest: &str) {
        self.state.catalog.plugins.given.lock().insert(path.into(), digest.into());
    }
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
