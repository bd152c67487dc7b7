//go:build cgo

package survey

import (
	"log"
	"testing"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/gpu"
	"github.com/rangeprof/rangeprof/internal/testenv/adapter"
)

// device is shared, so that each shader is compiled once.
var device gpu.Device

func TestMain(m *testing.M) {
	child.Serve()
	adapter.Restart()
	var err error
	if device, err = gpu.Open(""); err != nil {
		log.Fatal(err)
	}
	defer device.Close()
	m.Run()
}
