//! Keeps the heap of a Go command off the memory of the preview 1 adapter.
//!
//! A command exports no allocator, so the adapter grows the memory for its stack and its state, before Go first
//! allocates. Go takes all memory past the end of its data for its heap, and would overwrite both. It reads that end
//! from a table in its data, `runtime.firstmoduledata`, so raising it there makes the heap begin past the adapter.

use std::borrow::Cow;

use wasmparser::Payload;

use crate::binary::sections;

const GO_COMPILER: &[u8] = b"Go cmd/compile";
const PAGE_BYTES: u64 = 64 << 10;
const ADAPTER_PAGES: u64 = 2;
/// How much initial memory Go's linker adds to the pages that the data fills.
const SPARE_PAGES: u64 = 16;
const ADDRESS_BYTES: usize = 8;
/// The table lists the start and the end of five areas in ascending order, and then the end of all data.
const TABLE_BYTES: usize = 11 * ADDRESS_BYTES;

/// Any module that Go did not build is left as it is.
pub(crate) fn make_room_for_adapter(module: &[u8]) -> Cow<'_, [u8]> {
    if is_built_by_go(module)
        && let Some(pages) = initial_pages(module)
        && let Some(offset) = offset_of_data_end(module, pages)
    {
        let heap_start = pages.saturating_add(ADAPTER_PAGES).saturating_mul(PAGE_BYTES);
        let mut changed = module.to_vec();
        changed[offset..offset + ADDRESS_BYTES].copy_from_slice(&heap_start.to_le_bytes());
        return Cow::Owned(changed);
    }
    Cow::Borrowed(module)
}

/// Either section can be left out: the first by `-buildid=`, and the second by a tool that strips the module.
fn is_built_by_go(module: &[u8]) -> bool {
    sections(module).any(|payload| match payload {
        Payload::CustomSection(section) if section.name() == "producers" => {
            section.data().windows(GO_COMPILER.len()).any(|bytes| bytes == GO_COMPILER)
        }
        Payload::CustomSection(section) => section.name() == "go:buildid",
        _ => false,
    })
}

fn initial_pages(module: &[u8]) -> Option<u64> {
    sections(module).find_map(|payload| match payload {
        Payload::MemorySection(memories) => Some(memories.into_iter().next()?.ok()?.initial),
        _ => None,
    })
}

/// Where in `module` the table's last address is.
fn offset_of_data_end(module: &[u8], pages: u64) -> Option<usize> {
    let data = sections(module).find_map(|payload| match payload {
        Payload::DataSection(section) => Some(section.range()),
        _ => None,
    })?;
    let position = module.get(data.clone())?.windows(TABLE_BYTES).rposition(|bytes| is_table(bytes, pages))?;
    Some(data.start + position + TABLE_BYTES - ADDRESS_BYTES)
}

fn is_table(bytes: &[u8], pages: u64) -> bool {
    let (addresses, _) = bytes.as_chunks::<ADDRESS_BYTES>();
    let addresses = addresses.iter().copied().map(u64::from_le_bytes);
    let ends_with_data_end = addresses.clone().next_back().is_some_and(|end| end / PAGE_BYTES + SPARE_PAGES == pages);
    ends_with_data_end && addresses.clone().all(|address| address > 0) && addresses.is_sorted()
}
