//go:build cgo

package main

import (
	"context"
	"log"
	"os"
	"path/filepath"

	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func Example() {
	engine, err := testenv.FetchEngine(context.Background(), testenv.Pinned)
	must(err)
	dir, err := os.MkdirTemp("", "embed")
	must(err)
	defer os.RemoveAll(dir)
	spec := synth.Dense()
	model := filepath.Join(dir, "model.gguf")
	spec.Plants = []synth.Plant{{Kind: profile.Input, Site: "blk.1.ffn_down", Token: " the", Magnitude: 9.1e4}}
	must(spec.Write(model))

	os.Args = []string{"embed", engine.Dir, model, "and the one", filepath.Join(dir, "out.arrow")}
	main()
	// Output:
	// largest: 9.1e+04 at blk.1.ffn_down, token 4
	// fits f16: false
}
