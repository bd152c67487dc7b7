package profile

import (
	"slices"
	"time"
)

// Format is the version of the profile format that this package writes.
const Format = 2

// Run is everything that a profile knows besides its columns. It is stored as
// JSON in the schema's metadata. Profiles get posted in public, so nothing
// here may hold a folder, a host name or a credential.
type Run struct {
	Format   int      `json:"format"`
	Version  string   `json:"version"` // of rangeprof
	Model    Model    `json:"model"`
	Engine   Engine   `json:"engine"`
	Settings Settings `json:"settings"`
	Kinds    []Kind   `json:"kinds"` // the kinds that were recorded
	Prompts  []Prompt `json:"prompts"`
	Images   []Image  `json:"images,omitempty"`
	Slices   []Slice  `json:"slices,omitempty"` // of the images, in each prompt

	Tokens        int64 `json:"tokens"` // how many were evaluated
	TokensPlanned int64 `json:"tokens_planned"`
	ChunksDone    int   `json:"chunks_done"`
	ChunksPlanned int   `json:"chunks_planned"`
	// Stopped says why the run ended early. It is empty if it did not.
	Stopped string `json:"stopped,omitempty"`
	// Shards lists the shares of the corpus that the run has, if it lacks others.
	// The tokens and chunks above are then those of these shares alone.
	Shards []Shard `json:"shards,omitempty"`

	Sites    []Site    `json:"sites"` // in the order first seen, which is graph order
	Gaps     []Gap     `json:"gaps,omitempty"`
	Excerpts []Excerpt `json:"excerpts,omitempty"`
	Faults   []Fault   `json:"faults,omitempty"`  // in the order that they happened
	Control  *Control  `json:"control,omitempty"` // nil unless one was asked for
	// Unused lists the model's matrices that no graph read, such as those of a
	// draft head. No verdict covers them.
	Unused []string `json:"unused,omitempty"`

	// NonfiniteWeights and ZeroWeights are the tensors of the model and its adapters
	// that have NaN or inf, and the matrices that have only zeros, read or not.
	NonfiniteWeights []NonfiniteWeight `json:"nonfinite_weights,omitempty"`
	ZeroWeights      []string          `json:"zero_weights,omitempty"`
	// Flushed counts, by site, the columns that were too small for the engine's f16
	// and were computed again, so that later figures are true.
	Flushed map[string]int64 `json:"flushed,omitempty"`

	// Program is set if the columns were read in another program.
	Program *Program `json:"program,omitempty"`
	// Uncomputed counts, by site, the tokens that such a program did not compute
	// it for, as llama.cpp does not its last FFN for a token without logits.
	Uncomputed map[string]int64 `json:"uncomputed,omitempty"`
	// WarmupTokens counts those of warm-up batches. They are not among Tokens, and
	// only Scan shows their columns.
	WarmupTokens int64 `json:"warmup_tokens,omitempty"`

	Reduction   Reduction `json:"reduction"`
	Started     time.Time `json:"started,omitzero"` // at the first token
	LoadSeconds float64   `json:"load_seconds"`     // until the first token
	Seconds     float64   `json:"seconds"`          // from the first token to the last
}

// A Program is one that rangeprof was attached to. Its arguments are not kept,
// since they can hold a prompt or a key. Its batches are the run's chunks.
type Program struct {
	Name string `json:"name"` // without its folder
	// Status says how it ended, such as "exit status 0". It is empty until then.
	Status    string `json:"status,omitempty"`
	Every     int    `json:"every"`     // one batch in this many was watched
	Processes int    `json:"processes"` // how many ran a graph
	// Models are the files of its models besides the run's own, without folders.
	Models []string `json:"models,omitempty"`
}

