//go:build linux && cgo

package main

import (
	"context"
	"encoding/binary"
	"encoding/gob"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/fix/rescale"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/outfile"
	"github.com/rangeprof/rangeprof/internal/synth"
)

// copyTimes are from the start of a copy until it is in the page cache, and until it is on the disk.
type copyTimes struct{ Written, Synced time.Duration }

func (t copyTimes) best(other copyTimes) copyTimes {
	if t == (copyTimes{}) {
		return other
	}
	return copyTimes{min(t.Written, other.Written), min(t.Synced, other.Synced)}
}

// benchRescale times the writing of fix's model beside cp, on files of over 2 GB. Fix syncs its file and cp does
// not, so both are timed without a sync and with one.
func benchRescale(ctx context.Context, b *bench) error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(out, "\nrescale a third\ts\tcp\tx cp\tsynced: s\tcp\tx cp\tpeak MiB")
	for _, write := range []func(path string) error{synth.Bench4B().Write, writeF16Matrices} {
		if err := b.compareWithCopy(ctx, write, out); err != nil {
			return err
		}
	}
	return out.Flush()
}

// writeF16Matrices saves 2.1 GB of normally distributed weights, which repeat so that they are quick to make.
func writeF16Matrices(path string) error {
	const side, matrices = 4096, 64
	random := rand.New(rand.NewPCG(1, 1))
	var data []byte
	for range side * side {
		data = binary.LittleEndian.AppendUint16(data, float16.Fromfloat32(float32(0.02*random.NormFloat64())).Bits())
	}
	tensors := make([]gguf.Tensor, matrices)
	for i := range tensors {
		tensors[i] = gguf.Tensor{Name: strconv.Itoa(i), Type: gguf.F16, Shape: []int64{side, side}}
	}
	return outfile.Write(path, outfile.New, func(file *os.File) error {
		return gguf.Write(file, nil, tensors, func(_ gguf.Tensor, w io.Writer) error {
			_, err := w.Write(data)
			return err
		})
	})
}

func (b *bench) compareWithCopy(ctx context.Context, write func(path string) error, out io.Writer) error {
	job := rescaleJob{filepath.Join(b.scratch, "original.gguf"), filepath.Join(b.scratch, "copy.gguf")}
	if err := write(job.Model); err != nil {
		return err
	}
	defer os.Remove(job.Model)
	m, err := gguf.Open(job.Model)
	if err != nil {
		return err
	}
	var ours, theirs copyTimes
	memory := 0
	for range b.rounds {
		times, err := job.timeCopy(ctx)
		if err != nil {
			return err
		}
		theirs = theirs.best(times)
		stop := watchMemory()
		err = rescaleTask.Run(ctx, job, child.Options{}, func(r io.Reader) error {
			return gob.NewDecoder(r).Decode(&times)
		})
		memory = max(memory, stop())
		if err != nil {
			return err
		}
		ours = ours.best(times)
	}
	beside := func(ours, theirs time.Duration) string {
		return fmt.Sprintf("%.2f\t%.2f\t%.2f", ours.Seconds(), theirs.Seconds(), ours.Seconds()/theirs.Seconds())
	}
	fmt.Fprintf(out, "%s, %.1f GB\t%s\t%s\t%d\n", m.Quantization, float64(m.FileInfo(0).Size())/1e9,
		beside(ours.Written, theirs.Written), beside(ours.Synced, theirs.Synced), memory)
	return nil
}

type rescaleJob struct{ Model, Copy string }

func (j rescaleJob) timeCopy(ctx context.Context) (times copyTimes, err error) {
	defer os.Remove(j.Copy)
	began := time.Now()
	if output, err := exec.CommandContext(ctx, "cp", "--reflink=never", j.Model, j.Copy).CombinedOutput(); err != nil {
		return times, fmt.Errorf("cp: %w: %s", err, output)
	}
	times.Written = time.Since(began)
	err = exec.CommandContext(ctx, "sync", j.Copy).Run()
	times.Synced = time.Since(began)
	return times, err
}

// rescaleTask doubles the first third of each matrix, and adds a key, which shifts every byte after it.
var rescaleTask = child.Register("bench rescale", func(j rescaleJob, out io.Writer) error {
	defer os.Remove(j.Copy)
	began := time.Now()
	m, err := gguf.Open(j.Model)
	if err != nil {
		return err
	}
	edits := rescale.Edits{Metadata: []gguf.Entry{{Key: "rangeprof.bench", Value: "a third of each matrix is doubled"}}}
	for _, t := range m.Tensors {
		if t.IsMatrix() {
			third := rescale.Span{Tensor: t.Name, To: t.Shape[1] / 3 * t.Shape[0]}
			edits.Changes = append(edits.Changes, rescale.Change{Span: third, Exponent: 1})
		}
	}
	draft, err := rescale.Write(context.Background(), m, j.Copy, edits, nil)
	if err != nil {
		return err
	}
	written := time.Since(began)
	if _, err := draft.Commit(); err != nil {
		return err
	}
	return gob.NewEncoder(out).Encode(copyTimes{written, time.Since(began)})
})
