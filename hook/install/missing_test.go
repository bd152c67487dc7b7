//go:build linux

package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// linkAgainst makes a library that needs one called name, and gives the path of that one.
func linkAgainst(t *testing.T, library, name string) string {
	t.Helper()
	needed := filepath.Join(t.TempDir(), name)
	link(t, needed, "-shared", "-Wl,-soname,"+name)
	link(t, library, "-shared", "-xnone", needed)
	return needed
}

func TestWhyNoGPU(t *testing.T) {
	cpuOnly := find(t, Options{Dir: tree(t, "libllama.so", "libggml-cpu.so")})
	vulkan := find(t, Options{Dir: tree(t, "libllama.so")})
	linkAgainst(t, vulkan.Dir+"/libggml-vulkan.so", "libvulkan.so.1")
	linkAgainst(t, vulkan.Dir+"/libggml-cpu-haswell.so", "libgomp.so.1")
	loader := []string{"usr/lib/x86_64-linux-gnu/libvulkan.so.1"}
	radeon := []string{"usr/share/vulkan/icd.d/radeon_icd.x86_64.json"}
	intel := append(card("0x8086", "0x030000", "i915"), "dev/dri/renderD128")
	wsl := []string{"dev/dxg", "etc/ld.so.cache = /usr/lib/wsl/lib/libcuda.so.1"}
	for _, c := range []struct {
		engine  Engine
		machine [][]string
		want    string
	}{
		{vulkan, nil, ""},
		{vulkan, [][]string{card("0x1a03", "0x030000", "ast"), card("0x8086", "0x020000", "igb")}, ""},
		{vulkan, [][]string{intel, card("0x10de", "0x030000", "")}, "NVIDIA GPU has no driver"},
		{vulkan, [][]string{card("0x1002", "0x120000", "vfio-pci")}, "AMD GPU has no driver"},
		{vulkan, [][]string{nvidiaCard}, "--gpus all"},
		{cpuOnly, [][]string{nvidiaDriver}, "built with -DGGML_CUDA=ON or -DGGML_VULKAN=ON"},
		{cpuOnly, [][]string{wsl}, "no backend for this machine's NVIDIA GPU"},
		{vulkan, [][]string{amdCard}, "needs libvulkan.so.1, which is missing; run `apt install libvulkan1`"},
		{vulkan, [][]string{intel, loader, radeon}, "Intel GPU has no Vulkan driver; run `apt install mesa-vulkan"},
		{vulkan, [][]string{nvidiaDriver, loader}, "NVIDIA_DRIVER_CAPABILITIES"},
		{vulkan, [][]string{amdCard, loader, radeon}, "libggml-vulkan.so cannot use this machine's AMD GPU"},
	} {
		onMachine(t, c.machine...)
		if got := c.engine.WhyNoGPU(); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	wantText(t, vulkan.WhyNoGPU(), "CUDA_VISIBLE_DEVICES= hides")

	wantText(t, vulkan.WhyNotLoaded(), "libgomp.so.1", "`apt install libgomp1` or `dnf install libgomp`")
	onMachine(t, []string{"usr/lib64/libgomp.so.1"})
	if why := vulkan.WhyNotLoaded(); why != "" {
		t.Errorf("with libgomp: %s", why)
	}
}

func TestOllama(t *testing.T) {
	prefix := tree(t, "bin/ollama = #!/bin/sh", "lib/ollama/libllama.so", "lib/ollama/libggml-cpu-x64.so",
		"lib/ollama/vulkan/libggml-vulkan.so = vulkan")
	dir := prefix + "/lib/ollama"
	linkAgainst(t, dir+"/cuda_v12/libggml-cuda.so", "libcublas.so.12")
	cublas := linkAgainst(t, dir+"/cuda_v13/libggml-cuda.so", "libcublas.so.13")
	must(t, os.Rename(cublas, dir+"/cuda_v13/libcublas.so.13"))
	e := find(t, Options{Dir: prefix})
	if e.Dir != dir || e.Env() != nil {
		t.Errorf("with no GPU: got %+v with %q", e, e.Env())
	}

	onMachine(t, amdCard)
	if !slices.Contains(e.Env(), "GGML_BACKEND_PATH="+dir+"/vulkan/libggml-vulkan.so") {
		t.Errorf("on AMD: %q", e.Env())
	}
	hashOnAMD, _ := e.Hash()

	onMachine(t, nvidiaCard, nvidiaDriver)
	ldd := exec.Command("sh", "-c", `ldd "$GGML_BACKEND_PATH"`)
	ldd.Env = append(os.Environ(), e.Env()...)
	output, err := ldd.Output()
	must(t, err)
	wantText(t, string(output), dir+"/cuda_v13/libcublas.so.13")
	if hash, _ := e.Hash(); hash == hashOnAMD {
		t.Error("the hash leaves out the plug-in")
	}

	t.Setenv(pluginVariable, dir+"/cuda_v12/libggml-cuda.so")
	if want := []string{"LD_LIBRARY_PATH=" + dir + ":" + dir + "/cuda_v12"}; !slices.Equal(e.Env(), want) {
		t.Errorf("with the user's choice: %q", e.Env())
	}
	wantText(t, e.WhyNoGPU(), "libggml-cuda.so needs libcublas.so.12", "CUDA toolkit")

	t.Setenv(pluginVariable, dir+"/cuda_v12")
	t.Setenv("PATH", prefix+"/bin")
	t.Setenv("RANGEPROF_CACHE", tree(t, "llama.cpp-b9222/libllama.so"))
	var log strings.Builder
	find(t, Options{Log: &log})
	wantText(t, log.String(), "GGML_BACKEND_PATH has no effect", "Not using Ollama's llama.cpp, which is in \""+dir)
}
