//go:build cgo

package llama

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
)

// defaultMargin is what llama.cpp's --fit leaves free on each GPU, in MiB. The graph's
// own tensors go there, and the default ubatch shrinks until they fit.
const defaultMargin = 1024

// Fit says how much of the GPUs' memory a model's weights and cache may take.
type Fit struct {
	// Margins are the MiB to leave free on each GPU. A single one serves for all.
	Margins []int
	// Free, by a GPU's name, stands for the bytes that it says are free.
	Free map[string]uint64
}

func (f *Fit) margin(gpu int) int {
	switch {
	case len(f.Margins) == 1:
		return f.Margins[0]
	case gpu < len(f.Margins):
		return f.Margins[gpu]
	}
	return defaultMargin
}

// fitted is what had to stay on the CPU. The zero value is nothing.
type fitted struct {
	expertLayers int // the first layers whose experts do
	limitsLayers bool
	gpuLayers    int
}

func (f fitted) placements() []Placement {
	if f.expertLayers == 0 {
		return nil
	}
	return []Placement{FirstExpertsOnCPU(f.expertLayers)}
}

// String returns the flags that would give the same.
func (f fitted) String() string {
	var flags []string
	if f.limitsLayers {
		flags = append(flags, fmt.Sprint("-ngl ", f.gpuLayers))
	}
	if f.expertLayers > 0 {
		flags = append(flags, fmt.Sprint("-ncmoe ", f.expertLayers))
	}
	return strings.Join(flags, " ")
}

// A memoryPlan has what a model needs and what its GPUs have, in bytes.
type memoryPlan struct {
	layers []layerSize // the last is the head
	room   []int64     // on each GPU; none if nothing is to be fitted
	shares []float64   // of the layers, for each GPU
}

type layerSize struct{ experts, others, cachePerToken int64 }

// measureMemory must be called before the model takes any.
func (s *Session) measureMemory() (p memoryPlan) {
	o := s.options
	if o.Fit == nil || s.Files.Layers <= 0 || s.Files.Layers > maxLayers {
		return p
	}
	gpus := s.GPUs
	if len(o.Devices) == 0 {
		gpus = byDefault(gpus)
	}
	byFreeMemory := !slices.ContainsFunc(o.TensorSplit, func(share float32) bool { return share > 0 })
	for i, d := range gpus {
		free, total := d.Memory()
		if total == 0 { // the backend does not tell
			return memoryPlan{}
		}
		if given, ok := o.Fit.Free[d.Name()]; ok {
			free = given
		}
		p.room = append(p.room, int64(free)-int64(o.Fit.margin(i))<<20)
		share := 0.0
		if byFreeMemory {
			share = float64(free)
		} else if i < len(o.TensorSplit) {
			share = float64(o.TensorSplit[i])
		}
		p.shares = append(p.shares, share)
	}
	if len(gpus) > 0 {
		p.room[0] -= s.encoderBytes()
	}
	p.addWeights(s.Files, o, gpus)
	return p
}

var (
	layerNumber  = regexp.MustCompile(`blk\.(\d+)\.`)
	expertWeight = regexp.MustCompile(expertWeights)
)

func (p *memoryPlan) addWeights(model *gguf.Model, o Options, gpus []ggml.Device) {
	p.layers = make([]layerSize, model.Layers+1)
	placed := placedBuffers(model, o.Placements)
	_, hasHead := model.Tensor("output.weight")
	for _, t := range model.Tensors {
		layer := &p.layers[model.Layers]
		if m := layerNumber.FindStringSubmatch(t.Name); m != nil {
			n, _ := strconv.Atoi(m[1])
			layer = &p.layers[min(n, model.Layers)]
		}
		layer.cachePerToken += o.cachePerToken(t)
		buffer, isPlaced := placed[t.Name]
		isTiedHead := t.Name == "token_embd.weight" && !hasHead
		switch {
		case isPlaced:
			if i := slices.IndexFunc(gpus, func(d ggml.Device) bool { return d.BufferName() == buffer }); i >= 0 {
				p.room[i] -= t.Size
			}
		case strings.HasSuffix(t.Name, "token_embd.weight") && !isTiedHead: // always on the CPU
		case expertWeight.MatchString(t.Name):
			layer.experts += t.Size
		default:
			layer.others += t.Size
		}
	}
}

// placedBuffers returns the buffer type of each tensor that a placement is known to match.
func placedBuffers(model *gguf.Model, placements []Placement) map[string]string {
	buffers := map[string]string{}
	for _, p := range slices.Backward(placements) {
		pattern, err := regexp.Compile(p.Pattern)
		for _, t := range model.Tensors {
			if err == nil && pattern.MatchString(t.Name) {
				buffers[t.Name] = p.Buffer
			}
		}
	}
	return buffers
}

// cachePerToken returns, at most, the bytes of cache that a weight's result takes.
func (o Options) cachePerToken(t gguf.Tensor) int64 {
	if o.CacheOnHost || len(t.Shape) != 2 {
		return 0
	}
	const elements = 256 // whole blocks of any type
	k, v := o.cacheTypes()
	bytes := func(of ggml.Type) int64 { return t.Shape[1] * int64(of.Bytes(elements)) / elements }
	switch t.Name[strings.LastIndex(strings.TrimSuffix(t.Name, ".weight"), ".")+1:] {
	case "attn_k.weight":
		return bytes(k)
	case "attn_v.weight":
		return bytes(v)
	case "attn_kv_a_mqa.weight":
		return bytes(k) + bytes(v)
	case "attn_qkv.weight":
		return (bytes(k) + bytes(v)) / 3
	}
	return 0
}

// fit keeps as little on the CPU as it can with a cache of so many tokens. As in llama.cpp,
// experts go first, since a token uses few of them, and then whole layers.
func (p memoryPlan) fit(tokens int) (f fitted) {
	if len(p.room) == 0 {
		return f
	}
	f.gpuLayers = len(p.layers)
	hasExperts := func(l layerSize) bool { return l.experts > 0 }
	for f.gpuLayers > 0 && !p.fits(f, tokens) {
		if next := slices.IndexFunc(p.layers[f.expertLayers:], hasExperts); next >= 0 {
			f.expertLayers += next + 1
			continue
		}
		f.limitsLayers = true
		f.gpuLayers--
	}
	if f.gpuLayers == 0 {
		f.expertLayers = 0
	}
	return f
}

// fits deals the last layers out to the GPUs as llama.cpp does. That counts the head as a
// layer, which older builds do not, so one layer more is dealt out than it would take.
func (p memoryPlan) fits(f fitted, tokens int) bool {
	first := max(0, len(p.layers)-f.gpuLayers-1)
	var total float64
	for _, share := range p.shares {
		total += share
	}
	used := make([]int64, len(p.room))
	gpu := 0
	dealt := p.shares[0]
	for i := first; i < len(p.layers); i++ {
		for gpu < len(used)-1 && float64(i-first)/float64(len(p.layers)-first) >= dealt/total {
			gpu++
			dealt += p.shares[gpu]
		}
		layer := p.layers[i]
		used[gpu] += layer.others + layer.cachePerToken*int64(tokens)
		if i >= f.expertLayers {
			used[gpu] += layer.experts
		}
		if used[gpu] > p.room[gpu] {
			return false
		}
	}
	return true
}
