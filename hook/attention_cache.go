//go:build cgo

package hook

import "github.com/rangeprof/rangeprof/profile"

// cache says how the node's attention keeps K and V. It is nil for any other node, and for
// attention with no cache, such as an encoder's.
func (n *Node) cache() map[profile.Kind]profile.Cached {
	if n.Attention == nil {
		return nil
	}
	key, value := n.Attention.kv()
	keyWriter := key.findPath().writer
	valueWriter := value.findPath().writer
	if keyWriter == nil || valueWriter == nil {
		return nil
	}
	return map[profile.Kind]profile.Cached{
		profile.Key:   {Type: keyWriter.Type.String(), HeadSize: key.headSize},
		profile.Value: {Type: valueWriter.Type.String(), HeadSize: value.headSize},
	}
}
