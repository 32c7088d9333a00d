package main

import "unsafe"

// The host allocates in this module to pass it strings and lists, and the component model forbids any call to the host
// meanwhile. Go's garbage collector reads the wall clock, so it must not run then. These exports take precedence over
// the bindings' own, and pin the goroutine, which puts off collection until the next allocation.

//go:wasmexport cabi_import_realloc
func allocateResult(old unsafe.Pointer, oldSize, align, size uintptr) unsafe.Pointer {
	procPin()
	pointer := realloc(old, oldSize, align, size)
	procUnpin()
	return pointer
}

//go:wasmexport cabi_export_realloc
func allocateArgument(old unsafe.Pointer, oldSize, align, size uintptr) unsafe.Pointer {
	return allocateResult(old, oldSize, align, size)
}

//go:linkname realloc go.bytecodealliance.org/pkg/wit/runtime.cabiRealloc
func realloc(old unsafe.Pointer, oldSize, align, size uintptr) unsafe.Pointer

//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()
