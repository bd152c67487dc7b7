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

// A leader is A.
type leader struct {
	side
	job      Comparison
	reporter *reporter[proof.Comparison]
	b        proof.Facts
	logits   measure.Tally
	greedy   proof.Greedy
	timers   [2]struct{ prompt, generated timer } // A's and B's
	trace    *proof.Trace

	difference difference
	refusal    string
	// widest is the widest batch that starts a chunk.
	widest runOrder

	// history is the chunk's batches, up to the first whose logits differ.
	history []runOrder
	differs bool
	// chosen counts the tokens that greedy text has in this chunk.
	chosen int
}

var leadTask = child.Register("compare A", func(job Comparison, out io.Writer) (err error) {
	l := &leader{job: job}
	if l.side, err = openSide(&l.job.A, job.SecondHalf); err != nil {
		return err
	}
	if err := l.startBoth(); err != nil {
		return err
	}
	l.reporter = newReporter(out, plannedTokens(l.session), l.snapshot)
	l.refusal = l.refusalAtStart()
	if l.refusal != "" {
		return l.reporter.finish()
	}
	for _, c := range l.session.Chunks {
		if err := l.runChunk(c); err != nil {
			return err
		}
	}
	if l.differs {
		l.trace, err = l.replay()
	} else {
		l.refusal, err = l.refusalAtEnd()
	}
	if err != nil {
		return err
	}
	return l.reporter.finish()
})

func (l *leader) startBoth() error {
	if err := l.session.Start(nil); err != nil {
		return err
	}
	b, err := l.ask(order{Start: &startOrder{Width: l.session.Settings.Ubatch}})
	l.b = b.Facts
	l.difference = l.differenceOf(b)
	switch vocabulary := l.session.Model.Vocabulary().Len(); {
	case err != nil:
		return err
	case b.Vocabulary != vocabulary:
		return fmt.Errorf("its vocabulary has %d tokens and B's has %d, so their logits cannot be compared", vocabulary, b.Vocabulary)
	case 4*vocabulary > windowBytes:
		return fmt.Errorf("its vocabulary of %d tokens is past the limit of %d", vocabulary, windowBytes/4)
	case b.Facts.Settings.Context != l.session.Settings.Context:
		return fmt.Errorf("its context is %d tokens and B's is %d; give both the same with -c", l.session.Settings.Context, b.Facts.Settings.Context)
	case !reflect.DeepEqual(b.Chunks, l.session.Chunks):
		return errors.New("its tokens for the prompt are not B's, so their logits cannot be compared")
	case l.sameModel():
		return nil
	}
	return l.matchTokens()
}

func (l *leader) sameModel() bool { return l.job.A.Facts.Model.Fingerprint == l.b.Model.Fingerprint }

// matchTokens makes sure that each logit stands for the same text on both sides.
// An unused token has none, and publishers do give one a name, for padding.
func (l *leader) matchTokens() error {
	b, err := l.ask(order{Texts: true})
	if err != nil {
		return err
	}
	for i, text := range l.texts() {
		if other := b.Texts[i]; text != other && text != "" && other != "" {
			return fmt.Errorf("its token %d is %q and B's is %q, so their logits cannot be compared; give B a model with the same tokenizer", i, text, other)
		}
	}
	return nil
}

func (l *leader) runChunk(c llama.Chunk) error {
	if l.chosen = 0; !l.differs {
		l.history = nil
	}
	began := time.Now()
	return lead(l.session, c, l.pass(), func(st step) error {
		took, run := time.Since(began), runOrder{Batch: st.Batch, Fresh: st.fresh}
		b, err := l.ask(order{Run: &run})
		if err != nil {
			return err
		}
		for i, took := range []time.Duration{took, b.Took} {
			if st.Phase == profile.PhaseGenerated {
				l.timers[i].generated.add(len(st.Tokens), took)
			} else {
				l.timers[i].prompt.add(len(st.Tokens), took)
			}
		}
		if run.Fresh && len(st.Tokens) > len(l.widest.Batch.Tokens) {
			l.widest = run
		}
		if !l.differs {
			l.history = append(l.history, run)
		}
		if err := l.score(st); err != nil {
			return err
		}
		err = l.reporter.advance(len(st.Tokens))
		began = time.Now()
		return err
	})
}

// slotsPerThread keeps the part of the window in use small enough to stay in the
// cache, from B's copy to A's reading, and leaves its other pages untouched.
const slotsPerThread = 8

func (l *leader) score(st step) error {
	for first := st.firstScored(); first < len(st.Tokens); {
		slots := l.slots(min(len(st.Tokens)-first, slotsPerThread*l.session.Settings.Threads), l.session.Model.Vocabulary().Len())
		if _, err := l.ask(order{Share: &shareOrder{first, len(slots)}}); err != nil {
			return err
		}
		for i, p := range st.compare(first, slots) {
			if p.HasNext || !l.secondHalf { // that tool leaves out each chunk's last token
				l.logits.Add(st.place(first+i), p)
				l.differs = l.differs || !p.Identical
			}
			if !p.HasNext {
				l.choose(st, first+i, p)
			}
		}
		first += len(slots)
	}
	return nil
}

// choose follows greedy text. B is fed A's tokens, which are its own too for as
// long as it would have picked each of them.
func (l *leader) choose(st step, i int, p measure.Position) {
	if l.chosen++; l.chosen > st.chunk.Generate || l.greedy.Split != nil {
		return
	}
	l.greedy.Tokens++
	v := l.session.Model.Vocabulary()
	if p.BaseFinite && p.Finite && (p.Top == p.BaseTop || v.Ends(p.Top) && v.Ends(p.BaseTop)) {
		return
	}
	l.greedy.Split = new(st.place(i + 1))
	if p.BaseFinite && p.Finite && !l.job.NoText {
		l.greedy.A, l.greedy.B = v.Text(p.BaseTop), v.Text(p.Top)
	}
}

// A timer keeps the first batch apart, which pays for page faults and for
// compiling shaders.
type timer struct{ first, rest proof.Speed }

func (t *timer) add(tokens int, took time.Duration) {
	s := &t.rest
	if t.first.Tokens == 0 {
		s, t.first.Cold = &t.first, true
	}
	s.Tokens, s.Seconds = s.Tokens+int64(tokens), s.Seconds+took.Seconds()
}

// speed counts the first batch unless as much again has followed, since a few
// tokens left over run at quite another speed.
func (t *timer) speed() proof.Speed {
	if t.rest.Tokens >= t.first.Tokens {
		return t.rest
	}
	return proof.Speed{Tokens: t.first.Tokens + t.rest.Tokens, Seconds: t.first.Seconds + t.rest.Seconds, Cold: true}
}

func (l *leader) snapshot() *proof.Comparison {
	sideOf := func(i int, f proof.Facts) proof.Side {
		return proof.Side{Facts: l.reporter.stamp(f), Prompt: l.timers[i].prompt.speed(), Generated: l.timers[i].generated.speed()}
	}
	return &proof.Comparison{
		A: sideOf(0, l.facts(l.session)), B: sideOf(1, l.b), Changes: l.job.Changes,
		MaxKL: l.job.MaxKL, Exact: l.job.Exact, SecondHalf: l.secondHalf,
		Logits: l.logits.Logits(), Greedy: l.greedy, Trace: l.trace, Refusal: l.refusal,
	}
}
