package hub

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// caches are the places that may hold a repository's files.
type caches struct {
	hubs []hubCache // the first is the one that llama.cpp uses
	flat flatCache
}

// openCaches follows get_cache_directory in llama.cpp's common/hf-cache.cpp.
// LLAMA_CACHE moves only llama.cpp's downloads, so the Hugging Face tools' own
// cache is searched as well.
func openCaches(repo string) (caches, error) {
	var c caches
	add := func(variable string, below ...string) (isSet bool) {
		dir := os.Getenv(variable)
		if dir != "" {
			c.hubs = append(c.hubs, hubCache{
				root:   filepath.Join(append([]string{dir}, below...)...),
				folder: "models--" + strings.ReplaceAll(repo, "/", "--"),
			})
		}
		return dir != ""
	}
	add("LLAMA_CACHE")
	for _, place := range [][]string{
		{"HF_HUB_CACHE"},
		{"HUGGINGFACE_HUB_CACHE"},
		{"HF_HOME", "hub"},
		{"XDG_CACHE_HOME", "huggingface", "hub"},
		{"HOME", ".cache", "huggingface", "hub"},
	} {
		if add(place[0], place[1:]...) {
			break
		}
	}
	if len(c.hubs) == 0 {
		return c, fmt.Errorf("no cache folder for %s, since HOME is not set; set LLAMA_CACHE", repo)
	}
	c.flat = openFlatCache(repo)
	return c, nil
}

// lookUp gives the cached model for a quant or a file's name, or "". With neither, only
// the repository's list can make it certain that there is no better one.
func (c caches) lookUp(quant, file string) (path string, certain bool) {
	if file != "" {
		path = c.findFile(file)
	} else {
		path = c.find(cmp.Or(quant, preferred[0]))
	}
	if path != "" || quant != "" || file != "" {
		return path, path != ""
	}
	if path := c.flat.defaultModel(); path != "" {
		return path, true
	}
	return c.find(""), false
}

// findFile gives the cached file of that name in the repository, or "".
func (c caches) findFile(name string) string {
	_, paths := c.list()
	return paths[name]
}

// find gives the cached model that choose picks, or "".
func (c caches) find(quant string) string {
	names, paths := c.list()
	return paths[choose(names, quant)]
}

// list gives the repository's names for its complete files in the caches, and their paths.
func (c caches) list() (names []string, paths map[string]string) {
	paths = map[string]string{}
	consider := func(name, path string) {
		if paths[name] == "" && isComplete(path) {
			names = append(names, name)
			paths[name] = path
		}
	}
	for _, hub := range c.hubs {
		hub.walk(consider)
	}
	c.flat.walk(consider)
	return names, paths
}

// isComplete reports whether the model at path has all its shards. Every program that
// writes these caches gives a file its name only when it is complete.
func isComplete(path string) bool {
	for _, shard := range shards(path) {
		if info, err := os.Stat(shard); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
			return false
		}
	}
	return true
}
