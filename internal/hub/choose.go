package hub

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The rules here are those of find_best_model in llama.cpp's common/download.cpp.
var (
	// preferred are the quantizations tried, in order, when none is given.
	preferred = []string{"Q4_K_M", "Q8_0"}
	// notAModel matches a GGUF that is not a model: an importance matrix, a
	// projector or a draft head.
	notAModel = regexp.MustCompile(`imatrix|mmproj|mtp-|dflash-|eagle3-|dspark-`)
	shardName = regexp.MustCompile(`^(.+)-(\d{5})-of-(\d{5})\.gguf$`)
	quantTag  = regexp.MustCompile(`[-.](\w+)(?:-\d{5}-of-\d{5})?\.gguf$`)
)

// models picks, from a repository's files, those that a model is loaded by.
func models(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		shard := shardName.FindStringSubmatch(name)
		isLaterShard := shard != nil && shard[2] != "00001"
		return !strings.HasSuffix(name, ".gguf") || notAModel.MatchString(path.Base(name)) || isLaterShard
	})
}

// choose gives the model of a quantization, or "". With no quant it falls back
// to the first model.
func choose(names []string, quant string) string {
	names = models(names)
	tags := preferred
	if quant != "" {
		tags = []string{quant}
	}
	for _, tag := range tags {
		// A whole word, so that F16 is not BF16 and Q4_K is not Q4_K_M.
		word := regexp.MustCompile(`(?i)(^|[-./])` + regexp.QuoteMeta(tag) + `[-.]`)
		if i := slices.IndexFunc(names, word.MatchString); i >= 0 {
			return names[i]
		}
	}
	if quant == "" && len(names) > 0 {
		return names[0]
	}
	return ""
}

// firstShard gives the name of the file that a model is loaded by, from that of any of its files.
func firstShard(name string) string {
	return shardName.ReplaceAllString(name, "${1}-00001-of-${3}.gguf")
}

// shards gives the names of all the files of the model that starts with first.
func shards(first string) []string {
	names := []string{first}
	if m := shardName.FindStringSubmatch(first); m != nil {
		count, _ := strconv.Atoi(m[3]) // five digits
		for i := 2; i <= count; i++ {
			names = append(names, fmt.Sprintf("%s-%05d-of-%s.gguf", m[1], i, m[3]))
		}
	}
	return names
}

// listFiles lists what -hff can name, for a message.
func listFiles(names []string) string {
	var quoted []string
	for _, name := range names {
		if strings.HasSuffix(name, ".gguf") && name == firstShard(name) {
			quoted = append(quoted, strconv.Quote(name))
		}
	}
	return cmp.Or(strings.Join(quoted, ", "), "no GGUF")
}

// listQuants lists what can follow the colon, for a message.
func listQuants(names []string) string {
	var tags []string
	for _, name := range models(names) {
		if m := quantTag.FindStringSubmatch(name); m != nil {
			tags = append(tags, m[1])
		} else {
			tags = append(tags, strconv.Quote(strings.TrimSuffix(path.Base(name), ".gguf")))
		}
	}
	slices.Sort(tags)
	return strings.Join(slices.Compact(tags), ", ")
}
