//! Takes from the compiler's process all that compiling does not need, in case an upload takes that process over.
//!
//! It keeps its memory, its threads and the pipes to its host. Both measures pass to the threads that are started later.

use std::collections::BTreeMap;
use std::error::Error;

use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, Scope};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

const ALLOWED_CALLS: &[libc::c_long] = &[
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_close,
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_mprotect,
    libc::SYS_madvise,
    libc::SYS_brk,
    libc::SYS_futex,
    libc::SYS_set_robust_list,
    libc::SYS_rseq,
    libc::SYS_sched_yield,
    libc::SYS_sched_getaffinity,
    libc::SYS_getcpu,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    libc::SYS_restart_syscall,
    libc::SYS_clock_gettime,
    libc::SYS_clock_nanosleep,
    libc::SYS_getrandom,
    libc::SYS_getpid,
    libc::SYS_gettid,
    libc::SYS_exit,
    libc::SYS_exit_group,
];

/// Confines the calling thread.
pub(crate) fn confine() -> Result<(), Box<dyn Error>> {
    deny_files_and_network()?;
    allow_only_compiling()
}

/// A kernel without Landlock, or with an older one, enforces what it can. The filter below needs none of it.
fn deny_files_and_network() -> Result<(), landlock::RulesetError> {
    let abi = ABI::V6;
    let ruleset = Ruleset::default().handle_access(AccessFs::from_all(abi))?.handle_access(AccessNet::from_all(abi))?;
    ruleset.scope(Scope::from_all(abi))?.create()?.restrict_self()?;
    Ok(())
}

fn allow_only_compiling() -> Result<(), Box<dyn Error>> {
    let mut rules: BTreeMap<_, _> = ALLOWED_CALLS.iter().map(|call| (*call, Vec::new())).collect();
    let thread = libc::CLONE_THREAD as u64;
    let is_thread = SeccompCondition::new(0, SeccompCmpArgLen::Qword, SeccompCmpOp::MaskedEq(thread), thread)?;
    rules.insert(libc::SYS_clone, vec![SeccompRule::new(vec![is_thread])?]);

    // An error and not a signal, since the allocator and the thread pool try to read `/proc`. It is this one because
    // the C library then starts threads with `clone`, whose flags a filter can see, in place of `clone3`.
    let refusal = SeccompAction::Errno(libc::ENOSYS as u32);
    let filter = SeccompFilter::new(rules, refusal, SeccompAction::Allow, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a thread that has called `restrict` can read a file, listen on loopback, run a program and start a thread.
    fn powers_after(restrict: fn()) -> [bool; 4] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_owned();
        let try_each = move || {
            restrict();
            [
                std::fs::read(path).is_ok(),
                std::net::TcpListener::bind("127.0.0.1:0").is_ok(),
                std::process::Command::new("true").status().is_ok(),
                std::thread::Builder::new().spawn(|| ()).is_ok_and(|thread| thread.join().is_ok()),
            ]
        };
        std::thread::spawn(try_each).join().unwrap()
    }

    #[test]
    fn a_confined_thread_reaches_no_file_socket_or_program_and_can_still_start_threads() {
        assert_eq!(powers_after(|| ()), [true; 4]);
        assert_eq!(powers_after(|| confine().unwrap()), [false, false, false, true]);
    }
}
