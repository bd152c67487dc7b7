//go:build cgo

package llama

import (
	"context"
	"encoding/json"
	"io"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/child"
)

var askVersions = child.Register("versions", func(library string, out io.Writer) error {
	if err := ggml.Load(library); err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(ggml.AskVersions())
})

// Versions loads the library in a child process, with no backend, and asks what it is.
func (e Engine) Versions(ctx context.Context) (versions ggml.Versions, err error) {
	receive := func(r io.Reader) error { return json.NewDecoder(r).Decode(&versions) }
	err = askVersions.Run(ctx, e.Library, e.Child(child.Options{}), receive)
	return versions, err
}
