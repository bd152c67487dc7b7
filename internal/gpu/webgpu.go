//go:build cgo

package gpu

import (
	"fmt"
	"math/bits"
	"time"

	"github.com/cogentcore/webgpu/wgpu"
)

const (
	storageUse  = wgpu.BufferUsageStorage | wgpu.BufferUsageCopySrc | wgpu.BufferUsageCopyDst
	uniformUse  = wgpu.BufferUsageUniform | wgpu.BufferUsageCopyDst
	readbackUse = wgpu.BufferUsageMapRead | wgpu.BufferUsageCopyDst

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
	// Allocating costs more than a small matmul, so a job borrows its buffers.
	spare    map[sizeClass][]*wgpu.Buffer
	borrowed []*wgpu.Buffer
}

// A sizeClass is buffers that can stand in for each other.
type sizeClass struct {
	size uint64
	use  wgpu.BufferUsage
}

func (d *device) Info() Info { return d.info }

func (d *device) Keep(b *Buffer) error {
	buffer, err := d.device.CreateBuffer(&wgpu.BufferDescriptor{Size: aligned(b.Size), Usage: storageUse})
	if err != nil {
		return err
	}
	d.kept[b] = buffer
	if err := d.write(buffer, b.Data); err != nil {
		return err
	}
	// Until the write is done, the library holds a second copy.
	d.queue.Submit()
	d.device.Poll(true, nil)
	return nil
}

func (d *device) Release(b *Buffer) {
	if buffer := d.kept[b]; buffer != nil {
		buffer.Release()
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
	readback, err := d.borrow(size, readbackUse)
	if err != nil {
		return err
	}
	if err := encoder.CopyBufferToBuffer(j.placed[last], 0, readback, 0, size); err != nil {
		return err
	}
	commands, err := encoder.Finish(nil)
	if err != nil {
		return err
	}
	defer commands.Release()
	d.queue.Submit(commands)
	if err := d.await(readback, size); err != nil {
		return err
	}
	read(readback.GetMappedRange(0, uint(size))[:last.Size])
	return readback.Unmap()
}

// await waits until the host can read a buffer.
func (d *device) await(b *wgpu.Buffer, size uint64) error {
	var status *wgpu.BufferMapAsyncStatus
	if err := b.MapAsync(wgpu.MapModeRead, 0, size, func(s wgpu.BufferMapAsyncStatus) { status = &s }); err != nil {
		return err
	}
	// A poll that waits has a time limit, which a software adapter can exceed. So
	// spin through a short job, and sleep for a small share of a long one.
	for start := time.Now(); status == nil; d.device.Poll(false, nil) {
		waited := time.Since(start)
		if waited > time.Millisecond {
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
		entry := wgpu.BindGroupEntry{Binding: uint32(i + 1), Buffer: j.placed[b], Size: aligned(b.Size)}
		entries = append(entries, entry)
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
	if buffer := j.kept[b]; buffer != nil {
		return buffer, nil
	}
	buffer, err := j.borrow(aligned(b.Size), storageUse)
	if err != nil {
		return nil, err
	}
	if b.Data == nil {
		// What an earlier job left must not be taken for this one's result.
		return buffer, j.encoder.ClearBuffer(buffer, 0, aligned(b.Size))
	}
	return buffer, j.write(buffer, b.Data)
}

func (d *device) pipeline(shader string) (*wgpu.ComputePipeline, error) {
	if p := d.pipelines[shader]; p != nil {
		return p, nil
	}
	source := &wgpu.ShaderModuleWGSLDescriptor{Code: shader}
	module, err := d.device.CreateShaderModule(&wgpu.ShaderModuleDescriptor{WGSLDescriptor: source})
	if err != nil {
		return nil, err
	}
	defer module.Release()
	stage := wgpu.ProgrammableStageDescriptor{Module: module, EntryPoint: "main"}
	p, err := d.device.CreateComputePipeline(&wgpu.ComputePipelineDescriptor{Compute: stage})
	if err == nil {
		d.pipelines[shader] = p
	}
	return p, err
}

// write copies data to the start of a buffer, in the whole words that WebGPU wants.
func (d *device) write(b *wgpu.Buffer, data []byte) error {
	whole := len(data) &^ (wgpu.CopyBufferAlignment - 1)
	err := d.queue.WriteBuffer(b, 0, data[:whole])
	if err != nil || whole == len(data) {
		return err
	}
	rest := make([]byte, wgpu.CopyBufferAlignment)
	copy(rest, data[whole:])
	return d.queue.WriteBuffer(b, uint64(whole), rest)
}

func (d *device) borrow(size uint64, use wgpu.BufferUsage) (b *wgpu.Buffer, err error) {
	c := sizeClass{1 << bits.Len64(size-1), use}
	n := len(d.spare[c])
	if n == 0 {
		b, err = d.device.CreateBuffer(&wgpu.BufferDescriptor{Size: c.size, Usage: use})
		if err != nil {
			return nil, err
		}
	} else {
		b = d.spare[c][n-1]
		d.spare[c] = d.spare[c][:n-1]
	}
	d.borrowed = append(d.borrowed, b)
	return b, nil
}

func (d *device) giveBack() {
	for _, b := range d.borrowed {
		c := sizeClass{b.GetSize(), b.GetUsage()}
		d.spare[c] = append(d.spare[c], b)
	}
	d.borrowed = d.borrowed[:0]
}

func aligned(size int) uint64 { return uint64(Groups(size, alignment) * alignment) }
