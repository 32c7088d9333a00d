//! What a script's top level has changed in its engine's memory, and how that gets into a fresh instance.
//!
//! A host cannot reach a component's memory, so two functions that can are added to each engine before it is compiled.
//! The host writes a patch to the engine's stack, which is idle between calls, and `restore` copies its runs to their places.

use wasm_encoder::{CanonicalOption, PrimitiveValType};

use crate::binary::validate_structure;
use crate::extension::Extension;

/// `func() -> list<u8>`: all of the memory.
pub(super) const READ: &str = "read-memory";
/// `func(pages: u32, patch: list<u8>) -> bool`: grows the memory to `pages`, and applies the patch.
pub(super) const RESTORE: &str = "restore-memory";

const PAGE_BYTES: usize = 64 << 10;
/// By `engine.wit`, the memory begins with a stack of this size.
const STACK_BYTES: usize = 1 << 20;
/// Small, since each page that a patch passes through must be reset after the attempt.
const MAX_PATCH_BYTES: usize = 64 << 10;
/// Memory is compared in blocks of this size. Copying a few equal bytes costs less than beginning another run.
const BLOCK_BYTES: usize = 32;
/// A run is its address and its length, each a little-endian `u32`, and then its bytes.
const RUN_HEAD_BYTES: usize = 8;

const MEMORY_ACCESS: &str = r#"(module
  (import "guest" "memory" (memory 0))
  (func (export "place") (param i32 i32 i32 i32) (result i32) (i32.const 16))
  (func (export "read-memory") (result i32)
    (i32.store (i32.const 16) (i32.const 0))
    (i32.store (i32.const 20) (i32.shl (memory.size) (i32.const 16)))
    (i32.const 16))
  (func (export "restore-memory") (param $pages i32) (param $run i32) (param $size i32) (result i32)
    (local $end i32)
    (if (i32.gt_u (local.get $pages) (memory.size))
      (then (drop (memory.grow (i32.sub (local.get $pages) (memory.size))))))
    (local.set $end (i32.add (local.get $run) (local.get $size)))
    (loop $next
      (if (i32.lt_u (local.get $run) (local.get $end))
        (then
          (local.set $size (i32.load offset=4 (local.get $run)))
          (memory.copy (i32.load (local.get $run)) (i32.add (local.get $run) (i32.const 8)) (local.get $size))
          (local.set $run (i32.add (local.get $run) (i32.add (local.get $size) (i32.const 8))))
          (br $next))))
    (i32.eq (local.get $pages) (memory.size))))"#;

#[derive(Debug)]
pub(super) struct Snapshot {
    pub pages: u32,
    /// There is at least one, so that the memory gets its size.
    pub patches: Vec<Vec<u8>>,
}

impl Snapshot {
    /// How `loaded` differs from `fresh`, which is no longer than it.
    pub(super) fn of_changes(fresh: &[u8], loaded: &[u8]) -> Self {
        let has_changed = |address: usize| {
            let block = address..address + BLOCK_BYTES;
            loaded[block.clone()] != *fresh.get(block).unwrap_or(&[0; BLOCK_BYTES])
        };
        let mut patches = Vec::new();
        let mut patch = Vec::new();
        let mut address = STACK_BYTES;
        while address < loaded.len() {
            if !has_changed(address) {
                address += BLOCK_BYTES;
                continue;
            }
            if patch.len() + RUN_HEAD_BYTES + BLOCK_BYTES > MAX_PATCH_BYTES {
                patches.push(std::mem::take(&mut patch));
            }
            let start = address;
            let last_that_fits = start + MAX_PATCH_BYTES - patch.len() - RUN_HEAD_BYTES - BLOCK_BYTES;
            while address <= last_that_fits && address < loaded.len() && has_changed(address) {
                address += BLOCK_BYTES;
            }
            patch.extend((start as u32).to_le_bytes());
            patch.extend(((address - start) as u32).to_le_bytes());
            patch.extend(&loaded[start..address]);
        }
        patch.shrink_to_fit();
        patches.push(patch);
        Self { pages: (loaded.len() / PAGE_BYTES) as u32, patches }
    }

    pub(super) fn size(&self) -> u64 {
        self.patches.iter().map(|patch| patch.len() as u64).sum()
    }
}

/// `component` with the exports [`READ`] and [`RESTORE`], for its first memory.
pub(super) fn add_memory_access(component: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    let types = validate_structure(&component)?;
    let mut extension = Extension::new(component, &types, MEMORY_ACCESS, 0)?;
    let bytes = extension.bytes;
    extension.export(READ, &[], bytes, None);
    let place = CanonicalOption::Realloc(extension.core_function("place"));
    let params = [("pages", PrimitiveValType::U32.into()), ("patch", bytes)];
    extension.export(RESTORE, &params, PrimitiveValType::Bool.into(), Some(place));
    Ok(extension.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patches_stay_small_and_make_the_loaded_memory_of_the_fresh_one() {
        let fresh = vec![7; STACK_BYTES + 4 * PAGE_BYTES];
        let mut loaded = fresh.clone();
        loaded.resize(fresh.len() + 2 * PAGE_BYTES, 0);
        loaded[STACK_BYTES + 5..][..3 * PAGE_BYTES].fill(1);
        for address in (fresh.len() - 999..loaded.len()).rev().step_by(70) {
            loaded[address] = 2;
        }

        let snapshot = Snapshot::of_changes(&fresh, &loaded);
        let mut restored = fresh;
        restored.resize(snapshot.pages as usize * PAGE_BYTES, 0);
        for patch in &snapshot.patches {
            assert!(patch.len() <= MAX_PATCH_BYTES);
            let mut rest = &patch[..];
            while let Some((head, tail)) = rest.split_first_chunk::<RUN_HEAD_BYTES>() {
                let [address, length] =
                    [0, 4].map(|at| u32::from_le_bytes(head[at..at + 4].try_into().unwrap()) as usize);
                restored[address..][..length].copy_from_slice(&tail[..length]);
                rest = &tail[length..];
            }
        }
        assert!(restored == loaded);
        assert!(snapshot.size() < 5 * PAGE_BYTES as u64);
    }
}
