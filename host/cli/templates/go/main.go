// The step's functions are in export_wit_world. The bindings export them, and main never runs.
package main

import _ "step/bindings/wit_exports"

func main() {}
