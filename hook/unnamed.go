//go:build cgo

package hook

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/profile"
)

// nameWeights names the weights that the program left unnamed, as whisper.cpp
// does all of its own, after what the graph does with them. It follows a first
// nameSites, and reports whether that has to be done again.
func (g *Graph) nameWeights() bool {
	var products []*Node
	for _, n := range g.Nodes {
		if n.Site != nil && n.Site.Weight != "" && n.IsProduct() && madeUpName.MatchString(n.Site.Weight) {
			products = append(products, n)
		}
	}
	if products == nil {
		return false
	}
	// Backends reorder nodes, but not their places in the graph's context.
	slices.SortFunc(products, func(a, b *Node) int { return ggml.CompareMade(a.Tensor, b.Tensor) })
	stack := "dec."
	if g.Batch.Phase == profile.PhaseEncoder {
		stack = "enc."
	}
	names := map[*ggml.Tensor]string{}
	roles := g.rolesOf(products)
	layers := map[string]int{}
	name := func(t *ggml.Tensor, role string) {
		t = g.root(t)
		switch {
		case names[t] != "" || !madeUpName.MatchString(nameOf(t)):
		case role == "output" || role == "output_norm":
			names[t] = stack + role + ".weight"
		default:
			names[t] = fmt.Sprintf("%sblk.%d.%s.weight", stack, layers[role], role)
			layers[role]++
		}
	}
	for _, n := range products {
		name(n.Source(n.weightSource()), roles[n])
		norm := g.stageBefore(n.Source(1))
		if norm != nil && norm.isTokenNorm() && norm.reader("MUL") != nil {
			name(norm.reader("MUL").Source(1), cmp.Or(normRoles[roles[n]], "norm"))
		}
	}
	for _, n := range g.Nodes {
		if n.isTokenNorm() && n.reader("MUL") != nil { // no product reads it
			name(n.reader("MUL").Source(1), "output_norm")
		}
	}
	g.weightNames = names
	return true
}

// normRoles names a norm after the product that reads it.
var normRoles = map[string]string{
	"attn_q": "attn_norm", "attn_k": "attn_norm", "attn_v": "attn_norm", "attn_qkv": "attn_norm",
	"cross_attn_q": "cross_attn_norm", "ffn_up": "ffn_norm", "output": "output_norm",
}

func nameOf(t *ggml.Tensor) string {
	name, _ := uncopiedName(t)
	return name
}

// stageBefore returns the last product, attention or norm that t comes from, or nil.
func (g *Graph) stageBefore(t *ggml.Tensor) *Node {
	n := g.byTensor[t]
	for n != nil && n.Site == nil {
		n = g.byTensor[n.Source(0)]
	}
	return n
}

// rolesOf gives llama.cpp's roles to products, which are in the order made.
func (g *Graph) rolesOf(products []*Node) map[*Node]string {
	roles, outputs := g.attentionRoles()
	cached := 0
	for _, n := range products {
		before := g.stageBefore(n.Source(1))
		switch {
		case roles[n] != "":
		case n.weightSource() == 1:
			roles[n] = "conv"
		case outputs[before] != "":
			roles[n] = outputs[before]
		case roles[before] == "linear":
			roles[before] = "ffn_up"
			roles[n] = "ffn_down"
		case n == g.Nodes[len(g.Nodes)-1] && g.Batch.Phase != profile.PhaseEncoder:
			roles[n] = "output"
		case len(outputs) == 0 && n.fillsCache(): // for another graph's attention
			roles[n] = [...]string{"cross_attn_k", "cross_attn_v"}[cached%2]
			cached++
		default:
			roles[n] = "linear"
		}
	}
	return roles
}

// attentionRoles returns the roles of the products that make Q, K and V, and for
// the last node of each attention, the role of a product that reads it.
func (g *Graph) attentionRoles() (roles, outputs map[*Node]string) {
	roles, outputs = map[*Node]string{}, map[*Node]string{}
	for _, n := range g.Nodes {
		a := n.Attention
		if a == nil {
			continue
		}
		query := n.Source(0)
		last := n
		if !a.IsFlash() {
			query = a.scores.Source(1)
			last = a.weighed
		}
		key, value := a.operands()
		k, v := key.trace().fresh, value.trace().fresh
		q := g.stageBefore(query)
		attn := "attn"
		if k == nil {
			attn = "cross_attn"
		}
		roles[g.stageBefore(v)] = "attn_v"
		roles[g.stageBefore(k)] = "attn_k"
		roles[q] = attn + "_q"
		outputs[last] = attn + "_output"
		if q == g.stageBefore(k) {
			roles[q] = "attn_qkv"
		}
	}
	return roles, outputs
}

// fillsCache reports whether the node's result goes nowhere but to a tensor that
// outlives the graph.
func (n *Node) fillsCache() bool {
	for len(n.readers) == 1 && n.readers[0].Site == nil {
		n = n.readers[0]
	}
	return len(n.readers) == 0 && n.ViewSrc != nil && !n.IsView()
}
