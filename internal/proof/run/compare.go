//go:build cgo

package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/proof"
)

// A Comparison is a request to compare B's logits with A's.
type Comparison struct {
	A, B   Workload
	BEnv   []string // NAME=VALUE settings for B alone
	BFlags bool     // B was given engine flags of its own
	// Changes, MaxKL, JumpDecides, Exact and SecondHalf go into the result. SecondHalf
	// also cuts and scores chunks as llama-perplexity does.
	Changes           []string
	MaxKL             float64
	JumpDecides       bool
	Exact, SecondHalf bool
	NoText            bool
}

// GreedyTokens returns how many tokens a comparison generates by default, in a
// context of the given size or of 0 for the default. An encoder generates none.
func GreedyTokens(context int, model *gguf.Model) int {
	const tokens = 32
	causal, stated := model.Bool(model.Architecture + ".attention.causal")
	if stated && !causal {
		return 0
	}
	return min(tokens, cmp.Or(context, llama.DefaultContext)/4)
}

// Compare runs A and B in a process each, since a process holds one engine with
// one environment. They take turns, so that neither slows the other. A tells
// B what to run, and compares the logits. It is an error if B turns out to be the
// same as A, or never reads a name in BEnv.
func Compare(ctx context.Context, job Comparison, o Options) (*proof.Comparison, error) {
	// This process holds every end of the link, so neither side can mistake the
	// other's death for a fault of its own.
	ends, err := newLink()
	if err != nil {
		return nil, err
	}
	defer ends.close()
	forA, forB := o.forEngine(job.A.Engine), o.forEngine(job.B.Engine)
	forA.Files = ends.a
	forB.Files = ends.b
	forB.Env = slices.Concat(forB.Env, job.BEnv)

	both, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error, 1)
	go func() {
		defer stop()
		ended <- taskB.Run(both, job, forB, func(r io.Reader) error {
			_, err := r.Read(make([]byte, 1)) // B writes nothing, and lives until it is stopped
			return err
		})
	}()
	result, err := receive[proof.Comparison](both, taskA, job, forA, o.Progress)
	stop()
	errB := <-ended
	switch {
	case result != nil && result.Refusal != "":
		return nil, errors.New(result.Refusal)
	case err == nil || ctx.Err() != nil:
		return result, err
	case errors.Is(err, child.ErrInterrupted):
		return result, fmt.Errorf("side B: %w", errB)
	}
	return result, fmt.Errorf("side A: %w", err)
}
