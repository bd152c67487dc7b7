//go:build cgo

package devices

import (
	"cmp"
	"errors"
	"runtime"
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/kernels"
)

// A field is the contestants, open in this process until it ends.
type field struct {
	contestants []probe.Contestant
	multipliers []probe.Multiplier
	source      probe.Source
}

func (f *field) add(c probe.Contestant, m probe.Multiplier) {
	f.contestants, f.multipliers = append(f.contestants, c), append(f.multipliers, m)
}

func open(s Setup) (*field, error) {
	runtime.LockOSThread() // CUDA keeps its current device for each thread
	f := &field{source: probe.Source{Quantize: makeUp, Limit: cmp.Or(s.Limit, probe.DefaultLimit)}}
	if s.Engine != nil {
		if err := f.addEngine(s); err != nil {
			return nil, err
		}
	}
	if len(s.Narrowings) > 0 {
		opened, err := kernels.Open(kernels.Options{Name: s.Adapter})
		if err != nil {
			return nil, err
		}
		shared := &adapter{Adapter: opened}
		for _, n := range s.Narrowings {
			f.add(probe.Contestant{Name: n.Name, Description: opened.Info().String(), WebGPU: true}, narrowed{shared, n.Narrowing})
		}
	}
	if f.contestants == nil {
		return nil, errors.New("there is nothing to probe: no engine, and no prescale for our kernel")
	}
	return f, nil
}

func (f *field) addEngine(s Setup) error {
	if err := s.Engine.Load(); err != nil {
		return err
	}
	if err := ggml.LoadStandalone(); err != nil {
		return err
	}
	f.source.Quantize = quantizeByEngine
	chosen, err := chooseDevices(s)
	if err != nil {
		return err
	}
	for _, d := range chosen {
		b, err := openBackend(d, cmp.Or(s.Threads, runtime.GOMAXPROCS(0)))
		if err != nil {
			return err
		}
		name, description := d.Public()
		f.add(probe.Contestant{Name: name, Description: strings.TrimSpace(description), CPU: d == ggml.CPU()}, b)
	}
	return nil
}
