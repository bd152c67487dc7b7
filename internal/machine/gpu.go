// Package machine tells which GPUs, drivers and system libraries this machine has. It
// only reads files.
package machine

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// Root is the folder that holds /sys, /dev, /etc and /usr. Tests give one of their own.
var Root = "/"

// A Vendor is a maker of GPUs.
type Vendor string

// The vendors whose GPUs llama.cpp's common backends drive.
const (
	NVIDIA Vendor = "NVIDIA"
	AMD    Vendor = "AMD"
	Intel  Vendor = "Intel"
	Apple  Vendor = "Apple"
)

// A GPU is one that the machine has, whether or not it can be used.
type GPU struct {
	Vendor Vendor
	// HasDriver says that a kernel driver has taken it.
	HasDriver bool
	// Node is the device file through which programs reach it, or "" if there is none.
	Node string
}

// makers lists the vendors on Linux, the one likeliest to have the fastest GPU first.
var makers = []struct {
	vendor Vendor
	pciID  string
	own    []string // device files that only this vendor's driver makes
	icds   []string // how its Vulkan drivers' manifests start
}{
	{NVIDIA, "0x10de", []string{"dev/nvidiactl"}, []string{"nvidia", "nouveau"}},
	{AMD, "0x1002", []string{"dev/kfd"}, []string{"radeon", "amd"}},
	{Intel, "0x8086", nil, []string{"intel"}},
}

// GPUs lists one GPU for each vendor that the machine has any of, the likeliest to be wanted first.
func GPUs() []GPU {
	if runtime.GOOS == "darwin" && runtime.GOARCH == "arm64" {
		return []GPU{{Vendor: Apple, HasDriver: true}}
	}
	var gpus []GPU
	for _, maker := range makers {
		gpu, onBus := onPCI(maker.pciID)
		gpu.Vendor = maker.vendor
		own := maker.own
		if maker.vendor == NVIDIA && HasLibrary("libcuda.so.1") {
			own = append(slices.Clone(own), "dev/dxg") // WSL's, for every vendor
		}
		// A sandbox can have the device file and no bus.
		if nodes := glob(own...); nodes != nil {
			gpu.HasDriver = true
			gpu.Node = nodes[0]
		}
		if onBus || gpu.Node != "" {
			gpus = append(gpus, gpu)
		}
	}
	return gpus
}

// onPCI looks for a vendor's display controller (class 03) or AMD's accelerator (12).
func onPCI(vendorID string) (gpu GPU, found bool) {
	for _, device := range glob("sys/bus/pci/devices/*") {
		class := readText(device + "/class")
		isGPU := strings.HasPrefix(class, "0x03") || strings.HasPrefix(class, "0x12") && vendorID == "0x1002"
		if !isGPU || readText(device+"/vendor") != vendorID {
			continue
		}
		found = true
		driver, err := os.Readlink(filepath.Join(Root, device, "driver"))
		// vfio-pci holds a GPU for a virtual machine.
		if err == nil && filepath.Base(driver) != "vfio-pci" {
			gpu.HasDriver = true
		}
		for _, render := range glob(device + "/drm/renderD*") {
			if nodes := glob("dev/dri/" + filepath.Base(render)); nodes != nil {
				gpu.Node = nodes[0]
			}
		}
	}
	return gpu, found
}

// HasVulkanDriver reports whether the Vulkan loader's usual folders have a driver for g.
func (g GPU) HasVulkanDriver() bool {
	for _, maker := range makers {
		for _, icd := range maker.icds {
			manifest := "/vulkan/icd.d/*" + icd + "*.json"
			found := glob("etc"+manifest, "usr/share"+manifest, "usr/local/share"+manifest)
			if maker.vendor == g.Vendor && found != nil {
				return true
			}
		}
	}
	return false
}

// Hidden gives the NAME=VALUE setting with which the user or a scheduler hid every GPU from
// a backend, or "".
func Hidden() string {
	for _, prefix := range []string{"CUDA", "HIP", "ROCR", "GGML_VK"} {
		name := prefix + "_VISIBLE_DEVICES"
		value, isSet := os.LookupEnv(name)
		if isSet && (value == "" || value == "-1") {
			return name + "=" + value
		}
	}
	return ""
}

// glob gives the paths below Root that match any of patterns.
func glob(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		matches, _ := fs.Glob(os.DirFS(Root), pattern) // a wrong pattern matches nothing
		paths = append(paths, matches...)
	}
	return paths
}

func readText(path string) string {
	text, _ := os.ReadFile(filepath.Join(Root, path)) // what cannot be read is not known
	return strings.TrimSpace(string(text))
}
