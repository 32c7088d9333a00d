//! The signals that stop a command.

use tokio::signal::unix::{SignalKind, signal};

/// Resolves at SIGINT or SIGTERM. The handlers are installed by the call, and not by the first poll.
pub(crate) fn stop_signal() -> impl Future<Output = ()> {
    let interrupt = signal(SignalKind::interrupt());
    let terminate = signal(SignalKind::terminate());
    async {
        let (Ok(mut interrupt), Ok(mut terminate)) = (interrupt, terminate) else {
            tracing::error!("cannot handle SIGINT and SIGTERM, so there will be no graceful stop");
            return std::future::pending().await;
        };
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
