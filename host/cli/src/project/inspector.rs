//! Reads the signatures of components and scripts, without a host.

use std::path::Path;
use std::sync::Arc;

use stepbox_core::signature::Signature;
use stepbox_sandbox::{Embedded, Interfaces, Script};

use super::read::ReadResult;
use crate::args;
use crate::output::Result;
use crate::scripts::ScriptLoader;

pub(crate) struct Inspector {
    interfaces: Interfaces,
    scripts: ScriptLoader,
}

impl Inspector {
    /// For a host that offers the `given` interfaces.
    pub(crate) fn offering(given: &args::Interfaces) -> Result<Self> {
        let mut interfaces = Interfaces::default();
        for (name, class) in &given.classes {
            interfaces.register(name, Embedded { class: *class, functions: Default::default() })?;
        }
        Ok(Self { interfaces, scripts: ScriptLoader::default() })
    }

    /// For a local host, which keeps its native code under `artifacts`.
    pub(crate) fn for_local_host(artifacts: &Path) -> Self {
        let scripts = ScriptLoader::keeping_snapshots_in(artifacts.join(stepbox::SHARED_ARTIFACTS));
        Self { interfaces: Interfaces::default(), scripts }
    }

    pub(crate) fn signature(&mut self, path: &Path, bytes: &[u8]) -> ReadResult<Arc<Signature>> {
        let signature = if Script::is_archive(bytes) {
            self.scripts.signature(bytes)
        } else {
            stepbox_sandbox::inspect(bytes, &self.interfaces)
        };
        signature.map(Arc::new).map_err(|mut why| {
            why.message = format!("`{}` cannot be used: {}", path.display(), why.message);
            why
        })
    }
}
