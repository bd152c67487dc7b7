package gate

import (
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

func parsePolicy(t *testing.T, text string) (Policy, error) {
	path := filepath.Join(t.TempDir(), "policy.toml")
	ok(t, os.WriteFile(path, []byte(text), 0o666))
	return ReadPolicy(path)
}

func TestAPolicyComesBackAsWritten(t *testing.T) {
	for _, want := range []Policy{
		must(ReadPolicy("../testdata/format-1.toml")),
		{},
		{Rule: Rule{Below: Allowance{Share: new(0.0)}}},
	} {
		path := filepath.Join(t.TempDir(), "policy.toml")
		ok(t, want.Write(path, "for a model named\nbackend = 'cpu'"))
		if got, err := ReadPolicy(path); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v and %v from:\n%s", got, err, must(os.ReadFile(path)))
		}
		if err := want.Write(path); err == nil {
			t.Error("a policy was replaced")
		}
	}
}

func TestAPolicyAsEditorsSaveIt(t *testing.T) {
	for _, text := range []string{
		"\ufeffformat = 1\r\nprescale = '1/64'\r\n", "format=1\nprescale=1.5625e-2",
		"\xff\xfe" + strings.Join(strings.Split("format=1\nprescale='2^-6'", ""), "\x00") + "\x00",
	} {
		if p, err := parsePolicy(t, text); err != nil || p.InputWindow() != profile.Prescaled(-6) {
			t.Errorf("%q gave %+v and %v", text, p, err)
		}
	}
}

func TestABadPolicyIsRefusedWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"prescal = 1":                              "line 2: unknown key prescal",
		"[margin]\ntpo = 2":                        "line 3: unknown key margin.tpo",
		"[margin]\nprescale = 1":                   "before the first [table]",
		"prescale = 2^-6":                          "needs quotes",
		"prescale = 0":                             "power of two",
		"prescale = -6":                            "2^-6",
		"prescale = 0.01":                          "power of two",
		"prescale = 1\nwindow = [1, 2]":            "one window",
		"window = []":                              "[LOW, HIGH]",
		"window = [2, 1]":                          "[LOW, HIGH]",
		"window = [0, inf]":                        "magnitude",
		"margin.top = nan":                         "margin.top is NaN",
		"margin.top = 0.5":                         "at least 1",
		"below.share = 5":                          "from 0 to 1",
		"coverage.experts = 90":                    "from 0 to 1",
		"kinds = ['outputs']":                      "is not a kind",
		"backend = 'opengl'":                       "is no backend",
		"dtype = 'f8'":                             "is no dtype",
		"[[override]]\nprescale = 1":               "override 1: it needs a role",
		"[[override]]\nrole = 'a'":                 "changes nothing",
		"[[override]]\nsite='['\ndtype='f16'":      "syntax error in pattern",
		"[[override]]\nkind='score'\nmargin.top=2": "add it to kinds",
	} {
		_, err := parsePolicy(t, "format = 1\n"+text)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "policy.toml") {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "format = 1", "format = 2\nnovelty = 1": "newer rangeprof",
		strings.Repeat("#", maxPolicy+1): "larger than",
	} {
		if _, err := parsePolicy(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q gave %v, want %q", text, err, want)
		}
	}
}

func TestAnOversizedPolicyIsRefusedCheaply(t *testing.T) {
	for text, want := range map[string]string{
		"override = [" + strings.Repeat("{a=1},", 20_000) +
			"]": "keys and tables",
		"override = [" + strings.Repeat("{top=1},", maxEntries-2) +
			"]": "unknown or empty",
		strings.Repeat("[[a]]\n",
			maxEntries-1): "unknown or empty",
		"override = [" + strings.Repeat("{a=1},", maxUnknown) + strings.Repeat(" ", maxPolicy-1000) +
			"]": "unknown key",
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := parsePolicy(t, "format = 1\n"+text)
		runtime.ReadMemStats(&after)
		spent := (after.TotalAlloc - before.TotalAlloc) >> 20
		if err == nil || !strings.Contains(err.Error(), want) || spent > 256 {
			t.Errorf("got %.200v after %d MiB, want %q", err, spent, want)
		}
	}
}

func TestTheManualsPolicyOpens(t *testing.T) {
	_, text, _ := strings.Cut(string(must(os.ReadFile("../../docs/ci.md"))), "```toml\n")
	text, _, _ = strings.Cut(text, "```")
	if p, err := parsePolicy(t, text); err != nil || len(p.Overrides) != 1 {
		t.Errorf("got %+v and %v", p, err)
	}
}
