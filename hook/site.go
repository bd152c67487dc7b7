package hook

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/profile"
)

// A Site is a node's lasting name. Tensors' own names repeat within a graph and
// change between batches, so a site is named after its weight if it has one.
type Site struct {
	Name  string
	Role  string
	Layer int32
	// Weight is the weight's name in the model's file, or empty.
	Weight string
}

// A place is the part of a site's name that gives its layer.
type place struct {
	stack string // such as "enc.", in a model with more than one stack of layers
	layer int32
}

func (p place) site(role string) *Site {
	if p.layer == profile.None {
		return &Site{Name: p.stack + role, Role: p.stack + role, Layer: p.layer}
	}
	return &Site{Name: p.stack + "blk." + strconv.Itoa(int(p.layer)) + "." + role, Role: p.stack + role, Layer: p.layer}
}

// weightSite returns the site that is named after a weight.
func weightSite(weight string) (*Site, place) {
	role := strings.Replace(weight, ".weight", "", 1) // a LoRA factor ends in .weight.lora_a
	at := place{layer: profile.None}
	if stack, rest, ok := strings.Cut(role, "blk."); ok {
		number, rest, _ := strings.Cut(rest, ".")
		if layer, err := strconv.ParseUint(number, 10, 31); err == nil {
			at, role = place{stack, int32(layer)}, rest
		}
	}
	if role == "token_embd" { // only a tied head multiplies by the embeddings
		role = "output"
	}
	site := at.site(role)
	site.Weight = weight
	return site, at
}

// weightName returns the name of the weight that t is, or is a view of.
func (g *Graph) weightName(t *ggml.Tensor) (string, bool) {
	t = g.root(t)
	if t.Op() != "NONE" {
		return "", false
	}
	name, _ := uncopiedName(t)
	name, _, _ = strings.Cut(name, " (") // a copy of a view, such as "(reshaped)"
	// Late builds keep the cache's rotation matrices among the weights.
	return name, strings.Contains(name, ".weight") || t.Buffer.HoldsWeights() && !strings.HasPrefix(name, "cache_")
}

func nameSites(g *Graph) {
	at, taken := place{layer: profile.None}, map[string]int{}
	for _, n := range g.Nodes {
		if !n.IsProduct() {
			continue
		}
		if weight, ok := g.weightName(n.Source(0)); ok {
			n.Site, at = weightSite(weight)
			continue
		}
		// A product with no weight belongs to the layer of the last one with one.
		role := weightlessRole(n)
		n.Site = at.site(role)
		if taken[n.Site.Name]++; taken[n.Site.Name] > 1 {
			n.Site = at.site(role + "_" + strconv.Itoa(taken[n.Site.Name]))
		}
	}
}

var (
	// layerSuffix is how llama.cpp puts a layer in a name: kq-3, cache_k_l3.
	layerSuffix = regexp.MustCompile(`(-|_l)\d+$`)
	// madeUpName matches what ggml calls a tensor that was given no name.
	madeUpName = regexp.MustCompile(`^((node|leaf)_\d+)?( |$)`)
)

// weightlessRole goes by what a product does where it can, since older builds
// leave attention's products unnamed.
func weightlessRole(n *Node) string {
	g := n.graph
	if g.root(n.Source(1)).Op() == "SOFT_MAX" {
		return "kqv"
	}
	if n.softmax() != nil {
		return "kq"
	}
	if left, _ := uncopiedName(g.root(n.Source(0))); strings.Contains(left, "_rot") {
		return "rotation"
	}
	if name := n.Name(); !madeUpName.MatchString(name) {
		return layerSuffix.ReplaceAllString(name, "")
	}
	return "product"
}

// softmax returns the softmax that a product's result reaches through nothing
// but scaling, capping and a bias, or nil.
func (n *Node) softmax() *Node {
	const furthest = 40 // nodes; backends that reorder them move one by up to 20
	value := n.Tensor
	for _, next := range n.graph.Nodes[n.index+1 : min(n.index+furthest, len(n.graph.Nodes))] {
		if next.Source(0) != value {
			continue
		}
		switch next.Op() {
		case "SOFT_MAX":
			return next
		case "SCALE", "UNARY", "ADD":
			value = next.Tensor
		}
	}
	return nil
}

// precision returns what a product asks of its accumulator, or "" for nothing.
// The values are ggml_prec's; f32 was 1 before it was 10.
func (n *Node) precision() string {
	return map[int32]string{1: "f32", 10: "f32", 15: "bf16"}[n.Param(0)]
}
