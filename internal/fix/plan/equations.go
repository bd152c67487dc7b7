package plan

import (
	"slices"

	"github.com/rangeprof/rangeprof/internal/fix/solve"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/profile"
)

// equations are what all of a model's graphs ask of the exponents, if the logits are to stay.
type equations struct {
	*solve.Problem
	model   *gguf.Model
	weights map[string]*weight
	// caches has each leaf that the graphs write to and read, by its address.
	caches map[uint64]solve.Var
	// epsilons has the exponent of what the norms read, by the value of their epsilon.
	epsilons map[float32]solve.Var
	// residual is the exponent of the residual stream, which starts with the tokens' embeddings.
	residual solve.Var
	recorded map[recording][]exponents
}

// A recording is the columns of one kind at one site of a profile.
type recording struct {
	site string
	kind profile.Kind
}

// A weight is a tensor of the model's file that a graph reads.
type weight struct {
	exponents
	// rowLen is how many elements make one row of the result. In a bias that is one.
	rowLen int
}

func newEquations(model *gguf.Model, graphs []Graph) *equations {
	q := &equations{
		Problem: solve.New(), model: model, weights: map[string]*weight{}, caches: map[uint64]solve.Var{},
		epsilons: map[float32]solve.Var{}, recorded: map[recording][]exponents{},
	}
	q.residual = q.NewVar()
	for _, value := range epsilonKeys(model) {
		q.epsilons[value] = q.NewVar()
	}
	for _, address := range findCaches(graphs) {
		q.caches[address] = q.NewVar()
	}
	for _, g := range graphs {
		w := walk{equations: q, graph: g, readers: g.readers(), nodes: make([]exponents, len(g))}
		w.run()
	}
	return q
}

// findCaches returns the addresses of the leaves that are both written and read. One that is only
// written has its reader in a graph that has not run, as at a longer context, so it must stay.
func findCaches(graphs []Graph) (addresses []uint64) {
	written := map[uint64]bool{}
	read := map[uint64]bool{}
	for _, g := range graphs {
		for i := range g {
			own := g.storageOf(i)
			if g[i].Overwrites != Absent {
				written[own.Address] = true
			}
			for _, source := range g[i].Sources {
				if source != Absent && g.storageOf(source) != own {
					read[g.storageOf(source).Address] = true
				}
			}
		}
	}
	for address := range written {
		if address != 0 && read[address] {
			addresses = append(addresses, address)
		}
	}
	slices.Sort(addresses)
	return addresses
}

// A walk adds the equations of one graph.
type walk struct {
	*equations
	graph   Graph
	readers [][]int
	nodes   []exponents
	// hasEmbeddings says that the walk has passed the lookup of the tokens.
	hasEmbeddings bool
}

func (w *walk) run() {
	for i := range w.graph {
		t := &w.graph[i]
		if t.Op == Leaf {
			continue
		}
		w.nodes[i] = w.applyRule(i)
		if t.epsilon == derived {
			w.pinEpsilons()
		}
		switch {
		case t.Overwrites != Absent: // others may read it there
			w.Equate(w.join(w.nodes[i]), w.join(w.of(t.Overwrites)))
		case len(w.readers[i]) == 0: // the logits, or embeddings
			w.pin(w.nodes[i])
		}
	}
	for i := range w.graph {
		for kind, tensor := range w.graph[i].Recorded {
			key := recording{w.graph[i].Site, kind}
			w.recorded[key] = append(w.recorded[key], w.asDivided(tensor))
		}
	}
}

// of returns a tensor's exponents. A weight that is read through here has one for all its parts.
func (w *walk) of(i int) exponents {
	t := &w.graph[i]
	if t.Op != Leaf {
		return w.nodes[i]
	}
	if t.Weight != "" {
		return w.divideWeight(t, undivided, 0)
	}
	return whole(w.caches[t.Address]) // which is Zero for an input
}

// asDivided is like of, but adds no equation.
func (w *walk) asDivided(i int) exponents {
	if known := w.weights[w.graph[i].Weight]; known != nil {
		return known.exponents
	}
	return w.of(i)
}

// divideWeight returns the exponents of a weight, in the division that its reader
// wants unless an earlier one has chosen another.
func (w *walk) divideWeight(t *Tensor, d division, rowLen int) exponents {
	stored, inFile := w.model.Tensor(t.Weight)
	if !inFile {
		return whole(solve.Zero)
	}
	blockLen, _ := stored.Type.Block()
	if !hasShape(stored, t.Ne) || blockLen == 0 || int64(rowLen)%blockLen != 0 {
		d = undivided
	}
	known := w.weights[t.Weight]
	if known == nil {
		known = &weight{newExponents(d, func(int, int) solve.Var { return w.NewVar() }), rowLen}
		w.weights[t.Weight] = known
	}
	if known.rowLen != rowLen || known.experts != d.experts || !slices.Equal(known.cuts, d.cuts) {
		return whole(w.join(known.exponents))
	}
	return exponents{d, known.vars}
}

func hasShape(stored gguf.Tensor, ne [4]int) bool {
	shape := [4]int{1, 1, 1, 1}
	for d, length := range stored.Shape {
		shape[d] = int(length)
	}
	return shape == ne
}
