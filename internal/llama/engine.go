//go:build cgo

package llama

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/child"
)

// An Engine says where llama.cpp is.
type Engine struct {
	Library string   // the path of libllama
	Plugins []string // the folders where its backends may be
	Env     []string // NAME=VALUE settings that a process needs to load it
	Servers []string // RPC servers, as host:port
}

// EngineOf returns the engine that was found.
func EngineOf(e install.Engine) Engine {
	return Engine{Library: e.Library, Plugins: e.PluginDirs(), Env: e.Env()}
}

// Child returns o with the settings that the engine needs.
func (e Engine) Child(o child.Options) child.Options {
	o.Env = slices.Concat(e.Env, o.Env)
	return o
}

// Load loads the engine into this process, which can hold only one. If the machine has a GPU
// and the engine shows none, it tells the parent why.
func (e Engine) Load() error {
	files := install.Engine{Dir: filepath.Dir(e.Library), Library: e.Library}
	if err := ggml.LoadLlama(e.Library, e.Plugins); err != nil {
		if why := files.WhyNotLoaded(); why != "" {
			return fmt.Errorf("%w: %s", err, why)
		}
		return err
	}
	for _, server := range e.Servers {
		if err := ggml.AddServer(server); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(ggml.Devices(), ggml.Device.IsGPU) {
		return nil
	}
	if why := files.WhyNoGPU(); why != "" {
		child.Notify("llama.cpp has only the CPU, since " + why + ".")
	}
	return nil
}

// GPUs returns the loaded engine's GPUs that have these names: all of them for
// no names, and none for "none".
func GPUs(names []string) ([]ggml.Device, error) {
	all := slices.DeleteFunc(ggml.Devices(), func(d ggml.Device) bool { return !d.IsGPU() })
	if len(names) == 0 {
		return all, nil
	}
	chosen := []ggml.Device{}
	for _, name := range names {
		if name == "none" {
			continue
		}
		i := slices.IndexFunc(all, func(d ggml.Device) bool { return strings.EqualFold(d.Name(), name) })
		if i < 0 {
			var have []string
			for _, d := range all {
				have = append(have, d.Name())
			}
			const hint = "--device none is the CPU alone"
			return nil, fmt.Errorf("--device %s: the engine has no such GPU (it has %s); %s",
				name, cmp.Or(strings.Join(have, ", "), "no GPU at all"), hint)
		}
		chosen = append(chosen, all[i])
	}
	return chosen, nil
}

// gpus returns the GPUs that the options leave the model.
func (o Options) gpus() ([]ggml.Device, error) {
	gpus, err := GPUs(o.Devices)
	if err != nil || o.SplitMode != "none" || len(gpus) == 0 {
		return gpus, err
	}
	if o.MainGPU < 0 {
		return []ggml.Device{}, nil
	}
	if len(o.Devices) == 0 {
		gpus = byDefault(gpus)
	}
	if o.MainGPU >= len(gpus) {
		return nil, fmt.Errorf("-mg %d: give a GPU's index, from 0 to %d", o.MainGPU, len(gpus)-1)
	}
	return gpus[o.MainGPU:][:1], nil
}

// byDefault returns the GPUs that llama.cpp takes when none is named, in its order:
// RPC servers, and then the discrete GPUs or, if there is none, the integrated ones.
func byDefault(gpus []ggml.Device) []ggml.Device {
	var servers, discrete, integrated []ggml.Device
	for _, d := range gpus {
		switch {
		case strings.HasPrefix(d.Name(), "RPC"):
			servers = append(servers, d)
		case d.IsIntegrated():
			integrated = append(integrated, d)
		default:
			discrete = append(discrete, d)
		}
	}
	if len(discrete) == 0 {
		return slices.Concat(servers, integrated)
	}
	return slices.Concat(servers, discrete)
}

// A Device describes one of the engine's devices.
type Device struct {
	Name, Description string
	GPU               bool
	Free, Total       uint64 // bytes
}

var listDevices = child.Register("devices", func(e Engine, out io.Writer) error {
	if err := e.Load(); err != nil {
		return err
	}
	var devices []Device
	for _, d := range ggml.Devices() {
		free, total := d.Memory()
		devices = append(devices, Device{d.Name(), d.Description(), d.IsGPU(), free, total})
	}
	return json.NewEncoder(out).Encode(devices)
})

// Devices loads the engine in a child process, and lists its devices.
func (e Engine) Devices(ctx context.Context, o child.Options) (devices []Device, err error) {
	receive := func(r io.Reader) error { return json.NewDecoder(r).Decode(&devices) }
	err = listDevices.Run(ctx, e, e.Child(o), receive)
	return devices, err
}
