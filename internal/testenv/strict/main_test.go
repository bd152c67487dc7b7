package main

import (
	"io"
	"strings"
	"testing"
)

func TestASkipIsNoPass(t *testing.T) {
	const pass = `{"Action":"pass","Package":"p","Test":"A"}{"Action":"skip","Package":"without tests"}`
	const skip = `{"Action":"skip","Package":"p","Test":"B"}`
	for events, want := range map[string]bool{pass: true, pass + skip: false, "": false} {
		if err := printResults(strings.NewReader(events), io.Discard); (err == nil) != want {
			t.Errorf("%s: got %v", events, err)
		}
	}
}
