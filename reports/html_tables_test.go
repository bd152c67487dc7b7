package reports

import (
	"fmt"
	"html"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

// manyPrompts has prompts of one length, whose columns are all from 1 to 2.
func manyPrompts(layers, prompts, tokens int) *sample {
	s := newSample(layers)
	s.blocks = nil
	s.run.Prompts = slices.Repeat([]profile.Prompt{{Tokens: tokens}}, prompts)
	s.run.Tokens = int64(prompts * tokens)
	s.run.TokensPlanned = s.run.Tokens
	for prompt := range int32(prompts) {
		for site := range s.run.Sites {
			b := &profile.Block{
				Site: site, Kind: profile.Input, Phase: profile.PhasePrompt, Prompt: prompt,
				RMS: slices.Repeat([]float32{1}, tokens), Nonfinite: make([]int32, tokens),
			}
			for i := range tokens {
				b.Position = append(b.Position, int32(i))
				b.MaxAbs = append(b.MaxAbs, 1+float32(i)/float32(tokens))
			}
			s.others = append(s.others, b)
		}
	}
	return s
}

// input returns a block that manyPrompts made.
func (s *sample) input(site string, prompt int) *profile.Block {
	at := slices.IndexFunc(s.run.Sites, func(known profile.Site) bool { return known.Name == site })
	return s.others[prompt*len(s.run.Sites)+at]
}

var htmlTag = regexp.MustCompile(`(<[^>]*>)+`)

// cellsOf returns a page's text, with a bar in place of its tags.
func cellsOf(page string) string { return html.UnescapeString(htmlTag.ReplaceAllString(page, "|")) }

func TestThePagesTablesSayWhereAndFollowByAndShow(t *testing.T) {
	path := faulty().save(t, "p.arrow")
	for _, c := range []struct {
		Options
		want []string
	}{
		{Options{}, []string{`|ffn_down|91161|blk.1.ffn_down, token 14 " the"|`, `|attn|31.0|blk.1.attn, token 14`}},
		{Options{By: profile.ByLayer}, []string{"|input by layer|", "|0|48.8|blk.0.attn_q, token 19|"}},
		{Options{By: profile.ByOp}, []string{"|MUL_MAT_ID|116|", "|key by op|"}},
		{Options{By: profile.ByExpert, ShowAll: true}, []string{"|5|116|blk.1.ffn_down_exps, expert 5, token 19|"}},
	} {
		page := reportWith(t, "html", c.Options, path)
		for _, want := range c.want {
			if !strings.Contains(cellsOf(page), want) {
				t.Errorf("by %q, no table has %s", c.By, want)
			}
		}
		open := strings.Contains(page, `<details class="others" open>`)
		if open != c.ShowAll {
			t.Errorf("the other kinds are open: %v", open)
		}
	}
}

func TestThePageListsThousandsOfFindings(t *testing.T) {
	const layers = 700
	s := newSample(layers)
	for site := range s.blocks {
		s.plant(site, 3, 7e4)
	}
	page := reportIn(t, "html", nil, s.save(t, "p.arrow"))
	_, list, _ := strings.Cut(page, fmt.Sprintf("All %d findings", 4*layers+1))
	list, _, _ = strings.Cut(list, "</table>")
	rows := strings.Count(cellsOf(list), "|70000, token 3")
	if rows != 4*layers+1 {
		t.Errorf("it lists %d", rows)
	}
}

func TestThePageStaysSmallForManyLayersAndPrompts(t *testing.T) {
	for _, s := range []*sample{manyPrompts(94, 1, 500), manyPrompts(94, 250, 2)} {
		size := len(reportIn(t, "html", nil, s.save(t, "p.arrow")))
		if size > 1300<<10 {
			t.Errorf("the page for %d prompts has %d bytes", len(s.run.Prompts), size)
		}
	}
}
