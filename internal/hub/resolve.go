// Package hub turns the argument of -hf into a GGUF file on disk. It chooses the
// file as llama.cpp does, and shares llama.cpp's caches in both directions.
package hub

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"
)

// Options configure Resolve. The endpoint and the caches come from the environment,
// under llama.cpp's names.
type Options struct {
	File    string    // -hff: the file's path in the repository, which overrides the quant
	Token   string    // -hft: overrides HF_TOKEN and the saved token
	Offline bool      // use the caches only
	Log     io.Writer // gets a line for each download
	// Progress, if set, is called as each file downloads, with counts of bytes.
	Progress func(file string, done, total int64)
}

// reference matches owner/repo[:quant], with llama.cpp's rule for a repository:
// dots and dashes stand singly between word characters. That keeps it a safe
// folder name.
var reference = regexp.MustCompile(`^(\w+(?:[.-]\w+)*/\w+(?:[.-]\w+)*)(?::([\w.-]+))?$`)

// Resolve gives the path of the model that owner/repo[:quant] names: the first
// shard, if it is split, with the others beside it. A cached file that is sure to
// be the one meant is used without any request.
func Resolve(ctx context.Context, ref string, o Options) (path string, err error) {
	m := reference.FindStringSubmatch(ref)
	if m == nil {
		return "", fmt.Errorf("-hf %q: write it as owner/repo or owner/repo:quant", ref)
	}
	repo, quant := m[1], m[2]
	if strings.EqualFold(quant, defaultTag) {
		quant = ""
	}
	if o.Log == nil {
		o.Log = io.Discard
	}
	o.File = firstShard(o.File)
	path, err = resolve(ctx, repo, quant, o)
	if err != nil {
		return "", fmt.Errorf("-hf %s: %w", ref, err)
	}
	return path, nil
}

func resolve(ctx context.Context, repo, quant string, o Options) (string, error) {
	caches, err := openCaches(repo)
	if err != nil {
		return "", err
	}
	cached, certain := caches.lookUp(quant, o.File)
	if certain {
		return cached, nil
	}
	if setting := offlineSetting(o); setting != "" {
		if cached == "" {
			return "", fmt.Errorf("it is missing or incomplete in %s, and %s forbids a download; run once without it",
				caches.hubs[0], setting)
		}
		return cached, nil
	}

	remote, err := openRemote(repo, o)
	if err != nil {
		return "", err
	}
	if err := remote.list(ctx); err != nil {
		if cached == "" || ctx.Err() != nil {
			return "", err
		}
		fmt.Fprintf(o.Log, "Using the cached %q: %v\n", cached, err)
		return cached, nil
	}
	files, err := remote.model(quant, o.File)
	if err != nil {
		return "", err
	}
	return caches.hubs[0].store(ctx, remote, files, o)
}
