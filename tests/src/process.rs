//! Child processes: the CLI, and the servers that tests need.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use crate::{artifacts, binary, root, until};

/// Its output goes to a file, and it is killed when this is dropped.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().expect("a log");
        let output = || File::options().append(true).open(log.path()).expect("the log");
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn();
        Self { child: child.unwrap_or_else(|why| panic!("{command:?} cannot be run: {why}")), log }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).expect("the log")).into()
    }

    /// The first line of its output that has `words`.
    pub async fn says(&mut self, words: &str) -> String {
        until(&format!("a process says `{words}`"), async || {
            // The status is read first, so that the log of a process that has ended is whole.
            let ended = self.child.try_wait().expect("its status").is_some();
            let log = self.log();
            let line = log.split_inclusive('\n').find(|line| line.contains(words) && line.ends_with('\n'));
            assert!(line.is_some() || !ended, "it ended without saying `{words}`:\n{log}");
            line.map(String::from)
        })
        .await
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).expect("the process is there");
    }

    /// Sends `signal`, and returns the exit status that follows.
    pub async fn stop(&mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        until("a process ends", async || self.child.try_wait().expect("its status")).await.code()
    }

    /// Sends `signal`, which must end it, and blocks until it has.
    pub fn end_with(&mut self, signal: Signal) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            self.signal(signal);
            let _ = self.child.wait();
        }
    }

    /// How much CPU it has used. Linux counts it in hundredths of a second.
    pub fn cpu(&self) -> Duration {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).expect("Linux");
        let (_, after_name) = stat.rsplit_once(')').expect("a name");
        let user_and_system = after_name.split_whitespace().skip(11).take(2);
        Duration::from_millis(10 * user_and_system.map(|ticks| ticks.parse::<u64>().expect("a number")).sum::<u64>())
    }

    /// Exact, where [`Self::cpu`] counts in ticks, but without the threads that have ended.
    pub fn cpu_of_threads(&self) -> Duration {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.child.id())).expect("Linux");
        threads.filter_map(|thread| cpu_of_thread(&thread.ok()?.path())).sum()
    }

    /// A figure of `/proc/PID/status`, in MiB.
    pub fn memory(&self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).expect("Linux");
        let line = status.lines().find(|line| line.starts_with(field)).expect("the field");
        line.split_whitespace().nth(1).and_then(|kib| kib.parse::<f64>().ok()).expect("a number") / 1024.0
    }
}

/// How much CPU a thread has used, by its folder in `/proc`. `None` if it has ended.
pub fn cpu_of_thread(folder: &Path) -> Option<Duration> {
    let statistics = std::fs::read_to_string(folder.join("schedstat")).ok()?;
    statistics.split(' ').next()?.parse().ok().map(Duration::from_nanos)
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{:.3000}", self.log());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The `stepbox` command, in an empty folder.
pub struct Cli {
    pub folder: TempDir,
}

#[derive(Debug)]
pub struct Said {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Said {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().expect("the command runs");
        let text = |bytes| String::from_utf8_lossy(bytes).into();
        Self {
            status: output.status.code().expect("no signal ended it"),
            out: text(&output.stdout),
            err: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|why| panic!("{why}: {self:?}"))
    }
}

impl Default for Cli {
    fn default() -> Self {
        Self { folder: tempfile::tempdir().expect("a folder") }
    }
}

impl Cli {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().expect("a file's folder")).expect("a folder");
        std::fs::write(&path, contents).expect("a file");
        self
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.command_of(&binary(), args)
    }

    /// As [`Cli::command`], with another build of the program.
    pub fn command_of(&self, program: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.folder.path()).env("STEPBOX_CACHE", artifacts());
        command.env("STEPBOX_ENGINES", root("target/engines"));
        command.env_remove("STEPBOX_SERVER").env_remove("STEPBOX_TOKEN");
        command
    }

    pub fn run(&self, args: &[&str]) -> Said {
        Said::of(&mut self.command(args))
    }
}

/// One of the servers in `tests/servers/serve.py`.
pub struct Helper {
    process: Process,
}

impl Helper {
    /// It writes its key and certificate to `server.pem` in `folder`, and that of its authority to `ca.pem`.
    pub async fn start(kind: &str, port: u16, folder: &Path) -> Self {
        let mut command = Command::new(root(".tools/py/bin/python"));
        let mut process =
            Process::spawn(command.arg(root("tests/servers/serve.py")).args([kind, &port.to_string()]).arg(folder));
        process.says("ready").await;
        Self { process }
    }

    /// The mail that it has been offered.
    pub fn mail(&self) -> Vec<Value> {
        self.process.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}
