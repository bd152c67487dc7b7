//go:build cgo && unix

package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
)

const (
	// checkedMagnitude fits f16, so that a backend which narrows has nothing to get wrong.
	checkedMagnitude = 1000
	// checkTolerance is far above the rounding of any backend, and far below a misread.
	checkTolerance = 0.05
)

// checkEngine is install's Check. Loading the engine proves its layouts, and a profile of a
// synthetic model must then be complete, and have the value that is planted in it.
func checkEngine(ctx context.Context, e install.Engine, mayUseGPU bool, o child.Options) (usedGPU bool, err error) {
	job := llama.Job{Prompts: []prompt.Prompt{{Text: synth.DemoPrompt}}, Kinds: profile.Kinds}
	job.Engine = llama.EngineOf(e)
	job.GPULayers = llama.AllLayers
	job.Threads = 1
	if mayUseGPU {
		devices, err := job.Engine.Devices(ctx, o)
		if err != nil {
			return false, err
		}
		usedGPU = slices.ContainsFunc(devices, func(d llama.Device) bool { return d.GPU })
	} else {
		job.Devices = []string{"none"}
	}
	spec := synth.Demo()
	spec.Plants[0].Magnitude = checkedMagnitude
	ranges, err := measureSynthetic(ctx, spec, job, o)
	if err != nil {
		return usedGPU, err
	}
	return usedGPU, findPlant(ranges, spec.Plants[0])
}

func measureSynthetic(ctx context.Context, spec synth.Spec, job llama.Job, o child.Options) (*profile.Ranges, error) {
	dir, err := os.MkdirTemp("", "rangeprof-check")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	job.Model = filepath.Join(dir, "model.gguf")
	if err := spec.WriteNew(job.Model); err != nil {
		return nil, err
	}
	out, err := profile.Create(filepath.Join(dir, "model.arrow"), profile.Run{})
	if err != nil {
		return nil, err
	}
	if err := llama.Record(ctx, job, profile.Run{}, out, o, nil); err != nil {
		return nil, err
	}
	p, err := profile.Open(out.Path())
	if err != nil {
		return nil, err
	}
	defer p.Close()
	return p.Measure(ctx)
}

func findPlant(ranges *profile.Ranges, plant synth.Plant) error {
	if reasons := ranges.Run.Shortfalls(profile.Kinds...); len(reasons) > 0 {
		return fmt.Errorf("a profile is incomplete: %s", strings.Join(reasons, "; "))
	}
	found := 0.0
	for _, a := range ranges.Activations {
		if a.Nonfinite > 0 {
			return fmt.Errorf("a healthy model gives NaN or inf at %s", a.First.Name)
		}
		if a.Kind == plant.Kind && a.First.Name == plant.Site && a.Largest != nil {
			found = float64(a.Largest.MaxAbs)
		}
	}
	if !(math.Abs(found/plant.Magnitude-1) <= checkTolerance) {
		return fmt.Errorf("the %s of %s reads as %g, and is %g", plant.Kind, plant.Site, found, plant.Magnitude)
	}
	return nil
}
