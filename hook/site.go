//go:build cgo

package hook

import (
	"cmp"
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
	// weight is the weight's name in the model's file, or empty.
	weight string
}

// A place is the part of a site's name that gives its layer.
type place struct {
	stack string // such as "enc.", in a model with more than one stack of layers
	layer int32
}

func (p place) site(role string) *Site {
	name := p.stack + role
	if p.layer != profile.None {
		name = p.stack + "blk." + strconv.Itoa(int(p.layer)) + "." + role
	}
	return &Site{Name: name, Role: p.stack + role, Layer: p.layer}
}

// weightSite returns the site that is named after a weight.
func weightSite(weight string) (*Site, place) {
	role := strings.Replace(weight, ".weight", "", 1) // a LoRA factor ends in .weight.lora_a
	at := place{layer: profile.None}
	if stack, rest, ok := strings.Cut(role, "blk."); ok {
		number, rest, _ := strings.Cut(rest, ".")
		if layer, err := strconv.ParseUint(number, 10, 31); err == nil {
			at = place{stack, int32(layer)}
			role = rest
		}
	}
	if role == "token_embd" { // only a tied head multiplies by the embeddings
		role = "output"
	}
	site := at.site(role)
	site.weight = weight
	return site, at
}

// FollowsPooling reports whether a weight belongs to a classifier or a projection
// that reads one column for the whole sequence. It runs only with embeddings on.
func FollowsPooling(weight string) bool {
	return strings.HasPrefix(weight, "cls.") || strings.HasPrefix(weight, "dense_")
}

// weightName returns the name of the weight that t is, or is a view of.
func (g *Graph) weightName(t *ggml.Tensor) (string, bool) {
	t = g.root(t)
	if t.Op() != "NONE" {
		return "", false
	}
	if name, given := g.weightNames[t]; given {
		return name, true
	}
	name, _, _ := strings.Cut(nameOf(t), " (") // a copy of a view, such as "(reshaped)"
	// Late builds keep the cache's rotation matrices among the weights.
	if strings.Contains(name, ".weight") || t.Buffer.HoldsWeights() && !strings.HasPrefix(name, "cache_") {
		return cmp.Or(name, "leaf_0"), true
	}
	return "", false
}

func (g *Graph) isWeight(t *ggml.Tensor) bool {
	_, ok := g.weightName(t)
	return ok
}

// A namer names the sites that have no weight, in graph order. Such a site belongs
// to the layer of the weight that it follows from, or failing that to the layer of
// the last matmul with one.
type namer struct {
	last  place
	taken map[string]int
}

func newNamer() *namer { return &namer{last: place{layer: profile.None}, taken: map[string]int{}} }

func (m *namer) site(n *Node, role string) *Site {
	at := m.last
	if weight := n.weightUpstream(); weight != "" {
		_, at = weightSite(weight)
	}
	if at.stack == "" && n.graph.batch.isImage {
		at.stack = imageStack
	}
	return m.unique(at.site(role))
}

// unique numbers the second and later sites of one name.
func (m *namer) unique(s *Site) *Site {
	m.taken[s.Name]++
	if count := m.taken[s.Name]; count > 1 {
		s.Name += "_" + strconv.Itoa(count)
		s.Role += "_" + strconv.Itoa(count)
	}
	return s
}

// normSite names a norm after its weight, or else by its role.
func (m *namer) normSite(n *Node, role string) *Site {
	weight, ok := n.normWeight()
	if !ok || autoName.MatchString(weight) {
		return m.site(n, role)
	}
	site, _ := weightSite(weight)
	return site
}

// nameSites names the matmuls, attention and the norms of whole tokens.
func nameSites(g *Graph) {
	names := newNamer()
	for _, n := range g.Nodes {
		n.Attention = findAttention(n)
		switch {
		case n.Attention != nil && strings.Contains(n.weightUpstream(), "cross_attn"):
			n.Site = names.site(n, "cross_attn")
		case n.Attention != nil:
			n.Site = names.site(n, "attn")
		case n.IsMatmul():
			if weight, ok := g.weightName(n.source(n.weightSource())); ok {
				n.Site, names.last = weightSite(weight)
			} else if weight, ok := n.copiedWeight(); ok {
				n.Site, names.last = weightSite(weight)
				n.Site.weight = "" // the file does not have it in this layout
			} else {
				n.Site = names.site(n, weightlessRole(n))
			}
		case n.isTokenNorm():
			n.Site = names.normSite(n, "norm")
		}
	}
}

