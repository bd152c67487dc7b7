package words

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// MaxNamed is how many prompts, tensors or builds a sentence names.
const MaxNamed = 3

// A Quote makes text from a model, a prompt or a file's name safe in a format.
type Quote func(string) string

// Labelled returns "LABEL VALUE", or "" if there is no value.
func (quote Quote) Labelled(label, value string) string {
	return If(value != "", label+" "+quote(value))
}

// ShortHash cuts a hash for people, and keeps a prefix such as "sha256:".
func ShortHash(hash string) string {
	const digits = 12
	return hash[:min(len(hash), strings.Index(hash, ":")+1+digits)]
}

// Model names a model and its quantization. The name is not yet quoted.
func Model(m profile.Model, fallback string) string {
	name := cmp.Or(m.Name, m.File, fallback)
	return name + If(!strings.Contains(name, m.Quantization), " "+m.Quantization)
}

// EngineName names a build of llama.cpp in short: by its number, or else by its version
// and commit. It is not yet quoted, and is empty if nothing is known.
func EngineName(e profile.Engine) string {
	if e.Build != "" {
		return e.Build
	}
	version := cmp.Or(e.Version, If(e.GGMLVersion != "", "with ggml "+e.GGMLVersion))
	return strings.Join(Present(version, If(commit(e) != "", "at "+commit(e))), " ")
}

func commit(e profile.Engine) string {
	hash := ShortHash(cmp.Or(e.Commit, e.GGMLCommit))
	return hash + If(hash != "" && e.Modified, "-dirty")
}

// EngineVersions gives all that is known of a build's version and commit.
func (quote Quote) EngineVersions(e profile.Engine) []string {
	// What ggml says can be the commit of a packager's repository, so it is named as ggml's.
	label := cmp.Or(If(e.Commit == "", "ggml commit"), "commit")
	return Present(
		quote.Labelled("llama.cpp", strings.Join(Present(e.Build, e.Version), " ")),
		quote.Labelled("ggml", e.GGMLVersion),
		quote.Labelled(label, commit(e)))
}

// Engine identifies a build of llama.cpp.
func (quote Quote) Engine(e profile.Engine) []string {
	return Present(append(quote.EngineVersions(e), quote.Labelled("libraries", ShortHash(e.Hash)))...)
}

// PromptsHash identifies a run's prompts: by the hash of the only one, or by
// the SHA-256 of all their hashes, each on a line.
func PromptsHash(prompts []profile.Prompt) string {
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

// BuiltInText returns the version of the built-in text that a run took, or 0.
func BuiltInText(prompts []profile.Prompt) int {
	if len(prompts) == 0 {
		return 0
	}
	return prompts[0].BuiltIn
}

// Prompts names the first few prompts, and gives the hash of all.
func (quote Quote) Prompts(prompts []profile.Prompt) []string {
	version := BuiltInText(prompts)
	names := Present(If(version > 0, fmt.Sprint("built-in text v", version)))
	for _, p := range prompts {
		name := quote(p.Name)
		if name == "" || slices.Contains(names, name) {
			continue
		}
		if len(names) == MaxNamed {
			names[MaxNamed-1] += " and more"
			break
		}
		names = append(names, name)
	}
	return Present(append(names, quote.Labelled("sha256", ShortHash(PromptsHash(prompts))))...)
}

// FirstChunks says that --chunks left some of the prompts out, or is empty.
func FirstChunks(s profile.Settings) string {
	chunks := cmp.Or(If(s.FirstChunks == 1, "chunk"), Count(s.FirstChunks, "chunk"))
	return If(s.FirstChunks > 0, "Only the first "+chunks+" ran. No verdict covers the rest of the prompts.")
}

// EngineFlags writes each setting as llama.cpp's flag and its value, not yet quoted.
func EngineFlags(s profile.Settings) []string {
	number := func(flag string, n int) string { return If(n != 0, fmt.Sprint(flag, " ", n)) }
	word := func(flag, value string) string { return If(value != "", flag+" "+value) }
	flags := Present(
		number("-c", s.Context), number("-b", s.Batch), number("-ub", s.Ubatch), number("-np", s.Parallel),
		number("-t", s.Threads), word("-fa", s.FlashAttention), word("-ctk", s.CacheTypeK), word("-ctv", s.CacheTypeV))
	return slices.Concat(flags, s.Further, Present(s.Fitted))
}

// Environment writes each of the engine's variables as NAME=VALUE.
func (quote Quote) Environment(e profile.Engine) (phrases []string) {
	for _, name := range slices.Sorted(maps.Keys(e.Env)) {
		phrases = append(phrases, quote(name+"="+e.Env[name]))
	}
	return phrases
}

// Settings has the engine's flags in one phrase, and then its variables.
func (quote Quote) Settings(s profile.Settings, e profile.Engine) []string {
	flags := quote(strings.Join(EngineFlags(s), " "))
	fitted := If(s.Fitted != "", quote(s.Fitted)+" was chosen to fit the GPU's memory")
	return append(Present(flags, fitted), quote.Environment(e)...)
}
