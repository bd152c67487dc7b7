//go:build cgo

package child

import (
	"errors"
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/rangeprof/rangeprof/hook/ggml"
)

func TestMain(m *testing.M) {
	Serve()
	m.Run()
}

// failing returns the same text either way, so only the error's identity can tell the two apart.
var failing = Register("failing", func(fromEngine bool, _ io.Writer) error {
	fmt.Fprintln(os.Stderr, "llama_model_load: error loading model: bad magic")
	if fromEngine {
		return fmt.Errorf("model.gguf: %w", ggml.ErrFailed)
	}
	return errors.New("model.gguf: llama.cpp failed")
})

func TestOnlyTheEnginesErrorsAreExplainedFromItsLog(t *testing.T) {
	for fromEngine, want := range map[bool]string{
		true:  "model.gguf: llama.cpp failed: bad magic",
		false: "model.gguf: llama.cpp failed",
	} {
		err := failing.Run(t.Context(), fromEngine, Options{}, func(r io.Reader) error {
			_, err := r.Read(make([]byte, 1))
			return err
		})
		f, ok := errors.AsType[*Failure](err)
		if !ok || f.Cause != want || (f.Log != nil) != fromEngine {
			t.Errorf("got %#v, want %q", err, want)
		}
	}
}