// Model identifies the weights.
type Model struct {
	Name         string `json:"name"`
	File         string `json:"file,omitempty"` // base name, or owner/repo:quant
	Architecture string `json:"architecture,omitempty"`
	Quantization string `json:"quantization,omitempty"` // such as Q4_K_M
	// Fingerprint is a hash over all of the model's bytes. In format 1 it has 32
	// digits, not 64, and covers only samples of each tensor.
	Fingerprint string `json:"fingerprint,omitempty"`
	// Adapters has the fingerprint of each LoRA adapter, in the order applied.
	Adapters []string `json:"adapters,omitempty"`
	// Projector is the fingerprint of the file with the image encoder, if one ran.
	Projector string `json:"projector,omitempty"`
	Layers    int    `json:"layers,omitempty"`
	Synthetic bool   `json:"synthetic,omitempty"` // made by rangeprof, not trained
	// TrainedContext and SlidingWindow are in tokens, and 0 if the file does not say.
	TrainedContext int `json:"trained_context,omitempty"`
	SlidingWindow  int `json:"sliding_window,omitempty"`
	// CacheScales says that the file has scales, by which an f8_e4m3 cache alone divides K and V.
	CacheScales bool `json:"cache_scales,omitempty"`
}

// Engine identifies the llama.cpp that did the inference.
type Engine struct {
	Build   string            `json:"build"` // such as b9222; empty if it cannot be told
	Commit  string            `json:"commit,omitempty"`
	Hash    string            `json:"hash"`          // SHA-256 over its libraries
	Devices []Device          `json:"devices"`       // those that the run could use
	Env     map[string]string `json:"env,omitempty"` // GGML_* settings

	// Version, GGMLVersion and GGMLCommit are what its libraries say of themselves, such as
	// 1.0.0. Modified tells that they were built with changes on top of that commit.
	Version     string `json:"version,omitempty"`
	GGMLVersion string `json:"ggml_version,omitempty"`
	GGMLCommit  string `json:"ggml_commit,omitempty"`
	Modified    bool   `json:"modified,omitempty"`
}

// Device is one of the engine's devices.
type Device struct {
	Name        string `json:"name"`        // such as Vulkan0
	Description string `json:"description"` // such as NVIDIA H100
}

// Settings are the engine's flags with the defaults filled in.
type Settings struct {
	Context int `json:"context"`
	// CutAt is the length of the chunks that prompts were cut into. It is 0 if each
	// ran whole, and in format 1, where that length is Context.
	CutAt  int `json:"cut_at,omitempty"`
	Batch  int `json:"batch"`
	Ubatch int `json:"ubatch"`
	// Parallel is the most chunks that were planned to share a batch. It is 0 if each ran alone.
	Parallel       int    `json:"parallel,omitempty"`
	Threads        int    `json:"threads"`
	FlashAttention string `json:"flash_attention"` // on, off or auto
	CacheTypeK     string `json:"cache_type_k"`
	CacheTypeV     string `json:"cache_type_v"`
	// Further has each other flag that changes the graph or where it runs, with its
	// value, such as "-ot exps=CPU".
	Further []string `json:"further,omitempty"`
	// Fitted has the flags that were chosen because the model did not fit the GPUs.
	Fitted string `json:"fitted,omitempty"`
	// RepeatsBOS says that the context of a prompt's later chunks starts with a BOS that is not recorded.
	RepeatsBOS bool `json:"repeats_bos,omitempty"`
	// FirstChunks is how many chunks were taken from prompts that had more, or 0.
	FirstChunks int `json:"first_chunks,omitempty"`
	// Flags are those that the user gave, besides model and prompts, as
	// arguments that repeat the run. Paths are cut to their base names.
	Flags []string `json:"flags,omitempty"`
}

// Prompt identifies one prompt without its text.
type Prompt struct {
	Name   string `json:"name,omitempty"` // base name of its file
	SHA256 string `json:"sha256"`
	Tokens int    `json:"tokens"` // as far as Settings.FirstChunks took it
	// TokensSHA256 is the hash of a chat's tokens, as little-endian int32. The template and
	// the date change those, and not SHA256.
	TokensSHA256 string `json:"tokens_sha256,omitempty"`
	// BuiltIn is the version of the built-in text, if this is a part of that.
	BuiltIn int `json:"built_in,omitempty"`
}

// Tokenized returns the prompts that a run takes, which are as many as have a count of
// tokens, with those counts and the hashes of their tokens.
func Tokenized(prompts []Prompt, counts []int, hashes []string) []Prompt {
	prompts = slices.Clone(prompts[:min(len(prompts), len(counts))])
	for i := range prompts {
		prompts[i].Tokens = counts[i]
		if i < len(hashes) {
			prompts[i].TokensSHA256 = hashes[i]
		}
	}
	return prompts
}

