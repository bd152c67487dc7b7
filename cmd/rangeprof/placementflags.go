//go:build cgo && unix

package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/llama"
)

// placementFlags returns the flags that say where the weights and the cache are kept.
func placementFlags() []cli.Flag {
	// The first pattern that matches counts, so all four flags add to one list, in their order.
	list := &placements{}
	experts := engineSwitch("cpu-moe", "keep every expert's weights on the CPU", "cmoe")
	experts.Validator = func(on bool) error {
		if on {
			list.items = append(list.items, llama.ExpertsOnCPU())
		}
		return nil
	}
	firstExperts := engineNumber("ncmoe", "keep the experts of the first `N` layers on the CPU", "n-cpu-moe")
	firstExperts.Validator = list.addLayers(llama.FirstExpertsOnCPU)
	firstFFNs := engineNumber("ncffn", "keep the dense FFN of the first `N` layers on the CPU", "n-cpu-ffn")
	firstFFNs.Validator = list.addLayers(llama.FirstFFNsOnCPU)
	return []cli.Flag{
		&cli.GenericFlag{
			Name: "ot", Aliases: []string{"override-tensor"}, Value: list, Local: true, Category: engineCategory,
			Usage: "keep the weights that match a regular expression in a buffer type, as `PATTERN=TYPE`,...",
		},
		experts, firstExperts, firstFFNs,
		engineText("sm", "split the model among GPUs by `layer`, by row, or none (default: layer)", "split-mode"),
		engineNumber("mg", "with -sm none, use the GPU of this `INDEX` (default: 0)", "main-gpu"),
		engineSwitch("nkvo", "keep the cache in the host's memory", "no-kv-offload"),
		engineSwitch("no-op-offload", "compute on the CPU whatever has its weights there"),
		engineSwitch("no-repack", "do not repack weights for the CPU's faster kernels", "nr"),
		engineSwitch("no-mmap", "read the weights into memory, and do not map the file"),
		engineText("lm", "load the weights in this `MODE`: none, mlock and dio are --no-mmap", "load-mode"),
	}
}

// placements is the value of -ot.
type placements struct{ items []llama.Placement }

func (p *placements) Set(list string) error {
	for item := range strings.SplitSeq(list, ",") {
		pattern, buffer, _ := strings.Cut(item, "=")
		if buffer == "" {
			return errors.New("give PATTERN=TYPE, such as exps=CPU, with commas between several")
		}
		override := ggml.TensorOverride{Pattern: pattern, Buffer: buffer}
		p.items = append(p.items, llama.Placement{TensorOverride: override})
	}
	return nil
}

func (p *placements) Get() any     { return p.items }
func (*placements) String() string { return "" }

func (p *placements) addLayers(first func(layers int) llama.Placement) func(int) error {
	return func(layers int) error {
		if layers < 0 {
			return errors.New("give a number of layers")
		}
		p.items = append(p.items, first(layers))
		return nil
	}
}

func parsePlacement(cmd *cli.Command, o *llama.Options) error {
	o.Placements, _ = cmd.Value("ot").([]llama.Placement)
	o.SplitMode = cmd.String("sm")
	o.MainGPU = cmd.Int("mg")
	o.CacheOnHost = cmd.Bool("nkvo")
	o.NoOpOffload = cmd.Bool("no-op-offload")
	o.NoRepack = cmd.Bool("no-repack")
	o.NoMmap = cmd.Bool("no-mmap")
	switch mode := cmd.String("lm"); mode {
	case "", "auto", "mmap", "mmap+mlock":
	case "none", "mlock", "dio":
		o.NoMmap = true
	default:
		return fmt.Errorf("-lm %s: give auto, none, mmap, mlock, mmap+mlock or dio", mode)
	}
	return nil
}
