package export_wit_world

import (
	"fmt"

	wit "go.bytecodealliance.org/pkg/wit/types"

	kv "step/bindings/stepbox_host_kv_read"
	world "step/bindings/wit_world"
	"step/failures"
)

var hoard [][]byte

func Echo(value world.Sample) world.Sample {
	return value
}

func AddOne(n uint32) uint32 {
	return n + 1
}

func Act(what string) wit.Result[string, failures.Failure] {
	switch what {
	case "temporary":
		return wit.Err[string](failures.Temporary("asked", "as asked"))
	case "defect":
		return wit.Err[string](failures.Defect("asked", "as asked"))
	case "permanent":
		return wit.Err[string](failures.Permanent("asked", "as asked"))
	case "throw":
		panic("the sky fell")
	case "busy":
		headers := []wit.Tuple2[string, string]{{F0: "Retry-After", F1: "2"}}
		return wit.Err[string](*failures.CheckStatus(429, headers))
	case "read":
		value := kv.Get("greeting")
		if value.IsErr() {
			return wit.Err[string](value.Err())
		}
		return wit.Ok[string, failures.Failure](string(value.Ok().Some()))
	case "spin":
		for {
		}
	case "hog":
		for {
			hoard = append(hoard, make([]byte, 1<<20))
		}
	}
	fmt.Println("a line for the log")
	return wit.Ok[string, failures.Failure]("done")
}
