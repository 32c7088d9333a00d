//! The builds that are measured: this one, and perhaps a baseline.

use std::path::PathBuf;
use std::process::Command;

use stepbox_tests::{Cli, Server};

/// Names the `target/release` folder of the build to compare with.
const BASELINE_VARIABLE: &str = "STEPBOX_BASELINE";

pub(crate) struct Build {
    pub is_baseline: bool,
    stepbox: PathBuf,
    bench: PathBuf,
}

impl Build {
    /// This build's `stepbox`, in the folder of `cli`.
    pub(crate) fn stepbox(&self, cli: &Cli, args: &[&str]) -> Command {
        let mut command = cli.command_of(&self.stepbox, args);
        // The two builds may compile differently, so each has its own native code.
        let cache = if self.is_baseline { "bench-baseline" } else { "bench-current" };
        command.env("STEPBOX_CACHE", stepbox_tests::artifacts().join(cache));
        command
    }

    /// This build's `bench`, which then measures only itself.
    pub(crate) fn bench(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.bench);
        command.args(args).env_remove(BASELINE_VARIABLE);
        command
    }

    /// `stepbox serve`, with default settings.
    pub(crate) async fn serve(&self, policy: &str) -> Server {
        Server::with(policy, |cli, serve| self.stepbox(cli, serve)).await
    }
}

pub(crate) struct Builds(Vec<Build>);

impl Builds {
    pub(crate) fn from_environment() -> Self {
        let bench = std::env::current_exe().expect("this program's path");
        let mut builds = vec![Build { is_baseline: false, stepbox: stepbox_tests::binary(), bench }];
        if let Some(folder) = std::env::var_os(BASELINE_VARIABLE).filter(|folder| !folder.is_empty()) {
            let folder = std::path::absolute(folder).expect("a path");
            for program in ["stepbox", "bench"] {
                assert!(folder.join(program).is_file(), "{} has no `{program}`", folder.display());
            }
            builds.push(Build { is_baseline: true, stepbox: folder.join("stepbox"), bench: folder.join("bench") });
        }
        Self(builds)
    }

    pub(crate) fn has_baseline(&self) -> bool {
        self.0.len() > 1
    }

    pub(crate) fn all(&self) -> &[Build] {
        &self.0
    }

    /// Sets up one thing, such as a server, for each build.
    pub(crate) async fn set_up<T>(&self, make: impl AsyncFn(&Build) -> T) -> Vec<(&Build, T)> {
        let mut made = Vec::new();
        for build in &self.0 {
            made.push((build, make(build).await));
        }
        made
    }
}

/// Each of `contestants`, `turns` times over. Every other turn reverses their order, so that a machine that is
/// slowing down or warming up favours none of them.
pub(crate) fn take_turns<T>(contestants: &[T], turns: usize) -> Vec<&T> {
    let mut order = Vec::new();
    for turn in 0..turns {
        if turn.is_multiple_of(2) {
            order.extend(contestants.iter());
        } else {
            order.extend(contestants.iter().rev());
        }
    }
    order
}
