// Package failures has the ways to fail. A panic is a defect, with its text in the run's error.
package failures

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	wit "go.bytecodealliance.org/pkg/wit/types"

	types "step/bindings/stepbox_host_types"
)

// Failure is how a step, or a host call, says that it failed.
type Failure = types.Failure

// Temporary may pass by itself, so it is retried.
func Temporary(code, message string) Failure {
	return Failure{Kind: types.FailureKindTemporary, Code: code, Message: message}
}

// Defect means that someone must fix the code or its configuration. The run parks.
func Defect(code, message string) Failure {
	return Failure{Kind: types.FailureKindDefect, Code: code, Message: message}
}

// Permanent means that this input can never succeed, so it is not retried.
func Permanent(code, message string) Failure {
	return Failure{Kind: types.FailureKindPermanent, Code: code, Message: message}
}

// CheckStatus is nil for a status below 400. Its failure is temporary for 408, 409, 425, 429 and 5xx, and honours
// Retry-After.
//
// The host gives each write an Idempotency-Key, and a server answers 409 while an earlier request with that key is
// still under way. Where 409 is your API's last word, test for it before you call this.
func CheckStatus(status uint16, headers []wit.Tuple2[string, string]) *Failure {
	if status < 400 {
		return nil
	}
	failure := Permanent(fmt.Sprintf("http-%d", status), fmt.Sprintf("the server answered %d", status))
	if status == 408 || status == 409 || status == 425 || status == 429 || status >= 500 {
		failure.Kind = types.FailureKindTemporary
	}
	failure.RetryAfterMs = retryAfterMs(headers)
	return &failure
}

// The host gives Retry-After in seconds, even if the server sent a date.
func retryAfterMs(headers []wit.Tuple2[string, string]) wit.Option[uint32] {
	for _, header := range headers {
		if !strings.EqualFold(header.F0, "retry-after") {
			continue
		}
		if seconds, err := strconv.ParseUint(header.F1, 10, 32); err == nil {
			return wit.Some(uint32(min(seconds*1000, math.MaxUint32)))
		}
	}
	return wit.None[uint32]()
}
