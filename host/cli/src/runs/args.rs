//! The arguments of `stepbox runs`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};

use super::replay::ReplayArgs;
use crate::api::{Api, ApiRequest};
use crate::args::{DEFAULT_DATA_DIR, IfVersion, Input, Server};
use crate::hints::TargetFlags;
use crate::project::LOCAL_TENANT;

#[derive(Args)]
pub(crate) struct RunsArgs {
    #[command(subcommand)]
    pub command: RunsCommand,
    /// Use this data folder and no server [default: .stepbox, unless a server is named]
    #[arg(long, value_name = "DIR", global = true)]
    pub data: Option<PathBuf>,
    /// With a data folder: the policy of the runs' tenant, which is needed to go on with them
    #[arg(long, value_name = "FILE", global = true)]
    pub policy: Option<PathBuf>,
    /// With a server: wait this long for the run to end or park
    #[arg(long, value_name = "DURATION", global = true)]
    pub wait: Option<String>,
    /// Makes a cancel, resume, resolve, rerun or signal take effect once, however often it is sent
    #[arg(long, value_name = "KEY", global = true)]
    pub idempotency_key: Option<String>,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Subcommand)]
pub(crate) enum RunsCommand {
    /// List runs, newest first
    List {
        #[command(flatten)]
        filters: Filters,
        #[arg(long, default_value_t = 100)]
        limit: u32,
        /// Where the page before ended
        #[arg(long)]
        cursor: Option<String>,
    },
    /// Show a run and its history
    Show { id: String },
    /// Sum up a run's whole history by step, and list the entries that have gone wrong
    Overview { id: String },
    /// Make a recorded attempt again on this machine, reaching nothing
    Replay(ReplayArgs),
    /// Stop a run and unwind it; without an id, all that match
    Cancel {
        #[arg(conflicts_with_all = ["Filters", "dry_run"], required_unless_present = "Filters")]
        id: Option<String>,
        /// Only say what the filters would cancel
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        filters: Filters,
    },
    /// Take a failed run off what needs a person
    Dismiss { id: String },
    /// Try the step of a parked or failed run again; without an id, of all that match
    Resume {
        #[arg(conflicts_with = "Filters", required_unless_present_any = ["Filters", "dry_run"])]
        id: Option<String>,
        /// First take the newest code for each component
        #[arg(long)]
        upgrade: bool,
        /// With --upgrade and a data folder: upload this flow's components first
        #[arg(long, value_name = "FLOW", requires = "upgrade")]
        from: Option<PathBuf>,
        /// Only say what would be resumed, and with which code
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        filters: Filters,
    },
    /// Delete a run that has ended; without an id, all that match
    Delete {
        /// Leave it out to delete by filter, such as --status failed
        #[arg(conflicts_with_all = ["Filters", "dry_run"], required_unless_present = "Filters")]
        id: Option<String>,
        /// Only say what the filters would delete
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        filters: Filters,
    },
    /// Give a verdict on a parked step or compensation, or settle the writes of a step that is over
    Resolve {
        id: String,
        #[command(flatten)]
        verdict: Verdict,
        /// Which parked step [default: the first]
        #[arg(long)]
        step: Option<String>,
        /// Which visit to the step; an item and a compensation must then be named too
        #[arg(long, requires = "step")]
        visit: Option<u32>,
        /// Which item of a fan-out, from 0
        #[arg(long, requires = "step")]
        item: Option<u64>,
        /// The verdict is on the step's compensation
        #[arg(long, requires = "step")]
        compensation: bool,
        /// The last attempt that the step has made; the verdict is refused once it has made another
        #[arg(long, requires = "step")]
        attempt: Option<usize>,
    },
    /// Start a new, linked run with the same input
    Rerun {
        id: String,
        #[command(flatten)]
        if_version: IfVersion,
    },
    /// Deliver a signal
    Signal {
        id: String,
        name: String,
        /// The payload, in place of --input
        #[arg(value_name = "JSON|@FILE", conflicts_with = "text")]
        payload: Option<String>,
        /// Deliver it only if this wait is open
        #[arg(long)]
        step: Option<String>,
        /// Which visit to the step
        #[arg(long, requires = "step")]
        visit: Option<u32>,
        /// Which item of a fan-out, from 0, for a wait in a child flow
        #[arg(long, requires = "step")]
        item: Option<u64>,
        #[command(flatten)]
        input: Input,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Verdict {
    /// It took effect, with this output
    #[arg(long, value_name = "JSON|@FILE", num_args = 0..=1, default_missing_value = "null", allow_negative_numbers = true)]
    pub succeeded: Option<String>,
    /// It did not take effect, and is not to be tried again
    #[arg(long)]
    pub failed: bool,
    /// It is safe to try again
    #[arg(long)]
    pub retry: bool,
}

#[derive(Args)]
pub(crate) struct Filters {
    /// One status, or several with commas between
    #[arg(long)]
    pub status: Option<String>,
    #[arg(long)]
    pub flow: Option<String>,
    /// The step of the run's error
    #[arg(long)]
    pub step: Option<String>,
    /// The code of the run's error
    #[arg(long)]
    pub code: Option<String>,
    #[arg(long)]
    pub key: Option<String>,
    /// A time, or how long ago, such as 2h
    #[arg(long)]
    pub since: Option<String>,
    /// Runs that have this label. With several, put the rarest first
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = stepbox_core::label::parse)]
    pub labels: Vec<(String, String)>,
    /// Only runs with unsettled writes
    #[arg(long)]
    pub unsettled: bool,
}

