//! A tenant's components.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_core::check::component_problems;
use stepbox_core::signature::{Fails, Signature};
use stepbox_core::text::{NAME_RULE, is_name, quote};
use stepbox_store::ComponentRow;

use super::{Space, Tenant};

use crate::{Class, Error, Result};

/// Signatures that are kept in memory.
const MAX_SIGNATURES: usize = 1000;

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
    /// Its size in bytes.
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

fn component(ComponentRow { name, version, digest, size, at }: ComponentRow) -> Component {
    Component { name, version, digest, size: size as u64, uploaded_at: at }
}

impl Tenant {
    /// Compiles a component and stores it as the newest under `name`. No guest code runs, and no deployed flow
    /// changes. `bytes` are `.wasm` or `.wat`: a component, or a core module that carries its WIT.
    pub async fn upload(&self, name: &str, bytes: impl Into<Vec<u8>>) -> Result<Component> {
        let (space, bytes) = (&self.space, Arc::<[u8]>::from(bytes.into()));
        let limit = space.policy().limits.component;
        if !is_name(name) {
            return Err(Error::Invalid(format!("{} cannot name a component: {NAME_RULE}", quote(name))));
        } else if bytes.len() as u64 > limit {
            return Err(Error::TooLarge(format!(
                "component `{name}` is {} bytes, and `limits.component` allows {limit}",
                bytes.len()
            )));
        }
        if let Some(program) = &space.host.settings.compiler {
            // What could exhaust the stack or the memory of whoever reads its WIT does that to a child.
            crate::code::compile_apart(program, &["compile", "--inspect"], &bytes).await?;
        }
        let signature = space.inspect(bytes.clone()).await?;
        let problems = component_problems(name, &signature, None);
        if !problems.is_empty() {
            return Err(Error::Refused(problems));
        }
        let newest = async || {
            Ok::<_, Error>(
                space.host.store.components(&space.name, Some(name)).await.map_err(Error::store)?.into_iter().next(),
            )
        };
        let is_same = |row: &ComponentRow| row.digest == signature.digest;
        if !newest().await?.as_ref().is_some_and(is_same) {
            space.check_storage(bytes.len() as u64)?;
        }
        space.loaded(&signature, Some(bytes.clone())).await?;

        let _catalog = space.catalog.lock().await;
        let row = match newest().await? {
            Some(row) if is_same(&row) => row,
            newest => {
                let version = newest.map_or(1, |row| row.version + 1);
                let row = ComponentRow {
                    name: name.into(),
                    version,
                    digest: signature.digest.clone(),
                    size: bytes.len() as i64,
                    at: Timestamp::now(),
                };
                space.host.store.add_component(&space.name, &row, &bytes).await.map_err(Error::store)?;
                space.refresh_usage().await;
                row
            }
        };
        space.remember(signature);
        Ok(component(row))
    }

    /// Every upload, by name and then newest first.
    pub async fn components(&self) -> Result<Vec<Component>> {
        Ok(self
            .space
            .host
            .store
            .components(self.name(), None)
            .await
            .map_err(Error::store)?
            .into_iter()
            .map(component)
            .collect())
    }

    /// The uploads under `name`, newest first. There is at least one.
    pub async fn component_versions(&self, name: &str) -> Result<Vec<Component>> {
        Ok(self.space.uploads(name).await?.into_iter().map(component).collect())
    }

    /// The class, effects and functions of the uploaded component with `digest`.
    pub async fn inspect(&self, digest: &str) -> Result<ComponentInfo> {
        let signature = self.space.signature(digest).await?;
        self.space.checking(move || ComponentInfo::of(&signature)).await
    }

    /// Deletes every upload under `name`, unless a deployed flow pins one.
    pub async fn delete_component(&self, name: &str) -> Result<()> {
        let space = &self.space;
        let _catalog = space.catalog.lock().await;
        let uploads = space.uploads(name).await?;
        let others = space.host.store.components(&space.name, None).await.map_err(Error::store)?;
        let only_here = |digest: &&String| !others.iter().any(|other| other.name != name && other.digest == **digest);
        let digests: Vec<_> = uploads.iter().map(|upload| &upload.digest).filter(only_here).collect();
        // By name too, since `resume --upgrade` may have moved a run to a later upload.
        let pins = |flow: &&crate::FlowVersion| {
            flow.components.iter().any(|(used, digest)| used == name || digests.contains(&digest))
        };
        if let Some(flow) = self.flows().await?.iter().find(pins) {
            return Err(Error::Conflict(format!(
                "version {} of flow `{}` pins component `{name}`",
                flow.version, flow.name
            )));
        }
        space.host.store.remove_component(&space.name, name).await.map_err(Error::store)?;
        space.refresh_usage().await;
        for digest in digests {
            space.signatures.lock().remove(digest);
            space.host.code.forget(space.lane, Some(digest));
            // What stays behind is only a cache.
            let _ = space.artifacts.remove(digest);
        }
        Ok(())
    }
}

impl Space {
    pub(super) async fn uploads(&self, name: &str) -> Result<Vec<ComponentRow>> {
        let rows = self.host.store.components(&self.name, Some(name)).await.map_err(Error::store)?;
        if rows.is_empty() {
            Err(Error::NotFound(format!("no component {} has been uploaded", quote(name))))
        } else {
            Ok(rows)
        }
    }

    pub(crate) async fn component_bytes(&self, digest: &str) -> Result<Vec<u8>> {
        let bytes = self.host.store.component_bytes(&self.name, digest).await.map_err(Error::store)?;
        bytes
            .ok_or_else(|| Error::NotFound(format!("no component with the digest {} has been uploaded", quote(digest))))
    }

    async fn inspect(&self, bytes: Arc<[u8]>) -> Result<Arc<Signature>> {
        let host = self.host.clone();
        self.checking(move || stepbox_sandbox::inspect(&bytes, host.sandbox.interfaces()))
            .await?
            .map(Arc::new)
            .map_err(Error::refused)
    }

    pub(super) async fn signature(&self, digest: &str) -> Result<Arc<Signature>> {
        if let Some(signature) = self.signatures.lock().get(digest) {
            return Ok(signature.clone());
        }
        let signature = self.inspect(self.component_bytes(digest).await?.into()).await?;
        if signature.digest != digest {
            return Err(Error::Setup(format!("the stored component {} is damaged", quote(digest))));
        }
        self.remember(signature.clone());
        Ok(signature)
    }

    pub(crate) fn forget_signatures(&self) {
        self.signatures.lock().clear();
    }

    fn remember(&self, signature: Arc<Signature>) {
        let mut signatures = self.signatures.lock();
        if signatures.len() >= MAX_SIGNATURES {
            signatures.clear();
        }
        signatures.insert(signature.digest.clone(), signature);
    }
}
