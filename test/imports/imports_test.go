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

// engine is all that loads llama.cpp or drives it.
var engine = []string{
	"hook/...", "internal/llama", "internal/child", "internal/stream", "internal/attach/...", "internal/interpose",
}

// commands are the packages that stand behind one command each.
var commands = []string{"internal/probe/...", "internal/proof/...", "internal/survey/..."}

var rules = []rule{
	// The data imports no sibling but the one that every output goes through.
	{packages: []string{"profile/..."}, never: []string{"*/..."}, except: []string{"profile/...", "internal/outfile"}},
	{packages: []string{"internal/outfile"}, never: []string{"*/..."}},
	// What reads and shows results needs no engine, and so no cgo.
	{
		packages: []string{"reports", "internal/render/...", "internal/probe", "internal/proof", "internal/*/report"},
		never:    slices.Concat(engine, []string{"kernels/...", "runtime/cgo"}),
	},
	// Formats know nothing of what is reported, and each command's report sits with it.
	{packages: []string{"internal/render/..."}, never: slices.Concat(commands, []string{"reports", "profile/gate"})},
	{packages: []string{"reports"}, never: commands},
	// The callback does not know who drives the engine, or what becomes of its rows.
	{
		packages: []string{"hook", "hook/ggml", "hook/internal/..."},
		never:    slices.Concat(engine, []string{"profile/gate"}),
		except:   []string{"hook/ggml", "hook/internal/..."},
	},
	{packages: engine, never: slices.Concat(commands, []string{"kernels/...", "reports"})},
	// Kernels know nothing of llama.cpp, nor of profiles.
	{
		packages: []string{"kernels/...", "internal/gpu", "internal/wgsl"},
		never:    slices.Concat(engine, []string{"profile/...", "reports"}),
	},
	// The library inside another program defines none of ggml's functions in Go.
	{packages: []string{"cmd/librangeprof"}, never: []string{"internal/interpose", "kernels/...", "reports"}},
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
			if matches(r.packages, name) &&
				(own && matches(r.never, dependency) && !matches(r.except, dependency) ||
					!own && slices.Contains(r.never, full)) {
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
	for name, dependency := range map[string]string{
		"profile":     module + "internal/gguf",
		"hook":        module + "internal/llama",
		"reports":     "runtime/cgo",
		"kernels/new": module + "profile",
	} {
		if broken(name, []string{dependency}) == nil {
			t.Errorf("%s may import %s", name, dependency)
		}
	}
}