// A Site is one place in the graph.
type Site struct {
	Name  string `json:"name"`  // blk.3.ffn_down
	Role  string `json:"role"`  // ffn_down
	Layer int32  `json:"layer"` // or None
	Op    string `json:"op"`    // ggml's name, such as MUL_MAT_ID
	// InProjector says that the site belongs to the projector's file, and not the model's.
	InProjector bool `json:"in_projector,omitempty"`

	// WeightType is ggml's name for the weight's type, such as q4_K. It is
	// empty at a site that has no weight.
	WeightType string  `json:"weight_type,omitempty"`
	Shape      []int64 `json:"shape,omitempty"`     // the weight's, ne[0] first
	Precision  string  `json:"precision,omitempty"` // f32 if the node asks for it
	Experts    int     `json:"experts,omitempty"`   // how many a MUL_MAT_ID has

	// SourceType is the type of a matmul's second source, and SourcePrecision f32 or
	// bf16 if the node asks for it. Scale is attention's. Format 1 has none of them.
	SourceType      string  `json:"source_type,omitempty"`
	SourcePrecision string  `json:"source_precision,omitempty"`
	Scale           float32 `json:"scale,omitempty"`
	// Cache says how attention keeps its Key and its Value. It is nil if it has no cache, and in format 1.
	Cache map[Kind]Cached `json:"cache,omitempty"`
	// Weights is nil if the site has no weight, or it could not be read.
	Weights *WeightRange `json:"weights,omitempty"`

	// Products counts how often each device ran this site's matmul.
	Products map[string]int64 `json:"products,omitempty"`
	// Widths are the smallest and largest batch, in tokens, that it ran on.
	Widths [2]int `json:"widths"`
	// Shares names the earlier site that reads the same activation, if there
	// is one. Both have their rows in the profile; reports count them once.
	Shares string `json:"shares,omitempty"`
	// Columns counts the site's rows by kind. The writer fills it in, and the
	// reader holds the file to it.
	Columns map[Kind]int64 `json:"columns,omitempty"`
	// Extremes has the channels of its largest and smallest columns, and Growth the samples of
	// what it adds up over the context, shortest first. Format 1 has neither.
	Extremes []Extreme      `json:"extremes,omitempty"`
	Growth   []GrowthSample `json:"growth,omitempty"`
}

// The model's head is the site "output", which is also the kind of every result.
// So people are shown the name of its weight, and may give either.
const (
	headSite   = "output"
	headWeight = "output.weight"
)

// ShownName returns the name of a site or a role as people see it.
func ShownName(saved string) string {
	if saved == headSite {
		return headWeight
	}
	return saved
}

// SavedName undoes ShownName.
func SavedName(shown string) string {
	if shown == headWeight {
		return headSite
	}
	return shown
}

// IsMatmul reports whether the site is a MUL_MAT or a MUL_MAT_ID.
func (s *Site) IsMatmul() bool { return s.Op == "" || s.Op == "MUL_MAT" || s.Op == "MUL_MAT_ID" }

// HasWeight reports whether the site's matmul has a weight.
func (s *Site) HasWeight() bool { return s.WeightType != "" }

// A Gap is something that the run should have read and could not. A profile
// with a gap never passes a gate on that kind.
type Gap struct {
	Site   string `json:"site,omitempty"`
	Kind   Kind   `json:"kind"`
	Reason string `json:"reason"`
}

// An Excerpt is the text of a token at some role's peak.
type Excerpt struct {
	Prompt   int32  `json:"prompt"`
	Position int32  `json:"position"`
	Text     string `json:"text"`
}

// Reduction says where columns were reduced to their maxima.
type Reduction struct {
	Host    int64 `json:"host"`
	Device  int64 `json:"device"`
	Checked int64 `json:"checked"` // of the device's, how many the host repeated
	// Graphs counts the batches that were reduced inside the engine's graph, and never stopped it.
	Graphs int64 `json:"graphs,omitempty"`
	// Distrusted lists devices whose reductions disagreed with the host's.
	Distrusted []string `json:"distrusted,omitempty"`
}

// Has reports whether the site has figures of a kind.
func (s *Site) Has(kind Kind) bool { return s.Columns[kind] > 0 || kind == Weight && s.Weights != nil }
