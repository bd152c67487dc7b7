//go:build cgo

package run

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"time"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

// sideA runs each batch, asks B to run it too, and compares their logits.
type sideA struct {
	side
	findings
	job      Comparison
	reporter *reporter[proof.Comparison]
	b        proof.Facts
	timers   [2]timers // A's and B's
	trace    *proof.Trace
	nodes    *proof.NodeErrors

	difference difference
	refusal    string
	// widest is the widest batch that starts a pack.
	widest runRequest
}

// findings are what the packs so far have shown.
type findings struct {
	logits measure.Tally
	greedy proof.Greedy
	// differing are the packs whose logits differ.
	differing []*packRun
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
	if err := runPacks(a, a.session.Packs); err != nil {
		return err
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

// pack groups the chunks as both models allow. The last generates alone, since a backend
// has other kernels for one token, which most programs meet.
func (a *sideA) pack() error {
	b, err := a.ask(request{Sequences: true})
	if err != nil {
		return err
	}
	s := a.session
	all := s.Chunks
	last := llama.Pack(all[len(all)-1:])
	if last.Generates() {
		s.Chunks = all[:len(all)-1]
	}
	s.Pack(min(cmp.Or(a.Parallel, b.Sequences), b.Sequences))
	if last.Generates() {
		s.Packs = append(s.Packs, last)
	}
	s.Chunks = all
	return nil
}

// startRequest asks for a context like A's.
func (a *sideA) startRequest() *startRequest {
	s := a.session
	return &startRequest{Width: s.Settings.Ubatch, Parallel: s.Settings.Parallel, Packs: s.Packs}
}

func (a *sideA) startBoth() error {
	if err := a.pack(); err != nil {
		return err
	}
	if err := a.session.Start(nil); err != nil {
		return err
	}
	b, err := a.ask(request{Start: a.startRequest()})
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

func (a *sideA) allFinite() bool { return a.logits.AllFinite() }

func (a *sideA) save() (restore func()) {
	saved := a.findings
	saved.differing = slices.Clip(saved.differing) // so that no later append overwrites another copy's
	done := a.reporter.done
	return func() {
		a.findings = saved
		a.reporter.done = done
	}
}

func (a *sideA) runPack(pack llama.Pack) error {
	found := &packRun{}
	choices := make([][]choice, len(pack))
	began := time.Now()
	err := runBase(a.session, pack, a.pass(), func(st step) error {
		took := time.Since(began)
		run := st.request()
		b, err := a.ask(request{Run: &run})
		if err != nil {
			return err
		}
		a.timers[0].add(st, took)
		a.timers[1].add(st, b.Took)
		if run.Fresh && len(st.Tokens) > len(a.widest.Batch.Tokens) {
			a.widest = run
		}
		if err := a.score(st, found, choices); err != nil {
			return err
		}
		err = a.reporter.advance(len(st.Tokens))
		began = time.Now()
		return err
	})
	if found.differs {
		a.differing = append(a.differing, found)
	}
	for i, c := range pack {
		a.followGreedy(choices[i][:min(len(choices[i]), c.Generate)])
	}
	return err
}

// score adds a step to its pack's run, and to the choices of each of its sequences.
func (a *sideA) score(st step, found *packRun, choices [][]choice) error {
	if !found.differs {
		found.agreeing = len(found.steps)
	}
	found.steps = append(found.steps, st)
	return a.comparePositions(st, func(i int, p measure.Position) {
		prompt, position := st.Place(i)
		if a.counts(p) {
			a.logits.Add(placeAt(prompt, position), p)
			found.add(p)
		}
		if !p.HasNext {
			id := st.PartOf(i).ID
			choices[id] = append(choices[id], choice{p, placeAt(prompt, position+1)})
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
	slots := a.slots(slotsPerThread*a.session.Settings.Threads, a.session.Model.Vocabulary().Len())
	for indices := range slices.Chunk(st.scored(), len(slots)) {
		if _, err := a.ask(request{Logits: indices}); err != nil {
			return err
		}
		for i, p := range st.compare(indices, slots[:len(indices)]) {
			f(indices[i], p)
		}
	}
	return nil
}

// A choice is a position whose logits choose the token of greedy text at a place.
type choice struct {
	measure.Position
	at measure.Place
}

// followGreedy compares one sequence's greedy text. B is fed A's tokens, which are its own too for as
// long as it would have picked each of them.
func (a *sideA) followGreedy(choices []choice) {
	if a.greedy.Split != nil {
		return
	}
	v := a.session.Model.Vocabulary()
	common := ""
	for _, c := range choices {
		a.greedy.Tokens++
		finite := c.BaseFinite && c.Finite
		if finite && (c.Top == c.BaseTop || v.Ends(c.Top) && v.Ends(c.BaseTop)) {
			common += v.Text(c.BaseTop)
			continue
		}
		a.greedy.Split = &c.at
		if finite && !a.job.NoText {
			a.greedy.A = v.Text(c.BaseTop)
			a.greedy.B = v.Text(c.Top)
			a.greedy.Common = common
		}
		return
	}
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
