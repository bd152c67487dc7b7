package reports

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

func TestACommentFitsAndKeepsTheWorst(t *testing.T) {
	s, err := Summarize(t.Context(), []string{
		newSample(2).save(t, "healthy.arrow"),
		newSample(2).plant("blk.1.ffn_down", 14, 91161).save(t, "overflow.arrow"),
	}, Options{Gated: true})
	check(t, err)
	two := s.runs
	for models, want := range map[int]string{
		3: "", 60: "Left out, to fit a comment: the findings and provenance of",
		200: "rows of the profiles shown", 3000: "profiles; ",
	} {
		s.runs = append(slices.Repeat(two[:1], models-1), two[1])
		text, err := s.Markdown()
		check(t, err)
		got := string(text)
		if len(got) > 65536 || !strings.Contains(got, want) || strings.Contains(got, "Left out") != (want != "") {
			t.Errorf("%d models take %d bytes, and should say %q", models, len(got), want)
		}
		if !strings.Contains(got, "\n**FAIL**: `overflow.arrow`") || !strings.Contains(got, "**91161 !**") ||
			!strings.Contains(got, "-o overflow.arrow") {
			t.Errorf("%d models: the one that fails was left out", models)
		}
	}
}

func TestACommentOfOneHugeProfileFits(t *testing.T) {
	s := newSample(1)
	for i := range 500 {
		s.add(i, strings.Repeat("長", 300), "", 1)
		s.run.Gaps = append(s.run.Gaps, profile.Gap{Reason: fmt.Sprint(i, strings.Repeat("x", 300))})
	}
	got := reportWith(t, "md", Options{By: profile.BySite}, s.save(t, "p.arrow"))
	if len(got) > 65536 || !strings.Contains(got, "Left out") {
		t.Errorf("it takes %d bytes", len(got))
	}
}

func TestDifferentBuildsAreWarnedOf(t *testing.T) {
	rebuilt := newSample(1)
	rebuilt.run.Engine.Hash = "1234"
	a := newSample(1).save(t, "a.arrow")
	b := rebuilt.save(t, "b.arrow")
	for _, format := range []string{"text", "md", "json"} {
		if !strings.Contains(reportIn(t, format, nil, a, b), "different builds") ||
			strings.Contains(reportIn(t, format, nil, a, a), "different builds") {
			t.Error("the warning is missing, or is given for one build")
		}
	}
}

func TestAQuotedCommandGivesAShellTheSameWords(t *testing.T) {
	words := []string{"2^-6", "my model.gguf", "it's", "$(echo a)`echo b`", "a;b|c", "*", "~", "=1+1", ""}
	line := strings.Replace(command(words...), "rangeprof", `printf '%s\n'`, 1)
	got, err := exec.Command("sh", "-c", line).Output()
	if err != nil || string(got) != strings.Join(words, "\n")+"\n" {
		t.Errorf("%s gave %q and %v", line, got, err)
	}
}
