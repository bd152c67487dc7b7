//go:build cgo

package gpu

/*
// The Go library links this function, but does not expose it.
void wgpuSetLogCallback(void *callback, void *userdata);
void rangeprofWGPULog(int level, char *message, void *userdata);
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/cogentcore/webgpu/wgpu"
)

// errNoAdapter is Open's error on a machine with no driver.
var errNoAdapter = errors.New("no WebGPU adapter: install the Vulkan loader and your GPU's Vulkan driver. " +
	"With no GPU, Mesa's software driver will do: libvulkan1 and mesa-vulkan-drivers on Debian and Ubuntu, " +
	"vulkan-loader and mesa-vulkan-drivers on Fedora")

// preference lists the kinds of adapter, the fastest first.
var preference = []wgpu.AdapterType{
	wgpu.AdapterTypeDiscreteGPU, wgpu.AdapterTypeIntegratedGPU, wgpu.AdapterTypeUnknown, wgpu.AdapterTypeCPU,
}

// Open opens the fastest adapter whose description holds name, in any case.
func Open(name string) (Device, error) {
	loadVulkan()
	wgpu.SetLogLevel(wgpu.LogLevelOff)
	// With a descriptor, the library would pass fields that it has not set.
	instance := wgpu.CreateInstance(nil)
	d, err := open(instance, name)
	if err != nil {
		instance.Release()
		return nil, err
	}
	return d, nil
}

func open(instance *wgpu.Instance, name string) (*device, error) {
	adapters := instance.EnumerateAdapters(&wgpu.InstanceEnumerateAdapterOptons{Backends: wgpu.InstanceBackendPrimary})
	if len(adapters) == 0 {
		return nil, errNoAdapter
	}
	for _, a := range adapters {
		defer a.Release()
	}
	rank := func(a *wgpu.Adapter) int { return slices.Index(preference, a.GetInfo().AdapterType) }
	slices.SortStableFunc(adapters, func(a, b *wgpu.Adapter) int { return cmp.Compare(rank(a), rank(b)) })
	drivers := findDrivers(instance)
	var others []string
	for _, a := range adapters {
		info := describe(a.GetInfo(), drivers)
		if !strings.Contains(strings.ToLower(info.String()), strings.ToLower(name)) {
			others = append(others, info.Name)
			continue
		}
		opened, err := a.RequestDevice(nil)
		if err != nil {
			return nil, fmt.Errorf("cannot open the adapter %s: %w; update its driver", info.Name, err)
		}
		return &device{
			info:      info,
			instance:  instance,
			device:    opened,
			queue:     opened.GetQueue(),
			pipelines: map[string]*wgpu.ComputePipeline{},
			kept:      map[*Buffer]*wgpu.Buffer{},
			spare:     map[sizeClass][]*wgpu.Buffer{},
		}, nil
	}
	return nil, fmt.Errorf("no adapter is called %q; name one of: %s", name, strings.Join(others, "; "))
}

func describe(a wgpu.AdapterInfo, drivers map[string]string) Info {
	name := a.DriverDescription // the library's Name is a number
	return Info{
		Name: name, Driver: cmp.Or(drivers[name], "the system's driver"),
		API: a.BackendType.String(), Software: a.AdapterType == wgpu.AdapterTypeCPU,
	}
}

var (
	logging sync.Mutex
	logged  []string
	// chosenAdapter matches what wgpu logs of the adapter that a request gets.
	chosenAdapter = regexp.MustCompile(`name: "(.*?)", .* driver: "(.*?)", driver_info: "(.*?)"`)
)

//nolint:revive // cgo needs a name for each parameter
//export rangeprofWGPULog
func rangeprofWGPULog(level C.int, message *C.char, userdata unsafe.Pointer) {
	logged = append(logged, C.GoString(message))
}

// findDrivers returns each driver's name and version, by its adapter's name.
// The library tells them to its log alone.
func findDrivers(instance *wgpu.Instance) map[string]string {
	logging.Lock()
	defer logging.Unlock()
	logged = nil
	C.wgpuSetLogCallback(C.rangeprofWGPULog, nil)
	wgpu.SetLogLevel(wgpu.LogLevelInfo)
	for _, request := range []wgpu.RequestAdapterOptions{
		{PowerPreference: wgpu.PowerPreferenceHighPerformance},
		{PowerPreference: wgpu.PowerPreferenceLowPower},
		{ForceFallbackAdapter: true},
	} {
		if a, err := instance.RequestAdapter(&request); err == nil {
			a.Release()
		}
	}
	wgpu.SetLogLevel(wgpu.LogLevelOff)
	drivers := map[string]string{}
	for _, m := range chosenAdapter.FindAllStringSubmatch(strings.Join(logged, "\n"), -1) {
		name, driver, version := m[1], m[2], m[3]
		if drivers[name] == "" {
			drivers[name] = strings.TrimSpace(driver + " " + version)
		}
	}
	return drivers
}
