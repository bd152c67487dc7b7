package proof

import (
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/profile"
)

// DefaultKL is the mean KL divergence that a simulation allows, in nats.
const DefaultKL = 1e-3

// Facts say where a proof's run came from. They get posted in public, so like a
// profile's they hold no folder, host name or credential.
type Facts struct {
	Version  string           `json:"version"`
	Model    profile.Model    `json:"model"`
	Engine   profile.Engine   `json:"engine"`
	Settings profile.Settings `json:"settings"`
	Prompts  []profile.Prompt `json:"prompts"`
	// Tokens were run in Seconds, which leave out loading.
	Tokens   int64   `json:"tokens"`
	Seconds  float64 `json:"seconds"`
	Complete bool    `json:"complete"`
}

// A Simulation is what narrowing does to a model.
type Simulation struct {
	Run     Facts   `json:"run"`
	Adapter string  `json:"adapter"`
	MaxKL   float64 `json:"max_kl"`
	MaxNMSE float64 `json:"max_nmse"`
	// Patterns chose the sites that are narrowed, if not all are.
	Patterns []string `json:"sites,omitempty"`
	// Products were computed in the reference, of which Streamed had weights that
	// did not stay on the adapter.
	Products int64   `json:"products"`
	Streamed int64   `json:"streamed"`
	Trials   []Trial `json:"narrowings"`
}

// A Trial is one narrowing. Its logits come from a run of its own. Its sites are
// measured on the reference's activations, so that one's damage hides no other's.
type Trial struct {
	Name   string         `json:"name"`
	Logits measure.Logits `json:"logits"`
	Sites  []Site         `json:"sites"`
}

// A Verification is how a backend's nodes compare with the reference.
type Verification struct {
	Run     Facts   `json:"run"`
	MaxNMSE float64 `json:"max_nmse"` // or more, where rounding must cost more
	Passes  []Pass  `json:"batches"`
	Cases   []Case  `json:"cases"`
}

// A Pass is one run over the prompts.
type Pass struct {
	Batch  int `json:"batch"`  // the tokens that a graph was to have
	Widest int `json:"widest"` // the most that one had
	// Repeated says that a prompt was repeated to make a whole batch, or a ragged one.
	Repeated bool   `json:"repeated"`
	Sites    []Site `json:"sites"`
}

// A Case is a matmul that failed, for others to run.
type Case struct {
	Site   string `json:"site"`
	Batch  int    `json:"batch"` // and Widest are those of its pass
	Widest int    `json:"widest"`
	File   string `json:"file,omitempty"` // base name, if it was saved
	Test   string `json:"test_backend_ops"`
}

// A Comparison is how B's logits compare with A's, which are the base.
type Comparison struct {
	A Side `json:"a"`
	B Side `json:"b"`
	// Changes say what makes B another, as the flags that were given.
	Changes []string `json:"changes"`
	MaxKL   float64  `json:"max_kl"`
	// JumpDecides says that no limit was given, so that above AgreeingKL a jump in the error fails too.
	JumpDecides bool `json:"jump_decides"`
	// Exact says that only bit-identical logits pass.
	Exact      bool           `json:"require_identical"`
	SecondHalf bool           `json:"second_half"`
	Logits     measure.Logits `json:"logits"`
	Greedy     Greedy         `json:"greedy"`
	// Trace is nil if no logits differ.
	Trace *Trace `json:"first_difference"`
	// Nodes is nil if the mean KL divergence is within MaxKL, and either that limit was
	// given or it is within AgreeingKL too.
	Nodes *NodeErrors `json:"error_by_node"`
	// Refusal says why B is not what was asked for. There is then nothing to report.
	Refusal string `json:"-"`
}

// A Side is A or B.
type Side struct {
	Facts
	Prompt    Speed `json:"prompt_speed"`
	Generated Speed `json:"generated_speed"`
}

// A Speed is that of batches with no hook.
type Speed struct {
	Tokens  int64   `json:"tokens"`
	Seconds float64 `json:"seconds"`
	// Cold says that they include the first batch, which pays for warming up. It is
	// left out if enough others follow.
	Cold bool `json:"cold"`
}

// Greedy says whether A and B generate the same text.
type Greedy struct {
	Tokens int64 `json:"tokens"` // that were compared
	// Split is where they diverge, and is nil if they never do.
	Split *measure.Place `json:"split"`
	// A and B are the text of each one's token there, unless text is not kept.
	A string `json:"a,omitempty"`
	B string `json:"b,omitempty"`
	// Common is what both generated before that, after the same prompt. It is kept with A and B.
	Common string `json:"common,omitempty"`
}

// A Trace is a batch of the first chunks whose logits differ, replayed node by node.
type Trace struct {
	measure.Place     // of the batch's first token
	Tokens        int `json:"tokens"`
	// Same counts the nodes before the first that differs, and Unmatched those of
	// A's among them that B's graph lacks.
	Same      int `json:"same"`
	Unmatched int `json:"unmatched"`
	// Node is empty if none differs. Devices are A's and B's.
	Node    string    `json:"node,omitempty"`
	Op      string    `json:"op,omitempty"`
	Layer   int32     `json:"layer"`
	Devices [2]string `json:"devices"`
}

// Identical reports whether there were logits, and all had the same bits.
func (c *Comparison) Identical() bool { return c.Logits.Positions > 0 && c.Logits.Differing == 0 }

// NeedsNodes reports whether the logits leave the verdict to the error by node.
func (c *Comparison) NeedsNodes() bool {
	return c.JumpDecides && !c.Logits.MeanKL.Within(AgreeingKL) && c.Logits.MeanKL.Within(c.MaxKL)
}

// SameText reports whether greedy text was generated, and had the same bytes.
func (c *Comparison) SameText() bool { return c.Greedy.Tokens > 0 && c.Greedy.Split == nil }
