package export_wit_world

import (
	"regexp"
	"strings"

	wit "go.bytecodealliance.org/pkg/wit/types"

	world "step/bindings/wit_world"
	"step/failures"
)

var form = regexp.MustCompile(`^[A-Z]{2}[0-9]{2}[A-Z0-9]{11,30}$`)

func Parse(text string) wit.Result[world.Account, failures.Failure] {
	iban := strings.ToUpper(strings.Join(strings.Fields(text), ""))
	if !form.MatchString(iban) {
		message := "an IBAN is a country code, two check digits, and 11 to 30 letters or digits"
		return wit.Err[world.Account](failures.Permanent("malformed", message))
	}
	if modulo97(iban[4:]+iban[:4]) != 1 {
		return wit.Err[world.Account](failures.Permanent("mistyped", "the check digits do not match"))
	}
	return wit.Ok[world.Account, failures.Failure](world.Account{Iban: iban, Country: iban[:2]})
}

// modulo97 reads text as one decimal number, in which A stands for 10, B for 11 and so on.
func modulo97(text string) rune {
	var remainder rune
	for _, character := range text {
		if character >= 'A' {
			remainder = (remainder*100 + character - 'A' + 10) % 97
		} else {
			remainder = (remainder*10 + character - '0') % 97
		}
	}
	return remainder
}
