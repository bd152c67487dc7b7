package reports

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// floatFileTypes are the values of general.file_type for files that are not quantized.
var floatFileTypes = map[string]int{"F32": 0, "F16": 1, "BF16": 32}

// imatrixTypes are the types that llama-quantize refuses without an importance matrix, even for a
// tensor that it would only copy. Q2_K is one of them in a Q2_K_S file.
var imatrixTypes = []string{"iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs"}

// quantizeStep gives a llama-quantize line that converts the remedy's weights in the model's own
// file. It names the type that every other matmul's weight has, and so they are copied as they are.
func (w wording) quantizeStep(r gate.Remedy, cures string) render.Step {
	run := w.facts()
	types := map[*profile.Site]string{}
	var weights []*profile.Site
	for i := range run.Sites {
		if s := &run.Sites[i]; gate.IsConvertible(run, s) {
			types[s] = strings.ToLower(s.WeightType)
			weights = append(weights, s)
		}
	}
	for _, s := range r.Sites {
		types[s] = r.WeightType
	}
	args := quantizeArgs(run.Model.Quantization, weights, types)
	args = slices.Insert(args, len(args)-1, render.Plain(w.modelFile()), render.Plain(w.modelFileWith("mixed")))
	line := "llama-quantize"
	for _, arg := range args {
		line += " " + shellQuote(arg)
	}
	text := fmt.Sprintf("%s. It makes %s %s", cures, words.Count(len(r.Sites), "weight"), strings.ToUpper(r.WeightType))
	if added, known := addedBytes(r); known {
		text += ", and " + sizeChange(added)
	}
	imatrix := words.If(slices.Contains(args, "--imatrix"), " IMATRIX is the file that the model was quantized with.")
	return render.Step{Label: "requantize", Command: line, Text: text + "." + imatrix}
}

// quantizeArgs returns the options that give each weight its type, and then the type of the file.
func quantizeArgs(fileType string, weights []*profile.Site, types map[*profile.Site]string) (args []string) {
	number, isFloat := floatFileTypes[fileType]
	rest := words.If(isFloat, strings.ToLower(fileType))
	if !isFloat {
		args = append(args, "--allow-requantize")
	}
	needsImatrix := func(s *profile.Site) bool { return slices.Contains(imatrixTypes, types[s]) }
	if fileType == "Q2_K_S" || slices.ContainsFunc(weights, needsImatrix) {
		args = append(args, "--imatrix", "IMATRIX")
	}
	// The head is output.weight or the embeddings, and a profile does not say which.
	isHead := func(s *profile.Site) bool { return s.Name == "output" }
	if i := slices.IndexFunc(weights, isHead); i >= 0 && types[weights[i]] != rest {
		args = append(args, "--output-tensor-type", types[weights[i]])
		if isFloat {
			args = append(args, "--token-embedding-type", types[weights[i]])
		}
	}
	for _, pattern := range typePatterns(slices.DeleteFunc(slices.Clone(weights), isHead), types, rest) {
		args = append(args, "--tensor-type", pattern)
	}
	// llama-quantize ignores --tensor-type unless the file's type is a quantized one.
	if isFloat {
		args = append(args, "--tensor-type", ".="+rest, "--override-kv", fmt.Sprint("general.file_type=int:", number))
	}
	if isFloat || fileType == "" {
		fileType = "Q8_0"
	}
	return append(args, render.Plain(fileType))
}

// typePatterns returns the values of --tensor-type, of which the first that matches a name counts.
// The odd layers of each role come first, and then whole roles, unless they have the type rest.
func typePatterns(weights []*profile.Site, types map[*profile.Site]string, rest string) (patterns []string) {
	counts := map[[2]string]int{}
	usual := map[string]*profile.Site{}
	for _, s := range weights {
		counts[[2]string{s.Role, types[s]}]++
		leader := usual[s.Role]
		if leader == nil || counts[[2]string{s.Role, types[s]}] > counts[[2]string{s.Role, types[leader]}] {
			usual[s.Role] = s
		}
	}
	odd := map[string][]*profile.Site{}
	roles := map[string][]*profile.Site{}
	for _, s := range weights {
		switch {
		case types[s] != types[usual[s.Role]]:
			odd[types[s]] = append(odd[types[s]], s)
		case s == usual[s.Role] && types[s] != rest:
			roles[types[s]] = append(roles[types[s]], s)
		}
	}
	for _, t := range slices.Sorted(maps.Keys(odd)) {
		patterns = append(patterns, namePattern(odd[t], false)+"="+t)
	}
	for _, t := range slices.Sorted(maps.Keys(roles)) {
		patterns = append(patterns, namePattern(roles[t], true)+"="+t)
	}
	return patterns
}

// namePattern matches the weights of some sites and no others, or those of their roles in any layer.
func namePattern(sites []*profile.Site, anyLayer bool) string {
	var starts []string
	endings := map[string][]string{}
	for _, g := range groupSites(sites) {
		start := regexp.QuoteMeta(g.before) + anyOf(g.layers)
		if anyLayer && g.layers != nil {
			start = regexp.QuoteMeta(g.before) + "[0-9]+"
		}
		if endings[start] == nil {
			starts = append(starts, start)
		}
		endings[start] = append(endings[start], regexp.QuoteMeta(strings.TrimPrefix(g.after, ".")))
	}
	var names []string
	for _, start := range starts {
		ending := anyOf(endings[start])
		names = append(names, start+words.If(ending != "", `\.`+ending))
	}
	return "^" + anyOf(names) + `\.weight$`
}

func anyOf(patterns []string) string {
	if len(patterns) < 2 {
		return strings.Join(patterns, "")
	}
	return "(" + strings.Join(patterns, "|") + ")"
}

// addedBytes returns how much larger a remedy makes the model's weights.
func addedBytes(r gate.Remedy) (added int64, known bool) {
	size := func(weightType string, shape []int64) (int64, bool) {
		t, known := gguf.TypeNamed(weightType)
		bytes, err := t.Size(shape)
		return bytes, known && err == nil && len(shape) > 0
	}
	for _, s := range r.Sites {
		before, knowsBefore := size(s.WeightType, s.Shape)
		after, knowsAfter := size(r.WeightType, s.Shape)
		if !knowsBefore || !knowsAfter {
			return 0, false
		}
		added += after - before
	}
	return added, true
}

func sizeChange(added int64) string {
	if added <= 0 {
		return "adds nothing to the file"
	}
	return "adds " + words.Rounded(float64(added)/1e6, 2) + " MB to the file"
}
