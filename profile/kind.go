package profile

import "slices"

// Kind says which tensor of a site was measured.
type Kind string

// The kinds, as they are spelled in profiles, flags and reports.
const (
	Input      Kind = "input"       // the activation of a matmul
	Output     Kind = "output"      // its result
	BlockSum   Kind = "block_sum"   // signed sums of each block of 32 in the activation
	Query      Kind = "query"       // what attention takes in, before any cast
	Key        Kind = "key"         // likewise
	Value      Kind = "value"       // likewise
	Score      Kind = "score"       // Q·K before the scale, where the mask lets it through
	ValueSum   Kind = "value_sum"   // the sum over V before it is normalized
	NormInput  Kind = "norm_input"  // what a norm reads
	RunningSum Kind = "running_sum" // the largest sum of consecutive terms on the way to a result
	Cast       Kind = "cast"        // what the graph casts to a narrower type, besides K and V
	Weight     Kind = "weight"      // the rows of a matmul's weight
)

// kindTraits is all that the code needs to know of a kind.
type kindTraits struct {
	kind Kind
	// step orders the tensors of one site as they are made.
	step int
	// since is the first profile format that has the kind.
	since int
	// always says that it is recorded whatever kinds a run asks for.
	always bool
	// lowerEdge says that a column can be too small as well as too large.
	lowerEdge bool
	// shared says that sites which read one activation have the same columns.
	shared bool
	// bounded says that a row may hold an upper bound in place of the value.
	bounded bool
	// follows names the kind that it is recorded with, and whose limits it has.
	follows Kind
}

// kindTable is in the order that reports show. A spool stores each row's kind as
// an index into it, so a new kind goes at the end.
var kindTable = []kindTraits{
	{kind: Input, step: 3, since: 1, always: true, lowerEdge: true, shared: true},
	{kind: Output, step: 5, since: 1},
	{kind: BlockSum, step: 4, since: 1, shared: true},
	{kind: Query, step: 7, since: 1},
	{kind: Key, step: 8, since: 1, lowerEdge: true},
	{kind: Value, step: 9, since: 1, lowerEdge: true},
	{kind: Score, step: 10, since: 1, bounded: true},
	{kind: ValueSum, step: 11, since: 1, bounded: true},
	{kind: NormInput, step: 1, since: 1},
	{kind: RunningSum, step: 6, since: 2, bounded: true, follows: Output},
	{kind: Cast, step: 2, since: 2, always: true},
	{kind: Weight, step: 0, since: 2, always: true, lowerEdge: true},
}

// Kinds lists every kind in the order that reports show them.
var Kinds = kindsOf(kindTable)

// graphOrder lists every kind in the order that a site's tensors are made.
var graphOrder = kindsOf(slices.SortedFunc(slices.Values(kindTable),
	func(a, b kindTraits) int { return a.step - b.step }))

func kindsOf(table []kindTraits) (kinds []Kind) {
	for _, traits := range table {
		kinds = append(kinds, traits.kind)
	}
	return kinds
}

// traits is empty for an unknown kind.
func (k Kind) traits() *kindTraits {
	if i := slices.Index(Kinds, k); i >= 0 {
		return &kindTable[i]
	}
	return &kindTraits{}
}

// HasLowerEdge reports whether a column of the kind can be too small for f16.
func (k Kind) HasLowerEdge() bool { return k.traits().lowerEdge }

// MayBeBound reports whether a row of the kind can hold an upper bound in place of its value.
func (k Kind) MayBeBound() bool { return k.traits().bounded }

// LimitedAs reports whether a limit that is stated for other holds for k.
func (k Kind) LimitedAs(other Kind) bool {
	return k == other || other != "" && k.traits().follows == other
}

// RecordedWith reports whether a run that asks for some kinds records k.
func (k Kind) RecordedWith(asked []Kind) bool {
	return k.traits().always || slices.ContainsFunc(asked, k.LimitedAs)
}

// WithInput returns some kinds and Input, in the order of Kinds.
func WithInput(asked []Kind) []Kind {
	return slices.DeleteFunc(slices.Clone(Kinds), func(k Kind) bool { return k != Input && !slices.Contains(asked, k) })
}

// KnowsKind reports whether the release that made the run had the kind. A run is
// judged on those alone.
func (r *Run) KnowsKind(k Kind) bool { return r.Format == 0 || r.Format >= k.traits().since }

// Recorded reports whether the run set out to record a kind.
func (r *Run) Recorded(k Kind) bool { return r.KnowsKind(k) && k.RecordedWith(r.Kinds) }
