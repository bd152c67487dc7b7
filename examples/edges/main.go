// Edges writes two tiny synthetic models into a folder, to show a gate failing.
// On the token " the", high.gguf exceeds the upper edge of a prescale of 2^-6,
// and low.gguf falls below its lower edge.
package main

import (
	"log"
	"os"
	"path/filepath"

	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: go run ./examples/edges FOLDER")
	}
	for name, magnitude := range map[string]float64{"high": 5e6, "low": 1e-3} {
		spec := synth.Dense()
		spec.Name = name
		spec.Plants = []synth.Plant{{Kind: profile.Input, Site: "blk.1.ffn_down", Token: " the", Magnitude: magnitude}}
		path := filepath.Join(os.Args[1], name+".gguf")
		if _, err := os.Lstat(path); err == nil {
			log.Fatalf("%s exists; name another folder", path)
		}
		if err := spec.Write(path); err != nil {
			log.Fatal(err)
		}
	}
}
