package reports

import (
	"context"
	"fmt"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/profile"
)

// A view is what a plot and a heat map show at one time: all the inputs, or one role.
type view struct {
	name    string // among the page's choices
	subject string // above the plot
	kind    profile.Kind
	window  profile.Window
	lower   bool // whether the window's lower edge counts
	layers  []layer
}

// isLive reports whether the page's slider moves the view's window.
func (v view) isLive() bool { return v.kind == profile.Input }

func (v view) span() (span profile.Span) {
	for _, l := range v.layers {
		span = span.Join(profile.Span{Smallest: l.Smallest, Largest: l.Largest})
	}
	return span
}

// A layer is a bar of a plot, and a row of a heat map.
type layer struct {
	profile.Layer
	activations []*profile.Activation
}

// name names a layer, or what stands for one.
func (l layer) name() string {
	switch {
	case l.Number != profile.None:
		return fmt.Sprintf("%sblk.%d", render.Plain(l.Stack), l.Number)
	case l.Stack != "":
		return render.Plain(l.Stack)
	case l.Largest != nil && l.Largest.Site.Name == "output" && l.Smallest.Site.Name == "output":
		return "output.weight"
	}
	return "no layer"
}

func (w wording) layers(sets ...[]*profile.Activation) (split [][]layer, err error) {
	split = make([][]layer, len(sets))
	err = w.reopen(func(ctx context.Context, p *profile.Profile) error {
		all, err := p.Layers(ctx, sets...)
		for i, layers := range all {
			for _, l := range layers {
				split[i] = append(split[i], layer{l, l.Activations()})
			}
		}
		return err
	})
	return split, err
}

// inputsView has the inputs of every role. Those of the matmuls with no weight are one
// more layer, which has only a maximum.
func (w wording) inputsView() (view, error) {
	var weighted []*profile.Activation
	weightless := layer{Layer: profile.Layer{Stack: "no weight", Number: profile.None}}
	for _, a := range w.Activations {
		switch {
		case a.Kind != profile.Input:
		case a.Sites[0].HasWeight():
			weighted = append(weighted, a)
		default:
			weightless.activations = append(weightless.activations, a)
			weightless.Columns += a.Columns
			weightless.Nonfinite += a.Nonfinite
			if maxAbs(a.Largest) > maxAbs(weightless.Largest) {
				weightless.Largest = a.Largest
			}
		}
	}
	split, err := w.layers(weighted)
	v := view{
		name: "the inputs of every role", subject: "inputs",
		kind: profile.Input, window: w.main().Window, lower: true, layers: split[0],
	}
	if weightless.activations != nil {
		v.layers = append(v.layers, weightless)
	}
	return v, err
}

// roleViews has a view of each role's inputs, and of whatever else of a role exceeds its
// window. Views of every kind would make a page five times as large.
func (w wording) roleViews() (views []view, err error) {
	var sets [][]*profile.Activation
	for _, r := range w.Rows {
		_, above := w.outside(r)
		if r.Kind != profile.Input && (above+r.Clamped == 0 || r.Bounds > 0) {
			continue
		}
		v := view{name: w.roles(r), subject: "inputs", kind: r.Kind, window: w.limitOf(r.Kind)}
		if r.Kind == profile.Input {
			v.lower = r.Smallest == nil || hasLowerLimit(r)
		} else {
			v.subject = w.quote.Kind(r.Kind)
			v.name = v.subject + " of " + v.name
		}
		views = append(views, v)
		sets = append(sets, r.Activations())
	}
	split, err := w.layers(sets...)
	for i := range views {
		views[i].layers = split[i]
	}
	return views, err
}

func (w wording) roles(r profile.Row) string {
	var roles []string
	for _, role := range r.Roles {
		roles = append(roles, w.quote.Site(role))
	}
	return strings.Join(roles, " / ")
}
