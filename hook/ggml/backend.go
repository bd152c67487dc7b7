//go:build cgo

package ggml

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"unsafe"
)

// A Device is something that the engine can compute on.
type Device uintptr

// Devices lists the engine's devices.
func Devices() []Device {
	devices := make([]Device, c.deviceCount.call())
	for i := range devices {
		devices[i] = Device(c.deviceGet.call(uintptr(i)))
	}
	return devices
}

// CPU returns the CPU device, or 0 if its backend is not loaded.
func CPU() Device {
	devices := Devices()
	if i := slices.IndexFunc(devices, Device.isCPU); i >= 0 {
		return devices[i]
	}
	return 0
}

// loadPlugins loads the backends of a build that keeps them as plug-ins, from
// the first of folders that has them. Every build has a CPU backend, so a build
// without plug-ins is known by having that one already.
func loadPlugins(folders []string) error {
	// ggml loads this one along with a folder's, and llama.cpp's programs load it in every build.
	if extra := os.Getenv("GGML_BACKEND_PATH"); extra != "" && CPU() != 0 {
		c.loadPlugin.call(uintptr(cString(extra)))
	}
	for _, folder := range folders {
		if CPU() != 0 {
			break
		}
		c.loadPlugins.call(uintptr(cString(folder)))
	}
	if CPU() == 0 {
		return errors.New("the engine has no CPU backend: " +
			"no libggml-cpu was found beside it, or none loads on this machine")
	}
	return nil
}

// AddServer adds the devices of an RPC server at host:port.
func AddServer(endpoint string) error {
	registry := uintptr(c.registryByName.call(uintptr(cString("RPC"))))
	if registry == 0 {
		return errors.New("--rpc: this llama.cpp has no RPC backend; build it with -DGGML_RPC=ON")
	}
	// A server was one device before it became a registry of several.
	for _, way := range [][2]string{
		{"ggml_backend_rpc_add_server", "ggml_backend_register"},
		{"ggml_backend_rpc_add_device", "ggml_backend_device_register"},
	} {
		add := registryFunction(registry, way[0])
		register := library.lookup(way[1])
		if !add.present() || !register.present() {
			continue
		}
		added := add.call(uintptr(cString(endpoint)))
		if added == 0 {
			return fmt.Errorf("--rpc: no server answers at %s", endpoint)
		}
		register.call(uintptr(added))
		return nil
	}
	return unsupported("its RPC backend cannot add a server")
}

func registryFunction(registry uintptr, name string) function {
	if registry == 0 { // a tensor-parallel device has none
		return function{}
	}
	return function{c.registryFunction.call(registry, uintptr(cString(name))).pointer()}
}

// Name returns the name that --device takes, such as Vulkan0.
func (d Device) Name() string { return c.deviceName.call(uintptr(d)).string() }

// Description returns the hardware's name.
func (d Device) Description() string { return c.deviceDescription.call(uintptr(d)).string() }

// Public returns the name and description without the host that an RPC device
// has in them.
func (d Device) Public() (name, description string) {
	if !strings.Contains(d.Name(), "RPC") {
		return d.Name(), d.Description()
	}
	name, _, _ = strings.Cut(d.Name(), "[")
	return name, "RPC server"
}

// RunsOwnGraphs reports whether it is safe to try a graph of one's own on the device.
// An RPC device claims every operation, and its server aborts on one that it lacks. A
// tensor-parallel one keeps track of its tensors by graph, and would lose the engine's.
func (d Device) RunsOwnGraphs() bool {
	return d != 0 && d.registry() != 0 && !strings.HasPrefix(d.Name(), "RPC")
}

func (d Device) registry() uintptr { return uintptr(c.deviceRegistry.call(uintptr(d))) }

