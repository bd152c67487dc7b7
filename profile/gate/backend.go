package gate

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// A Backend is one of ggml's, and what it narrows.
type Backend struct {
	Name  string // as reports spell it
	Flags []string
	// Tested says that test/backends holds the Narrowings to the real backend.
	// Otherwise they are only read from its source.
	Tested bool
	// isGPU says that it leaves to the CPU a matmul that asks for an f32 or bf16
	// source, or whose weight has one of the unsupported types.
	isGPU       bool
	unsupported []string
	// devices are what the names of its devices start with.
	devices    []string
	Narrowings []Narrowing
}

// A Narrowing is a place where a backend keeps a tensor in less than f32's range.
type Narrowing struct {
	Kind  profile.Kind
	What  string  // what exceeds the limit, as in "blk.9.ffn_down's accumulator"
	Limit float64 // the largest magnitude that it holds
	// OverScale says that attention's scale is applied first, which divides the limit.
	OverScale bool

	// weights are ggml's names of the weight types that it applies to, and except
	// those that it does not. With neither, it applies to all.
	weights, except []string
	// Ops are those that it applies to. With none, a row for a matmul's tensor
	// applies to MUL_MAT and MUL_MAT_ID, and any other row to every op.
	Ops []string
	// Sites, if set, picks the sites that it applies to.
	Sites *SiteClass
	// unlessF32 says that a node escapes it by asking for an f32 or bf16 accumulator.
	unlessF32 bool
	// ofCache, if set, is Key or Value. The CPU escapes the row if its cache has f32's range for that.
	ofCache profile.Kind
	// unlessEnv are the environment variables that together keep the backend off this path.
	unlessEnv []string
	// OnCPU says that it applies to the matmuls that a GPU leaves to the CPU. No
	// other row does.
	OnCPU bool
	// Widths are the least and most tokens in a batch that take this path; 0 is no
	// limit. oldWidths, if set, are those of builds before SourceCommit.
	Widths, oldWidths [2]int
	// earliest, if set, is the least tokens at which a few GPUs take it.
	earliest int
	// Only names the hardware that takes it, if not all does. With names settings.
	Only, With string
	// until is set if TestedBuild does this and SourceCommit does not. It is the
	// first version of ggml of which no build does.
	until ggmlVersion
	// source says where it was read, in the backend's folder of ggml/src.
	source string
}

// A SiteClass is a set of sites that weight types and ops cannot describe.
type SiteClass struct {
	Text string // as in "for KQ and KQV"
	has  func(*profile.Site) bool
}

// BackendFlags lists the names that FindBackend takes.
func BackendFlags() (names []string) {
	for _, b := range Backends {
		names = append(names, b.Flags...)
	}
	return names
}

// FindBackend returns the backend with that name, in any case.
func FindBackend(name string) (Backend, error) {
	for _, b := range Backends {
		if containsFold(b.Flags, name) {
			return b, nil
		}
	}
	flags := strings.Join(BackendFlags(), ", ")
	if containsFold(UncoveredBackends, name) {
		return Backend{}, fmt.Errorf("%q is not covered: rangeprof does not know what that backend narrows; "+
			"hold every kind to f16 with --gate all, or name one of %s", name, flags)
	}
	return Backend{}, fmt.Errorf("%q is no backend; they are %s", name, flags)
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
}

// narrowingsOf lists the rows that hold for a site's tensor in the engine's build,
// at some batch width. Gates and predictions both ask here, so they agree.
func (b *Backend) narrowingsOf(e *profile.Engine, s *profile.Site, kind profile.Kind) (list []*Narrowing) {
	onCPU := b.leavesToCPU(e, s)
	for i := range b.Narrowings {
		n := &b.Narrowings[i]
		switch {
		case !kind.LimitedAs(n.Kind) || !n.applies(s, onCPU) || n.goneFrom(e) || b.escapesF16(n, s):
		case n.isCache():
			list = append(list, b.inCache(n, s))
		default:
			list = append(list, n.resolved(e, s))
		}
	}
	return list
}

