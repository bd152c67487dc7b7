//go:build cgo

package kernels

import "github.com/rangeprof/rangeprof/internal/gpu"

// ErrNoAdapter is Open's error on a machine with no driver. It says what to install.
var ErrNoAdapter = gpu.ErrNoAdapter

// Open opens an adapter.
func Open(o Options) (*Adapter, error) {
	d, err := gpu.Open(o.Name)
	if err != nil {
		return nil, err
	}
	return On(d, o), nil
}
