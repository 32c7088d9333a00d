//! What takes the place of the world in a test or a backtest.

use bytes::Bytes;
use jiff::Timestamp;
use stepbox_core::failure::Failure;
use stepbox_core::json::Json;

/// With one, attempts reach no network and no function of the embedder's that reads or writes. The policy still applies.
pub trait StandIn: Send + Sync {
    /// What a guest's clock shows as its attempt begins.
    fn now(&self) -> Timestamp;

    /// For the random values of one attempt.
    fn seed(&self) -> [u8; 32];

    /// Says that a guest has read the clock, a random value or its idempotency key.
    fn note_chance(&self);

    fn answer(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, Unanswered>;

    fn take_mail(&self, mail: Json);

    /// Called before a guest uses `path`, in a mount that was made for the test.
    fn before_using_file(&self, path: &str, is_write: bool) -> Result<(), Failure>;

    /// The failure of a call that it has no answer for.
    fn refuse(&self, call: &str) -> Failure;
}

/// Why a request got no answer.
pub enum Unanswered {
    /// It never left the host.
    NotSent(Failure),
    Lost(Failure),
}
