//! `stepbox run`.

use std::path::{Path, PathBuf};

use clap::Args;
use stepbox::{FailureClass, StartOptions};

use super::{artifact_dir, deploy, host_builder, with_host};
use crate::api::Api;
use crate::args::{DEFAULT_DATA_DIR, Input, Labels, name_and_class};
use crate::blobs::{self, Files};
use crate::given::{self, GivenPlugins};
use crate::hints::TargetFlags;
use crate::output::{Exit, Output, Result, draw_diagnostics};
use crate::progress::Progress;
use crate::project::{self, Inspector, Project, TenantPolicy};
use crate::show;
use crate::watch::Watched;

#[derive(Args)]
pub(crate) struct RunArgs {
    flow: PathBuf,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    files: Files,
    /// The tenant's policy [default: grants kv-read, kv-write and stages]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data: PathBuf,
    /// The same key again continues, or prints, the same run
    #[arg(long)]
    key: Option<String>,
    /// Make a step's attempts fail: temporary, defect or permanent
    #[arg(long, value_name = "STEP=CLASS", value_parser = name_and_class::<FailureClass>)]
    fail: Vec<(String, FailureClass)>,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    plugins: GivenPlugins,
    /// Run again whenever the flow or one of its files is saved
    #[arg(long, conflicts_with = "key")]
    pub watch: bool,
}

/// Adds the files that it reads to `seen`.
pub(crate) async fn run(args: &RunArgs, seen: &mut Watched, output: Output) -> Result<Exit> {
    seen.add(&args.flow);
    for file in args.policy.as_deref().into_iter().chain(args.input.text.strip_prefix('@').map(Path::new)) {
        seen.add(file);
    }
    let tenant = TenantPolicy::read(args.policy.as_deref())?;
    let input = project::read_json(&args.input.text)?;
    let project = Project::read_and_watch(&args.flow, Some(&tenant.policy), seen)?;
    let mut inspector = Inspector::for_local_host(&artifact_dir(&args.data));
    let (flow, warnings) = project.check(Some(&tenant.policy), &mut inspector)?;
    draw_diagnostics(&warnings);
    let plugins = args.plugins.check(&flow, &mut inspector, seen)?;
    // The host would refuse a wrong input too, but only after compiling.
    let draft = blobs::with_stand_ins(&input, &args.files)?;
    stepbox_core::check::input(&flow, &draft).map_err(|why| blobs::blame_files(why, &args.files))?;

    let mut options = StartOptions::default();
    for (step, class) in &args.fail {
        options = options.fail(step, *class);
    }
    for (name, value) in &args.labels.pairs {
        options = options.label(name, value);
    }
    if let Some(key) = &args.key {
        options = options.key(key);
    }
    with_host(host_builder(&args.data), tenant, async |host, tenant| {
        deploy(&tenant, &project).await?;
        given::give(&tenant, plugins).await?;
        let input = blobs::with_uploads(&Api::local(host, tenant.clone()), &input, &args.files).await?;
        let mut progress = Progress::new(&tenant);
        let handle = tenant.start_exact(&flow.name, &input.to_string(), options).await?;
        let run = progress.follow(handle.id()).await?;
        Ok(show::print_outcome(&run, &TargetFlags::of_folder(&args.data, args.policy.as_deref()), output))
    })
    .await
}
