//go:build cgo

package run

import (
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/proof"
)

// replay finds where the sides part. The run itself had no hook, which
// would have changed both its logits and its speed.
func (a *sideA) replay() (err error) {
	if err := a.reporter.sendNow(); err != nil { // what has failed stays so, should the replay crash
		return err
	}
	if err := a.restartHooked(); err != nil {
		return err
	}
	if a.trace, err = a.firstDifferingNode(); err != nil {
		return err
	}
	c := a.snapshot()
	passesLimit := !c.JumpDecides && !c.Exact && c.Logits.MeanKL.Within(c.MaxKL)
	if passesLimit || c.Logits.MeanKL.Within(min(proof.AgreeingKL, c.MaxKL)) {
		return nil
	}
	a.nodes, err = a.nodeErrors(c.NeedsNodes())
	return err
}

// firstDifferingNode looks for a difference in any bit, in the first pack whose logits have one.
func (a *sideA) firstDifferingNode() (t *proof.Trace, err error) {
	steps := a.differing[0].steps[:a.differing[0].agreeing+1]
	// Other weights show at any width, unlike other kernels, so one token may do. Most
	// often they show in the first layer, which spares a stop at each later node.
	var tries []runRequest
	if !a.sameModel() {
		short := steps[0].request()
		short.Batch.Position = short.Batch.PartOf(0).Position
		short.Batch.Tokens = short.Batch.Tokens[:1]
		short.Batch.Skip = 0
		short.Batch.Sequences = nil
		for _, short.FirstLayer = range []bool{true, false} {
			tries = append(tries, short)
		}
	}
	for _, st := range steps {
		tries = append(tries, st.request())
	}
	for _, o := range tries {
		t, err = a.traceBatch(o)
		if err != nil || t.Node != "" {
			break
		}
	}
	return t, err
}

func (a *sideA) restartHooked() error {
	hooked := a.startRequest()
	hooked.Hooked = true
	if err := a.start(*hooked); err != nil {
		return err
	}
	_, err := a.ask(request{Start: hooked})
	return err
}

// digests runs a batch on both sides, which must be hooked.
func (a *sideA) digests(o runRequest) (ofA, ofB []hook.Digest, err error) {
	o.Digest = true
	own, err := a.run(o)
	if err != nil {
		return nil, nil, err
	}
	other, err := a.ask(request{Run: &o})
	return own.Digests, other.Digests, err
}

func (a *sideA) traceBatch(o runRequest) (*proof.Trace, error) {
	ofA, ofB, err := a.digests(o)
	if err != nil {
		return nil, err
	}
	t := firstDifference(ofA, ofB)
	t.Place = placeAt(o.Batch.Place(0))
	t.Tokens = len(o.Batch.Tokens)
	return t, nil
}

// firstLayer is an observer that is shown no node from the second layer on.
type firstLayer struct{ hook.Observer }

func (f firstLayer) Begin(g *hook.Graph) error {
	head := *g
	i := slices.IndexFunc(g.Nodes, func(n *hook.Node) bool { return n.IsMatmul() && n.Site.Layer > 0 })
	if i >= 0 {
		head.Nodes = g.Nodes[:i]
	}
	return f.Observer.Begin(&head)
}

// firstDifference pairs nodes by key, since two builds need not have the same
// graph. Nodes that share a key may come in any order, and pair only if both
// graphs have as many.
func firstDifference(ofA, ofB []hook.Digest) *proof.Trace {
	counts := map[string]int{}
	partners := map[string][]hook.Digest{}
	for _, d := range ofA {
		counts[d.Key]++
	}
	for _, d := range ofB {
		partners[d.Key] = append(partners[d.Key], d)
	}
	t := &proof.Trace{}
	for _, d := range ofA {
		others := partners[d.Key]
		switch {
		case slices.ContainsFunc(others, func(o hook.Digest) bool { return o.Hash == d.Hash }):
			t.Same++
		case len(others) != counts[d.Key]:
			t.Unmatched++
		default:
			t.Node = d.Label
			t.Op = d.Op
			t.Layer = d.Layer
			t.Devices = [2]string{d.Device, others[0].Device}
			return t
		}
	}
	return t
}
