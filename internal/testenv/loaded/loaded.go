//go:build cgo

// Package loaded loads the pinned engine into the test's own process, for tests
// of code that works on tensors.
package loaded

import (
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/testenv"
)

var (
	once sync.Once
	err  error
)

// GPU loads the engine if need be, and returns its first GPU.
func GPU(t testing.TB) ggml.Device {
	t.Helper()
	engine := testenv.Engine(t, testenv.Pinned)
	settings := testenv.GPU(t)
	once.Do(func() {
		for _, setting := range settings {
			name, value, _ := strings.Cut(setting, "=")
			_ = os.Setenv(name, value) //nolint:usetesting // The engine outlives the test.
		}
		err = ggml.LoadLlama(engine.Library, engine.PluginDirs())
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, d := range ggml.Devices() {
		if d.IsGPU() {
			return d
		}
	}
	t.Fatal("the engine finds no GPU")
	return 0
}
