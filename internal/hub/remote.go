package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/rangeprof/rangeprof/internal/download"
)

// maxPages bounds a repository's list. A page has up to a thousand files.
const maxPages = 200

// These become file names in the cache, so nothing else is let through.
var (
	sha1Hex   = regexp.MustCompile(`^[0-9a-f]{40}$`)
	sha256Hex = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// A remote is a repository on the hub, at the head of its main branch.
type remote struct {
	client         *download.Client
	tokenName      string // for messages; empty if there is no token
	repo           string
	branch, commit string
	files          []file
}

// A file is an item of the hub's tree API.
type file struct {
	Type string `json:"type"`
	Path string `json:"path"`
	Size int64  `json:"size"`
	OID  string `json:"oid"` // git's SHA-1
	LFS  *struct {
		OID string `json:"oid"` // SHA-256 of the content
	} `json:"lfs"`
}

type branch struct {
	Name   string `json:"name"`
	Commit string `json:"targetCommit"`
}

func openRemote(repo string, o Options) (*remote, error) {
	token, tokenName := findToken(o)
	client, err := download.NewClient(cmp.Or(os.Getenv("MODEL_ENDPOINT"), hubEndpoint()), token, o.Log)
	if err != nil {
		return nil, fmt.Errorf("MODEL_ENDPOINT or HF_ENDPOINT: %w", err)
	}
	return &remote{client: client, tokenName: tokenName, repo: repo}, nil
}

// list fetches the commit and its files, with the two requests that llama.cpp makes.
func (r *remote) list(ctx context.Context) error {
	api := r.client.URL("api/models/" + r.repo)
	var refs struct {
		Branches []branch `json:"branches"`
	}
	if _, err := r.client.JSON(ctx, api+"/refs", &refs); err != nil {
		return r.explain(err)
	}
	for _, b := range refs.Branches {
		if sha1Hex.MatchString(b.Commit) && filepath.IsLocal(b.Name) && (r.commit == "" || b.Name == "main") {
			r.branch = b.Name
			r.commit = b.Commit
		}
	}
	if r.commit == "" {
		return fmt.Errorf("%s lists no branch of the repository; check its name", r.client.Host())
	}
	next := api + "/tree/" + r.commit + "?recursive=true"
	for range maxPages {
		var page []file
		var err error
		next, err = r.client.JSON(ctx, next, &page)
		if err != nil {
			return r.explain(err)
		}
		for _, f := range page {
			if f.Type == "file" && filepath.IsLocal(f.Path) {
				r.files = append(r.files, f)
			}
		}
		if next == "" {
			return nil
		}
	}
	return fmt.Errorf("the repository's file list exceeds %d pages; download the file yourself and pass its path",
		maxPages)
}

// model gives the files of the model that first or else quant names, first shard first.
func (r *remote) model(quant, first string) ([]file, error) {
	var names []string
	byName := map[string]file{}
	for _, f := range r.files {
		names = append(names, f.Path)
		byName[f.Path] = f
	}
	first = cmp.Or(first, choose(names, quant))
	switch {
	case first == "" && len(models(names)) == 0:
		return nil, errors.New("the repository has no GGUF model; name one that has, often with -GGUF at the end")
	case first == "":
		return nil, fmt.Errorf("the repository has no %s; it has %s", quant, listQuants(names))
	case !slices.Contains(names, first):
		return nil, fmt.Errorf("the repository has no file %q; it has %s", first, listFiles(names))
	}
	var files []file
	for _, name := range shards(first) {
		f, ok := byName[name]
		if !ok {
			return nil, fmt.Errorf("the repository lacks the shard %q; choose another quantization", name)
		}
		files = append(files, f)
	}
	return files, nil
}

// source says where f is and what it must hash to. The digest is also its name
// in the cache.
func (r *remote) source(f file) (download.File, error) {
	d := download.File{URL: r.client.URL(r.repo + "/resolve/" + r.commit + "/" + f.Path), Size: f.Size}
	switch {
	case f.LFS != nil && sha256Hex.MatchString(f.LFS.OID):
		d.NewHash = sha256.New
		d.Digest = f.LFS.OID
	case f.LFS == nil && sha1Hex.MatchString(f.OID):
		// A file small enough to be kept in git has only git's own hash.
		d.NewHash = func() hash.Hash {
			h := sha1.New()
			fmt.Fprintf(h, "blob %d\x00", f.Size)
			return h
		}
		d.Digest = f.OID
	default:
		return d, fmt.Errorf("%s lists no digest for it, as for a gated repository; %s", r.client.Host(), askAccess)
	}
	return d, nil
}

const askAccess = "accept the terms on the repository's page, and set HF_TOKEN to a token of that account"

// explain turns an HTTP error into its likely cause. The hub answers 401 alike for a
// repository that is private and one that does not exist.
func (r *remote) explain(err error) error {
	host := r.client.Host()
	status, ok := errors.AsType[*download.StatusError](err)
	switch {
	case !ok:
		return fmt.Errorf("from %s: %w", host, err)
	case status.IsRateLimit() && r.tokenName == "":
		return fmt.Errorf("from %s: %w; try again later, or set HF_TOKEN for a higher limit", host, err)
	case status.Header.Get("X-Error-Code") == "GatedRepo":
		return errors.New("the repository is gated; " + askAccess)
	case status.Code == http.StatusUnauthorized && r.tokenName != "":
		return fmt.Errorf("%s did not accept %s for this repository; check the name and the token", host, r.tokenName)
	case r.commit == "" && (status.Code == http.StatusUnauthorized || status.Code == http.StatusNotFound):
		return fmt.Errorf("%s has no such repository, or it is private; check the name, or set HF_TOKEN", host)
	case status.Code == http.StatusUnauthorized || status.Code == http.StatusForbidden:
		return fmt.Errorf("%w, so the repository may be gated; %s", err, askAccess)
	}
	return fmt.Errorf("from %s: %w; try again later", host, err)
}
