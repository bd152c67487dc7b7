//go:build cgo

package run

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/proof"
)

// A Verification is a request to check a backend's nodes against the reference.
type Verification struct {
	Workload
	Batches []int // the prompts are run once at each of these widths
	MaxNMSE float64
	// CaseDir, unless it is empty, is the folder for failing matmuls.
	CaseDir string
}

// Verify checks every matmul and attention on the inputs that it had.
func Verify(ctx context.Context, job Verification, o Options) (*proof.Verification, error) {
	if job.CaseDir != "" {
		if err := prepareCaseDir(job.CaseDir); err != nil {
			return nil, fmt.Errorf("--save-case: %w", err)
		}
	}
	return receive[proof.Verification](ctx, verifyTask, job, o.forEngine(job.Engine), o.Progress)
}

var verifyTask = child.Register("verify", verify)

// A verifier is the observer of one pass after another.
type verifier struct {
	Verification
	session  *llama.Session
	hook     *hook.Hook
	reporter *reporter[proof.Verification]

	done    []proof.Pass
	pass    proof.Pass // the present one, less its sites
	sites   siteTable
	backlog backlog
	cases   caseList
}

func verify(job Verification, out io.Writer) (err error) {
	v := &verifier{Verification: job, cases: caseList{dir: job.CaseDir, kinds: map[int][]string{}}}
	if v.session, err = v.open(); err != nil {
		return err
	}
	v.hook = newHook(v.session)
	// The widest is the quickest, so a run that is cut short has seen the most.
	batches := slices.Sorted(slices.Values(job.Batches))
	slices.Reverse(batches)
	if v.session.IsEncoder() {
		batches = batches[:1]
	}
	v.reporter = newReporter(out, 0, v.snapshot)
	sessions := make([]*llama.Session, len(batches))
	passes := make([]proof.Pass, len(batches))
	for i, batch := range batches {
		sessions[i] = v.session.Fork(batch)
		passes[i] = planPass(sessions[i], batch)
		v.reporter.total += plannedTokens(sessions[i])
	}
	for i, pass := range passes {
		if err := v.runPass(sessions[i], pass); err != nil {
			return fmt.Errorf("at batch size %d: %w", pass.Widest, err)
		}
	}
	return v.reporter.finish()
}

// planPass knows the pass's real width before it runs, since a saved case is named after that.
func planPass(s *llama.Session, batch int) proof.Pass {
	pass := proof.Pass{Batch: batch, Repeated: addBatchShapes(s, batch)}
	for _, c := range s.Chunks {
		pass.Widest = max(pass.Widest, len(c.Lead)+len(c.Tokens))
	}
	if s.IsEncoder() {
		pass.Batch = pass.Widest // it takes each chunk whole
	}
	pass.Widest = min(pass.Widest, pass.Batch)
	return pass
}

// tile is the fewest columns that a kernel for many takes at a time.
const tile = 16

// addBatchShapes makes sure that the session's chunks have a whole batch, and a ragged one of
// over half that. A backend picks its kernel by the width, and has other code for
// a last tile that is not full, so a prompt's length would decide what passes.
// What an encoder makes of the prompt's own tokens would change, though.
func addBatchShapes(s *llama.Session, batch int) (repeated bool) {
	if s.IsEncoder() {
		return false
	}
	length := func(c llama.Chunk) int { return len(c.Lead) + len(c.Tokens) }
	longest := slices.MaxFunc(s.Chunks, func(a, b llama.Chunk) int { return length(a) - length(b) })
	repeat := func(n int) llama.Chunk {
		c := longest
		c.Tokens = slices.Repeat(c.Tokens, n/len(c.Tokens)+1)[:n-len(c.Lead)]
		return c
	}
	s.Chunks = slices.Clone(s.Chunks)
	whole := min(batch, s.Settings.Context-longest.Generate)
	repeated = length(longest) < whole
	if repeated {
		i := slices.IndexFunc(s.Chunks, func(c llama.Chunk) bool { return length(c) == length(longest) })
		s.Chunks[i] = repeat(whole)
	}
	isRagged := func(c llama.Chunk) bool {
		last := length(c) % batch
		return last > whole/2 && last%2 == 1
	}
	if whole > tile && !slices.ContainsFunc(s.Chunks, isRagged) {
		longest.Generate = 0
		s.Chunks = append(s.Chunks, repeat((whole/2+1)|1))
		repeated = true
	}
	return repeated
}

func (v *verifier) runPass(s *llama.Session, pass proof.Pass) error {
	if err := s.Start(v.hook); err != nil {
		return err
	}
	defer s.Close()
	v.pass = pass
	v.sites = siteTable{}
	for _, c := range s.Chunks {
		err := s.Run(c, llama.Pass{Hook: v.hook, Observers: []hook.Observer{v}, After: func(b hook.Batch) error {
			return v.reporter.advance(len(b.Tokens))
		}})
		if err != nil {
			return err
		}
	}
	if err := v.clearBacklog(); err != nil {
		return err
	}
	v.pass.Sites = v.sites.sites()
	v.done = append(v.done, v.pass)
	v.pass = proof.Pass{}
	return nil
}

// Begin implements [hook.Observer].
func (v *verifier) Begin(g *hook.Graph) error {
	for _, n := range g.Nodes {
		switch {
		case n.Repeated:
		case n.IsMatmul():
			stats := v.sites.of(n)
			n.Watch(func() error { return stats.gapIfUnreadable(v.takeMatmul(n, stats)) })
		case n.Attention != nil && n.Attention.IsFlash():
			stats := v.sites.of(n)
			n.Watch(func() error { return v.checkAttention(n, stats) })
		case n.Attention != nil:
			stats := v.sites.of(n)
			n.Attention.WatchSoftmax(func(want, scores []float32) error {
				return v.checkSoftmax(n, stats, want, scores)
			})
		}
	}
	return nil
}

// End implements [hook.Observer].
func (v *verifier) End(*hook.Graph) error {
	if v.backlog.values < backlogValues {
		return nil
	}
	return v.clearBacklog()
}

func (v *verifier) snapshot() *proof.Verification {
	result := &proof.Verification{
		Run:     v.reporter.withProgress(v.facts(v.session)),
		MaxNMSE: v.MaxNMSE,
		Passes:  slices.Clone(v.done),
		Cases:   v.cases.list,
	}
	present := v.pass
	if present.Batch != 0 {
		present.Sites = v.sites.sites()
		result.Passes = append(result.Passes, present)
	}
	return result
}
