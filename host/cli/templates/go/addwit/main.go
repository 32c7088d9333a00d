// Addwit prints a WebAssembly module with its WIT appended, which is how Stepbox learns the types of its functions.
//
// Go cannot emit a custom section, so this takes the one in the object file that wit-bindgen writes for C.
package main

import (
	"bytes"
	"encoding/binary"
	"log"
	"os"
)

const (
	headerSize      = 8
	customSectionID = 0
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: addwit MODULE OBJECT")
	}
	section := witSection(read(os.Args[2]))
	if section == nil {
		log.Fatalf("%s holds no WIT", os.Args[2])
	}
	if _, err := os.Stdout.Write(append(read(os.Args[1]), section...)); err != nil {
		log.Fatal(err)
	}
}

func read(path string) []byte {
	contents, err := os.ReadFile(path)
	if err != nil {
		log.Fatal(err)
	}
	return contents
}

// A section is an id, a size and a body. The body of a custom section begins with the length of its name, and the name.
func witSection(object []byte) []byte {
	for rest := object[headerSize:]; len(rest) > 0; {
		size, sizeWidth := binary.Uvarint(rest[1:])
		start := 1 + sizeWidth
		end := start + int(size)
		if rest[0] == customSectionID {
			_, lengthWidth := binary.Uvarint(rest[start:])
			if bytes.HasPrefix(rest[start+lengthWidth:end], []byte("component-type")) {
				return rest[:end]
			}
		}
		rest = rest[end:]
	}
	return nil
}
