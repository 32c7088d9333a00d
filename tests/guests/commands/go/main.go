// An ordinary program, which knows nothing of Stepbox.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
)

func main() {
	args := os.Args[1:]
	if len(args) > 0 && args[0] == "fail" {
		fmt.Fprintln(os.Stderr, "it was asked to fail")
		os.Exit(3)
	}
	if len(args) > 0 && args[0] == "panic" {
		panic("it was asked to panic")
	}
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	output := map[string]any{"args": args, "upper": strings.ToUpper(string(input))}
	if err := json.NewEncoder(os.Stdout).Encode(output); err != nil {
		log.Fatal(err)
	}
}
