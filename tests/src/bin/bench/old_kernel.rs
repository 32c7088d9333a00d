//! Makes this kernel answer as those before Linux 6.7 do, which cannot tell which pages a guest has written.

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

/// `_IOWR('f', 16, struct pm_scan_arg)`
const PAGEMAP_SCAN: u64 = 0xc060_6610;

/// It holds for this process, and for those that it starts.
pub(crate) fn refuse_pagemap_scan() {
    let is_scan =
        SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, PAGEMAP_SCAN).expect("a condition");
    let rules = [(libc::SYS_ioctl, vec![SeccompRule::new(vec![is_scan]).expect("a rule")])].into();
    let architecture = std::env::consts::ARCH.try_into().expect("a known architecture");
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(libc::ENOTTY as u32), architecture);
    let program = BpfProgram::try_from(filter.expect("a filter")).expect("a program");
    seccompiler::apply_filter_all_threads(&program).expect("the kernel has seccomp");
    assert!(!wasmtime::PoolingAllocationConfig::is_pagemap_scan_available());
}
