//! A tenant's components.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_core::effect::Class;
use stepbox_core::signature::{Fails, Signature};
use stepbox_store::ComponentRow;

use super::tenant::Tenant;
use crate::catalog::upload::UploadKind;
use crate::error::Result;

/// What a component's WIT says about it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ComponentInfo {
    /// `sha256:` and the hash of the file.
    pub digest: String,
    /// The widest class of its imports.
    pub class: Class,
    /// What a policy must grant it.
    pub effects: Vec<String>,
    /// What it exports.
    pub functions: Vec<FunctionInfo>,
    /// Its named types, which a flow's `input` may use.
    pub types: Vec<Param>,
}

/// An exported function. Types are written as in WIT, with named ones spelt out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct FunctionInfo {
    /// Its name.
    pub name: String,
    /// Its interface, unless it stands at the top of the world.
    pub interface: Option<String>,
    /// Its parameters.
    pub params: Vec<Param>,
    /// The type of what a success gives.
    pub output: String,
    /// The type of its failures, if it returns a `result`.
    pub error: Option<String>,
    /// Whether it can be a step.
    pub callable: bool,
    /// Why it cannot.
    pub reason: Option<String>,
}

/// A name and its type.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Param {
    /// The name.
    pub name: String,
    /// The type.
    #[serde(rename = "type")]
    pub ty: String,
}

/// One upload of a component.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Component {
    /// The name that it was uploaded under.
    pub name: String,
    /// Which upload under that name it is, from 1.
    pub version: u32,
    /// `sha256:` and the hash of the file.
    pub digest: String,
    /// Its size in bytes. That of a script includes what its top level has left in memory.
    pub size: u64,
    /// When it was uploaded.
    pub uploaded_at: Timestamp,
}

impl ComponentInfo {
    /// For Stepbox's own packages. It is no part of the stable API.
    #[doc(hidden)]
    pub fn of(signature: &Signature) -> Self {
        // Spelt out, types that share parts can be far longer than the file that they came from.
        let mut budget: usize = 4 << 20;
        let mut show = |ty: &stepbox_core::types::Type| {
            let text = if budget == 0 { "…".into() } else { stepbox_core::text::cut(ty.to_string(), budget) };
            budget = budget.saturating_sub(text.len());
            text
        };
        let mut effects: Vec<_> = signature.effects.iter().map(|effect| effect.name().to_owned()).collect();
        effects.sort();
        effects.dedup();
        let functions = signature.functions.iter().map(|function| FunctionInfo {
            name: function.name.clone(),
            interface: function.interface.clone(),
            params: function.params().iter().map(|(name, ty)| Param { name: name.clone(), ty: show(ty) }).collect(),
            output: show(&function.output),
            error: match &function.fails {
                Fails::Never => None,
                Fails::Classified => Some("failure".into()),
                Fails::With(ty) => Some(show(ty)),
            },
            callable: function.not_callable.is_none(),
            reason: function.not_callable.clone(),
        });
        let functions = functions.collect();
        let types = signature.types.iter().map(|(name, ty)| Param { name: name.clone(), ty: show(ty) }).collect();
        Self { digest: signature.digest.clone(), class: signature.class(), effects, functions, types }
    }
}

fn component(ComponentRow { name, version, digest, size, at, .. }: ComponentRow) -> Component {
    Component { name, version, digest, size: size as u64, uploaded_at: at }
}

impl Tenant {
    /// Compiles a component and stores it as the newest under `name`. No deployed flow changes. `bytes` are `.wasm` or
    /// `.wat`: a component, or a core module that carries its WIT. None of its code runs.
    ///
    /// Or they are a script, whose top level runs now, without effects. For the text of one file, give `name` its
    /// extension: `prices.ts` is stored as `prices`. For several files, give a tar archive with the script first.
    pub async fn upload(&self, name: &str, bytes: impl Into<Vec<u8>>) -> Result<Component> {
        self.upload_as(UploadKind::Plain, name, bytes.into()).await
    }

    /// As [`Tenant::upload`], for a component that one flow is about to be deployed with. `resume` with `upgrade`
    /// then gives it only to the runs of flows that pin it, and not to those of any flow that uses the same name.
    pub async fn upload_for_deploy(&self, name: &str, bytes: impl Into<Vec<u8>>) -> Result<Component> {
        self.upload_as(UploadKind::ForDeploy, name, bytes.into()).await
    }

    async fn upload_as(&self, kind: UploadKind, name: &str, bytes: Vec<u8>) -> Result<Component> {
        let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
        let upload = self.state.catalog.upload(name, bytes.into(), kind, self.expected);
        self.audited_upload("upload", format!("components/{stem}"), upload).await.map(component)
    }

    /// Makes `upload`, with an entry in the audit log unless its code was the newest already.
    pub(super) fn audited_upload(
        &self,
        action: &str,
        subject: String,
        upload: impl Future<Output = Result<ComponentRow>>,
    ) -> impl Future<Output = Result<ComponentRow>> {
        let began = self.state.env.clock().now();
        self.audited_with_detail(action, subject, upload, move |row| {
            let is_new = row.at.as_microsecond() >= began.as_microsecond();
            is_new.then(|| format!("version {}, {}", row.version, row.digest))
        })
    }

    /// The bytes of the component or plug-in with `digest`. Those of a script are a tar archive of its files.
    pub async fn download(&self, digest: &str) -> Result<Vec<u8>> {
        Ok(self.state.env.account.read(self.state.catalog.components.stored_bytes(digest)).await?.to_vec())
    }

    /// Every upload, by name and then newest first.
    pub async fn components(&self) -> Result<Vec<Component>> {
        Ok(self.state.catalog.components.all().await?.into_iter().map(component).collect())
    }

    /// The uploads under `name`, newest first. There is at least one.
    pub async fn component_versions(&self, name: &str) -> Result<Vec<Component>> {
        Ok(self.state.catalog.components.uploads(name).await?.into_iter().map(component).collect())
    }

    /// The class, effects and functions of the uploaded component with `digest`.
    pub async fn inspect(&self, digest: &str) -> Result<ComponentInfo> {
        let catalog = &self.state.catalog;
        let signature = catalog.components.signature(digest).await?;
        self.state.env.account.cpu.run(move || ComponentInfo::of(&signature)).await
    }

    /// Deletes every upload under `name`, unless a deployed flow pins one.
    pub async fn delete_component(&self, name: &str) -> Result<()> {
        self.audited("delete", format!("components/{name}"), self.state.catalog.delete_component(name)).await
    }
}
