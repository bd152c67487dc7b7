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
	var matmuls []*Node
	for _, n := range g.Nodes {
		if n.Site != nil && n.Site.weight != "" && n.IsMatmul() && autoName.MatchString(n.Site.weight) {
			matmuls = append(matmuls, n)
		}
	}
	if matmuls == nil {
		return false
	}
	// Backends reorder nodes, but not their places in the graph's context.
	slices.SortFunc(matmuls, func(a, b *Node) int { return ggml.CompareCreation(a.Tensor, b.Tensor) })
	stack := "dec."
	if g.batch.Phase == profile.PhaseEncoder {
		stack = "enc."
	}
	names := map[*ggml.Tensor]string{}
	roles := g.rolesOf(matmuls)
	layers := map[string]int{}
	name := func(t *ggml.Tensor, role string) {
		t = g.root(t)
		switch {
		case names[t] != "" || !autoName.MatchString(nameOf(t)):
		case role == "output" || role == "output_norm":
			names[t] = stack + role + ".weight"
		default:
			names[t] = fmt.Sprintf("%sblk.%d.%s.weight", stack, layers[role], role)
			layers[role]++
		}
	}
	for _, n := range matmuls {
		name(n.source(n.weightSource()), roles[n])
		norm := g.siteBefore(n.source(1))
		if norm != nil && norm.isTokenNorm() && norm.reader("MUL") != nil {
			name(norm.reader("MUL").source(1), cmp.Or(normRoles[roles[n]], "norm"))
		}
	}
	for _, n := range g.Nodes {
		if n.isTokenNorm() && n.reader("MUL") != nil { // no matmul reads it
			name(n.reader("MUL").source(1), "output_norm")
		}
	}
	g.weightNames = names
	return true
}

// normRoles names a norm after the matmul that reads it.
var normRoles = map[string]string{
	"attn_q": "attn_norm", "attn_k": "attn_norm", "attn_v": "attn_norm", "attn_qkv": "attn_norm",
	"cross_attn_q": "cross_attn_norm", "ffn_up": "ffn_norm", "output": "output_norm",
}

// siteBefore returns the last matmul, attention or norm that t comes from, or nil.
func (g *Graph) siteBefore(t *ggml.Tensor) *Node {
	n := g.byTensor[t]
	for n != nil && n.Site == nil {
		n = g.byTensor[n.source(0)]
	}
	return n
}

// rolesOf gives llama.cpp's roles to matmuls, which are in the order made.
func (g *Graph) rolesOf(matmuls []*Node) map[*Node]string {
	roles, outputs := g.attentionRoles()
	cached := 0
	for _, n := range matmuls {
		before := g.siteBefore(n.source(1))
		switch {
		case roles[n] != "":
		case n.weightSource() == 1:
			roles[n] = "conv"
		case outputs[before] != "":
			roles[n] = outputs[before]
		case roles[before] == "linear":
			roles[before] = "ffn_up"
			roles[n] = "ffn_down"
		case n == g.Nodes[len(g.Nodes)-1] && g.batch.Phase != profile.PhaseEncoder:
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

// attentionRoles returns the roles of the matmuls that make Q, K and V, and for
// the last node of each attention, the role of a matmul that reads it.
func (g *Graph) attentionRoles() (roles, outputs map[*Node]string) {
	roles, outputs = map[*Node]string{}, map[*Node]string{}
	for _, n := range g.Nodes {
		a := n.Attention
		if a == nil {
			continue
		}
		query := n.source(0)
		last := n
		if !a.IsFlash() {
			query = a.kq.source(1)
			last = a.kqv
		}
		key, value := a.kv()
		k, v := key.findPath().current, value.findPath().current
		q := g.siteBefore(query)
		attn := "attn"
		if k == nil {
			attn = "cross_attn"
		}
		roles[g.siteBefore(v)] = "attn_v"
		roles[g.siteBefore(k)] = "attn_k"
		roles[q] = attn + "_q"
		outputs[last] = attn + "_output"
		if q == g.siteBefore(k) {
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
