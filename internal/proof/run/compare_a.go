//go:build cgo

package run

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"time"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/profile"
)

// sideA runs each batch, asks B to run it too, and compares their logits.
type sideA struct {
	side
	job      Comparison
	reporter *reporter[proof.Comparison]
	b        proof.Facts
	logits   measure.Tally
	greedy   proof.Greedy
	timers   [2]struct{ prompt, generated timer } // A's and B's
	trace    *proof.Trace
	nodes    *proof.NodeErrors

	difference difference
	refusal    string
	// widest is the widest batch that starts a chunk.
	widest runRequest

	// differing are the chunks whose logits differ.
	differing []*chunkRun
	// chosen counts the tokens that greedy text has in this chunk, and common is their text.
	chosen int
	common string
}

var taskA = child.Register("compare A", func(job Comparison, out io.Writer) (err error) {
	a := &sideA{job: job}
	if a.side, err = openSide(&a.job.A, job.SecondHalf); err != nil {
		return err
	}
	if err := a.startBoth(); err != nil {
		return err
	}
	a.reporter = newReporter(out, plannedTokens(a.session), a.snapshot)
	a.refusal = a.refusalAtStart()
	if a.refusal != "" {
		return a.reporter.finish()
	}
	for _, c := range a.session.Chunks {
		if err := a.runChunk(c); err != nil {
			return err
		}
	}
	if len(a.differing) > 0 {
		err = a.replay()
	} else {
		a.refusal, err = a.refusalAtEnd()
	}
	if err != nil {
		return err
	}
	return a.reporter.finish()
})

func (a *sideA) startBoth() error {
	if err := a.session.Start(nil); err != nil {
		return err
	}
	b, err := a.ask(request{Start: &startRequest{Width: a.session.Settings.Ubatch}})
	a.b = b.Facts
	a.difference = a.differenceOf(b)
	vocabulary := a.session.Model.Vocabulary().Len()
	switch {
	case err != nil:
		return err
	case b.Vocabulary != vocabulary:
		return fmt.Errorf("its vocabulary has %d tokens and B's has %d, so their logits cannot be compared",
			vocabulary, b.Vocabulary)
	case 4*vocabulary > sharedBytes:
		return fmt.Errorf("its vocabulary of %d tokens exceeds the limit of %d", vocabulary, sharedBytes/4)
	case b.Facts.Settings.Context != a.session.Settings.Context:
		return fmt.Errorf("its context is %d tokens and B's is %d; give both the same with -c",
			a.session.Settings.Context, b.Facts.Settings.Context)
	case !reflect.DeepEqual(b.Chunks, a.session.Chunks):
		return errors.New("its tokens for the prompt are not B's, so their logits cannot be compared")
	case a.sameModel():
		return nil
	}
	return a.matchTokens()
}

func (a *sideA) sameModel() bool { return a.job.A.Facts.Model.Fingerprint == a.b.Model.Fingerprint }

// matchTokens makes sure that each logit stands for the same text on both sides.
// An unused token has none, and publishers do give one a name, for padding.
func (a *sideA) matchTokens() error {
	b, err := a.ask(request{Texts: true})
	if err != nil {
		return err
	}
	for i, text := range a.texts() {
		if other := b.Texts[i]; text != other && text != "" && other != "" {
			return fmt.Errorf("its token %d is %q and B's is %q, so their logits cannot be compared; "+
				"give B a model with the same tokenizer", i, text, other)
		}
	}
	return nil
}

func (a *sideA) runChunk(c llama.Chunk) error {
	a.chosen = 0
	a.common = ""
	chunk := &chunkRun{}
	began := time.Now()
	err := runBase(a.session, c, a.pass(), func(st step) error {
		took := time.Since(began)
		run := st.request()
		b, err := a.ask(request{Run: &run})
		if err != nil {
			return err
		}
		for i, took := range []time.Duration{took, b.Took} {
			if st.Phase == profile.PhaseGenerated {
				a.timers[i].generated.add(len(st.Tokens), took)
			} else {
				a.timers[i].prompt.add(len(st.Tokens), took)
			}
		}
		if run.Fresh && len(st.Tokens) > len(a.widest.Batch.Tokens) {
			a.widest = run
		}
		if err := a.score(st, chunk); err != nil {
			return err
		}
		err = a.reporter.advance(len(st.Tokens))
		began = time.Now()
		return err
	})
	if chunk.differs {
		a.differing = append(a.differing, chunk)
	}
	return err
}

