package profile

import (
	"context"
	"maps"
	"math"
	"slices"
	"sort"
)

// A Heat is the extremes of each of a profile's [Layer]s over stretches of
// tokens. The prompts stand one after another.
type Heat struct {
	Layers []Layer // without their percentiles
	Stride int64   // tokens in a stretch
	Starts []Token // the first of each
	// Largest and Smallest have a cell for each layer and stretch, by layer. A cell
	// is 0 if it has no column but zeros. Largest is +Inf if one has NaN or inf.
	Largest, Smallest []float32
}

// A Token is a place in the prompts.
type Token struct{ Prompt, Position int32 }

// Heat cuts the tokens into at most the given number of stretches.
func (p *Profile) Heat(ctx context.Context, r *Ranges, stretches int) (*Heat, error) {
	layers, g := p.layers(r)
	line, err := p.tokenLine(ctx, g)
	if err != nil {
		return nil, p.explain(err)
	}
	h := &Heat{Layers: layers, Stride: max(1, (line.tokens+int64(stretches)-1)/int64(stretches))}
	for at := int64(0); at < line.tokens; at += h.Stride {
		h.Starts = append(h.Starts, line.token(at))
	}
	parts := make([]Heat, p.workers())
	for i := range parts {
		parts[i].Largest = make([]float32, len(layers)*len(h.Starts))
		parts[i].Smallest = make([]float32, len(layers)*len(h.Starts))
	}
	_, err = p.sweep(ctx, g.byPrompt(len(parts), func(worker int, pg *page, layer, from, to int) error {
		offset := line.offsets[pg.ints[fieldPrompt][from]]
		for i := from; i < to; i++ {
			position := pg.ints[fieldPosition][i]
			at := offset + int64(position)
			if position < 0 || at < 0 || at >= line.tokens {
				continue
			}
			largest := pg.maxAbs[i]
			if pg.ints[fieldNonfinite][i] > 0 {
				largest = float32(math.Inf(1))
			}
			parts[worker].note(layer*len(h.Starts)+int(at/h.Stride), pg.maxAbs[i], largest)
		}
		return nil
	}, fieldMaxAbs, fieldNonfinite))
	if err != nil {
		return nil, p.explain(err)
	}
	h.Largest = parts[0].Largest
	h.Smallest = parts[0].Smallest
	for _, part := range parts[1:] {
		for cell := range part.Largest {
			h.note(cell, part.Smallest[cell], part.Largest[cell])
		}
	}
	return h, nil
}

func (h *Heat) note(cell int, smallest, largest float32) {
	if largest > h.Largest[cell] {
		h.Largest[cell] = largest
	}
	if smallest > 0 && (smallest < h.Smallest[cell] || h.Smallest[cell] == 0) {
		h.Smallest[cell] = smallest
	}
}

// A rowVisitor is shown rows from..to of a page, which count in one row of a grouping.
type rowVisitor func(worker int, pg *page, row, from, to int) error

// byPrompt returns a pass over the counted rows, in pieces of one prompt, with
// their positions.
func (g grouping) byPrompt(workers int, visit rowVisitor, fields ...field) pass {
	split := func(worker int, pg *page, s series, from, limit int) error {
		for to := 0; g.rowOf[s] != None && from < limit; from = to {
			to = pg.agree(from, limit, fieldPrompt)
			if err := visit(worker, pg, g.rowOf[s], from, to); err != nil {
				return err
			}
		}
		return nil
	}
	return pass{fields: append(fields, fieldPrompt, fieldPosition), workers: workers, visit: split}
}

// A tokenLine numbers the tokens of all prompts from 0. It goes by the rows,
// since the facts count neither generated tokens nor those that a shard lacks.
type tokenLine struct {
	tokens  int64
	offsets map[int32]int64 // by prompt: what to add to a position
	firsts  []Token
}

func (p *Profile) tokenLine(ctx context.Context, g grouping) (tokenLine, error) {
	type ends struct{ first, last int32 }
	parts := make([]map[int32]ends, p.workers())
	for i := range parts {
		parts[i] = map[int32]ends{}
	}
	widen := func(all map[int32]ends, prompt int32, e ends) {
		if known, ok := all[prompt]; ok {
			e = ends{min(e.first, known.first), max(e.last, known.last)}
		}
		all[prompt] = e
	}
	_, err := p.sweep(ctx, g.byPrompt(len(parts), func(worker int, pg *page, _, from, to int) error {
		if positions := pg.ints[fieldPosition][from:to]; slices.Max(positions) >= 0 {
			seen := ends{max(0, slices.Min(positions)), slices.Max(positions)}
			widen(parts[worker], pg.ints[fieldPrompt][from], seen)
		}
		return nil
	}))
	for _, part := range parts[1:] {
		for prompt, e := range part {
			widen(parts[0], prompt, e)
		}
	}
	line := tokenLine{offsets: map[int32]int64{}}
	for _, prompt := range slices.Sorted(maps.Keys(parts[0])) {
		e := parts[0][prompt]
		line.offsets[prompt] = line.tokens - int64(e.first)
		line.firsts = append(line.firsts, Token{prompt, e.first})
		line.tokens += int64(e.last-e.first) + 1
	}
	return line, err
}

func (l tokenLine) token(at int64) Token {
	isPast := func(i int) bool { return l.offsets[l.firsts[i].Prompt]+int64(l.firsts[i].Position) > at }
	next := sort.Search(len(l.firsts), isPast)
	prompt := l.firsts[next-1].Prompt
	return Token{prompt, int32(at - l.offsets[prompt])}
}
