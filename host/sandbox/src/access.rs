//! What a tenant's attempts share to reach the outside: its policy, its connections and its secrets.

use std::sync::Arc;

use stepbox_core::failure::Failure;
use stepbox_core::json::Json;
use stepbox_core::policy::Policy;
use tokio::sync::{OnceCell, OwnedSemaphorePermit};

use crate::effects::{http, mail};
use crate::secrets::{SecretStore, Secrets};
use crate::stand_in::StandIn;

/// Lives as long as one version of the policy.
pub struct Access {
    pub(crate) tenant: String,
    policy: Arc<Policy>,
    /// One for each `[[http]]` entry, since each has its own rule on addresses.
    pub(crate) http_clients: Vec<OnceCell<http::Client>>,
    pub(crate) http_limiters: Vec<Arc<http::Limiter>>,
    pub(crate) partial_deliveries: mail::PartialDeliveries,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) stand_in: Option<Arc<dyn StandIn>>,
}

impl Access {
    pub fn new(tenant: String, policy: Arc<Policy>, store: Option<SecretStore>) -> Self {
        Self {
            http_clients: policy.http.iter().map(|_| OnceCell::new()).collect(),
            http_limiters: http::Limiter::all_of(&policy, &[]),
            partial_deliveries: mail::PartialDeliveries::default(),
            secrets: Arc::new(Secrets::new(tenant.clone(), policy.clone(), store)),
            stand_in: None,
            tenant,
            policy,
        }
    }

    /// Keeps its attempts from the world.
    pub fn use_stand_in(&mut self, stand_in: Arc<dyn StandIn>) {
        self.stand_in = Some(stand_in);
    }

    /// Goes on counting the requests that were made under the `earlier` policy.
    pub fn keep_counting_requests(&mut self, earlier: &Access) {
        self.http_limiters = http::Limiter::all_of(&self.policy, &earlier.http_limiters);
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// Reads every secret once, so that its value is masked before any attempt has used it. The values that were
    /// masked under the `earlier` policy stay masked.
    pub async fn learn_secrets(&self, earlier: Option<&Access>) {
        if let Some(earlier) = earlier {
            let masker = earlier.secrets.masker.read().clone();
            *self.secrets.masker.write() = masker;
        }
        for name in self.policy.secrets.keys() {
            // One that is missing is reported to the attempt that needs it.
            let _ = self.secret(name).await;
        }
    }

    /// Waits until an `http` step to `url` would not have long to wait for its turn. The step keeps what this returns
    /// until then.
    pub async fn wait_near_origin(&self, url: &str) -> Vec<OwnedSemaphorePermit> {
        let mut seats = Vec::new();
        if !self.http_limiters.is_empty()
            && let Ok(url) = url.parse()
        {
            for limiter in &self.http_limiters {
                if limiter.covers(&url) {
                    seats.extend(limiter.take_seat().await);
                }
            }
        }
        seats
    }

    /// The secret's current value.
    pub async fn secret(&self, name: &str) -> Result<String, Failure> {
        self.secrets.get(name).await
    }

    /// Whether there is anything to mask.
    pub fn has_secrets(&self) -> bool {
        !self.secrets.masker.read().is_empty()
    }

    pub fn mask(&self, text: &mut String) {
        self.secrets.masker.read().mask(text);
    }

    pub fn mask_failure(&self, failure: &mut Failure) {
        self.mask(&mut failure.code);
        self.mask(&mut failure.message);
        if let Some(detail) = &mut failure.detail {
            self.mask(detail);
        }
    }

    /// The masked form of a scalar that shows a secret, for [`Json::replace_scalars`].
    pub fn masked(&self, scalar: &Json) -> Option<Json> {
        let shown = match scalar {
            Json::String(text) => &**text,
            // A long secret of digits reads as a number, and numbers keep all their digits.
            Json::Number(number) => number.verbatim()?,
            _ => return None,
        };
        let mut text = shown.to_owned();
        self.mask(&mut text);
        (text != shown).then(|| text.into())
    }
}
