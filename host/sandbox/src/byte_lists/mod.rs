//! Passes each `list<u8>` in a call as one copy.
//!
//! For a function whose type is known only at run time, wasmtime takes each byte as a `Val` of 48 bytes. But the ABI lays a
//! list out just as it does `tuple<u32, u32>`: an address and a length. So [`rewrite`] gives a component's exports that
//! type in place of `list<u8>`, and adds two functions of fixed types, with which the host copies the bytes in and out.

mod rewrite;

use base64::prelude::{BASE64_STANDARD, Engine};
use stepbox_core::failure::Failure;
use stepbox_core::signature::Signature;
use wasmtime::Store;
use wasmtime::component::{Component, ComponentExportIndex, Instance, Val};

pub(crate) use self::rewrite::rewrite;
use crate::context::Attempt;
use crate::convert::{arguments_do_not_fit, decode_bytes};
use crate::guest::Guest;

/// `func(bytes: list<u8>) -> u32`: copies the bytes into memory from the guest's allocator, and gives their address.
const COPY_IN: &str = "stepbox-copy-in";
/// `func(address: u32, length: u32) -> list<u8>`. The bytes must lie all below [`LOW_BYTES`], or all above.
const COPY_OUT: &str = "stepbox-copy-out";
const LOW_BYTES: u32 = 8;

/// The functions that were added to a component.
pub(crate) struct ByteCopier {
    /// `None` if its functions only return bytes, since it may then have no allocator.
    copy_in: Option<ComponentExportIndex>,
    copy_out: ComponentExportIndex,
}

impl ByteCopier {
    /// `None` if the component was not rewritten.
    pub(crate) fn of(component: &Component, signature: &Signature) -> Option<Self> {
        if signature.functions.iter().any(|own| own.interface.is_none() && own.name == COPY_OUT) {
            return None;
        }
        let copy_out = component.get_export_index(None, COPY_OUT)?;
        Some(Self { copy_in: component.get_export_index(None, COPY_IN), copy_out })
    }

    /// Turns each of `lists` from base64 text into an address and a length.
    pub(crate) async fn copy_in(
        &self,
        store: &mut Store<Guest>,
        instance: Instance,
        lists: Vec<&mut Val>,
    ) -> wasmtime::Result<()> {
        let Some(copy_in) = self.copy_in else { return Ok(()) };
        let copy_in = instance.get_typed_func::<(&[u8],), (u32,)>(&mut *store, copy_in)?;
        for list in lists {
            let bytes = decode_bytes(list).ok_or_else(arguments_do_not_fit)?;
            let (address,) = copy_in.call_async(&mut *store, (&bytes,)).await?;
            *list = Val::Tuple(vec![Val::U32(address), Val::U32(bytes.len().try_into()?)]);
        }
        Ok(())
    }

    /// Turns each of `lists` from an address and a length into base64 text.
    pub(crate) async fn copy_out(
        &self,
        store: &mut Store<Guest>,
        instance: Instance,
        lists: Vec<&mut Val>,
        attempt: &Attempt,
    ) -> wasmtime::Result<()> {
        // Many lists may name the same bytes, so the guest's memory does not bound their sum.
        let total: u64 = lists.iter().filter_map(|list| span_of(list)).map(|(_, length)| u64::from(length)).sum();
        if total > attempt.max_elements() {
            let limit = attempt.payload_limit();
            let message = format!("the guest gave {total} bytes, and `limits.payload` allows {limit}");
            return Err(Failure::defect("output-too-large", message).into());
        }
        attempt.context.host.before_handling(total + (lists.len() * size_of::<Val>()) as u64).await;

        let copy_out = instance.get_typed_func::<(u32, u32), (Vec<u8>,)>(&mut *store, self.copy_out)?;
        for list in lists {
            let Some((address, length)) = span_of(list) else { continue };
            let low = LOW_BYTES.saturating_sub(address).min(length);
            let mut bytes = Vec::new();
            for (start, count) in [(address, low), (address + low, length - low)] {
                if count > 0 {
                    let (part,) = copy_out.call_async(&mut *store, (start, count)).await?;
                    bytes.extend(part);
                }
            }
            *list = Val::String(BASE64_STANDARD.encode(bytes));
        }
        Ok(())
    }
}

fn span_of(list: &Val) -> Option<(u32, u32)> {
    let Val::Tuple(parts) = list else { return None };
    let [Val::U32(address), Val::U32(length)] = parts[..] else { return None };
    Some((address, length))
}
