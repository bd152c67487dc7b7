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
	"math/bits"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/cogentcore/webgpu/wgpu"
)

// ErrNoAdapter is Open's error on a machine with no driver.
var ErrNoAdapter = errors.New("no WebGPU adapter: install the Vulkan loader and your GPU's Vulkan driver. " +
	"With no GPU, Mesa's software driver will do: libvulkan1 and mesa-vulkan-drivers on Debian and Ubuntu, " +
	"vulkan-loader and mesa-vulkan-drivers on Fedora")

// preference lists the kinds of adapter, the fastest first.
var preference = []wgpu.AdapterType{
	wgpu.AdapterTypeDiscreteGPU, wgpu.AdapterTypeIntegratedGPU, wgpu.AdapterTypeUnknown, wgpu.AdapterTypeCPU,
}

const (
	storageUse = wgpu.BufferUsageStorage | wgpu.BufferUsageCopySrc | wgpu.BufferUsageCopyDst
	uniformUse = wgpu.BufferUsageUniform | wgpu.BufferUsageCopyDst
	readingUse = wgpu.BufferUsageMapRead | wgpu.BufferUsageCopyDst

	// alignment is the size of a vec4, and so of the largest array element.
	alignment = 16
)

type device struct {
	info      Info
	instance  *wgpu.Instance
	device    *wgpu.Device
	queue     *wgpu.Queue
	pipelines map[string]*wgpu.ComputePipeline
	kept      map[*Buffer]*wgpu.Buffer
	// Allocating costs more than a small product, so a job borrows its buffers.
	spare    map[class][]*wgpu.Buffer
	borrowed []*wgpu.Buffer
}

// A class is buffers that can stand in for each other.
type class struct {
	size uint64
	use  wgpu.BufferUsage
}

// Open opens the fastest adapter whose description holds name, in any case.
func Open(name string) (Device, error) {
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
		return nil, ErrNoAdapter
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
			info: info, instance: instance, device: opened, queue: opened.GetQueue(),
			pipelines: map[string]*wgpu.ComputePipeline{}, kept: map[*Buffer]*wgpu.Buffer{}, spare: map[class][]*wgpu.Buffer{},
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

//export rangeprofWGPULog
func rangeprofWGPULog(level C.int, message *C.char, userdata unsafe.Pointer) { //nolint:revive // cgo needs a name for each parameter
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
		{PowerPreference: wgpu.PowerPreferenceHighPerformance}, {PowerPreference: wgpu.PowerPreferenceLowPower}, {ForceFallbackAdapter: true},
	} {
		if a, err := instance.RequestAdapter(&request); err == nil {
			a.Release()
		}
	}
	wgpu.SetLogLevel(wgpu.LogLevelOff)
	drivers := map[string]string{}
	for _, m := range chosenAdapter.FindAllStringSubmatch(strings.Join(logged, "\n"), -1) {
		drivers[m[1]] = cmp.Or(drivers[m[1]], strings.TrimSpace(m[2]+" "+m[3]))
	}
	return drivers
}

func (d *device) Info() Info { return d.info }

func (d *device) Keep(b *Buffer) error {
	held, err := d.device.CreateBuffer(&wgpu.BufferDescriptor{Size: aligned(b.Size), Usage: storageUse})
	if err != nil {
		return err
	}
	d.kept[b] = held
	if err := d.write(held, b.Data); err != nil {
		return err
	}
	// Until the write is done, the library holds a second copy.
	d.queue.Submit()
	d.device.Poll(true, nil)
	return nil
}

func (d *device) Release(b *Buffer) {
	if held := d.kept[b]; held != nil {
		held.Release()
		delete(d.kept, b)
	}
}

func (d *device) Close() {
	for b := range d.kept {
		d.Release(b)
	}
	for _, buffers := range d.spare {
		for _, b := range buffers {
			b.Release()
		}
	}
	for _, p := range d.pipelines {
		p.Release()
	}
	d.queue.Release()
	d.device.Release()
	d.instance.Release()
}

func (d *device) Run(passes []Pass, read func([]byte)) error {
	if err := d.run(passes, read); err != nil {
		return fmt.Errorf("the adapter %s failed: %w", d.info.Name, err)
	}
	return nil
}

func (d *device) run(passes []Pass, read func([]byte)) error {
	defer d.giveBack()
	encoder, err := d.device.CreateCommandEncoder(nil)
	if err != nil {
		return err
	}
	defer encoder.Release()
	j := job{d, encoder, map[*Buffer]*wgpu.Buffer{}}
	var last *Buffer
	for _, p := range passes {
		if err := j.encode(p); err != nil {
			return err
		}
		last = p.Buffers[len(p.Buffers)-1]
	}
	size := aligned(last.Size)
	reading, err := d.borrow(size, readingUse)
	if err != nil {
		return err
	}
	if err := encoder.CopyBufferToBuffer(j.placed[last], 0, reading, 0, size); err != nil {
		return err
	}
	commands, err := encoder.Finish(nil)
	if err != nil {
		return err
	}
	defer commands.Release()
	d.queue.Submit(commands)
	if err := d.await(reading, size); err != nil {
		return err
	}
	read(reading.GetMappedRange(0, uint(size))[:last.Size])
	return reading.Unmap()
}