// nameOtherSites names the rest. They come after, since no name may depend on them.
func nameOtherSites(g *Graph) {
	names := newNamer()
	sites := map[*Node]*Site{}
	for _, n := range g.Nodes {
		switch {
		case n.IsMatmul() && n.Site.weight != "":
			_, names.last = weightSite(n.Site.weight)
		case n.Site != nil:
		case n.isNorm() && n.Op() == "GROUP_NORM":
			sites[n] = names.normSite(n, "group_norm")
		case n.isNorm():
			sites[n] = names.normSite(n, "head_norm")
		case n.isMatmulLike():
			sites[n] = names.matmulLikeSite(n)
		case n.cast != nil && n.cast.kind == profile.Cast:
			sites[n] = names.castSite(n)
		}
	}
	for n, site := range sites {
		n.Site = site
	}
}

// matmulLikeSite names a convolution after its kernel, and the rest after their operation.
func (m *namer) matmulLikeSite(n *Node) *Site {
	weight, ok := n.graph.weightName(n.source(0))
	if !ok || autoName.MatchString(weight) {
		return m.site(n, strings.ToLower(n.Op()))
	}
	site, _ := weightSite(weight)
	site.weight = "" // it is no matmul's
	return site
}

// castSite names a cast after the matmul that reads it, or else that it follows from.
func (m *namer) castSite(n *Node) *Site {
	reader := n
	for reader.reader("MUL_MAT") == nil && reader.reader("RESHAPE", "VIEW", "PERMUTE") != nil {
		reader = reader.reader("RESHAPE", "VIEW", "PERMUTE")
	}
	var after *Site
	if matmul := reader.reader("MUL_MAT"); matmul != nil {
		after = matmul.Site
	} else if weight := n.weightUpstream(); weight != "" {
		after, _ = weightSite(weight)
	} else {
		return m.site(n, "cast")
	}
	return m.unique(&Site{Name: after.Name + ".cast", Role: after.Role + ".cast", Layer: after.Layer})
}

// weightUpstream returns the last weight that the node's activation, or its Q,
// went through, or "". The order of the nodes cannot tell: Vulkan moves up those
// that wait for nothing, such as the K and V of a later cross-attention.
func (n *Node) weightUpstream() string {
	for n != nil && (n.Site == nil || n.Site.weight == "") {
		source := 0
		if n.IsMatmul() {
			source = 1
		}
		n = n.graph.byTensor[n.source(source)]
	}
	if n == nil {
		return ""
	}
	return n.Site.weight
}

// isTokenNorm reports whether the node normalizes one column for each token, as
// a norm of the residual stream does and a norm of each head does not.
func (n *Node) isTokenNorm() bool {
	return (n.Op() == "RMS_NORM" || n.Op() == "NORM") && n.Runs() && n.Columns() == len(n.Batch().Tokens)
}

func (n *Node) normWeight() (string, bool) {
	if reshaped := n.reader("RESHAPE"); n.Op() == "GROUP_NORM" && reshaped != nil {
		n = reshaped // llama.cpp gives it a dimension more, and takes that away again
	}
	if scaled := n.reader("MUL"); scaled != nil {
		return n.graph.weightName(scaled.source(1))
	}
	return "", false
}

var (
	// layerSuffix is how llama.cpp puts a layer in a name: kq-3, cache_k_l3.
	layerSuffix = regexp.MustCompile(`(-|_l)\d+$`)
	// autoName matches what ggml calls a tensor that was given no name.
	autoName = regexp.MustCompile(`^((node|leaf)_\d+)?( |$)`)
)

// weightlessRole goes by what a matmul does where it can, since older builds
// leave attention's matmuls unnamed.
func weightlessRole(n *Node) string {
	g := n.graph
	if g.root(n.source(1)).Op() == "SOFT_MAX" {
		return "kqv"
	}
	if n.softmax() != nil {
		return "kq"
	}
	if strings.Contains(nameOf(g.root(n.source(0))), "_rot") {
		return n.rotates() + "_rotation"
	}
	if name := n.Name(); !autoName.MatchString(name) {
		return layerSuffix.ReplaceAllString(name, "")
	}
	return "product"
}

// rotates says what a Hadamard matmul rotates, by where its result goes.
func (n *Node) rotates() string {
	for r := n; r != nil; r = r.reader("VIEW", "RESHAPE", "PERMUTE", "CONT", "PAD") {
		if writer := r.reader("SET_ROWS"); writer != nil {
			if writer.ViewSrc != nil && strings.Contains(writer.ViewSrc.Name(), "v_l") {
				return "v"
			}
			return "k"
		}
		next := r.reader("FLASH_ATTN_EXT", "MUL_MAT")
		if next != nil && (!next.IsMatmul() || next.softmax() != nil) {
			return "q"
		}
	}
	return "kqv"
}
