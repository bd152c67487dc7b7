// Package adapter gives a WebGPU adapter to tests that open one in their own
// process: lavapipe, or with the gpu tag the machine's own.
package adapter

import (
	"context"
	"log"
	"os"
	"strings"
	"syscall"

	"github.com/rangeprof/rangeprof/internal/testenv"
)

const restarted = "RANGEPROF_TEST_RESTARTED"

// Restart is called first thing in TestMain. It starts the tests again under
// lavapipe's settings, since the system reads LD_LIBRARY_PATH, and so finds the
// Vulkan loader, only as a process starts.
func Restart() {
	if testenv.RealGPU || os.Getenv(restarted) != "" {
		return
	}
	log.Fatal(restart())
}

func restart() error {
	settings, err := testenv.FetchLavapipe(context.Background())
	if err != nil {
		return err
	}
	for _, setting := range append(settings, restarted+"=1") {
		name, value, _ := strings.Cut(setting, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return syscall.Exec(self, os.Args, os.Environ())
}
