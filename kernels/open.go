//go:build cgo

package kernels

import "github.com/rangeprof/rangeprof/internal/gpu"

// Open opens an adapter. On a machine with no driver, its error says what to install.
func Open(o Options) (*Adapter, error) {
	d, err := gpu.Open(o.Name)
	if err != nil {
		return nil, err
	}
	return On(d, o), nil
}