// Memory returns the device's free and total bytes.
func (d Device) Memory() (free, total uint64) {
	c.deviceMemory.call(uintptr(d), uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return free, total
}

// isCPU relies on the one value of ggml_backend_dev_type that has never moved.
func (d Device) isCPU() bool { return c.deviceType.call(uintptr(d)).int() == 0 }

// IsGPU reports whether the device has buffers of its own, unlike the CPU and
// accelerators such as BLAS.
func (d Device) IsGPU() bool { return !c.buftIsHost.call(d.bufferType()).bool() }

// IsIntegrated reports whether a GPU shares the host's memory, in builds that tell.
func (d Device) IsIntegrated() bool { return c.deviceType.call(uintptr(d)).int() == 2 }

func (d Device) bufferType() uintptr { return uintptr(c.deviceBufferType.call(uintptr(d))) }

// Supports reports whether the device can compute the node.
func (d Device) Supports(node *Tensor) bool {
	return c.deviceSupports.call(uintptr(d), node.word()).bool()
}

// CanRead reports whether the device's kernels can read what is in a buffer.
func (d Device) CanRead(b Buffer) bool {
	if b == 0 {
		return d.isCPU()
	}
	return b.checkReadable() == nil && c.deviceTakes.call(uintptr(d), b.kind()).bool()
}

// Alloc returns size bytes of the device's memory.
func (d Device) Alloc(size int) (Buffer, error) {
	b := Buffer(c.buftAlloc.call(d.bufferType(), uintptr(size)))
	if b == 0 {
		return 0, fmt.Errorf("%s cannot allocate %d MiB", d.Name(), size>>20)
	}
	return b, nil
}

// Open returns a backend of its own on the device, apart from the engine's.
// Threads matters only on the CPU.
func (d Device) Open(threads int) (Backend, error) {
	b := Backend(c.deviceInit.call(uintptr(d), 0))
	if b == 0 {
		return 0, fmt.Errorf("cannot open %s", d.Name())
	}
	if set := registryFunction(d.registry(), "ggml_backend_set_n_threads"); set.present() {
		set.call(uintptr(b), uintptr(threads))
	}
	return b, nil
}

// A Backend runs graphs on one device.
type Backend uintptr

// Compute runs the graph and waits for it.
func (b Backend) Compute(g Graph) error {
	if status := c.backendCompute.call(uintptr(b), uintptr(g)).int(); status != 0 {
		return fmt.Errorf("the backend failed with status %d", status)
	}
	return nil
}

// Close frees the backend.
func (b Backend) Close() { c.backendFree.call(uintptr(b)) }

// A Buffer is memory on a device. It is 0 for a tensor whose data lies in its context.
type Buffer uintptr

// These are of enum ggml_backend_buffer_usage.
const (
	usageWeights = 1
	usageCompute = 2
)

// IsHost reports whether the buffer's addresses can be read directly.
func (b Buffer) IsHost() bool {
	if b == 0 {
		return true
	}
	kind := b.kind()
	isHost, known := hostKinds.Load(kind)
	if !known {
		isHost = c.bufferIsHost.call(uintptr(b)).bool() && !b.isTensorParallel()
		hostKinds.Store(kind, isHost)
	}
	return isHost.(bool)
}

// hostKinds remembers IsHost by buffer type, which a backend keeps for good. The hook
// asks several times for each node, and asking ggml takes four calls into C.
var hostKinds sync.Map

// kind returns the buffer's ggml_backend_buffer_type_t.
func (b Buffer) kind() uintptr { return uintptr(c.bufferType.call(uintptr(b))) }

// isTensorParallel reports whether the buffer is a meta device's, which shares each
// tensor out among several real ones.
func (b Buffer) isTensorParallel() bool {
	d := b.Device()
	return d != 0 && d.registry() == 0
}

// checkReadable returns an error for a buffer on which ggml_backend_tensor_get may abort.
func (b Buffer) checkReadable() error {
	if b.IsHost() {
		return nil
	}
	name := c.buftName.call(b.kind()).string()
	d := b.Device()
	switch {
	case b.isTensorParallel():
		return errors.New("it is split across devices")
	case strings.HasSuffix(name, "_Split"):
		return errors.New("its rows are split across devices")
	case d != 0 && d.isCPU():
		return errors.New("the engine has repacked it")
	}
	return nil
}

// HoldsWeights reports whether the engine keeps a model's tensors here.
func (b Buffer) HoldsWeights() bool {
	return b != 0 && c.bufferUsage.call(uintptr(b)).int() == usageWeights
}

// Device returns the device that owns the buffer, or 0 if none does.
func (b Buffer) Device() Device {
	if b == 0 {
		return 0
	}
	return Device(c.buftDevice.call(b.kind()))
}

// AllocLike returns size bytes more of the buffer's kind of memory, or 0 if there is no room.
func (b Buffer) AllocLike(size int) Buffer { return Buffer(c.buftAlloc.call(b.kind(), uintptr(size))) }

// IsLike reports whether two buffers are of one kind, and so on one device.
func (b Buffer) IsLike(other Buffer) bool { return b == other || b.kind() == other.kind() }

// Base returns the buffer's first address.
func (b Buffer) Base() uintptr { return uintptr(c.bufferBase.call(uintptr(b))) }

// Alignment returns the multiple of bytes at which kernels expect a tensor.
func (b Buffer) Alignment() int { return int(c.bufferAlign.call(uintptr(b))) }

// Place puts t at an address within the buffer.
func (b Buffer) Place(t *Tensor, address uintptr) {
	c.tensorAlloc.call(uintptr(b), t.word(), address)
}

// Move is Place for a tensor that has memory elsewhere. Its values stay behind, and so do its views
// until each is told to [Tensor.Follow].
func (b Buffer) Move(t *Tensor, address uintptr) {
	t.Buffer = 0
	t.Data = 0
	b.Place(t, address)
}

// Close frees the buffer.
func (b Buffer) Close() { c.bufferFree.call(uintptr(b)) }
