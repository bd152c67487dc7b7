package profile

// A Fault is a place where the engine itself went wrong during the run: it made
// NaN or inf, or clamped a result. There is one for each site and cause, and it
// describes the first column that was hit.
type Fault struct {
	// Clamped says that the result was finite, but stuck at f16's end.
	Clamped bool `json:"clamped,omitempty"`
	// Site is a site's name, or the engine's own name for a node that is no site.
	Site   string `json:"site"`
	Layer  int32  `json:"layer"` // or None
	Op     string `json:"op"`
	Device string `json:"device"`

	Phase    Phase `json:"phase"`
	Prompt   int32 `json:"prompt"`
	Position int32 `json:"position"` // or None
	Expert   int32 `json:"expert"`   // or None
	Columns  int64 `json:"columns"`  // how many were hit

	Cause Cause `json:"cause"`
	// Kind and Value say which tensor was too large, and its true magnitude.
	// They are set when the cause is CauseOverflow.
	Kind  Kind    `json:"kind,omitempty"`
	Value float32 `json:"value,omitempty"`
	// Channel is of that tensor's true values, if it is a column that was read.
	Channel Channel `json:"channel,omitzero"`
	// InputsFinite and InputMax describe what the node read, weights aside.
	InputsFinite bool    `json:"inputs_finite"`
	InputMax     float32 `json:"input_max"`
	// Weight names the tensor of the model's file, for CauseWeights.
	Weight string `json:"weight,omitempty"`
	// Repaired says that every column that was hit was recomputed in f32 and put
	// back, so that what came after was measured truly.
	Repaired bool `json:"repaired"`
}

// Repeats reports whether the fault is counted with another, as one of its columns.
func (f Fault) Repeats(o Fault) bool {
	return f.Site == o.Site && f.Cause == o.Cause && f.Kind == o.Kind && f.Clamped == o.Clamped
}

// A Cause is the likely reason for a fault.
type Cause string

// The causes, as they are spelled in profiles.
const (
	// CauseOverflow: a tensor of the node is past what the backend narrows it to.
	CauseOverflow Cause = "overflow"
	// CauseWeights: the model's file holds NaN or inf.
	CauseWeights Cause = "weights"
	// CauseArithmetic: f32 itself gives NaN or inf here, as from 0/0 or 1e30².
	CauseArithmetic Cause = "arithmetic"
	// CauseKernel: everything fits f16 and f32 gives a finite result, so the
	// backend's kernel is suspect.
	CauseKernel Cause = "kernel"
	// CauseUnknown: the node's inputs were already bad, or a replay did not
	// show the fault again.
	CauseUnknown Cause = "unknown"
)

// Control compares the logits of the run with those of a repeat with no hook.
// The hook breaks kernel fusion, and so can hide a fault of a fused kernel.
type Control struct {
	Tokens int64 `json:"tokens"` // how many were compared
	// Differing counts tokens whose logits are not the same bits, and Changed
	// those whose likeliest next token is another.
	Differing int64 `json:"differing"`
	Changed   int64 `json:"changed"`
	// Nonfinite counts tokens whose logits have NaN or inf only without the hook.
	Nonfinite int64 `json:"nonfinite"`
	// Worst is the largest relative difference in a token's rms of logits, or in
	// its largest logit, among tokens that are finite in both. Prompt and Position
	// give the first non-finite token, or else the worst one.
	Worst    float32 `json:"worst"`
	Prompt   int32   `json:"prompt"`
	Position int32   `json:"position"`
}
