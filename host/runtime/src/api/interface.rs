//! WIT interfaces that the embedder implements.

use std::sync::Arc;

use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use stepbox_core::effect::Class;
use stepbox_core::failure::Failure;
use stepbox_core::json::Json;
use stepbox_sandbox::{CallContext, Embedded};

/// An interface of your own for steps to import. Policies grant it by its name, and the checker treats it
/// by its class like any other: a component that imports a writing one is refused as a fallback.
///
/// ```
/// use stepbox::{CallContext, Class, Host, Interface};
///
/// #[derive(serde::Deserialize)]
/// struct Entry { account: String, cents: i64 }
///
/// // interface post { entry: func(account: string, cents: s64) -> result<string, failure>; }
/// let ledger = Interface::new("acme:ledger/post", Class::Writes);
/// let ledger = ledger.function("entry", |call: CallContext, entry: Entry| async move {
///     Ok(format!("{} to {} for {}", entry.cents, entry.account, call.tenant))
/// });
/// let builder = Host::builder().interface(ledger);
/// ```
///
/// A failure of a writing function says that its write did not happen. When you cannot know that, as when a request
/// was sent and no answer came, return the failure with [`Failure::outcome_unknown`].
#[derive(Clone)]
pub struct Interface {
    pub(crate) name: String,
    pub(crate) embedded: Embedded,
}

impl Interface {
    /// `name` is `NAMESPACE:PACKAGE/INTERFACE`, and matches an import of any version. Each call to an
    /// interface of class [`Class::Writes`] is an outside write: its intent is on disk before it starts.
    pub fn new(name: impl Into<String>, class: Class) -> Self {
        Self { name: name.into(), embedded: Embedded { class, functions: Default::default() } }
    }

    /// Adds a function. `A` is read from an object of its arguments by their WIT names, and `R` is written
    /// as what it returns, or as the `T` of a `result<T, E>`. A `Box<RawValue>` in either carries a `json`
    /// value exactly.
    ///
    /// A failure reaches the guest if `E` is `stepbox:host/types.failure`, `string`, or has a case named as
    /// the failure's code. Otherwise it ends the attempt.
    #[must_use]
    pub fn function<A, R, F>(
        mut self,
        name: &str,
        function: impl Fn(CallContext, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned,
        R: Serialize,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        let mismatch =
            |why| Failure::defect("type-mismatch", format!("the host's function and the guest's WIT disagree: {why}"));
        let typed = move |context, args: Json| {
            let called = serde_json::from_str(&args.to_string()).map(|args| function(context, args));
            async move { Json::from_serialize(&called.map_err(mismatch)?.await?).map_err(mismatch) }.boxed()
        };
        self.embedded.functions.insert(name.into(), Arc::new(typed));
        self
    }
}

impl std::fmt::Debug for Interface {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Interface")
            .field("name", &self.name)
            .field("class", &self.embedded.class)
            .finish_non_exhaustive()
    }
}
