package profile

// Phase says what the model was doing when a column was read.
type Phase string

// The phases, as they are spelled in profiles.
const (
	PhasePrompt    Phase = "prompt"
	PhaseGenerated Phase = "generated"
	PhaseEncoder   Phase = "encoder"
	PhaseWarmup    Phase = "warmup"
)

// Phases lists every phase.
var Phases = []Phase{PhasePrompt, PhaseGenerated, PhaseEncoder, PhaseWarmup}

// None stands for a null layer, expert, head, position or token.
const None = -1

// A Block is consecutive columns of one kind at one site, from one chunk.
// Each slice has one element a column; Expert, Head and Token may instead be
// nil, which means None throughout.
type Block struct {
	Site   int // index into Run.Sites
	Kind   Kind
	Phase  Phase
	Prompt int32
	Chunk  int32 // counted within the prompt
	// Bound says that MaxAbs is an upper bound, and RMS 0, since the tensor never
	// existed. Only Score, ValueSum and RunningSum have bounds, below half of 65504.
	Bound bool

	Position  []int32 // None for a column that belongs to no single token
	Token     []int32
	Expert    []int32
	Head      []int32
	MaxAbs    []float32 // the largest finite magnitude, or 0 if there is none
	RMS       []float32 // over the finite elements
	Nonfinite []int32   // how many elements are NaN or inf
}

// Len returns the number of columns.
func (b *Block) Len() int { return len(b.MaxAbs) }
