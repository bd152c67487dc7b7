package report

import (
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
)

func addTitle(d *render.Document, f proof.Facts, phrases ...string) {
	tokens := 0
	for _, p := range f.Prompts {
		tokens += p.Tokens
	}
	model := d.Quote(words.Model(f.Model, ""))
	title := append([]string{model, words.Count(tokens, "token")}, phrases...)
	d.Paragraph(strings.Join(words.Present(title...), " · "))
}

func buildOf(d *render.Document, f proof.Facts) string {
	return d.Quote.Labelled("llama.cpp", words.EngineName(f.Engine))
}

// sideFields say what ran.
func sideFields(quote words.Quote, f proof.Facts) []render.Field {
	var devices []string
	for _, device := range f.Engine.Devices {
		devices = append(devices, quote(device.Name)+" ("+quote(strings.TrimSpace(device.Description))+")")
	}
	fingerprint := quote.Labelled("fingerprint", words.ShortHash(f.Model.Fingerprint))
	return []render.Field{
		{Label: "model", Phrases: words.Present(quote(f.Model.File), fingerprint)},
		{Label: "engine", Phrases: quote.Engine(f.Engine)},
		{Label: "devices", Phrases: devices},
		{Label: "settings", Phrases: quote.Settings(f.Settings, f.Engine)},
	}
}

// addProvenance adds fields, and then what a proof's sides share.
func addProvenance(d *render.Document, f proof.Facts, fields []render.Field) {
	seconds := words.If(f.Seconds > 0, words.Rounded(f.Seconds, 2)+" s")
	if start := words.FirstChunks(f.Settings); start != "" {
		d.Paragraph(start)
	}
	d.Fields(slices.Concat(fields, []render.Field{
		{Label: "prompts", Phrases: d.Quote.Prompts(f.Prompts)},
		{Label: "flags", Phrases: words.Present(d.Quote(strings.Join(f.Settings.Flags, " ")))},
		{Label: "run", Phrases: words.Present(d.Quote.Labelled("rangeprof", f.Version), seconds)},
	})...)
}
