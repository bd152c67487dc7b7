package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/machine"
)

// WhyNotLoaded names a system library that the engine needs and the machine lacks, with
// its package, or gives "". It is for an engine that failed to load: llama.cpp's releases
// drop a plug-in that does not load without a word.
func (e Engine) WhyNotLoaded() string {
	needed := []string{e.Library}
	for _, dir := range e.PluginDirs() {
		needed = append(needed, librariesIn(dir, func(stem string) bool { return backendOf(stem) == "cpu" })...)
	}
	return e.lacks("it", needed...)
}

// lacks says in words what missingLibrary finds for some of the engine's files, or gives "".
func (e Engine) lacks(subject string, paths ...string) string {
	name := missingLibrary(append(e.searchDirs(), e.ggmlDir()), paths...)
	if name == "" {
		return ""
	}
	return fmt.Sprintf("%s needs %s, which is missing; %s", subject, name, machine.HowToGet(name))
}

// missingLibrary gives a library that paths need, however indirectly, and that is not in
// their run paths, in extra or among the system's. It gives "" if there is none.
func missingLibrary(extra []string, paths ...string) string {
	if runtime.GOOS != "linux" {
		return "" // macOS keeps its own libraries in no file
	}
	seen := map[string]bool{}
	for i := 0; i < len(paths); i++ {
		l, _ := readLinkTable(paths[i])
		dirs := slices.Concat(l.dirs, extra)
		for _, name := range l.needs {
			if seen[name] || filepath.IsAbs(name) {
				continue
			}
			seen[name] = true
			at := slices.IndexFunc(dirs, func(dir string) bool { return isFile(filepath.Join(dir, name)) })
			if at >= 0 {
				paths = append(paths, filepath.Join(dirs[at], name))
			} else if !machine.HasLibrary(name) {
				return name
			}
		}
	}
	return ""
}

// backendOf gives cuda for ggml-cuda, and cpu for ggml-cpu-haswell.
func backendOf(stem string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(stem, "ggml-"), "-")
	return name
}

// gpuBackends lists the backends that drive each vendor's GPUs, the fastest first.
var gpuBackends = map[machine.Vendor][]string{
	machine.NVIDIA: {"cuda", "vulkan"},
	machine.AMD:    {"hip", "vulkan"},
	machine.Intel:  {"sycl", "vulkan"},
	machine.Apple:  {"metal"},
}

// WhyNoGPU says, for an engine that shows no GPU, what keeps it from the one that the
// machine has. It gives "" on a machine with none.
func (e Engine) WhyNoGPU() string {
	gpus := machine.GPUs()
	if len(gpus) == 0 {
		return ""
	}
	if setting := machine.Hidden(); setting != "" {
		return setting + " hides this machine's GPU"
	}
	gpu := gpus[0]
	if problem := deviceProblem(gpu); problem != "" {
		return fmt.Sprintf("this machine's %s GPU %s", gpu.Vendor, problem)
	}
	libraries := e.libraries()
	var options []string
	for _, backend := range gpuBackends[gpu.Vendor] {
		at := slices.IndexFunc(libraries, func(path string) bool { return backendOf(libraryStem(path)) == backend })
		if at >= 0 {
			return e.backendProblem(gpu, libraries[at])
		}
		options = append(options, "-DGGML_"+strings.ToUpper(backend)+"=ON")
	}
	return fmt.Sprintf("this llama.cpp has no backend for this machine's %s GPU; use one built with %s",
		gpu.Vendor, strings.Join(options, " or "))
}

// deviceProblem says why no program can use the GPU, or gives "".
func deviceProblem(gpu machine.GPU) string {
	switch {
	case gpu.Vendor == machine.Apple:
		return ""
	case !gpu.HasDriver:
		return "has no driver; install its driver, and restart"
	case gpu.Node == "":
		return "has no device file here; give it to the container or the job, as with `docker run --gpus all` " +
			"or `--device /dev/dri`"
	}
	node, err := os.OpenFile(filepath.Join(machine.Root, gpu.Node), os.O_RDWR, 0)
	if errors.Is(err, fs.ErrPermission) {
		return "is closed to this user; join the group that owns /" + gpu.Node + ", or ask for a GPU for the job"
	}
	_ = node.Close() // a nil file takes that
	return ""
}

// backendProblem says why the backend in library does not show a GPU that other programs can use.
func (e Engine) backendProblem(gpu machine.GPU, library string) string {
	name := filepath.Base(library)
	if missing := e.lacks(name, library); missing != "" {
		return missing
	}
	if backendOf(libraryStem(library)) == "vulkan" {
		for _, variable := range []string{"VK_DRIVER_FILES", "VK_ICD_FILENAMES"} {
			if os.Getenv(variable) != "" {
				return fmt.Sprintf("no Vulkan driver that %s names has the %s GPU", variable, gpu.Vendor)
			}
		}
		if !gpu.HasVulkanDriver() {
			return fmt.Sprintf("this machine's %s GPU has no Vulkan driver; %s", gpu.Vendor, vulkanDriverOf(gpu.Vendor))
		}
	}
	return fmt.Sprintf("%s cannot use this machine's %s GPU; its driver may be too old, and -v shows the engine's log",
		name, gpu.Vendor)
}

func vulkanDriverOf(vendor machine.Vendor) string {
	if vendor == machine.NVIDIA {
		return "install the graphics part of NVIDIA's driver, or give the container NVIDIA_DRIVER_CAPABILITIES=all"
	}
	return machine.InstallCommand("mesa-vulkan-drivers", "mesa-vulkan-drivers")
}
