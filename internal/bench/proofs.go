//go:build linux && cgo

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/rangeprof/rangeprof/internal/proof"
)

// benchCompare measures compare beside the two passes of llama-perplexity, on two
// models of one shape. Its tokens are those that each model is given.
func benchCompare(ctx context.Context, b *bench) error {
	return b.eachWorkload(func(w workload) error {
		spec := shapes[w.name]()
		other := filepath.Join(b.scratch, "other.gguf")
		spec.Seed++
		if err := spec.Write(other); err != nil {
			return err
		}
		flags := []string{"--b-model", other, "--max-kl", "1e9"}
		return b.measureAndPrint(ctx, "compare "+w.name, 1, b.perplexity(w, other),
			b.proofCommand(w.padded(), "compare --second-half", "compare", append(flags, "--second-half")...),
			b.proofCommand(w, "compare, every position", "compare", append(flags, "-n", "0")...))
	})
}

// benchSimulate measures the reference and one narrowing together, on the first shape.
func benchSimulate(ctx context.Context, b *bench) error {
	const softwareTokens = 32 // a software adapter does a few tokens a second
	small := *b
	if b.device == "none" {
		small.tokens = min(b.tokens, softwareTokens)
	}
	w, err := small.workload(b.shapes[0])
	if err != nil {
		return err
	}
	simulate := b.proofCommand(w, "simulate", "simulate", "--prescale", "2^-6", "--max-kl", "1e9")
	return b.measureAndPrint(ctx, "simulate "+w.name, 1, b.noHook(w), simulate)
}

// benchVerify measures all three batch sizes, on the first shape and a short prompt.
// Its tokens are those of all of them.
func benchVerify(ctx context.Context, b *bench) error {
	small := *b
	small.tokens = min(b.tokens, 64)
	w, err := small.workload(b.shapes[0])
	if err != nil {
		return err
	}
	return b.measureAndPrint(ctx, "verify "+w.name, 1, b.noHook(w), b.proofCommand(w, "verify", "verify"))
}

// proofCommand runs one of the real commands, which times its own work.
func (b *bench) proofCommand(w workload, name, command string, flags ...string) target {
	shared := b.engineFlags(w)
	if command == "verify" { // which has batch sizes of its own
		shared = slices.Delete(shared, slices.Index(shared, "-b"), slices.Index(shared, "-ub")+2)
	}
	args := slices.Concat([]string{command, "--llama", b.install.Dir, "--format", "json"}, shared, flags)
	return target{name, func(ctx context.Context) (result, error) {
		began := time.Now()
		cmd := exec.CommandContext(ctx, b.binary, args...)
		cmd.Stderr = os.Stderr
		output, err := cmd.Output()
		var report struct{ Run, A proof.Facts } // it has one of them
		if json.Unmarshal(output, &report) != nil || !report.Run.Complete && !report.A.Complete {
			return result{}, fmt.Errorf("it did not finish: %w", err)
		}
		work := time.Duration((report.Run.Seconds + report.A.Seconds) * float64(time.Second))
		return result{Tokens: int(report.Run.Tokens + report.A.Tokens), Load: time.Since(began) - work, Work: work}, nil
	}}
}

func (b *bench) perplexity(w workload, other string) target {
	logits := filepath.Join(b.scratch, "logits")
	pass := func(ctx context.Context, w workload, flags ...string) (result, error) {
		args := slices.Concat(b.engineFlags(w.padded()), []string{"--kl-divergence-base", logits, "-lv", "3"}, flags)
		return b.timeProgram(ctx, "llama-perplexity", args)
	}
	return target{"llama-perplexity", func(ctx context.Context) (result, error) {
		defer os.Remove(logits)
		first, err := pass(ctx, w)
		if err != nil {
			return first, err
		}
		second, err := pass(ctx, workload{model: other, longer: w.longer}, "--kl-divergence")
		return result{Tokens: second.Tokens, Load: first.Load + second.Load, Work: first.Work + second.Work}, err
	}}
}
