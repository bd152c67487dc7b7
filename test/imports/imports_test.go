// Package imports holds the direction of the module's imports.
package imports

import (
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/rangeprof/rangeprof/"

// A rule says what some packages must not depend on, however indirectly. Each is
// a pattern of path.Match, or a folder followed by "/..." for all that is in it.
type rule struct{ packages, never, except []string }

var rules = []rule{
	// The data imports no sibling but the one that every output goes through.
	{packages: []string{"profile/..."}, never: []string{"*/..."}, except: []string{"profile/...", "internal/outfile"}},
	{packages: []string{"internal/outfile"}, never: []string{"*/..."}},
	// What reads and shows results needs no engine, and so no cgo.
	{packages: []string{"reports", "probe", "proof"}, never: []string{"hook/...", "kernels", "runtime/cgo"}},
	// The callback does not know who drives the engine, or what becomes of its rows.
	{packages: []string{"hook", "hook/ggml", "hook/internal/..."}, never: []string{"hook/llama/...", "hook/attach/...", "hook/install/...", "hook/stream"}},
	{packages: []string{"hook/..."}, never: []string{"kernels/...", "probe/...", "proof/...", "reports"}},
	{packages: []string{"kernels"}, never: []string{"hook/...", "profile", "reports"}},
	// The library inside another program defines none of ggml's functions in Go.
	{packages: []string{"cmd/librangeprof"}, never: []string{"hook/ggml/unread", "kernels/...", "reports"}},
	{packages: []string{"cmd/..."}, never: []string{"internal/testenv/...", "internal/synth/oracle", "testing"}},
}

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		pattern, within := strings.CutSuffix(pattern, "/...")
		for dir := name; dir != "."; dir = path.Dir(dir) {
			if ok, _ := path.Match(pattern, dir); ok || !within {
				return ok
			}
		}
		return false
	})
}

// broken returns the dependencies of a package that the rules forbid.
func broken(name string, dependencies []string) (forbidden []string) {
	for _, full := range dependencies {
		dependency, own := strings.CutPrefix(full, module)
		for _, r := range rules {
			if matches(r.packages, name) && (own && matches(r.never, dependency) && !matches(r.except, dependency) || !own && slices.Contains(r.never, full)) {
				forbidden = append(forbidden, dependency)
			}
		}
	}
	return forbidden
}

func TestImportsGoOneWay(t *testing.T) {
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
	if err != nil || !strings.Contains(string(out), module+"profile ") {
		t.Fatalf("%v\n%s", err, out)
	}
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		if forbidden := broken(strings.TrimPrefix(fields[0], module), fields[1:]); forbidden != nil {
			t.Errorf("%s depends on %v", fields[0], forbidden)
		}
	}
}

func TestAWrongImportIsCaught(t *testing.T) {
	for name, dependency := range map[string]string{"profile": module + "internal/gguf", "hook": module + "hook/llama", "reports": "runtime/cgo"} {
		if broken(name, []string{dependency}) == nil {
			t.Errorf("%s may import %s", name, dependency)
		}
	}
}
