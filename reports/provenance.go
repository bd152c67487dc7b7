package reports

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

func (w wording) provenance() []render.Field {
	f := w.facts()
	adapters := w.quote.Labelled("adapters", gate.Fingerprints(f.Model.Adapters).String())
	took := fmt.Sprintf("%s s after %s s of loading", words.Rounded(f.Seconds, 2), words.Rounded(f.LoadSeconds, 2))
	entries := []render.Field{
		{Label: "covered", Phrases: w.covered()},
		{Label: "program", Phrases: w.program()},
		{Label: "not recorded", Phrases: w.unrecorded()},
		{Label: "matmuls", Phrases: w.matmuls()},
		{Label: "reduced", Phrases: w.reduced()},
		{Label: "prompts", Phrases: w.quote.Prompts(f.Prompts)},
		{Label: "images", Phrases: w.images()},
		{Label: "model", Phrases: words.Present(
			w.quote(f.Model.File), w.quote(f.Model.Architecture),
			words.If(f.Model.Layers > 0, words.Count(f.Model.Layers, "layer")),
			w.quote.Labelled("fingerprint", words.ShortHash(f.Model.Fingerprint)),
			words.If(len(f.Model.Adapters) > 0, adapters),
			w.quote.Labelled("projector", words.ShortHash(f.Model.Projector)))},
		{Label: "engine", Phrases: w.quote.Engine(f.Engine)},
		{Label: "settings", Phrases: w.quote.Settings(f.Settings, f.Engine)},
		{Label: "flags", Phrases: words.Present(w.quote(strings.Join(f.Settings.Flags, " ")))},
		{Label: "profile", Phrases: words.Present(w.quote(w.File), w.quote.Labelled("rangeprof", f.Version),
			words.If(f.Seconds > 0, took))},
	}
	return slices.DeleteFunc(entries, func(e render.Field) bool { return len(e.Phrases) == 0 })
}

func (w wording) images() (phrases []string) {
	for _, image := range w.facts().Images {
		phrases = append(phrases, w.quote(image.Name), w.quote.Labelled("sha256", words.ShortHash(image.SHA256)))
	}
	return words.Present(phrases...)
}

func (w wording) covered() []string {
	f := w.facts()
	var columns int64
	for _, row := range w.inputs() {
		columns += row.Columns
	}
	reached, experts := w.Experts()
	return words.Present(
		partOf(f.Tokens, f.TokensPlanned, "token"), words.If(len(f.Prompts) > 0, words.Count(len(f.Prompts), "prompt")),
		partOf(f.ChunksDone, f.ChunksPlanned, "chunk"), words.Count(len(f.Sites), "site"),
		words.Count(columns, "column"),
		words.If(experts > 0, partOf(reached, experts, "expert")))
}

func partOf[N int | int64](done, planned N, noun string) string {
	if done < planned {
		return fmt.Sprintf("%d of %s", done, words.Count(planned, noun))
	}
	return words.Count(done, noun)
}

type deviceMatmuls struct {
	name    string
	matmuls int64
}

// matmulsByDevice lists the devices that ran a matmul, the busiest first.
func matmulsByDevice(run *profile.Run) (list []deviceMatmuls) {
	totals := map[string]int64{}
	for i := range run.Sites {
		for device, n := range run.Sites[i].Products {
			totals[device] += n
		}
	}
	for name, n := range totals {
		list = append(list, deviceMatmuls{name, n})
	}
	slices.SortFunc(list, func(a, b deviceMatmuls) int {
		return cmp.Or(cmp.Compare(b.matmuls, a.matmuls), cmp.Compare(a.name, b.name))
	})
	return list
}

func (w wording) matmuls() (phrases []string) {
	for _, d := range matmulsByDevice(w.facts()) {
		phrase := fmt.Sprintf("%d on %s", d.matmuls, w.quote(d.name))
		for _, known := range w.facts().Engine.Devices {
			if known.Name == d.name && known.Description != "" && known.Description != d.name {
				phrase += " (" + w.quote(known.Description) + ")"
			}
		}
		phrases = append(phrases, phrase)
	}
	return phrases
}

func (w wording) reduced() []string {
	r := w.facts().Reduction
	onDevice := fmt.Sprintf("%s on the device (%d checked on the host)", words.Count(r.Device, "column"), r.Checked)
	phrases := words.Present(
		words.If(r.Device > 0, onDevice),
		words.If(r.Host > 0, words.Count(r.Host, "column")+" on the host"),
		words.If(r.Graphs > 0, words.Count(r.Graphs, "graph")+" with no stops"))
	for _, device := range r.Distrusted {
		phrases = append(phrases, w.quote(device)+" disagreed with the host")
	}
	return phrases
}
