//! What is read of runs for a caller. It counts against the tenant's memory until it has been sent.

use serde::Serialize;

use crate::account::SMALL;
use crate::account::cpu::CpuAccount;
use crate::account::memory::{Lane, Reservation};
use crate::env::TenantEnv;
use crate::error::{Error, Result};

/// A value on its way to a caller.
pub struct Answer<T> {
    /// The value.
    pub value: T,
    /// `None` if it is small.
    large: Option<Large>,
}

struct Large {
    /// Roughly that of its JSON.
    size: u64,
    memory: Reservation,
    cpu: CpuAccount,
}

/// The JSON of an [`Answer`].
pub struct Encoded {
    json: Vec<u8>,
    _memory: Option<Reservation>,
}

impl AsRef<[u8]> for Encoded {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

impl AsMut<[u8]> for Encoded {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.json
    }
}

impl<T: Send + 'static> Answer<T> {
    pub(crate) fn small(value: T) -> Self {
        Self { value, large: None }
    }

    /// Of a value of `size` bytes, for which `memory` has been reserved unless it is small.
    pub(crate) fn reserved(env: &TenantEnv, value: T, size: u64, memory: Option<Reservation>) -> Self {
        Self { value, large: memory.map(|memory| Large { size, memory, cpu: env.account.cpu.clone() }) }
    }

    /// Waits until there is room for `size` bytes of JSON.
    pub(crate) async fn new(env: &TenantEnv, value: T, size: u64) -> Self {
        let memory = if size > SMALL { Some(env.account.memory.reserve(Lane::Answers, size).await) } else { None };
        Self::reserved(env, value, size, memory)
    }

    /// Changes the value, on a background thread if it is large.
    pub async fn map<U: Send + 'static>(self, change: impl FnOnce(T) -> U + Send + 'static) -> Result<Answer<U>> {
        let Self { value, large } = self;
        let value = match &large {
            Some(large) => large.cpu.run(move || change(value)).await?,
            None => change(value),
        };
        Ok(Answer { value, large })
    }

    /// Its compact JSON.
    pub async fn encode(self) -> Result<Encoded>
    where
        T: Serialize,
    {
        let expected_size = self.large.as_ref().map_or(2 << 10, |large| large.size as usize);
        let encode = move |value| {
            let mut json = Vec::with_capacity(expected_size);
            serde_json::to_writer(&mut json, &value).map(|()| json)
        };
        let Answer { value: json, large } = self.map(encode).await?;
        let json = json.map_err(Error::unreadable)?;
        let mut memory = large.map(|large| large.memory);
        if let Some(memory) = &mut memory {
            memory.resize(json.len() as u64);
        }
        Ok(Encoded { json, _memory: memory })
    }
}
