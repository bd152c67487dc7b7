//go:build cgo

package survey

import (
	"context"
	"encoding/gob"
	"errors"
	"io"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/gpu"
	"github.com/rangeprof/rangeprof/internal/survey/result"
	"github.com/rangeprof/rangeprof/kernels"
)

var task = child.Register("survey", func(o kernels.Options, out io.Writer) error {
	d, err := gpu.Open(o.Name)
	if err != nil {
		return err
	}
	defer d.Close()
	r, err := survey(d)
	if err != nil {
		return err
	}
	return gob.NewEncoder(out).Encode(r)
})

// Run surveys an adapter in a child process, which takes the driver's noise and
// any crash. The program must call child.Serve.
func Run(ctx context.Context, adapter kernels.Options, o child.Options) (*result.Report, error) {
	var r result.Report
	err := task.Run(ctx, adapter, o, func(in io.Reader) error { return gob.NewDecoder(in).Decode(&r) })
	if f, ok := errors.AsType[*child.Failure](err); ok && f.Crash != "" {
		// No engine was loaded.
		f.Cause = "the adapter's driver " + f.Crash + "; --verbose shows its log"
	}
	if err != nil {
		return nil, err
	}
	return &r, nil
}
