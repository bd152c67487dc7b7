package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestEngines(t *testing.T) {
	for _, build := range []int{Pinned, Old} {
		record := fmt.Sprintf("llama.cpp-%d-*", build)
		records, _ := filepath.Glob(filepath.Join(Engine(t, build).Dir, "..", "conda-meta", record))
		if len(records) != 1 {
			t.Errorf("build %d: conda recorded %q", build, records)
		}
	}
}

func TestLavapipeIsTheVulkanDevice(t *testing.T) {
	list := exec.Command(Program(t, Pinned, "llama-server"), "--list-devices")
	list.Env = append(os.Environ(), Lavapipe(t)...)
	output, err := list.CombinedOutput()
	if err != nil || !strings.Contains(string(output), "Vulkan0: llvmpipe") {
		t.Errorf("got %v\n%s", err, output)
	}
}

// wgpu has no loader beside it, and asks the system for one by this name.
func TestLavapipeBringsItsLoader(t *testing.T) {
	shell := exec.Command("sh", "-c", "cat /proc/$$/maps")
	shell.Env = append(Lavapipe(t), "LD_PRELOAD=libvulkan.so.1", "PATH="+os.Getenv("PATH"))
	output, err := shell.CombinedOutput()
	if err != nil || !strings.Contains(string(output), "/lavapipe.") {
		t.Errorf("got %v\n%s", err, output)
	}
}