func (a *sideA) score(st step, chunk *chunkRun) error {
	if !chunk.differs {
		chunk.agreeing = len(chunk.steps)
	}
	chunk.steps = append(chunk.steps, st)
	return a.comparePositions(st, func(i int, p measure.Position) {
		if a.counts(p) {
			a.logits.Add(st.place(i), p)
			chunk.add(p)
		}
		if !p.HasNext {
			a.followGreedy(st, i, p)
		}
	})
}

// counts reports whether a position is scored. llama-perplexity leaves out each chunk's last token.
func (a *sideA) counts(p measure.Position) bool { return p.HasNext || !a.secondHalf }

// slotsPerThread keeps the shared memory in use small enough to stay in the
// cache, from B's copy to A's reading, and leaves its other pages untouched.
const slotsPerThread = 8

// comparePositions shows f each position of a batch that both sides have just run.
func (a *sideA) comparePositions(st step, f func(i int, p measure.Position)) error {
	for first := st.firstScored(); first < len(st.Tokens); {
		tokens := min(len(st.Tokens)-first, slotsPerThread*a.session.Settings.Threads)
		slots := a.slots(tokens, a.session.Model.Vocabulary().Len())
		if _, err := a.ask(request{Logits: &logitsRequest{first, len(slots)}}); err != nil {
			return err
		}
		for i, p := range st.compare(first, slots) {
			f(first+i, p)
		}
		first += len(slots)
	}
	return nil
}

// followGreedy compares greedy text. B is fed A's tokens, which are its own too for as
// long as it would have picked each of them.
func (a *sideA) followGreedy(st step, i int, p measure.Position) {
	a.chosen++
	if a.chosen > st.chunk.Generate || a.greedy.Split != nil {
		return
	}
	a.greedy.Tokens++
	v := a.session.Model.Vocabulary()
	if p.BaseFinite && p.Finite && (p.Top == p.BaseTop || v.Ends(p.Top) && v.Ends(p.BaseTop)) {
		a.common += v.Text(p.BaseTop)
		return
	}
	a.greedy.Split = new(st.place(i + 1))
	if p.BaseFinite && p.Finite && !a.job.NoText {
		a.greedy.A, a.greedy.B = v.Text(p.BaseTop), v.Text(p.Top)
		a.greedy.Common = a.common
	}
}

// A timer keeps the first batch apart, which pays for page faults and for
// compiling shaders.
type timer struct{ first, rest proof.Speed }

func (t *timer) add(tokens int, took time.Duration) {
	s := &t.rest
	if t.first.Tokens == 0 {
		s = &t.first
		t.first.Cold = true
	}
	s.Tokens += int64(tokens)
	s.Seconds += took.Seconds()
}

// speed counts the first batch unless as much again has followed, since a few
// tokens left over run at quite another speed.
func (t *timer) speed() proof.Speed {
	if t.rest.Tokens >= t.first.Tokens {
		return t.rest
	}
	return proof.Speed{Tokens: t.first.Tokens + t.rest.Tokens, Seconds: t.first.Seconds + t.rest.Seconds, Cold: true}
}

func (a *sideA) snapshot() *proof.Comparison {
	sideOf := func(i int, f proof.Facts) proof.Side {
		return proof.Side{
			Facts:     a.reporter.withProgress(f),
			Prompt:    a.timers[i].prompt.speed(),
			Generated: a.timers[i].generated.speed(),
		}
	}
	return &proof.Comparison{
		A: sideOf(0, a.facts(a.session)), B: sideOf(1, a.b), Changes: a.job.Changes,
		MaxKL: a.job.MaxKL, JumpDecides: a.job.JumpDecides, Exact: a.job.Exact, SecondHalf: a.secondHalf,
		Logits: a.logits.Logits(), Greedy: a.greedy, Trace: a.trace, Nodes: a.nodes, Refusal: a.refusal,
	}
}
