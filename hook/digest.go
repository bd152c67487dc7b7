//go:build cgo

package hook

import (
	"fmt"

	"github.com/cespare/xxhash/v2"
)

// A Digest stands for the result of one node.
type Digest struct {
	// Key is the same for the node in another build or on another device. Nodes of
	// one graph may share it.
	Key               string
	Label, Op, Device string
	Layer             int32
	Hash              uint64
}

// Digests is the observer that hashes the result of every node of the last
// graph. It stops at each, which is slow and undoes fusion, so it is for a replay.
type Digests struct {
	List    []Digest // in graph order
	staging []byte
}

// Begin implements [Observer].
func (d *Digests) Begin(g *Graph) error {
	d.List = nil
	for _, n := range g.Nodes {
		// The result of SET_ROWS is a whole cache, which builds lay out as they like.
		if !n.Runs() || n.IsView() || n.Op() == "SET_ROWS" || !isPacked(n.Tensor) {
			continue
		}
		n.Watch(func() error {
			d.List = append(d.List, Digest{
				Key:   fmt.Sprint(n.Label(), " ", n.Describe(), " ", n.layer(), n.Type, n.Ne),
				Label: n.Label(), Op: n.Describe(), Device: n.Device(), Layer: n.layer(),
				Hash: xxhash.Sum64(n.Bytes(0, n.Size(), &d.staging)),
			})
			return nil
		})
	}
	return nil
}

// End implements [Observer].
func (*Digests) End(*Graph) error { return nil }
