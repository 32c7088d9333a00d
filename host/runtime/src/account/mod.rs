//! What each tenant takes of its host: threads, memory and reads of the store.
//!
//! A tenant has one account for each. Nothing here knows of runs or policies.

pub(crate) mod cpu;
pub(crate) mod fair;
pub(crate) mod memory;
mod values;

use std::sync::Arc;

use tokio::sync::Semaphore;

pub(crate) use self::cpu::SMALL;
use self::cpu::{CpuAccount, Threads};
use self::fair::TenantId;
use self::memory::{HostMemory, MemoryAccount};

/// Half of what a store serves at once, so that no tenant keeps the others waiting.
const READS_AT_ONCE: usize = 4;

/// What a host's tenants share.
#[derive(Clone)]
pub(crate) struct Resources {
    threads: Threads,
    pub memory: Arc<HostMemory>,
}

impl Resources {
    pub(crate) fn new(working_memory: u64) -> Self {
        Self { threads: Threads::new(), memory: Arc::new(HostMemory::new(working_memory)) }
    }
}

pub(crate) struct Account {
    pub cpu: CpuAccount,
    pub memory: MemoryAccount,
    reads: Semaphore,
}

impl Account {
    pub(crate) fn new(resources: &Resources, tenant: TenantId, working_memory: u64) -> Self {
        Self {
            cpu: CpuAccount::new(resources.threads.clone(), tenant),
            memory: MemoryAccount::new(resources.memory.clone(), working_memory),
            reads: Semaphore::new(READS_AT_ONCE),
        }
    }

    /// Makes `read`, of runs or of their values, in the tenant's turn.
    pub(crate) async fn read<T>(&self, read: impl Future<Output = T>) -> T {
        let _permit = self.reads.acquire().await;
        read.await
    }
}
