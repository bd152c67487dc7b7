package reports

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

func TestEveryFormatHasTheSameVerdict(t *testing.T) {
	stopped := withOutput(1, 100)
	stopped.run.Stopped = "interrupted"
	for want, s := range map[string]*sample{
		"BREAKS on Vulkan": withOutput(1, 7e4),
		"FITS on CPU, CUDA/HIP, Vulkan, Metal and WebGPU":  withOutput(1, 100),
		"NOT PROVED on any backend":                        stopped,
		"UNDERFLOWS on CUDA/HIP, Vulkan, Metal and WebGPU": withOutput(1, 100).plant("blk.0.ffn_down", 3, 1e-7),
	} {
		path := s.save(t, "p.arrow")
		for _, format := range []string{"text", "md", "json", "csv", "junit", "html"} {
			if got := strings.ReplaceAll(reportIn(t, format, nil, path), "**", ""); !strings.Contains(got, want) {
				t.Errorf("%s lacks %q:\n%.600s", format, want, got)
			}
		}
	}
}

func TestAGateThatDisagreesWithTheVerdictSaysWhy(t *testing.T) {
	broken := withOutput(1, 7e4).save(t, "broken.arrow")
	healthy := withOutput(1, 100).save(t, "healthy.arrow")
	narrow := gate.Policy{Rule: gate.RuleOf(profile.Window{High: 1})}
	for _, c := range []struct {
		path   string
		policy gate.Policy
		want   string
	}{
		{broken, gate.Policy{Backend: "metal"}, "The gate passes all the same"},
		{healthy, narrow, "The gate fails all the same"},
		{broken, gate.Policy{Backend: "vulkan"}, ""},
		{healthy, gate.Policy{Backend: "vulkan"}, ""},
	} {
		got := reportWith(t, "text", Options{Policy: c.policy, Gated: true}, c.path)
		if said := regexp.MustCompile(`The gate \w+ all the same`).FindString(got); said != c.want {
			t.Errorf("got %q, want %q, in\n%s", said, c.want, got)
		}
	}
}

func TestABoundIsNotShownAsRoom(t *testing.T) {
	s := withOutput(2, 100)
	s.record("blk.1.attn", profile.Score, 32000).Bound = true
	path := s.save(t, "p.arrow")
	for _, all := range []bool{false, true} {
		got := reportWith(t, "text", Options{ShowAll: all}, path)
		if strings.Contains(got, "2.0x") || !strings.Contains(got, "bound") {
			t.Errorf("got:\n%s", got)
		}
	}
}

func TestTheNormsAfterACauseAreNotListed(t *testing.T) {
	s := withOutput(2, 7e4)
	for i := range 20 {
		s.record(fmt.Sprint("blk.1.norm", i), profile.NormInput, 7e4)
	}
	path := s.save(t, "p.arrow")
	got := reportIn(t, "text", nil, path)
	if strings.Contains(got, "norm input:") || strings.Contains(got, "And ") || !strings.Contains(got, "f16 runtimes") {
		t.Errorf("got:\n%s", got)
	}
	gated := Options{Gated: true, Policy: gate.Policy{Kinds: []profile.Kind{gate.AllKinds}}}
	if got := reportWith(t, "text", gated, path); strings.Count(got, "norm input:") != 1 {
		t.Errorf("a gate on norms should list the first:\n%s", got)
	}
	summary, err := Summarize(t.Context(), []string{path}, gated)
	check(t, err)
	if got := string(summary.Annotations()); strings.Count(got, "\n") != 2 {
		t.Errorf("the annotations should be the result and the first norm:\n%s", got)
	}
}

func TestAPartialRunClaimsOnlyWhatItSaw(t *testing.T) {
	s := withOutput(2, 7e4)
	s.record("blk.1.attn", profile.Score, 32000).Bound = true
	s.run.Stopped = "interrupted"
	got := reportIn(t, "text", nil, s.save(t, "p.arrow"))
	if strings.Count(got, "Cures") != strings.Count(got, "Cures what was seen on") ||
		!strings.Contains(got, "Cures") || !strings.Contains(got, "by a bound in what was read") {
		t.Errorf("got:\n%s", got)
	}
}

func TestABoundIsNotBlamedWhereAMeasuredValueIsTooFar(t *testing.T) {
	s := withOutput(1, 1e6).plant("blk.0.ffn_down", 3, 1e-7)
	s.record("blk.0.ffn_up", profile.RunningSum, 2e6).Bound = true
	got := reportIn(t, "text", nil, s.save(t, "p.arrow"))
	if !strings.Contains(got, "No prescale fits both 1.00e-7 and a result of 1.00e6.") {
		t.Errorf("got:\n%s", got)
	}
}

