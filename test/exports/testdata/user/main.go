package main

import (
	"encoding/json"

	"example.com/sample/lib"
)

var _ error = lib.Run()

func main() {
	_ = lib.Run().Kind
	_, _ = json.Marshal(lib.Saved{})
}
