package gate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

const (
	cacheBlock = 32 // elements that share a scale, in every block type below
	f8         = "f8_e4m3"
	flashOp    = "FLASH_ATTN_EXT"
)

// A cacheType is what -ctk or -ctv can name.
type cacheType struct {
	name string
	// limit is the largest magnitude that it holds. A block's scale, and its offset if it has one, is an f16.
	limit float64
	// levels is how many steps make a block's largest magnitude, or 0 if the type has no blocks.
	// A block with an offset is taken to have both signs, and IQ4_NL's uneven steps are averaged.
	levels float64
}

// cacheTypes are in order of size. They are read from ggml-quants.c and ggml-impl.h.
var cacheTypes = []cacheType{
	{"q4_0", 8 * profile.F16Max, 8},
	{"iq4_nl", 127 * profile.F16Max, 7.9},
	{"q4_1", profile.F16Max, 7.5},
	{"q5_0", 16 * profile.F16Max, 16},
	{"q5_1", profile.F16Max, 15.5},
	{f8, profile.WindowOf(f8, 0).High, 0},
	{"q8_0", profile.Q8Max, 127},
	{"f16", profile.F16Max, 0},
	{"bf16", profile.WindowOf("bf16", 0).High, 0},
	{"f32", profile.WindowOf("bf16", 0).High, 0},
}

// CacheTypes lists what a Policy's CacheType can be.
func CacheTypes() (names []string) {
	for _, t := range cacheTypes {
		names = append(names, t.name)
	}
	return names
}

// findCacheType returns the zero cacheType for a name that is unknown.
func findCacheType(name string) cacheType {
	if i := slices.IndexFunc(cacheTypes, func(t cacheType) bool { return t.name == name }); i >= 0 {
		return cacheTypes[i]
	}
	return cacheType{}
}

func checkCacheType(name string) error {
	if name != "" && findCacheType(name).name == "" {
		return fmt.Errorf("%q is no cache type; they are %s", name, strings.Join(CacheTypes(), ", "))
	}
	return nil
}

func (t cacheType) hasBlocks() bool { return t.levels > 0 }

// isCoarse reports whether rounding to the type can matter, even inside its range.
func (t cacheType) isCoarse() bool { return t.hasBlocks() || t.name == f8 }

// window has f16's lower edge for a coarse type too. What its steps cost above that is a [CacheLoss].
func (t cacheType) window() profile.Window {
	switch {
	case t.isCoarse():
		return profile.Window{Prescale: 1, Low: profile.F16Min, High: t.limit, DType: t.name}
	case t.name == "f32":
		return profile.WindowOf("bf16", 0)
	}
	return profile.WindowOf(t.name, 0)
}

// cacheTypeAt returns the type that a site's tensor has by the time that attention reads it. That is f16
// for what has no cache, and for an f32 cache that llama.cpp casts for flash attention.
func cacheTypeAt(s *profile.Site, kind profile.Kind) cacheType {
	t := findCacheType(s.Cache[kind].Type)
	if t.name == "" || t.name == "f32" && s.Op == flashOp {
		return findCacheType("f16")
	}
	return t
}

// inCache returns one of sharedRows as it is for a site's cache. A GPU's kernels may convert
// any cache to f16.
func (b *Backend) inCache(n *Narrowing, s *profile.Site) *Narrowing {
	t := cacheTypeAt(s, n.Kind)
	row := *n
	switch own := cmp.Or(s.Cache[n.Kind].Type, "f16"); {
	case own == "f16":
		return n
	case t.name == "f16" || b.isGPU && t.limit > profile.F16Max:
		row.With = "where attention converts the " + own + " cache to f16"
	default:
		row.Limit = t.limit
		row.With = "with the " + own + " cache"
	}
	return &row
}

// escapesF16 reports whether a row is only about an f16 cache, and the site has a wider one.
func (b *Backend) escapesF16(n *Narrowing, s *profile.Site) bool {
	return !b.isGPU && hasF32Range(cacheTypeAt(s, n.ofCache).name)
}

// cacheOperand returns the type of what KQ or KQV multiplies by. A coarse one stands as f16, to which
// a backend may convert it.
func cacheOperand(s *profile.Site) string {
	kind := profile.Key
	if strings.Contains(s.Role, "kqv") {
		kind = profile.Value
	}
	if t := cacheTypeAt(s, kind); hasF32Range(t.name) {
		return t.name
	}
	return "f16"
}