func TestThreeModelsMakeAShortComment(t *testing.T) {
	var paths []string
	for i, s := range []*sample{withOutput(2, 100), faulty(), withOutput(2, 7e4)} {
		for role := range 12 {
			s.add(1, fmt.Sprint("role", role), "", 1)
		}
		paths = append(paths, s.save(t, fmt.Sprint(i, ".arrow")))
	}
	comment := reportIn(t, "md", new(profile.Prescaled(-6)), paths...)
	unfolded := regexp.MustCompile(`(?s)</summary>.*?</details>`).ReplaceAllString(comment, "")
	if lines := strings.Count(unfolded, "\n"); lines > 35 || strings.Count(unfolded, "\n|:-") != 1 {
		t.Errorf("it has %d lines, and should have one table:\n%s", lines, unfolded)
	}
}

// commands returns the command of each sort of remedy.
func commands(t *testing.T, s *sample) map[string]string {
	var report struct {
		Remedies []struct{ How, Command string }
	}
	check(t, json.Unmarshal([]byte(reportIn(t, "json", nil, s.save(t, "p.arrow"))), &report))
	byHow := map[string]string{}
	for _, r := range report.Remedies {
		byHow[r.How] = r.Command
	}
	return byHow
}

func TestCommandsNameTheModelsFile(t *testing.T) {
	for file, want := range map[string]string{
		"m.gguf":                "m.gguf --prompt story.txt -o m-fixed.gguf",
		"m-00001-of-00003.gguf": "m-00001-of-00003.gguf --prompt story.txt -o m-fixed.gguf",
		"-m.gguf":               "./-m.gguf --prompt story.txt -o ./-m-fixed.gguf",
		"$(id).gguf":            "'$(id).gguf' --prompt story.txt -o '$(id)-fixed.gguf'",
		"owner/repo:Q4_K_M":     "-hf owner/repo:Q4_K_M --prompt story.txt -o MODEL-fixed.gguf",
	} {
		s := withOutput(1, 7e4)
		s.run.Model.File = file
		if got := commands(t, s)["fix"]; got != "rangeprof fix "+want {
			t.Errorf("%s: got %s", file, got)
		}
	}
}

func TestFixNamesItsBackendsIfOthersStayBroken(t *testing.T) {
	s := withOutput(2, 100).plant("blk.0.ffn_down", 3, 9e4)
	s.record("blk.1.attn", profile.Score, 7e4)
	if got := reportIn(t, "text", nil, s.save(t, "p.arrow")); !strings.Contains(got, "the weights to fit on ") {
		t.Errorf("got:\n%s", got)
	}
}

func TestFixIsGivenTheRunsTokens(t *testing.T) {
	s := withOutput(1, 7e4)
	s.run.Prompts[0].Name = "stdin"
	s.run.Settings.Flags = strings.Fields(
		"--chunks 2 -cnv --no-parse-special -sysf s.txt -c 8192 -t 1 -n -1 -ctk q4_0 --no-repair")
	const want = "-cnv --no-parse-special -sysf s.txt -c 8192 -n -1 -o "
	if got := commands(t, s)["fix"]; !strings.Contains(got, ".gguf --chunks 2 "+want) {
		t.Errorf("got %s", got)
	}
	if got := reportIn(t, "md", nil, s.save(t, "p.arrow")); !strings.Contains(got, "--prompt - ") {
		t.Errorf("the run is not repeated from standard input:\n%s", got)
	}
}

// The patterns are read as llama-quantize reads them: the first that matches a name gives its type.
func TestTheQuantizeLineChangesJustTheBrokenWeights(t *testing.T) {
	s := newSample(13).plant("blk.1.ffn_down", 3, 9e4).plant("blk.12.attn_output", 3, 9e4)
	want := map[string]string{"blk.1.ffn_down": "bf16", "blk.12.attn_output": "bf16"}
	for i := range s.run.Sites {
		if site := &s.run.Sites[i]; site.Layer%3 == 2 && slices.Contains([]string{"attn_v", "ffn_down"}, site.Role) {
			site.WeightType = "q6_K"
		}
	}
	line := commands(t, s)["quantize"]
	options := regexp.MustCompile(`--tensor-type '([^'=]+)=(\w+)'`).FindAllStringSubmatch(line, -1)
	for _, site := range s.run.Sites[:len(s.run.Sites)-1] { // the head has an option of its own
		weight := site.Name + ".weight"
		matches := func(option []string) bool { return regexp.MustCompile(option[1]).MatchString(weight) }
		weightType, changes := want[site.Name]
		if !changes {
			weightType = strings.ToLower(site.WeightType)
		}
		if i := slices.IndexFunc(options, matches); i < 0 || options[i][2] != weightType {
			t.Errorf("%s should be %s in %s", site.Name, weightType, line)
		}
	}
	s.run.Sites[0].WeightType = "iq2_xxs"
	if line := commands(t, s)["quantize"]; !strings.Contains(line, "--imatrix") {
		t.Errorf("llama-quantize would refuse %s", line)
	}
}
