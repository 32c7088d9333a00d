//! The allocator. Unlike the standard one, it first uses the heap that the Makefile has the linker set aside.
//!
//! Every attempt starts with fresh memory, and growing that takes longer than most small steps do.

#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;
