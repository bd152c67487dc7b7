package reports

import (
	"strings"

	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

type (
	jsonModelVerdict struct {
		Status       string      `json:"status"`
		Text         string      `json:"text"`
		Breaks       []string    `json:"breaks"`
		BreaksOnSome []string    `json:"breaks_on_some"`
		Fits         []string    `json:"fits"`
		Unproved     []string    `json:"not_proved"`
		Causes       []jsonCause `json:"causes"`
	}
	jsonCause struct {
		Problem  gate.Problem `json:"problem"`
		Kind     profile.Kind `json:"kind"`
		Site     string       `json:"site"`
		Value    float64      `json:"value"`
		Worst    float64      `json:"worst"`
		Sites    []string     `json:"sites"`
		Backends []string     `json:"backends"`
		Text     string       `json:"text"`
	}
	jsonRemedy struct {
		Run        int      `json:"run"`
		How        gate.How `json:"how"`
		Backends   []string `json:"backends"`
		Sites      []string `json:"sites"`
		Partial    bool     `json:"partial"`
		Text       string   `json:"text"`
		Command    string   `json:"command,omitempty"`
		Prescale   float64  `json:"prescale,omitempty"`
		AddedBytes *int64   `json:"added_bytes,omitempty"`
	}
)

func (w wording) verdictJSON() jsonModelVerdict {
	v := w.OnModel
	out := jsonModelVerdict{
		Status: strings.ReplaceAll(strings.ToLower(w.status().word()), " ", "_"),
		Text:   strings.Join(w.verdictSentences(), "\n"),
		Breaks: backendFlags(v.Breaks), Fits: backendFlags(v.Fits), Unproved: backendFlags(v.Unproved),
		BreaksOnSome: []string{}, Causes: []jsonCause{},
	}
	if v.Everywhere {
		for _, b := range gate.Backends {
			out.Breaks = append(out.Breaks, b.Flags[0])
		}
	}
	for _, b := range v.BreaksOnSome {
		out.BreaksOnSome = append(out.BreaksOnSome, b.Flags[0])
	}
	for _, c := range v.Causes {
		problem := gate.Above
		if c.Below {
			problem = gate.Below
		} else if c.Loss != nil {
			problem = gate.Lossy
		}
		out.Causes = append(out.Causes, jsonCause{
			Problem: problem, Kind: c.Kind, Site: c.First.Site.Name,
			Value: float64(c.First.MaxAbs), Worst: float64(c.Worst.MaxAbs),
			Sites: siteNames(c.Sites), Backends: backendFlags(c.Backends), Text: w.causeSentence(c),
		})
	}
	return out
}

func (w wording) remediesJSON(run int) (list []jsonRemedy) {
	for _, r := range w.OnModel.Remedies {
		step := w.step(r)
		out := jsonRemedy{
			Run: run, How: r.How, Backends: backendFlags(r.Backends), Sites: siteNames(r.Sites), Partial: r.Partial,
			Text: step.Text, Command: step.Command, Prescale: r.Prescale.Prescale,
		}
		if added, known := addedBytes(r); known {
			out.AddedBytes = &added
		}
		list = append(list, out)
	}
	return list
}

func backendFlags(backends []*gate.Backend) []string {
	flags := []string{}
	for _, b := range backends {
		flags = append(flags, b.Flags[0])
	}
	return flags
}

func siteNames(sites []*profile.Site) (names []string) {
	for _, s := range sites {
		names = append(names, s.Name)
	}
	return names
}
