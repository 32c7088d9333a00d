//! Canonical JSON to and from wasmtime's values.

mod from_guest;
mod outcome;
mod parts;
mod to_guest;

use wasmtime::component::Val;

pub(crate) use self::from_guest::{check_json_size, from_borrowed_val, from_val};
pub(crate) use self::outcome::{failure_val, returned, returned_byte_lists};
pub(crate) use self::parts::find_byte_lists;
pub(crate) use self::to_guest::{ByteForm, arguments_do_not_fit, decode_bytes, elements, to_val};

/// The payload of a case, an option or a result, as wasmtime holds it.
type Payload = Option<Box<Val>>;
