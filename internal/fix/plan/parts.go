package plan

import (
	"slices"

	"github.com/rangeprof/rangeprof/internal/fix/rescale"
	"github.com/rangeprof/rangeprof/internal/fix/solve"
	"github.com/rangeprof/rangeprof/internal/gguf"
)

// A part is a piece of a weight that has an exponent of its own.
type part struct {
	Change // without the exponent
	v      solve.Var
	// room is nil until it has been read from the file.
	room *rescale.Room
}

// listParts returns the parts of every weight that a graph reads, in the file's order.
func (q *equations) listParts(unproven []gguf.Type) (parts []part) {
	for _, t := range q.model.Tensors {
		w := q.weights[t.Name]
		if w == nil {
			continue
		}
		for i, v := range w.vars {
			p := part{Change: w.describe(t, i), v: v}
			if slices.Contains(unproven, t.Type) {
				p.room = &rescale.Room{}
			}
			parts = append(parts, p)
		}
	}
	return parts
}

// describe says where the i'th part of a weight is.
func (w *weight) describe(t gguf.Tensor, i int) Change {
	expert := i / w.ranges()
	size := t.Elements() / int64(w.experts)
	start := int64(expert) * size
	c := Change{Tensor: t.Name, Span: rescale.Span{Tensor: t.Name, From: start, To: start + size}}
	if w.experts > 1 {
		c.Expert = &expert
	}
	if w.cuts != nil {
		from, to := w.rows(i % w.ranges())
		c.Rows = &[2]int{from, to}
		c.Span.From = start + int64(from*w.rowLen)
		c.Span.To = start + int64(to*w.rowLen)
	}
	return c
}

// changes returns a change for each part that moves, or one for a weight whose parts all move alike.
func (c *chooser) changes(values solve.Solution) []Change {
	changes := []Change{}
	for parts := c.parts; len(parts) > 0; {
		count := len(c.weights[parts[0].Tensor].vars)
		var moved []Change
		for _, p := range parts[:count] {
			p.Exponent = values(p.v)
			if p.Exponent != 0 {
				p.Exact = isExact(p.room, p.Exponent)
				moved = append(moved, p.Change)
			}
		}
		differs := func(other Change) bool { return other.Exponent != moved[0].Exponent }
		if len(moved) == count && !slices.ContainsFunc(moved, differs) {
			moved = []Change{joinChanges(moved)}
		}
		changes = append(changes, moved...)
		parts = parts[count:]
	}
	return changes
}

func joinChanges(parts []Change) Change {
	all := Change{Tensor: parts[0].Tensor, Exponent: parts[0].Exponent, Span: parts[0].Span}
	all.Span.To = parts[len(parts)-1].Span.To
	all.Exact = !slices.ContainsFunc(parts, func(c Change) bool { return !c.Exact })
	return all
}

func isExact(room *rescale.Room, exponent int) bool {
	return room.ExactLeast <= exponent && exponent <= room.ExactMost
}
