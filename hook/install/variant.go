package install

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"

	"github.com/rangeprof/rangeprof/internal/machine"
)

// The variants of a build for one vendor's GPUs.
const (
	cuda = "cuda"
	rocm = "rocm"
)

// general is the variant that runs on any machine of this platform, with or without a GPU.
var general = cmp.Or(map[string]string{"darwin/arm64": "metal", "darwin/amd64": "cpu"}[platform], "vulkan")

// machineVariants lists the variants that suit this machine, the best first.
func machineVariants() []string {
	for _, gpu := range machine.GPUs() {
		switch {
		case gpu.Vendor == machine.NVIDIA && gpu.HasDriver && machine.HasLibrary("libcuda.so.1"):
			return []string{cuda, general}
		// The ROCm archive runs on the system's ROCm.
		case gpu.Vendor == machine.AMD && gpu.Node == "dev/kfd" && machine.HasLibrary("libamdhip64.so"):
			return []string{rocm, general}
		}
	}
	return []string{general}
}

// A version is one variant of one build.
type version struct {
	build   int
	variant string
}

func (v version) String() string {
	if v.build == newest {
		return fmt.Sprintf("the newest llama.cpp (%s)", v.variant)
	}
	return fmt.Sprintf("llama.cpp b%d (%s)", v.build, v.variant)
}

// folder gives the name of its folder in the cache.
func (v version) folder() string {
	if v.variant == general {
		return fmt.Sprintf("llama.cpp-b%d", v.build)
	}
	return fmt.Sprintf("llama.cpp-b%d-%s", v.build, v.variant)
}

var folderName = regexp.MustCompile(`^llama\.cpp-b(\d{1,9})(?:-(cuda|rocm))?$`)

// versionOf is the inverse of folder.
func versionOf(folder string) (v version, ok bool) {
	m := folderName.FindStringSubmatch(folder)
	if m == nil {
		return version{}, false
	}
	build, _ := strconv.Atoi(m[1]) // nine digits
	return version{build, cmp.Or(m[2], general)}, true
}
