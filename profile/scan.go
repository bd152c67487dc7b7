package profile

import (
	"context"
	"slices"
)

// Scan shows visit every column, in the order written. A Block is valid until
// visit returns, and Blocks may be cut or joined otherwise than they were
// appended. Scan can find damage at the very end, so nothing that visit saw
// counts unless Scan returns nil. An error of visit's is returned as it is.
func (p *Profile) Scan(ctx context.Context, visit func(*Block) error) error {
	perBlock := fieldsWhere(func(s *fieldSpec) bool { return s.set != nil })
	var stopped error
	counts, err := p.sweep(ctx, pass{
		fields:  fieldsWhere(func(s *fieldSpec) bool { return s.ofSite == nil }),
		verify:  true,
		warmup:  true,
		workers: 1,
		visit: func(_ int, pg *page, _ series, from, limit int) error {
			for from < limit && stopped == nil {
				to := pg.agree(from, limit, perBlock...)
				b, err := p.block(pg, from, to)
				if err != nil {
					return err
				}
				stopped = visit(b)
				from = to
			}
			return stopped
		},
	})
	if stopped != nil {
		return stopped
	}
	if err == nil {
		err = p.checkCounts(counts)
	}
	return p.explain(err)
}

// block returns rows from..to of a page, which agree in what a Block has once.
func (p *Profile) block(pg *page, from, to int) (*Block, error) {
	b := new(Block)
	for f := range schema {
		spec := &schema[f]
		switch {
		case spec.perRow():
			values := pg.ints[f][from:to:to]
			if !spec.mayBeNil || slices.ContainsFunc(values, func(v int32) bool { return v != None }) {
				spec.setRows(b, values)
			}
		case spec.set != nil:
			value, err := p.writtenValue(pg, field(f), from)
			if err != nil {
				return nil, err
			}
			spec.set(b, value)
		}
	}
	return b, nil
}
