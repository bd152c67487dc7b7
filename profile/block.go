package profile

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

// Phase says what the model was doing when a column was read.
type Phase string

// The phases, as they are spelled in profiles.
const (
	PhasePrompt    Phase = "prompt"
	PhaseGenerated Phase = "generated"
	PhaseEncoder   Phase = "encoder"
	PhaseWarmup    Phase = "warmup"
)

// phases lists every phase.
var phases = []Phase{PhasePrompt, PhaseGenerated, PhaseEncoder, PhaseWarmup}

// None stands for a null layer, expert, head, position or token.
const None = arrowfile.Null

// A Block is consecutive columns of one kind at one site, from one chunk.
// Each slice has one element a column; Expert, Head, Token and Patch may instead be
// nil, which means None throughout.
type Block struct {
	Site   int // index into Run.Sites
	Kind   Kind
	Phase  Phase
	Prompt int32
	Chunk  int32 // counted within the prompt
	// Bound says that MaxAbs is an upper bound, and RMS 0, since the tensor never
	// existed. Only Score, ValueSum and RunningSum have bounds, below half of F16Max.
	Bound bool

	Position  []int32 // None for a column that belongs to no single token
	Token     []int32
	Expert    []int32
	Head      []int32
	MaxAbs    []float32 // the largest finite magnitude, or 0 if there is none
	RMS       []float32 // over the finite elements
	Nonfinite []int32   // how many elements are NaN or inf
	Patch     []int32   // of an image encoder: which of its [Slice]'s patches the column is
}

// Len returns the number of columns.
func (b *Block) Len() int { return len(b.MaxAbs) }

// The fields that code refers to, as indices into schema.
const (
	fieldKind field = iota
	fieldSite
	fieldRole
	fieldPhase
	fieldLayer
	fieldExpert
	fieldHead
	fieldPrompt
	fieldChunk
	fieldPosition
	fieldToken
	fieldMaxAbs
	fieldRMS
	fieldNonfinite
	fieldBound
	fieldPatch
)

// schema lists the file's Arrow columns. The writer, the spool, the digest, the reader and a
// Block's binary form all go by it. Saved spools and digests depend on its order, so a new
// column goes at the end, and is optional().
var schema = []fieldSpec{
	fieldKind: {
		name: "kind", typ: arrowfile.Dictionary,
		get: func(b *Block) int32 { return int32(slices.Index(Kinds, b.Kind)) },
		set: func(b *Block, i int32) { b.Kind = elementOrZero(Kinds, i) },
	},
	fieldSite: {
		name: "site", typ: arrowfile.Dictionary,
		get: func(b *Block) int32 { return int32(b.Site) },
		set: func(b *Block, i int32) { b.Site = int(i) },
	},
	fieldRole: {name: "role", typ: arrowfile.Dictionary, ofSite: func(s *writtenSite) int32 { return s.role }},
	fieldPhase: {
		name: "phase", typ: arrowfile.Dictionary,
		get: func(b *Block) int32 { return int32(slices.Index(phases, b.Phase)) },
		set: func(b *Block, i int32) { b.Phase = elementOrZero(phases, i) },
	},
	fieldLayer:     {name: "layer", typ: arrowfile.Int32, ofSite: func(s *writtenSite) int32 { return s.layer }},
	fieldExpert:    intPerRow("expert", func(b *Block) *[]int32 { return &b.Expert }).orNil(),
	fieldHead:      intPerRow("head", func(b *Block) *[]int32 { return &b.Head }).orNil(),
	fieldPrompt:    intPerBlock("prompt", func(b *Block) *int32 { return &b.Prompt }),
	fieldChunk:     intPerBlock("chunk", func(b *Block) *int32 { return &b.Chunk }),
	fieldPosition:  intPerRow("position", func(b *Block) *[]int32 { return &b.Position }),
	fieldToken:     intPerRow("token", func(b *Block) *[]int32 { return &b.Token }).orNil(),
	fieldMaxAbs:    floatPerRow("max_abs", func(b *Block) *[]float32 { return &b.MaxAbs }),
	fieldRMS:       floatPerRow("rms", func(b *Block) *[]float32 { return &b.RMS }),
	fieldNonfinite: intPerRow("nonfinite", func(b *Block) *[]int32 { return &b.Nonfinite }),
	fieldBound:     boolPerBlock("bound", func(b *Block) *bool { return &b.Bound }),
	fieldPatch:     intPerRow("patch", func(b *Block) *[]int32 { return &b.Patch }).optional(),
}

// A block that failed one of these checks would make a whole profile unreadable.

func (b *Block) checkNames(sites int) error {
	if b.Site < 0 || b.Site >= sites || !slices.Contains(Kinds, b.Kind) || !slices.Contains(phases, b.Phase) {
		return fmt.Errorf("a block has an unknown site (%d), kind (%q) or phase (%q)", b.Site, b.Kind, b.Phase)
	}
	return nil
}

func (b *Block) checkLengths() error {
	for f := range schema {
		spec := &schema[f]
		if !spec.perRow() {
			continue
		}
		values := spec.getRows(b)
		leftOut := values == nil && spec.mayBeNil
		if !leftOut && len(values) != b.Len() {
			return errors.New("a block's slices differ in length")
		}
	}
	return nil
}

// checkValues refuses what max_abs and nonfinite cannot be.
func checkValues(maxAbs []float32, nonfinite []int32) error {
	for _, v := range maxAbs {
		if !(v >= 0 && v <= math.MaxFloat32) {
			return fmt.Errorf("a max_abs is %v, which is no finite magnitude", v)
		}
	}
	for _, n := range nonfinite {
		if n < 0 {
			return errors.New("a nonfinite count is null or negative")
		}
	}
	return nil
}
