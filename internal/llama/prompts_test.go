//go:build cgo

package llama_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
)

// tokens returns those of a prompt that were recorded.
func (r result) tokens(prompt int) (tokens []int32) {
	for _, row := range r.inputs("blk.0.ffn_down") {
		if int(row.prompt) == prompt && row.phase != profile.PhaseGenerated {
			tokens = append(tokens, row.token)
		}
	}
	return tokens
}

func TestBOSIsNotDoubled(t *testing.T) {
	spec := synth.Dense()
	spec.ChatTemplate = "{{ bos_token + messages[0].content }}"
	job := pinnedCPU.job(t, spec, " the fox", "<s> the fox")
	job.Threads = 1
	job.Prompts = append(job.Prompts, prompt.Prompt{Messages: []prompt.Message{{Role: "user", Content: " the fox"}}})
	r := pinnedCPU.record(t, job)
	for i := range job.Prompts {
		if got, want := r.tokens(i), spec.Tokenize(" the fox"); !slices.Equal(got, want) {
			t.Errorf("prompt %d has %v, want %v", i, got, want)
		}
	}
}

func TestMaxChunksTakesTheStartOfTheWholeTextsTokens(t *testing.T) {
	spec := synth.Dense()
	corpus := strings.Repeat(synth.DemoPrompt+" é ", 200)
	job := pinnedCPU.job(t, spec, "one", corpus, "never reached")
	job.Threads = 1
	job.Context = 16
	job.MaxChunks = 4
	r := pinnedCPU.record(t, job)
	want := spec.Tokenize(corpus)[:16+15+15] // a later chunk repeats BOS
	if !slices.Equal(r.tokens(1), want) || len(r.Prompts) != 2 || r.Prompts[1].Tokens != len(want) {
		t.Errorf("got %v of %+v, want %v", r.tokens(1), r.Prompts, want)
	}
	if r.Settings.FirstChunks != 4 || r.ChunksDone != 4 {
		t.Errorf("%d chunks ran, with %+v", r.ChunksDone, r.Settings)
	}
}

func TestTheBuiltInTextHasTheModelsSpecialTokensAndChats(t *testing.T) {
	const imStart = 3
	for template, wantChat := range map[string]bool{synth.ChatML: true, "": false} {
		spec := synth.Dense()
		spec.ChatTemplate = template
		job := pinnedCPU.job(t, spec)
		job.Threads = 1
		all := prompt.BuiltIn()
		special := slices.IndexFunc(all, func(p prompt.Prompt) bool {
			return strings.Contains(p.Text, prompt.SpecialTokens)
		})
		job.Prompts = all[special : special+2] // a chat comes next
		r := pinnedCPU.record(t, job)
		if !slices.Contains(r.tokens(0), synth.EOS) || !slices.Contains(r.tokens(0), imStart) {
			t.Errorf("the special tokens are not among %v", r.tokens(0))
		}
		if chat := r.tokens(1); len(chat) < 10 || (chat[1] == imStart) != wantChat {
			t.Errorf("with the template %q, the chat is %v", template, chat)
		}
	}
}
