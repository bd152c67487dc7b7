package reports

import (
	"slices"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/profile"
)

type (
	jsonDiff struct {
		render.Outcome
		Ratio       float64      `json:"ratio"`
		By          string       `json:"by"`
		Unlike      string       `json:"unlike,omitempty"`
		Models      string       `json:"models"`
		Compared    int64        `json:"compared"`
		First       *jsonSeries  `json:"first"`
		FirstBeyond *jsonSeries  `json:"first_beyond"`
		Damage      []string     `json:"damage"`
		Uncompared  []string     `json:"uncompared"`
		OnlyOld     []jsonSeries `json:"only_old"`
		OnlyNew     []jsonSeries `json:"only_new"`
		Changes     []jsonChange `json:"changes"`
		Runs        []jsonOrigin `json:"runs"`
	}
	jsonSeries struct {
		Kind profile.Kind `json:"kind"`
		Site string       `json:"site"`
	}
	jsonChange struct {
		jsonSeries
		Ratio     *float64    `json:"ratio"`
		Old       *float64    `json:"old"`
		New       *float64    `json:"new"`
		Where     *jsonColumn `json:"where"`
		Compared  int64       `json:"compared"`
		Differing int64       `json:"differing"`
		Beyond    int64       `json:"beyond"`
		Mixed     int64       `json:"mixed"`
		Unpaired  [2]int64    `json:"unpaired"`
		Nonfinite [2]int64    `json:"nonfinite"`
	}
	jsonOrigin struct {
		Profile  string           `json:"profile"`
		Tokens   int64            `json:"tokens"`
		Complete bool             `json:"complete"`
		Weights  profile.Model    `json:"weights"`
		Engine   profile.Engine   `json:"engine"`
		Settings profile.Settings `json:"settings"`
	}
)

func seriesJSON(list ...profile.SiteKind) []jsonSeries {
	out := []jsonSeries{}
	for _, s := range list {
		out = append(out, jsonSeries{s.Kind, s.Site.Name})
	}
	return out
}

// JSON implements [render.Report].
func (d *Diff) JSON() any {
	out := jsonDiff{
		Ratio: d.Ratio, By: "column", Unlike: d.Unlike,
		Models: string(d.Models), Compared: d.Total(func(c *profile.Change) int64 { return c.Compared }),
		Damage:     append([]string{}, d.describeAll(d.Damage(false), render.Plain)...),
		Uncompared: append([]string{}, d.describeAll(slices.Concat(d.Incomplete(), d.Uncompared()), render.Plain)...),
		OnlyOld:    seriesJSON(d.OnlyOld...), OnlyNew: seriesJSON(d.OnlyNew...), Changes: []jsonChange{},
	}
	if d.Extremes {
		out.By = "extremes"
	}
	verdict, reason := d.Outcome()
	out.Outcome = render.NewOutcome(verdict, reason, d.Gated)
	if c := d.First(differs); c != nil {
		out.First = &seriesJSON(c.SiteKind)[0]
	}
	if c := d.First(beyond); c != nil {
		out.FirstBeyond = &seriesJSON(c.SiteKind)[0]
	}
	// What could not be compared is listed too, after what moved.
	unmoved := slices.DeleteFunc(slices.Clone(d.Changes), func(c *profile.Change) bool {
		return differs(c) || c.Mixed+c.Unpaired[0]+c.Unpaired[1]+c.Nonfinite[0] == 0
	})
	for _, c := range append(d.moved(), unmoved...) {
		change := jsonChange{
			jsonSeries: seriesJSON(c.SiteKind)[0], Ratio: render.Finite(c.Ratio),
			Old: magnitudeJSON(c.Old), New: magnitudeJSON(c.New),
			Compared: c.Compared, Differing: c.Differing, Beyond: c.Beyond, Mixed: c.Mixed,
			Unpaired: c.Unpaired, Nonfinite: c.Nonfinite,
		}
		if c.New != nil {
			change.Where = d.runs[1].columnJSON(c.New)
		}
		out.Changes = append(out.Changes, change)
	}
	for _, r := range d.runs {
		out.Runs = append(out.Runs, jsonOrigin{
			Profile: r.File, Tokens: r.Run.Tokens, Complete: len(r.Shortfalls) == 0,
			Weights: r.Run.Model, Engine: r.Run.Engine, Settings: r.Run.Settings,
		})
	}
	return out
}
