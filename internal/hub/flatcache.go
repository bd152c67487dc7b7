package hub

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
)

// defaultTag is the tag under which the flat cache files a request with no quant.
const defaultTag = "latest"

// A flatCache is one repository in the layout that llama.cpp wrote until March
// 2026: each file as OWNER_REPO_PATH, and the hub's answer for each tag as
// manifest=OWNER=REPO=TAG.json. rangeprof only reads it.
type flatCache struct {
	dir, repo string
}

func openFlatCache(repo string) flatCache {
	dir := os.Getenv("LLAMA_CACHE")
	if user, err := os.UserCacheDir(); dir == "" && err == nil {
		dir = filepath.Join(user, "llama.cpp")
	}
	return flatCache{dir: dir, repo: repo}
}

func (c flatCache) fileName(name string) string {
	return strings.NewReplacer("/", "_", `\`, "_").Replace(c.repo + "/" + name)
}

func (c flatCache) path(name string) string { return filepath.Join(c.dir, c.fileName(name)) }

func (c flatCache) manifestPrefix() string {
	return "manifest=" + strings.ReplaceAll(c.repo, "/", "=") + "="
}

// modelInManifest gives the repository's name for the model in a manifest, or "".
func (c flatCache) modelInManifest(manifest string) string {
	var m struct {
		File struct {
			Name string `json:"rfilename"`
		} `json:"ggufFile"`
	}
	text, err := os.ReadFile(filepath.Join(c.dir, manifest))
	if c.dir == "" || err != nil || json.Unmarshal(text, &m) != nil {
		return ""
	}
	return m.File.Name
}

// defaultModel gives the cached model that the hub chose for no quant, or "".
func (c flatCache) defaultModel() string {
	if name := c.modelInManifest(c.manifestPrefix() + defaultTag + ".json"); name != "" && isComplete(c.path(name)) {
		return c.path(name)
	}
	return ""
}

// walk visits the files that surely are this repository's. A flat name alone can
// be ambiguous: o_m_v2_x.gguf is from o/m or from o/m_v2. So a file with a further
// underscore before its quant counts only if a manifest names it.
func (c flatCache) walk(visit func(name, path string)) {
	entries, _ := os.ReadDir(c.dir) // no folder, no files
	for _, entry := range entries {
		name, ours := strings.CutPrefix(entry.Name(), c.fileName(""))
		if strings.HasPrefix(entry.Name(), c.manifestPrefix()) {
			name = c.modelInManifest(entry.Name())
		} else if !ours || strings.Contains(quantTag.ReplaceAllString(name, ""), "_") {
			continue
		}
		visit(name, c.path(name))
	}
}
