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

// targets are the devices and narrowings that are probed, open until this process ends.
type targets struct {
	list        []probe.Target
	multipliers []probe.Multiplier
	source      probe.Source
}

func (t *targets) add(c probe.Target, m probe.Multiplier) {
	t.list = append(t.list, c)
	t.multipliers = append(t.multipliers, m)
}

func open(s Setup) (*targets, error) {
	runtime.LockOSThread() // CUDA keeps its current device for each thread
	t := &targets{source: probe.Source{Quantize: quantizeWithoutEngine, Limit: cmp.Or(s.Limit, probe.DefaultLimit)}}
	if s.Engine != nil {
		if err := t.addEngine(s); err != nil {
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
			target := probe.Target{Name: n.Name, Description: opened.Info().String(), WebGPU: true}
			t.add(target, narrowed{shared, n.Narrowing})
		}
	}
	if t.list == nil {
		return nil, errors.New("there is nothing to probe: no engine, and no prescale for our kernel")
	}
	return t, nil
}

func (t *targets) addEngine(s Setup) error {
	if err := s.Engine.Load(); err != nil {
		return err
	}
	if err := ggml.LoadStandalone(); err != nil {
		return err
	}
	t.source.Quantize = quantizeByEngine
	chosen, err := chooseDevices(s)
	if err != nil {
		return err
	}
	const tensors = 8 // attention has five
	for _, d := range chosen {
		b, err := d.Open(cmp.Or(s.Threads, runtime.GOMAXPROCS(0)))
		if err != nil {
			return err
		}
		name, description := d.Public()
		target := probe.Target{Name: name, Description: strings.TrimSpace(description), CPU: d == ggml.CPU()}
		t.add(target, &backend{d, b, ggml.NewBuilder(tensors)})
	}
	return nil
}
