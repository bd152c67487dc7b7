package machine

import (
	"fmt"
	"strings"
)

// HasLibrary reports whether Linux's loader finds a library among the system's own. The name
// may be the start of one, as libamdhip64.so is of libamdhip64.so.7.
func HasLibrary(name string) bool {
	// The loader's cache holds each library's path as text.
	if strings.Contains(readText("etc/ld.so.cache"), "/"+name) {
		return true
	}
	name += "*"
	return glob("lib*/"+name, "usr/lib*/"+name, "lib/*-linux-gnu/"+name, "usr/lib/*-linux-gnu/"+name) != nil
}

// packages gives the package of each system library that llama.cpp's builds link, by its name up to ".so".
var packages = map[string]struct{ apt, dnf string }{
	"libgomp":     {"libgomp1", "libgomp"},
	"libomp":      {"libomp-dev", "libomp"},
	"libstdc++":   {"libstdc++6", "libstdc++"},
	"libgcc_s":    {"libgcc-s1", "libgcc"},
	"libvulkan":   {"libvulkan1", "vulkan-loader"},
	"libOpenCL":   {"ocl-icd-libopencl1", "ocl-icd"},
	"libopenblas": {"libopenblas0", "openblas-serial"},
	"libibverbs":  {"libibverbs1", "libibverbs"},
}

// suites names what has the libraries whose packages differ with each version.
var suites = map[string]string{
	"libcuda":     "NVIDIA's driver",
	"libcudart":   "that version of NVIDIA's CUDA toolkit",
	"libcublas":   "that version of NVIDIA's CUDA toolkit",
	"libcublasLt": "that version of NVIDIA's CUDA toolkit",
	"libnccl":     "NVIDIA's NCCL",
	"libamdhip64": "that version of AMD's ROCm",
	"libhipblas":  "that version of AMD's ROCm",
	"librocblas":  "that version of AMD's ROCm",
}

// HowToGet says how to get a missing library.
func HowToGet(library string) string {
	stem, _, _ := strings.Cut(library, ".so")
	if p, ok := packages[stem]; ok {
		return InstallCommand(p.apt, p.dnf)
	}
	if suite, ok := suites[stem]; ok {
		return "install " + suite + ", or put its folder in LD_LIBRARY_PATH"
	}
	return "install the package that has it, or put its folder in LD_LIBRARY_PATH"
}

// InstallCommand says how to install a package that has these names in Debian and in Fedora.
func InstallCommand(apt, dnf string) string {
	return fmt.Sprintf("run `apt install %s` or `dnf install %s`", apt, dnf)
}