impl RunsArgs {
    pub(super) fn data_folder(&self) -> &Path {
        self.data.as_deref().unwrap_or(Path::new(DEFAULT_DATA_DIR))
    }

    /// For commands on a run that was reached through `api`.
    pub(super) fn target_flags(&self, api: &Api) -> TargetFlags {
        let Api::Local { tenant, .. } = api else { return TargetFlags::of_server(&self.server) };
        // Any tenant's run can be read without its policy, but not changed. The file is named for the tenant.
        let likely_policy = (tenant != LOCAL_TENANT).then(|| PathBuf::from(format!("{tenant}.toml")));
        TargetFlags::of_folder(self.data_folder(), self.policy.as_deref().or(likely_policy.as_deref()))
    }
}

impl RunsCommand {
    pub(super) fn only_reads(&self) -> bool {
        matches!(self, Self::List { .. } | Self::Show { .. } | Self::Overview { .. } | Self::Replay(_))
    }

    pub(super) fn id(&self) -> Option<&str> {
        match self {
            Self::List { .. } => None,
            Self::Replay(args) => Some(&args.id),
            Self::Cancel { id, .. } | Self::Resume { id, .. } | Self::Delete { id, .. } => id.as_deref(),
            Self::Show { id }
            | Self::Overview { id }
            | Self::Dismiss { id }
            | Self::Resolve { id, .. }
            | Self::Rerun { id, .. }
            | Self::Signal { id, .. } => Some(id),
        }
    }
}

impl Verdict {
    /// As the API has it.
    pub(super) fn name(&self) -> &'static str {
        if self.failed {
            "failed"
        } else if self.retry {
            "retry"
        } else {
            "succeeded"
        }
    }
}

pub(crate) fn with_filters<'a>(request: ApiRequest<'a>, filters: &Filters) -> ApiRequest<'a> {
    request
        .query("status", filters.status.as_ref())
        .query("flow", filters.flow.as_ref())
        .query("step", filters.step.as_ref())
        .query("code", filters.code.as_ref())
        .query("key", filters.key.as_ref())
        .query("since", filters.since.as_ref())
        .labels(&filters.labels)
        .query("unsettled", filters.unsettled.then_some(true))
}
