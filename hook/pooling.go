//go:build cgo

package hook

// IsPooledHead reports whether the node is a matmul whose weight [FollowsPooling].
func (n *Node) IsPooledHead() bool { return n.IsProduct() && FollowsPooling(n.Site.Weight) }

// markRepeated marks all of a graph but the head that follows pooling. It goes by
// what each node reads, since Vulkan changes their order.
func (g *Graph) markRepeated() {
	head := map[*Node]bool{}
	for _, n := range g.Nodes {
		if n.IsPooledHead() {
			head[n] = true
			// Pooling by the mean is itself a matmul.
			pooling := g.byTensor[n.Source(1)]
			if pooling != nil && pooling.IsProduct() && pooling.Site.Weight == "" {
				head[pooling] = true
			}
		}
		for _, reader := range n.readers {
			head[reader] = head[reader] || head[n]
		}
	}
	for _, n := range g.Nodes {
		n.Repeated = !head[n]
	}
}
