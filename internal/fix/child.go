//go:build cgo

package fix

import (
	"encoding/gob"
	"fmt"
	"regexp"
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/fix/plan"
	"github.com/rangeprof/rangeprof/internal/fix/rescale"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

// The files that the engine's process shares with its parent.
const (
	findingsFile = iota
	outputsFile
)

// A study is what fix adds to a run, in the engine's process.
type study struct {
	// NoOutputs says that there will be no proof.
	NoOutputs bool
	// Room is how many bytes the original's outputs may take.
	Room int64
	// Original is set in the run of the new file.
	Original map[outputKey]savedOutput

	session *llama.Session
	graphs  *graphList
	outputs *outputs
	peaks   peakTable
}

// studied is what a study sends back.
type studied struct {
	Graphs       []plan.Graph
	Peaks        peakTable
	Unproven     []gguf.Type
	HasProjector bool
	Saved        map[outputKey]savedOutput
	Logits       measure.Logits
	Embeddings   Embeddings
}

func init() { gob.Register(&study{}) }

// Start implements [llama.Extra].
func (s *study) Start(session *llama.Session) ([]hook.Observer, error) {
	s.session = session
	s.graphs = &graphList{}
	s.peaks = peakTable{}
	s.outputs = newOutputs(session, s.Original)
	if s.NoOutputs {
		return []hook.Observer{s.graphs, s.peaks}, nil
	}
	s.outputs.file = child.File(outputsFile)
	if s.Original != nil {
		return []hook.Observer{s.graphs, s.outputs}, nil
	}
	if needed := logitsSize(session); needed > s.Room {
		return nil, fmt.Errorf("the proof keeps %d MiB of logits beside the new file, and that disk lacks the room; "+
			"give a shorter prompt, or --chunks", needed>>20+1)
	}
	return []hook.Observer{s.graphs, s.peaks, s.outputs}, nil
}

// Finish implements [llama.Extra].
func (s *study) Finish(h *hook.Hook) error {
	// Recurrent layers have another graph for a single token, and the prompts may have had none.
	if !s.session.IsEncoder() {
		single := llama.Chunk{Tokens: s.session.Chunks[0].Tokens[:1]}
		if err := s.session.Run(single, llama.Pass{Hook: h, Observers: []hook.Observer{s.graphs}}); err != nil {
			return err
		}
	}
	result := studied{Graphs: s.graphs.graphs, Logits: s.outputs.logits.Logits(), Embeddings: s.outputs.embeddings}
	if s.Original == nil {
		result.Peaks = s.peaks
		result.Unproven = unprovenTypes(s.session.Files)
		result.HasProjector = speaksOfMedia(s.session)
		result.Saved = s.outputs.saved
	}
	return gob.NewEncoder(child.File(findingsFile)).Encode(result)
}

func unprovenTypes(model *gguf.Model) (unproven []gguf.Type) {
	var tried []gguf.Type
	for _, t := range model.Tensors {
		if slices.Contains(tried, t.Type) {
			continue
		}
		tried = append(tried, t.Type)
		if rescale.Prove(model, t.Type) != nil {
			unproven = append(unproven, t.Type)
		}
	}
	return unproven
}

var (
	mediaToken    = regexp.MustCompile(`(?i)image|img|vision|video|audio|media|patch|speech`)
	mediaTemplate = regexp.MustCompile(`(?i)\b(image|video|audio)`)
)

// speaksOfMedia reports whether the model's special tokens or its template are made for images or audio.
func speaksOfMedia(s *llama.Session) bool {
	template, _ := s.Files.Text("tokenizer.chat_template")
	if mediaTemplate.MatchString(template) {
		return true
	}
	vocabulary := s.Model.Vocabulary()
	for token := range int32(vocabulary.Len()) {
		if vocabulary.IsSpecial(token) && mediaToken.MatchString(vocabulary.Text(token)) {
			return true
		}
	}
	return false
}

// A peakTable is the observer that finds the peaks of each expert, by site.
type peakTable map[string][]plan.Peaks

// Begin implements [hook.Observer].
func (p peakTable) Begin(g *hook.Graph) error {
	for _, n := range g.Nodes {
		if !n.IsMatmul() {
			continue
		}
		if p[n.Site.Name] == nil {
			experts := 1
			if n.IsMulMatID() {
				experts = n.Src[0].Ne[2]
			}
			p[n.Site.Name] = make([]plan.Peaks, experts)
		}
		peaks := p[n.Site.Name]
		n.WatchColumns(func(column, expert int, input, result float32) {
			peaks[expert].Add(input, result, func() []float32 { return n.ResultColumn(column) })
		})
	}
	return nil
}

// End implements [hook.Observer].
func (peakTable) End(*hook.Graph) error { return nil }
