//! A host in this process, with one tenant and a data folder of its own.

use std::path::Path;

use serde_json::{Value, json};
use stepbox::{Host, HostBuilder, Policy, Tenant};
use tempfile::TempDir;

use crate::{PATIENCE, artifacts, guest, guest_bytes, includes, root, until, upload_name};

/// `text`, which is as for [`expand`], in format 2.
pub fn format_2(text: &str) -> String {
    let text = expand("flow", text);
    format!("format: 2\n{text}")
}

/// Makes a whole flow of `text`, which may be just its steps: adds a name, and each built guest that it uses.
pub fn expand(name: &str, text: &str) -> String {
    let indent =
        text.lines().find(|line| !line.trim().is_empty()).map_or(0, |line| line.len() - line.trim_start().len());
    let text: String = text.lines().map(|line| format!("{}\n", line.get(indent..).unwrap_or_default())).collect();
    if text.lines().any(|line| line.starts_with("name:")) {
        return text;
    }
    let words = text.split(|c: char| !c.is_alphanumeric() && !"-.".contains(c));
    let used = words.filter_map(|word| word.split_once('.')).filter_map(|(name, _)| Some((name, guest(name)?)));
    let components = json!(used.collect::<std::collections::BTreeMap<_, _>>());
    let components = if text.contains("components:") { String::new() } else { format!("components: {components}\n") };
    let steps = if text.trim_start().starts_with(['-', '[']) { "steps:\n" } else { "" };
    format!("name: {name}\n{components}{steps}{}{text}", if text.starts_with('[') { " " } else { "" })
}

pub struct Lab {
    pub host: Host,
    pub tenant: Tenant,
    pub folder: TempDir,
    database: Option<String>,
}

impl Lab {
    /// With the policy of local commands.
    pub async fn local() -> Self {
        Self::on(None).await
    }

    pub async fn new(policy: &str) -> Self {
        Self::with(policy, |builder| builder).await
    }

    pub async fn with(policy: &str, adjust: impl FnOnce(HostBuilder) -> HostBuilder) -> Self {
        Self::open(tempfile::tempdir().expect("a folder"), Policy::from_toml(policy).expect("the policy"), adjust).await
    }

    pub async fn open(folder: TempDir, policy: Policy, adjust: impl FnOnce(HostBuilder) -> HostBuilder) -> Self {
        let builder =
            Host::builder().data_dir(folder.path()).artifact_dir(artifacts()).slots(64).tenant("acme", policy);
        let host = adjust(builder.engine_dir(root("target/engines"))).build().await.expect("the host opens");
        Self { tenant: host.tenant("acme").expect("the tenant"), host, folder, database: None }
    }

    /// With the policy of local commands, and on PostgreSQL if `database` is given.
    pub async fn on(database: Option<&str>) -> Self {
        let folder = tempfile::tempdir().expect("a folder");
        Self::reopen(folder, Policy::local(), database.map(String::from), |builder| builder).await
    }

    async fn reopen(
        folder: TempDir,
        policy: Policy,
        database: Option<String>,
        adjust: impl FnOnce(HostBuilder) -> HostBuilder,
    ) -> Self {
        let with_database = |builder: HostBuilder| match &database {
            Some(url) => adjust(builder.database(url)),
            None => adjust(builder),
        };
        let lab = Self::open(folder, policy, with_database).await;
        Self { database, ..lab }
    }

    pub async fn restart(self) -> Self {
        self.restart_with(|builder| builder).await
    }

    pub async fn restart_with(self, adjust: impl FnOnce(HostBuilder) -> HostBuilder) -> Self {
        self.host.shutdown().await;
        Self::reopen(self.folder, self.tenant.policy(), self.database, adjust).await
    }

    pub async fn set_policy(&self, policy: &str) {
        self.host.set_tenant("acme", Policy::from_toml(policy).expect("the policy")).await.expect("the policy applies");
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Uploads the built guests that a flow names, unless something has their name, and deploys it. See [`expand`].
    pub async fn try_deploy(&self, name: &str, text: &str) -> stepbox::Result<stepbox::FlowInfo> {
        let text = expand(name, text);
        for (name, _) in stepbox_core::check::outline(&text).components {
            if self.tenant.component_versions(&name).await.is_err() {
                self.tenant.upload(&upload_name(&name), guest_bytes(&name)).await?;
            }
        }
        self.tenant.deploy(&text).await
    }

    pub async fn deploy(&self, name: &str, text: &str) {
        self.try_deploy(name, text).await.unwrap_or_else(|why| panic!("{why}"));
    }

    pub async fn start(&self, flow: &str, input: Value) -> String {
        self.tenant.start(flow, &input).await.expect("the run starts").id().into()
    }

    /// Deploys `text` and starts it with no input.
    pub async fn begin(&self, text: &str) -> String {
        self.deploy("flow", text).await;
        self.start("flow", json!({})).await
    }

    /// The run once it has ended or parked.
    pub async fn finished(&self, id: &str) -> Value {
        let run = tokio::time::timeout(PATIENCE, self.tenant.finished(id)).await;
        json!(run.expect("the run ends or parks").expect("the run can be read"))
    }

    /// The run once it has all of `part`.
    pub async fn reaches(&self, id: &str, part: Value) -> Value {
        let has = async || Some(json!(self.tenant.run(id).await.ok()?)).filter(|run| includes(run, &part));
        until(&format!("the run has {part}"), has).await
    }

    pub async fn run(&self, text: &str) -> Value {
        self.finished(&self.begin(text).await).await
    }

    /// The history entry of one call. `keys` are further keys of its step.
    pub async fn call(&self, function: &str, args: Value, keys: &str) -> Value {
        self.deploy("call", &format!("- {{ id: call, uses: {function}, with: '{{input}}', {keys} }}")).await;
        self.finished(&self.start("call", args).await).await["steps"][0].take()
    }

    /// The history entry of one call of a script guest.
    pub async fn script(&self, guest: &str, ops: Value) -> Value {
        self.call(&format!("{guest}.run"), json!({ "ops": ops }), "").await
    }

    /// The tenant's figure of a gauge.
    pub async fn metric(&self, name: &str) -> u64 {
        let metrics = self.host.metrics().await.expect("the metrics");
        let line = metrics.lines().find(|line| line.starts_with(name)).expect("the metric");
        line.rsplit(' ').next().and_then(|figure| figure.parse().ok()).expect("a number")
    }

    /// What counts against `limits.storage`, but for the audit log, which every deletion adds to.
    pub async fn stored(&self) -> u64 {
        let log = self.tenant.audit_log(None, Some(1000)).await.expect("the audit log");
        let logged: usize = log.entries.iter().map(|entry| 80 + json!(entry).to_string().len()).sum();
        self.metric("stepbox_storage_bytes").await - logged as u64
    }

    /// The text under a key, as a guest reads it.
    pub async fn key(&self, key: &str) -> Value {
        self.script("keys", json!([["get", key]])).await["output"][0].take()
    }
}
