//! Carries notices between hosts, by `NOTIFY` and `LISTEN`.

use std::future::poll_fn;

use tokio::sync::mpsc;
use tokio_postgres::AsyncMessage;

use super::address::{Address, RECONNECT};
use crate::model::{Error, Notice, Result};
use crate::sql::{Query, query};

pub(super) fn payload(notice: &Notice) -> String {
    serde_json::json!(notice).to_string()
}

/// Sends `notice` when its transaction commits.
pub(super) fn notify(notice: &Notice) -> Query {
    query!("SELECT pg_notify('stepbox', ?1)", payload(notice))
}

/// Passes on notices for as long as anyone takes them.
pub(super) async fn listen(address: Address, heard: mpsc::UnboundedSender<Notice>) {
    while !heard.is_closed() {
        if let Err(error) = listen_on_one_connection(&address, &heard).await {
            // It is the writer that reports a database that is away.
            tracing::debug!(%error, "cannot listen for notices");
        }
        tokio::time::sleep(RECONNECT).await;
    }
}

async fn listen_on_one_connection(address: &Address, heard: &mpsc::UnboundedSender<Notice>) -> Result<()> {
    let pass_on = |notice| heard.send(notice).map_err(|_| Error::closed());
    let (client, mut connection) = address.config.connect(address.tls.clone()).await?;
    let receive = async {
        while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
            // A notice that does not parse is from a later version, and means nothing to this one.
            if let AsyncMessage::Notification(notification) = message?
                && let Ok(notice) = serde_json::from_str(notification.payload())
            {
                pass_on(notice)?;
            }
        }
        Err::<(), _>(Error::closed())
    };
    let subscribe = async {
        client.batch_execute("LISTEN stepbox").await?;
        pass_on(Notice::Missed)
    };
    tokio::try_join!(receive, subscribe)?;
    Ok(())
}
