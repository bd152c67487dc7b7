package report

import (
	"path/filepath"

	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/profile"
)

type (
	jsonProbe struct {
		render.Outcome
		Window  *render.Window  `json:"window"`
		Version string          `json:"version"`
		Engine  *profile.Engine `json:"engine"`
		Devices []jsonTarget    `json:"devices"`
		Rows    []any           `json:"rows"`
	}
	jsonTarget struct {
		Name        string `json:"name"`
		Description string `json:"description"`
		CPU         bool   `json:"cpu"`
		WebGPU      bool   `json:"webgpu"`
	}
	// jsonTrial is what every kind of row starts with.
	jsonTrial struct {
		Device  string        `json:"device"`
		Op      probe.Op      `json:"op"`
		Type    string        `json:"type"`
		Tokens  int           `json:"tokens"`
		K       int           `json:"k,omitempty"`
		Rows    int           `json:"rows,omitempty"`
		Outcome probe.Outcome `json:"outcome"`
		NMSE    *float64      `json:"nmse"`
		Limit   float64       `json:"max_nmse"`
		Cause   string        `json:"cause,omitempty"`
	}
	jsonSearched struct {
		jsonTrial
		Floor    *float64       `json:"floor"`
		Ceiling  *float64       `json:"ceiling"`
		Above    *probe.Outcome `json:"above"`
		KeepsNaN *bool          `json:"keeps_nan"`
		Covers   *bool          `json:"covers"`
	}
	jsonSwept struct {
		jsonTrial
		Pattern    probe.Pattern `json:"pattern"`
		Magnitude  float64       `json:"magnitude"`
		RMS        float64       `json:"rms,omitempty"`
		Model      string        `json:"model,omitempty"`
		Site       string        `json:"site,omitempty"`
		AgainstCPU *float64      `json:"nmse_against_cpu"`
	}
	jsonReplayed struct {
		jsonTrial
		File   string  `json:"file"`
		Site   string  `json:"site"`
		MaxAbs float64 `json:"max_abs"`
	}
)

// JSON implements [render.Report].
func (p *Probe) JSON() any {
	verdict, reason := p.Outcome()
	report := jsonProbe{Version: p.Version, Engine: p.Engine}
	report.Outcome = render.NewOutcome(verdict, reason, p.gated() || verdict == profile.Fail)
	if p.Expect != nil {
		report.Window = new(render.WindowJSON(*p.Expect))
	}
	for i, target := range p.targets() {
		report.Devices = append(report.Devices, jsonTarget(target))
		report.Rows = append(report.Rows, p.jsonRows(i, target.Name)...)
	}
	return report
}

func (p *Probe) jsonRows(target int, device string) (rows []any) {
	trial := func(k probe.Kernel, s probe.Score, limit float64) jsonTrial {
		t := jsonTrial{device, k.Op, k.Type.String(), k.Tokens, k.K, k.Rows, s.Outcome, nil, limit, s.Cause}
		if s.Measured() {
			t.NMSE = render.Finite(s.NMSE)
		}
		return t
	}
	switch {
	case p.Windows != nil:
		for k, w := range p.Windows.Of(target) {
			row := jsonSearched{
				trial(k, w.Score, p.Limit), render.NullIf(!w.Floor.Found, w.Floor.At),
				render.NullIf(!w.Ceiling.Found, w.Ceiling.At),
				render.NullIf(w.Above == "", w.Above), render.NullIf(w.Outcome != probe.Holds, !w.LosesNaN), nil,
			}
			if p.Expect != nil && w.Outcome.Ran() {
				row.Covers = new(w.Covers(*p.Expect))
			}
			rows = append(rows, row)
		}
	case p.Sweep != nil:
		for c, s := range p.Sweep.Of(target) {
			row := jsonSwept{trial(c.Kernel, s, p.Limit), c.Pattern, c.Magnitude, c.RMS, c.Model, c.Site, nil}
			for _, nmse := range s.AgainstCPU {
				row.AgainstCPU = render.Finite(nmse)
			}
			rows = append(rows, row)
		}
	default:
		for r, s := range p.Replays.Of(target) {
			rows = append(rows, jsonReplayed{trial(r.Kernel, s, r.Limit), filepath.Base(r.Path), r.Site, r.MaxAbs})
		}
	}
	return rows
}
