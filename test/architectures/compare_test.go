//go:build architectures

package architectures

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// A site has the figures of all the matmuls that share a weight, or of one that
// has none.
type site struct {
	name            string
	op              string
	weighted        bool
	inputs, results []float32
}

// plainSites groups matmuls as docs/kinds.md says that a profile does.
func plainSites(seen []matmul) []site {
	var sites []site
	for _, m := range seen {
		s := site{name: m.Name, op: m.Op}
		if m.Weight != "" {
			s.name = strings.Replace(m.Weight, ".weight", "", 1)
			s.weighted = true
		}
		if s.name == "token_embd" {
			s.name = "output"
		}
		i := slices.IndexFunc(sites, s.sameWeight)
		if i < 0 {
			i = len(sites)
			sites = append(sites, s)
		}
		sites[i].inputs = append(sites[i].inputs, m.Inputs...)
		sites[i].results = append(sites[i].results, m.Results...)
	}
	return sites
}

func (s site) sameWeight(other site) bool {
	return s.weighted && other.weighted && s.name == other.name
}

// profileSites returns the sites of a profile's MUL_MATs and MUL_MAT_IDs.
func profileSites(ctx context.Context, p *profile.Profile) ([]site, error) {
	all := make([]site, len(p.Run.Sites))
	for i, s := range p.Run.Sites {
		all[i] = site{name: s.Name, op: s.Op, weighted: s.HasWeight()}
	}
	err := p.Scan(ctx, func(b *profile.Block) error {
		all[b.Site].addRows(b)
		return nil
	})
	var sites []site
	for _, s := range all {
		switch s.op {
		case "MUL_MAT", "MUL_MAT_ID":
			sites = append(sites, s)
		case "SOFT_MAX": // it has the results of its Q·K, as scores
			i := slices.IndexFunc(sites, func(s site) bool { return len(s.results) == 0 })
			if i >= 0 {
				sites[i].results = s.results
			}
		}
	}
	return sites, err
}

// addRows adds a profile's rows. One that counts NaN or inf becomes NaN.
func (s *site) addRows(b *profile.Block) {
	maxima := slices.Clone(b.MaxAbs)
	for i, count := range b.Nonfinite {
		if count > 0 {
			maxima[i] = float32(math.NaN())
		}
	}
	switch b.Kind {
	case profile.Input:
		s.inputs = append(s.inputs, maxima...)
	case profile.Output, profile.Score:
		s.results = append(s.results, maxima...)
	}
}

// A comparison says how rangeprof's figures differ from the plain callback's.
type comparison func(got, want []float32) error

func sameCount(got, want []float32) error {
	if len(got) != len(want) {
		return fmt.Errorf("%d columns, want %d", len(got), len(want))
	}
	if slices.ContainsFunc(slices.Concat(got, want), notFinite) {
		return errors.New("NaN or inf")
	}
	return nil
}

func notFinite(v float32) bool { return math.IsNaN(float64(v)) || math.IsInf(float64(v), 0) }

// sameMaxima wants every bit alike. It sorts, since a profile orders its rows by
// token, and a tensor its columns in many ways.
func sameMaxima(got, want []float32) error {
	if err := sameCount(got, want); err != nil {
		return err
	}
	got = slices.Sorted(slices.Values(got))
	want = slices.Sorted(slices.Values(want))
	for i := range got {
		if got[i] != want[i] {
			return fmt.Errorf("a maximum of %g, want %g", got[i], want[i])
		}
	}
	return nil
}

// compareSites pairs sites by their weight, and those with none in the order that
// they ran.
func compareSites(got, want []site, same comparison) error {
	if len(want) == 0 {
		return errors.New("the plain callback saw no matmul")
	}
	var errs []error
	left := slices.Clone(got)
	for _, w := range want {
		i := slices.IndexFunc(left, func(g site) bool { return g.sameWeight(w) || !g.weighted && !w.weighted })
		if i < 0 {
			errs = append(errs, fmt.Errorf("%s is not in the profile", w.name))
			continue
		}
		g := left[i]
		left = slices.Delete(left, i, i+1)
		if g.op != w.op {
			errs = append(errs, fmt.Errorf("%s is a %s, want %s", g.name, g.op, w.op))
		}
		if err := same(g.inputs, w.inputs); err != nil {
			errs = append(errs, fmt.Errorf("the input of %s has %w", g.name, err))
		}
		if err := same(g.results, w.results); err != nil {
			errs = append(errs, fmt.Errorf("the result of %s has %w", g.name, err))
		}
	}
	for _, g := range left {
		errs = append(errs, fmt.Errorf("%s is only in the profile", g.name))
	}
	return errors.Join(errs...)
}
