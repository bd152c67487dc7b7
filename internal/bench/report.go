//go:build linux && cgo

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"text/tabwriter"
	"time"

	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

// polarsQuantiles gets a report's figures, exactly, and prints how many seconds
// that took once Python and polars were loaded.
const polarsQuantiles = `
import sys, time, polars as pl
began, v = time.perf_counter(), pl.col("max_abs")
figures = [v.quantile(p, "equiprobable").alias(str(p)) for p in (0.01, 0.5, 0.99)] + [v.min().alias("min"), v.max(), pl.len()]
pl.scan_ipc(sys.argv[1]).filter(v > 0).group_by("kind", "role").agg(*figures).collect()
print(time.perf_counter() - began)
`

// benchReport times a report of one prompt, and of a corpus, beside polars.
func benchReport(ctx context.Context, b *bench) error {
	python, err := testenv.FetchPython(ctx)
	if err != nil {
		return err
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(out, "\nreport\trows\tms\tpeak MiB\tpolars ms\tpolars MiB\tx polars' time")
	const promptTokens, batchTokens = 115, 2048
	for _, size := range []struct {
		name        string
		rows, width int
	}{{"one prompt", 1, promptTokens}, {"corpus", b.rows, batchTokens}} {
		path := filepath.Join(b.scratch, size.name+".arrow")
		rows, err := writeNoise(path, size.rows, size.width)
		if err != nil {
			return err
		}
		var ours, theirs cost
		for range b.rounds {
			if err := ours.measure(exec.CommandContext(ctx, b.binary, "report", path)); err != nil {
				return err
			}
			if err := theirs.measure(exec.CommandContext(ctx, python, "-s", "-c", polarsQuantiles, path)); err != nil {
				return err
			}
		}
		fmt.Fprintf(out, "%s\t%d\t%.0f\t%d\t%.0f\t%d\t%.2f\n", size.name, rows,
			1e3*ours.seconds, ours.memory, 1e3*theirs.seconds, theirs.memory, ours.seconds/theirs.seconds)
	}
	return out.Flush()
}

// A cost is a program's best time, and its most memory in MiB.
type cost struct {
	seconds float64
	memory  int64
}

// measure takes the time that a program prints, or else the time that it ran.
func (c *cost) measure(cmd *exec.Cmd) error {
	cmd.Stderr = os.Stderr
	began, stop := time.Now(), watchMemory()
	output, err := cmd.Output()
	seconds := time.Since(began).Seconds()
	if c.memory = max(c.memory, int64(stop())); err != nil {
		return fmt.Errorf("%s: %w", cmd.Path, err)
	}
	_, _ = fmt.Sscan(string(output), &seconds) // a report starts with a name
	if c.seconds == 0 || seconds < c.seconds {
		c.seconds = seconds
	}
	return nil
}

// writeNoise saves whole batches of a 36-layer model with every kind, until it
// has at least the given rows. The maxima are random, which compresses worst.
func writeNoise(path string, least, width int) (rows int, err error) {
	run := profile.Run{Model: profile.Model{Name: "random"}, Kinds: profile.Kinds}
	var blocks []profile.Block
	for layer := range int32(36) {
		add := func(role, weights string, kinds ...profile.Kind) {
			for _, kind := range kinds {
				blocks = append(blocks, profile.Block{Site: len(run.Sites), Kind: kind, Phase: profile.PhasePrompt})
			}
			run.Sites = append(run.Sites, profile.Site{Name: fmt.Sprintf("blk.%d.%s", layer, role), Role: role, Layer: layer, WeightType: weights})
		}
		for _, role := range []string{"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"} {
			add(role, "q4_K", profile.Input, profile.BlockSum, profile.Output)
		}
		add("attn", "", profile.Query, profile.Key, profile.Value, profile.Score, profile.ValueSum)
		add("attn_norm", "", profile.NormInput)
		add("ffn_norm", "", profile.NormInput)
	}
	w, err := profile.Create(path, run)
	if err != nil {
		return 0, err
	}
	defer w.Discard()
	random, values, positions, zeros := rand.New(rand.NewPCG(1, 2)), make([]float32, 2*width), make([]int32, width), make([]int32, width)
	for i := range positions {
		positions[i] = int32(i)
	}
	for prompt := int32(0); rows < least; prompt++ {
		run.Tokens, run.ChunksDone = run.Tokens+int64(width), run.ChunksDone+1
		run.Prompts = append(run.Prompts, profile.Prompt{SHA256: fmt.Sprint(prompt), Tokens: width})
		for _, b := range blocks {
			for i := range values {
				values[i] = float32(0.01 + 20*random.ExpFloat64())
			}
			b.Prompt, b.Position, b.Nonfinite, b.MaxAbs, b.RMS = prompt, positions, zeros, values[:width], values[width:]
			if err := w.Append(&b); err != nil {
				return 0, err
			}
			rows += width
		}
	}
	run.TokensPlanned, run.ChunksPlanned = run.Tokens, run.ChunksDone
	if err := w.Update(run); err != nil {
		return 0, err
	}
	return rows, w.Seal()
}
