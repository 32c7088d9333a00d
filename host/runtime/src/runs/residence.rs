//! What one live run takes of its tenant's memory, and when it must make way.

use stepbox_core::machine::AttemptId;
use stepbox_core::protocol::Protocol;

use crate::account::memory::{Lane, Reservation};
use crate::env::TenantEnv;
use crate::settings::Mode;

/// What a driver takes besides its machine.
const DRIVER_WEIGHT: u64 = 4 << 10;
/// A run is charged in steps of this, so that most of its changes do not touch the tenant's count.
const GRAIN: u64 = 8 << 10;

pub(super) struct Residence {
    memory: Reservation,
    /// Of large results that the protocol has not taken in yet.
    results: Vec<(AttemptId, Reservation)>,
    /// A run that was put down before it got anywhere might never end.
    has_progressed: bool,
    visits_at_start: u64,
    is_leaving: bool,
}

fn weight<R>(protocol: &Protocol<R>) -> u64 {
    (DRIVER_WEIGHT + protocol.machine().weight()).next_multiple_of(GRAIN)
}

impl Residence {
    pub(super) fn new<R>(env: &TenantEnv, protocol: &Protocol<R>) -> Self {
        Self {
            memory: env.account.memory.charge(Some(Lane::Runs), weight(protocol)),
            results: Vec::new(),
            has_progressed: false,
            visits_at_start: protocol.machine().step_count(),
            is_leaving: false,
        }
    }

    pub(super) fn attempt_has_finished(&mut self, id: AttemptId, memory: Option<Reservation>) {
        self.has_progressed = true;
        if let Some(memory) = memory {
            self.results.push((id, memory));
        }
    }

    /// Charges for the run as it is now.
    pub(super) fn update<R>(&mut self, protocol: &Protocol<R>) {
        self.memory.resize(weight(protocol));
        self.results.retain(|(id, _)| protocol.awaits_result_of(*id));
        self.has_progressed |= protocol.machine().step_count() > self.visits_at_start;
    }

    /// Whether the run should now go to wait in the store. It says so once.
    pub(super) fn must_leave(&mut self, env: &TenantEnv) -> bool {
        // In any other mode, nothing would take it up again.
        let may_leave = self.has_progressed && !self.is_leaving && env.settings().mode == Mode::All;
        let must_leave = may_leave && !env.account.memory.has_room() && !self.memory.take_overdraft();
        self.is_leaving |= must_leave;
        must_leave
    }
}
