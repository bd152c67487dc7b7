package reports

import (
	"context"
	"fmt"
	"reflect"

	"github.com/rangeprof/rangeprof/profile"
)

// A reopener reads a run's profile again. Only pictures and advice need more
// passes than a summary makes, so only they pay for them.
type reopener func(read func(context.Context, *profile.Profile) error) error

func newReopener(ctx context.Context, path string, facts profile.Run, sites []profile.Site) reopener {
	return func(read func(context.Context, *profile.Profile) error) error {
		p, err := profile.Open(path)
		if err != nil {
			return err
		}
		defer p.Close()
		if !reflect.DeepEqual(p.Run, facts) {
			return fmt.Errorf("%s changed while it was read; wait for its run to end", path)
		}
		p.Run.Sites = sites // so that new columns point at the same sites as earlier ones
		return read(ctx, p)
	}
}

// distributions returns each run's distributions, and the ranges that it adds to.
func (s *Summary) distributions() (distributions []*profile.Distributions, ranges []*profile.Ranges, err error) {
	for i := 0; i < len(s.runs) && err == nil; i++ {
		r := &s.runs[i]
		err = r.reopen(func(ctx context.Context, p *profile.Profile) error {
			spread, err := p.Distributions(ctx, r.Ranges)
			distributions = append(distributions, spread)
			ranges = append(ranges, r.Ranges)
			return err
		})
	}
	return distributions, ranges, err
}
