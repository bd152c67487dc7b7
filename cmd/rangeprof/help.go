package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/render/words"
)

// usageWidth, after a column of names, keeps a line of help within 100 characters.
const usageWidth = 62

var abbreviations = strings.Fields(
	"hf hff hft ngl dev ts ub np fa ctk ctv fitt sm mg ot cmoe ncmoe ncffn nkvo nr lm cnv no-cnv rea sys sysf")

// spell writes a flag's name with its dashes. llama.cpp gives its abbreviations
// one, and either way is accepted.
func spell(name string) string {
	if len(name) == 1 || slices.Contains(abbreviations, name) {
		return "-" + name
	}
	return "--" + name
}

// flagHelp is a flag's entry in --help: its first two names, the name of its
// value, which the usage has in backticks, and the usage in short lines.
func flagHelp(f cli.Flag) string {
	var names []string
	for _, name := range f.Names()[:min(2, len(f.Names()))] {
		names = append(names, spell(name))
	}
	entry := strings.Join(names, ", ")
	doc, ok := f.(cli.DocGenerationFlag)
	if !ok {
		return entry
	}
	usage := strings.Split(doc.GetUsage(), "`")
	if doc.TakesValue() {
		entry += " " + append(usage, "VALUE")[1]
		value := cmp.Or(doc.GetDefaultText(), strings.Trim(doc.GetValue(), `"`))
		if doc.IsDefaultVisible() && value != "" {
			usage = append(usage, " (default: "+value+")")
		}
	}
	return entry + "\t" + strings.ReplaceAll(words.Wrap(strings.Join(usage, ""), usageWidth), "\n", "\n\t")
}