// narrowest returns the narrowing of a site's tensor with the lowest limit, or nil.
func (b *Backend) narrowest(e *profile.Engine, s *profile.Site, kind profile.Kind) (found *Narrowing) {
	for _, n := range b.narrowingsOf(e, s, kind) {
		if found == nil || n.Limit < found.Limit {
			found = n
		}
	}
	return found
}

// anyNarrows reports whether some backend narrows a site's tensor.
func anyNarrows(e *profile.Engine, s *profile.Site, kind profile.Kind) bool {
	return slices.ContainsFunc(Backends, func(b Backend) bool { return b.narrowest(e, s, kind) != nil })
}

// leavesToCPU reports whether the backend's supports_op refuses a site's matmul.
// Builds before SourceCommit could ask for a source's precision and not get it.
func (b *Backend) leavesToCPU(e *profile.Engine, s *profile.Site) bool {
	refusesPrecision := b.isGPU && hasF32Range(s.SourcePrecision) && isPast(e, afterSource)
	return s.IsMatmul() && (refusesPrecision || containsFold(b.unsupported, s.WeightType))
}

func hasF32Range(precision string) bool { return precision == "f32" || precision == "bf16" }

func (n *Narrowing) goneFrom(e *profile.Engine) bool { return n.IsOld() && isPast(e, n.until) }

// isCache reports whether the row is the cache itself.
func (n *Narrowing) isCache() bool { return n.ofCache == n.Kind }

// IsOld reports whether SourceCommit no longer does this.
func (n *Narrowing) IsOld() bool { return n.until != ggmlVersion{} }

// IsCommon reports whether today's builds do this on all of the backend's hardware.
func (n *Narrowing) IsCommon() bool { return n.Only == "" && !n.IsOld() }

// matmulKinds are the tensors that a matmul's own kernel narrows.
var matmulKinds = []profile.Kind{profile.Input, profile.Output, profile.BlockSum, profile.Weight}

func (n *Narrowing) applies(s *profile.Site, onCPU bool) bool {
	ofMatmul := slices.Contains(matmulKinds, n.Kind)
	switch {
	case ofMatmul && n.OnCPU != onCPU:
		return false
	case ofMatmul && n.Ops == nil && !s.IsMatmul():
		return false
	case n.Ops != nil && !slices.Contains(n.Ops, opOf(s)):
		return false
	case n.Sites != nil && !n.Sites.has(s):
		return false
	case n.unlessF32 && hasF32Range(s.Precision):
		return false
	}
	weight, known := multipliesBy(s)
	return !known || (n.weights == nil || containsFold(n.weights, weight)) && !containsFold(n.except, weight)
}

// resolved returns the row with the limit and widths that it has at a site, in a build.
// A scale that was not recorded is taken for 1; the usual one is far less.
func (n *Narrowing) resolved(e *profile.Engine, s *profile.Site) *Narrowing {
	row := *n
	switch {
	case n.OverScale && s.Scale != 0:
		row.Limit /= math.Abs(float64(s.Scale))
	case n.oldWidths != [2]int{} && !isPast(e, afterSource):
		row.Widths = n.oldWidths
	default:
		return n
	}
	return &row
}

func opOf(s *profile.Site) string { return cmp.Or(s.Op, "MUL_MAT") }

// attentionRole matches KQ and KQV, in any stack of layers: kq, dec.kqv_2.
var attentionRole = regexp.MustCompile(`(^|\.)kqv?(_\d+)?$`)

// multipliesBy returns the type of a site's weight, or of what stands in its place.
// That of a direct convolution's kernel is not known.
func multipliesBy(s *profile.Site) (weightType string, known bool) {
	switch {
	case s.HasWeight():
		return s.WeightType, true
	case attentionRole.MatchString(s.Role):
		return cacheOperand(s), true
	}
	return "f32", s.IsMatmul()
}
