package install

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/download"
)

// A release is one of a project's releases, as GitHub's REST API gives it.
type release struct {
	Tag    string  `json:"tag_name"`
	Assets []asset `json:"assets"`
}

// An asset is a file of a release.
type asset struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	Digest string `json:"digest"` // sha256:HEX, or null for an old release
	URL    string `json:"browser_download_url"`
}

func (r release) asset(name string) (a asset, ok bool) {
	i := slices.IndexFunc(r.Assets, func(a asset) bool { return a.Name == name })
	if i < 0 {
		return asset{}, false
	}
	return r.Assets[i], true
}

// askGitHub decodes the answer at a path below a repository's address in the API.
// RANGEPROF_RELEASE_API replaces that address.
func askGitHub(ctx context.Context, o Options, repository, path, query string, answer any) error {
	repository = cmp.Or(os.Getenv("RANGEPROF_RELEASE_API"), repository)
	var host string
	ask := func(token string) error {
		client, err := download.NewClient(repository, token, o.log())
		if err != nil {
			return fmt.Errorf("RANGEPROF_RELEASE_API: %w", err)
		}
		host = client.Host()
		_, err = client.JSON(ctx, client.URL(path)+query, answer)
		return err
	}
	token := githubToken(repository)
	err := ask(token)
	status, answered := errors.AsType[*download.StatusError](err)
	if answered && status.Code == http.StatusUnauthorized && token != "" {
		fmt.Fprintf(o.log(), "%s did not accept GITHUB_TOKEN, so asking without it\n", host)
		err = ask("")
		status, answered = errors.AsType[*download.StatusError](err)
	}
	switch {
	case err == nil || host == "":
		return err
	case answered && status.Code == http.StatusNotFound:
		return fmt.Errorf("%s has no such release (404)", host)
	case answered && status.IsRateLimit() && token == "":
		return fmt.Errorf("asking %s for the release: %w; set GITHUB_TOKEN for a higher limit", host, err)
	}
	return fmt.Errorf("asking %s for the release: %w; try again, or install micromamba", host, err)
}

// githubToken gives GITHUB_TOKEN if address is on the server that issued it, which a runner
// names in GITHUB_API_URL. So a mirror does not get it, nor github.com a company server's.
func githubToken(address string) string {
	issuer, err := url.Parse(cmp.Or(os.Getenv("GITHUB_API_URL"), "https://api.github.com"))
	if err != nil || !strings.HasPrefix(address+"/", issuer.Scheme+"://"+issuer.Host+"/") {
		return ""
	}
	return os.Getenv("GITHUB_TOKEN")
}

var sha256Digest = regexp.MustCompile(`^sha256:([0-9a-fA-F]{64})$`)

// save downloads the asset to path, and checks it against its published digest. Home is
// where it will end up, for messages.
func (a asset) save(ctx context.Context, o Options, path, home string) error {
	digest := sha256Digest.FindStringSubmatch(a.Digest)
	if digest == nil {
		return unusableError{fmt.Errorf("%s has no published SHA-256 to check it against; install micromamba", a.Name)}
	}
	// An earlier run may have got this far, and failed at the next asset.
	if hash, err := hashFile(path); err == nil && strings.EqualFold(fmt.Sprintf("%x", hash), digest[1]) {
		return nil
	}
	client, err := download.NewClient(a.URL, "", o.log())
	if err != nil {
		return fmt.Errorf("%s: %w", a.Name, err)
	}
	fmt.Fprintf(o.log(), "Downloading %s (%.0f MB) from %s into %s\n", a.Name, float64(a.Size)/1e6, client.Host(), home)
	file := download.File{URL: a.URL, Size: a.Size, NewHash: sha256.New, Digest: digest[1]}
	if o.Progress != nil {
		file.Progress = func(done int64) { o.Progress(a.Name, done, a.Size) }
	}
	if err := client.Save(ctx, file, path); err != nil {
		return fmt.Errorf("%s: %w; run again", a.Name, err)
	}
	return nil
}
