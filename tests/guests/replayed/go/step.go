package export_wit_world

import (
	cryptorand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"time"

	wit "go.bytecodealliance.org/pkg/wit/types"

	context "step/bindings/stepbox_host_context"
	files "step/bindings/stepbox_host_files_read"
	http "step/bindings/stepbox_host_http_read"
	kvread "step/bindings/stepbox_host_kv_read"
	kvwrite "step/bindings/stepbox_host_kv_write"
	"step/failures"
)

func logResult[T any](result wit.Result[T, failures.Failure]) *failures.Failure {
	if result.IsErr() {
		failure := result.Err()
		return &failure
	}
	fmt.Println(result.Ok())
	return nil
}

func perform(op, api string) *failures.Failure {
	switch op {
	case "get":
		return logResult(kvread.Get("count"))
	case "add":
		return logResult(kvwrite.Add("count", 1))
	case "fetch":
		return logResult(http.Get(api, nil))
	case "read":
		return logResult(files.Read("data/file"))
	case "clock":
		fmt.Println(time.Now())
	case "random":
		fmt.Println(cryptorand.Text(), rand.Uint64())
	case "key":
		fmt.Println(context.IdempotencyKey())
	case "sleep":
		fmt.Println(<-time.After(2 * time.Millisecond))
	case "fail":
		failure := failures.Permanent("asked", "as asked")
		return &failure
	case "crash":
		panic("the sky fell")
	case "spin":
		for {
		}
	}
	return nil
}

func Run(ops []string, api string) wit.Result[uint32, failures.Failure] {
	for _, op := range ops {
		if failure := perform(op, api); failure != nil {
			return wit.Err[uint32](*failure)
		}
	}
	return wit.Ok[uint32, failures.Failure](uint32(len(ops)))
}
