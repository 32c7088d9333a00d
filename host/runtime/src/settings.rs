//! What the embedder chose when it set the host up.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use stepbox_core::failure::{Failure, FailureClass};
use stepbox_sandbox::SecretStore;

pub(crate) type Classifier = Arc<dyn Fn(&str, &Failure) -> Option<FailureClass> + Send + Sync>;
pub(crate) type TraceLinker = Box<dyn Fn(&tracing::Span, &str, Option<&str>) + Send + Sync>;

/// Which runs a host takes up.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    All,
    OnDemand,
    Paused,
    ReadOnly,
}

/// `HostBuilder` describes each.
pub(crate) struct Settings {
    pub data_dir: PathBuf,
    pub artifact_dir: Option<PathBuf>,
    pub single_user_cache: Option<PathBuf>,
    pub engine_dir: Option<PathBuf>,
    pub database: Option<String>,
    pub is_in_memory: bool,
    pub blobs: Option<String>,
    pub lease: Duration,
    pub public_url: String,
    pub slots: u32,
    pub code_memory: u64,
    pub working_memory: u64,
    pub compiler: Option<PathBuf>,
    pub mode: Mode,
    pub secrets: Option<SecretStore>,
    pub secret_keys: Vec<String>,
    /// Its SHA-256.
    pub host_token: Option<[u8; 32]>,
    pub classifier: Option<Classifier>,
    pub trace_linker: Option<TraceLinker>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            data_dir: ".stepbox".into(),
            artifact_dir: None,
            single_user_cache: None,
            engine_dir: None,
            database: None,
            is_in_memory: false,
            blobs: None,
            lease: Duration::from_secs(10),
            public_url: "http://127.0.0.1:7420".into(),
            slots: 512,
            code_memory: 1 << 30,
            working_memory: 1 << 30,
            compiler: None,
            mode: Mode::All,
            secrets: None,
            secret_keys: Vec::new(),
            host_token: None,
            classifier: None,
            trace_linker: None,
        }
    }
}

/// The folder of a single user's native code, in place of the tenants' own. No tenant can have this name.
pub const SHARED_ARTIFACTS: &str = ".shared";
/// The folder of the engines' native code, beside those of the tenants.
pub const ENGINE_ARTIFACTS: &str = ".engines";

impl Settings {
    fn all_artifacts(&self) -> PathBuf {
        self.artifact_dir.clone().unwrap_or_else(|| self.data_dir.join("artifacts"))
    }

    /// The folder of one tenant's native code.
    pub(crate) fn artifacts_of(&self, tenant: &str) -> PathBuf {
        self.all_artifacts().join(if self.single_user_cache.is_some() { SHARED_ARTIFACTS } else { tenant })
    }

    pub(crate) fn artifacts_of_engines(&self) -> PathBuf {
        self.single_user_cache.clone().unwrap_or_else(|| self.all_artifacts()).join(ENGINE_ARTIFACTS)
    }
}
