// Package export_wit_world has the functions that wit/world.wit exports. The bindings look for them under this name.
package export_wit_world

import (
	"fmt"
	"strings"

	wit "go.bytecodealliance.org/pkg/wit/types"

	context "step/bindings/stepbox_host_context"
	world "step/bindings/wit_world"
	"step/failures"
)

func Greet(name string) wit.Result[world.Greeting, failures.Failure] {
	if strings.TrimSpace(name) == "" {
		return wit.Err[world.Greeting](failures.Permanent("no-name", "the name is empty"))
	}
	fmt.Println("greeting", name)
	greeting := world.Greeting{Id: context.IdempotencyKey(), Text: "Hello, " + name + "!"}
	return wit.Ok[world.Greeting, failures.Failure](greeting)
}
