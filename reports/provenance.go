package reports

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

const (
	shortHash = 12 // hex digits that a report for people shows
	maxNamed  = 3  // prompts that it names
)

// An entry is one labelled line of coverage or provenance.
type entry struct {
	label   string
	phrases []string
}

func (w wording) provenance() []entry {
	f := w.facts()
	entries := []entry{
		{"covered", w.covered()},
		{"program", w.program()},
		{"not recorded", w.unrecorded()},
		{"products", w.products()},
		{"reduced", w.reduced()},
		{"prompts", w.prompts()},
		{"model", present(w.quote(f.Model.File), w.quote(f.Model.Architecture), nonzero(f.Model.Layers, count(f.Model.Layers, "layer")),
			w.labelled("fingerprint", short(f.Model.Fingerprint)),
			nonzero(len(f.Model.Adapters), w.labelled("adapters", gate.Fingerprints(f.Model.Adapters).String())))},
		{"engine", present(w.labelled("llama.cpp", f.Engine.Build), w.labelled("commit", short(f.Engine.Commit)),
			w.labelled("libraries", short(f.Engine.Hash)))},
		{"backends", []string{uncovered()}},
		{"settings", w.settings()},
		{"flags", present(w.quote(strings.Join(f.Settings.Flags, " ")))},
		{"profile", present(w.quote(w.File), w.labelled("rangeprof", f.Version),
			nonzero(f.Seconds, fmt.Sprintf("%s s after %s s of loading", rounded(f.Seconds, 2), rounded(f.LoadSeconds, 2))))},
	}
	return slices.DeleteFunc(entries, func(e entry) bool { return len(e.phrases) == 0 })
}

// nonzero returns text, or "" if n is 0.
func nonzero[N int | int64 | float64](n N, text string) string {
	if n == 0 {
		return ""
	}
	return text
}

// short cuts a hash, and keeps a prefix such as "sha256:".
func short(hash string) string {
	return hash[:min(len(hash), strings.Index(hash, ":")+1+shortHash)]
}

func (w wording) covered() []string {
	f := w.facts()
	var columns int64
	for _, row := range w.inputs() {
		columns += row.Columns
	}
	reached, experts := w.Experts()
	return present(
		partOf(f.Tokens, f.TokensPlanned, "token"), nonzero(len(f.Prompts), count(len(f.Prompts), "prompt")),
		partOf(f.ChunksDone, f.ChunksPlanned, "chunk"), count(len(f.Sites), "site"), count(columns, "column"),
		nonzero(experts, partOf(reached, experts, "expert")))
}

func partOf[N int | int64](done, planned N, noun string) string {
	if done < planned {
		return fmt.Sprintf("%d of %s", done, count(planned, noun))
	}
	return count(done, noun)
}

type deviceProducts struct {
	name     string
	products int64
}

// productsByDevice lists the devices that ran a product, the busiest first.
func productsByDevice(run *profile.Run) (list []deviceProducts) {
	totals := map[string]int64{}
	for i := range run.Sites {
		for device, n := range run.Sites[i].Products {
			totals[device] += n
		}
	}
	for name, n := range totals {
		list = append(list, deviceProducts{name, n})
	}
	slices.SortFunc(list, func(a, b deviceProducts) int {
		return cmp.Or(cmp.Compare(b.products, a.products), cmp.Compare(a.name, b.name))
	})
	return list
}

func (w wording) products() (phrases []string) {
	for _, d := range productsByDevice(w.facts()) {
		phrase := fmt.Sprintf("%d on %s", d.products, w.quote(d.name))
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
	phrases := present(
		nonzero(r.Device, fmt.Sprintf("%s on the device (%d checked on the host)", count(r.Device, "column"), r.Checked)),
		nonzero(r.Host, count(r.Host, "column")+" on the host"))
	for _, device := range r.Distrusted {
		phrases = append(phrases, w.quote(device)+" disagreed with the host")
	}
	return phrases
}

// promptsHash identifies a run's prompts: by the hash of the only one, or by
// the SHA-256 of all their hashes, each on a line.
func promptsHash(prompts []profile.Prompt) string {
	switch len(prompts) {
	case 0:
		return ""
	case 1:
		return prompts[0].SHA256
	}
	h := sha256.New()
	for _, p := range prompts {
		fmt.Fprintln(h, p.SHA256)
	}
	return fmt.Sprintf("%x", h.Sum(nil))
}

func (w wording) prompts() []string {
	var names []string
	for _, p := range w.facts().Prompts {
		if name := w.quote(p.Name); name != "" && !slices.Contains(names, name) {
			if len(names) == maxNamed {
				names[maxNamed-1] += " and more"
				break
			}
			names = append(names, name)
		}
	}
	return present(append(names, w.labelled("sha256", short(promptsHash(w.facts().Prompts))))...)
}

func (w wording) settings() []string {
	s, env := w.facts().Settings, w.facts().Engine.Env
	number := func(flag string, n int) string { return nonzero(n, fmt.Sprint(flag, " ", n)) }
	word := func(flag, value string) string { return nonzero(len(value), flag+" "+value) }
	phrases := present(w.quote(strings.Join(present(
		number("-c", s.Context), number("-b", s.Batch), number("-ub", s.Ubatch), number("-t", s.Threads),
		word("-fa", s.FlashAttention), word("-ctk", s.CacheTypeK), word("-ctv", s.CacheTypeV)), " ")))
	for _, name := range slices.Sorted(maps.Keys(env)) {
		phrases = append(phrases, w.quote(name+"="+env[name]))
	}
	return phrases
}
