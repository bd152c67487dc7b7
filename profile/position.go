package profile

import (
	"context"
	"fmt"
	"math/bits"
	"slices"
)

// A chunkPhase is the columns of a chunk that are of one phase.
type chunkPhase struct {
	ChunkID
	phase Phase
}

// contextStarts has the position, in its prompt, at which the context of each chunk and phase begins.
type contextStarts map[chunkPhase]int32

var chunkPhaseFields = []field{fieldPrompt, fieldChunk, fieldPhase}

func (p *Profile) chunkPhaseAt(pg *page, row int) (chunkPhase, error) {
	phase, err := p.lookup(pg, fieldPhase, row)
	return chunkPhase{ChunkID{pg.ints[fieldPrompt][row], pg.ints[fieldChunk][row]}, phases[phase]}, err
}

// findContextStarts returns none for another program's columns, whose positions are the context's own.
func (p *Profile) findContextStarts(ctx context.Context) (contextStarts, error) {
	if p.Run.Program != nil {
		return nil, nil
	}
	firsts := contextStarts{}
	visit := func(_ int, pg *page, _ series, from, limit int) error {
		for from < limit {
			to := pg.agree(from, limit, chunkPhaseFields...)
			key, err := p.chunkPhaseAt(pg, from)
			if err != nil {
				return err
			}
			least, known := firsts[key]
			for _, position := range pg.ints[fieldPosition][from:to] {
				if position != None && (!known || position < least) {
					least = position
					known = true
					firsts[key] = least
				}
			}
			from = to
		}
		return nil
	}
	fields := append([]field{fieldPosition}, chunkPhaseFields...)
	if _, err := p.sweep(ctx, pass{fields: fields, workers: 1, visit: visit}); err != nil {
		return nil, err
	}
	starts := contextStarts{}
	for key, first := range firsts {
		// All of a chunk is in the prompt's context, except that an encoder and its decoder each have their own.
		prompt, shared := firsts[chunkPhase{key.ChunkID, PhasePrompt}]
		switch {
		case !shared:
			starts[key] = first
		case key.Chunk > 0 && p.Run.Settings.RepeatsBOS:
			starts[key] = prompt - 1
		default:
			starts[key] = prompt
		}
	}
	return starts, nil
}

// byPosition returns a numberer that gives each row its range of positions in the context.
func (p *Profile) byPosition(starts contextStarts) numberer {
	return func(pg *page, from, limit int) (number int32, to int, err error) {
		key, err := p.chunkPhaseAt(pg, from)
		start := starts[key]
		positions := pg.ints[fieldPosition]
		number = positionRange(positions[from], start)
		differs := func(row int) bool {
			changed := func(f field) bool { return pg.ints[f][row] != pg.ints[f][from] }
			return slices.ContainsFunc(chunkPhaseFields, changed)
		}
		to = from + 1
		for to < limit && positionRange(positions[to], start) == number && !differs(to) {
			to++
		}
		return number, to, err
	}
}

// positionRange numbers the ranges 0, 1, 2-3, 4-7 and so on.
func positionRange(position, start int32) int32 {
	if position == None {
		return None
	}
	return int32(bits.Len32(uint32(max(0, position-start))))
}

func positionRangeName(number int32) string {
	if number < 2 {
		return fmt.Sprint(number)
	}
	return fmt.Sprintf("%d-%d", int64(1)<<(number-1), int64(1)<<number-1)
}
