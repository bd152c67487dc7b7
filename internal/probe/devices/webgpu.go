//go:build cgo

package devices

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/kernels"
	"github.com/rangeprof/rangeprof/profile"
)

// A Narrowing is a way to run our kernel, with the name that it is shown under.
type Narrowing struct {
	Name string
	kernels.Narrowing
}

// ParseNarrowing reads a prescale, f16, f32, tensor or column, which +clamp and
// +f16sum may follow.
func ParseNarrowing(text string) (Narrowing, error) {
	parts := strings.Split(strings.ToLower(text), "+")
	var n kernels.Narrowing
	scales := map[string]kernels.Scale{
		"f32":    kernels.Unnarrowed,
		"f16":    kernels.Fixed,
		"tensor": kernels.TensorMax,
		"column": kernels.ColumnMax,
	}
	var named bool
	n.Scale, named = scales[parts[0]]
	if !named {
		window, err := profile.ParsePrescale(parts[0])
		if err != nil {
			return Narrowing{}, fmt.Errorf("%w; or give f16, f32, tensor or column", err)
		}
		n.Scale = kernels.Fixed
		n.Prescale = window.Prescale
		parts[0] = window.Name()
	}
	for _, part := range parts[1:] {
		switch part {
		case "clamp":
			n.Clamp = true
		case "f16sum":
			n.HalfSum = true
		default:
			return Narrowing{}, errors.New("only +clamp and +f16sum can follow a prescale")
		}
	}
	return Narrowing{strings.Join(parts, "+"), n}, nil
}

// An adapter keeps the last weights uploaded, for all of its narrowings.
type adapter struct {
	*kernels.Adapter
	last     *probe.Weights
	uploaded *kernels.Weights
}

type narrowed struct {
	*adapter
	kernels.Narrowing
}

func (n narrowed) Multiply(p *probe.Matmul) ([]float32, error) {
	if !slices.Contains(kernels.Types(), p.Type) {
		return nil, probe.ErrUnsupported
	}
	if n.last != p.Weights {
		w, err := n.Upload(kernels.Matrix{Type: p.Type, K: p.K, Rows: p.Rows, Experts: p.Experts, Data: p.Data})
		if err != nil {
			return nil, err
		}
		if n.uploaded != nil {
			n.uploaded.Release()
		}
		n.last = p.Weights
		n.uploaded = w
	}
	x := kernels.Activations{Values: p.Activation, Experts: p.IDs, Slots: p.Slots()}
	return n.uploaded.Multiply(nil, x, n.Narrowing)
}