// await waits until the host can read a buffer.
func (d *device) await(b *wgpu.Buffer, size uint64) error {
	var status *wgpu.BufferMapAsyncStatus
	if err := b.MapAsync(wgpu.MapModeRead, 0, size, func(s wgpu.BufferMapAsyncStatus) { status = &s }); err != nil {
		return err
	}
	// A poll that waits has a time limit, which a software adapter can pass. So
	// spin through a short job, and sleep for a small share of a long one.
	for start := time.Now(); status == nil; d.device.Poll(false, nil) {
		if waited := time.Since(start); waited > time.Millisecond {
			time.Sleep(min(waited/32, 10*time.Millisecond))
		}
	}
	if *status != wgpu.BufferMapAsyncStatusSuccess {
		return fmt.Errorf("cannot read the result: %s", status)
	}
	return nil
}

// A job is passes that are being encoded.
type job struct {
	*device
	encoder *wgpu.CommandEncoder
	placed  map[*Buffer]*wgpu.Buffer
}

func (j job) encode(p Pass) error {
	pipeline, err := j.pipeline(p.Shader)
	if err != nil {
		return err
	}
	params := View[byte](p.Params)
	uniform, err := j.borrow(aligned(len(params)), uniformUse)
	if err != nil {
		return err
	}
	if err := j.write(uniform, params); err != nil {
		return err
	}
	entries := []wgpu.BindGroupEntry{{Buffer: uniform, Size: aligned(len(params))}}
	for i, b := range p.Buffers {
		if j.placed[b] == nil {
			if j.placed[b], err = j.place(b); err != nil {
				return err
			}
		}
		entries = append(entries, wgpu.BindGroupEntry{Binding: uint32(i + 1), Buffer: j.placed[b], Size: aligned(b.Size)})
	}
	layout := pipeline.GetBindGroupLayout(0)
	defer layout.Release()
	group, err := j.device.device.CreateBindGroup(&wgpu.BindGroupDescriptor{Layout: layout, Entries: entries})
	if err != nil {
		return err
	}
	defer group.Release()
	pass := j.encoder.BeginComputePass(nil)
	defer pass.Release()
	pass.SetPipeline(pipeline)
	pass.SetBindGroup(0, group, nil)
	pass.DispatchWorkgroups(uint32(p.Groups[0]), uint32(p.Groups[1]), 1)
	return pass.End()
}

func (j job) place(b *Buffer) (*wgpu.Buffer, error) {
	if held := j.kept[b]; held != nil {
		return held, nil
	}
	held, err := j.borrow(aligned(b.Size), storageUse)
	if err != nil {
		return nil, err
	}
	if b.Data == nil {
		// What an earlier job left must not pass for this one's result.
		return held, j.encoder.ClearBuffer(held, 0, aligned(b.Size))
	}
	return held, j.write(held, b.Data)
}

func (d *device) pipeline(shader string) (*wgpu.ComputePipeline, error) {
	if p := d.pipelines[shader]; p != nil {
		return p, nil
	}
	module, err := d.device.CreateShaderModule(&wgpu.ShaderModuleDescriptor{WGSLDescriptor: &wgpu.ShaderModuleWGSLDescriptor{Code: shader}})
	if err != nil {
		return nil, err
	}
	defer module.Release()
	p, err := d.device.CreateComputePipeline(&wgpu.ComputePipelineDescriptor{Compute: wgpu.ProgrammableStageDescriptor{Module: module, EntryPoint: "main"}})
	if err == nil {
		d.pipelines[shader] = p
	}
	return p, err
}

// write copies data to the start of a buffer, in the whole words that WebGPU wants.
func (d *device) write(b *wgpu.Buffer, data []byte) error {
	whole := len(data) &^ (wgpu.CopyBufferAlignment - 1)
	if err := d.queue.WriteBuffer(b, 0, data[:whole]); err != nil || whole == len(data) {
		return err
	}
	rest := make([]byte, wgpu.CopyBufferAlignment)
	copy(rest, data[whole:])
	return d.queue.WriteBuffer(b, uint64(whole), rest)
}

func (d *device) borrow(size uint64, use wgpu.BufferUsage) (b *wgpu.Buffer, err error) {
	c := class{1 << bits.Len64(size-1), use}
	if n := len(d.spare[c]); n > 0 {
		b, d.spare[c] = d.spare[c][n-1], d.spare[c][:n-1]
	} else if b, err = d.device.CreateBuffer(&wgpu.BufferDescriptor{Size: c.size, Usage: use}); err != nil {
		return nil, err
	}
	d.borrowed = append(d.borrowed, b)
	return b, nil
}

func (d *device) giveBack() {
	for _, b := range d.borrowed {
		c := class{b.GetSize(), b.GetUsage()}
		d.spare[c] = append(d.spare[c], b)
	}
	d.borrowed = d.borrowed[:0]
}

func aligned(size int) uint64 { return uint64(Groups(size, alignment) * alignment) }
