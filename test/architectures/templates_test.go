//go:build architectures

package architectures

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rangeprof/rangeprof/internal/chat"
	prompts "github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/testenv"
)

const chatsFile = "testdata/chats.json"

// jinjaTexts returns, by template and chat, the texts that Python's Jinja2 can give.
func jinjaTexts(t *testing.T) (texts map[string][][]string) {
	t.Helper()
	cache := cacheFolder(t)
	source := fetchSource(t, cache)
	paths, err := filepath.Glob(filepath.Join(source, "vendor", "llama.cpp", "models", "templates", "*.jinja"))
	must(t, err)
	python, err := testenv.FetchPython(t.Context())
	must(t, err)
	packages := t.TempDir()
	run(t, python, "-s", "-m", "pip", "install", "--quiet", "--target", packages, "jinja2==3.1.6")
	args := append([]string{"-s", "testdata/render.py", chatsFile}, paths...)
	cmd := exec.CommandContext(t.Context(), python, args...)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+packages)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	must(t, err)
	must(t, json.Unmarshal(out, &texts))
	return texts
}

// A template counts only if it gives Jinja's text for every chat that Jinja renders. The
// newest llama.cpp may bring one that is refused, but none may silently give other text.
func TestTemplatesGiveJinjasText(t *testing.T) {
	chats, err := prompts.Read([]string{chatsFile}, nil)
	must(t, err)
	options := chat.Options{Now: time.Date(2025, time.March, 4, 15, 6, 7, 0, time.UTC)} // as in render.py
	var templates, refused int
	for path, wanted := range jinjaTexts(t) {
		if len(slices.Concat(wanted...)) == 0 {
			continue // it is not for chats
		}
		source, err := os.ReadFile(path)
		must(t, err)
		renderer := chat.NewRenderer(chat.Model{Template: string(source), BOS: "<s>", EOS: "</s>"}, options)
		templates++
		for i, want := range wanted {
			if len(want) == 0 {
				continue
			}
			got, err := renderer.Render(chats[i].Messages, chats[i].Request)
			if err != nil {
				t.Logf("%s, chat %d: %v", filepath.Base(path), i+1, err)
				refused++
				break
			}
			if !slices.Contains(want, got) {
				t.Errorf("%s, chat %d:\ngot  %q\nwant %q", filepath.Base(path), i+1, got, want[len(want)-1])
			}
		}
	}
	t.Logf("%d of %d templates were rendered", templates-refused, templates)
	if templates < 70 || refused*20 > templates {
		t.Error("that is fewer than 70, or than 95%")
	}
}
