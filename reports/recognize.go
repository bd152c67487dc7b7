package reports

import (
	"regexp"
	"slices"
)

// An outline is how a report starts and ends. Both count, because someone's notes
// may well have a report pasted into them.
type outline struct{ start, end *regexp.Regexp }

// wrapped matches a paragraph, which goes on only after a long line or with a long word.
const wrapped = `(.{60,}\n|.+\n\S{25})*.*\n`

// outlines has one for each format. What an earlier release wrote has to keep matching.
var outlines = []outline{
	{ // text: a title, and at the end the provenance and any verdict
		regexp.MustCompile(`\A(.{60,}\n)*.*\n? *·\s+[\d,]+ tokens?( ·|\n)`),
		regexp.MustCompile(`\nprofile  +\S.*\n( .*\n)*(\n(PASS|FAIL|NO VERDICT): ` + wrapped + `)?\z`),
	},
	{ // md
		regexp.MustCompile(`\A(#### .* · \d+ tokens?( ·|\n)|Of \d+ profiles, the verdict is |` +
			`\*\*(PASS|FAIL|NO VERDICT|Warning)\*\*: |- Inputs at )`),
		regexp.MustCompile("\nThis report: `+ ?rangeprof report .*\n\n</details>\n\\z"),
	},
	{ // json
		regexp.MustCompile(`\A\{\n  "verdict": (?s:.*)\n  "runs": \[\n(?s:.*)\n      "profile": `),
		regexp.MustCompile(`\n\}\n\z`),
	},
	{ // csv
		regexp.MustCompile(`\Aprofile,model,complete,verdict,kind,`),
		regexp.MustCompile(`(,.*){10}\n\z`),
	},
	{ // html
		regexp.MustCompile(`\A<!doctype html>\n(?s:.*)<div id="controls" hidden>\n<label for="prescale">`),
		regexp.MustCompile(`</html>\n*\z`),
	},
	{ // html, in which the slider may come after a long verdict
		regexp.MustCompile(`\A<!doctype html>\n(<.*>\n)*<meta name="generator" content="rangeprof report">`),
		regexp.MustCompile(`</html>\n*\z`),
	},
	{ // svg
		regexp.MustCompile(`\A<svg xmlns="[^"]*" class="plot" .* aria-label="The range of activations`),
		regexp.MustCompile(`</svg>\n*\z`),
	},
	{ // junit
		regexp.MustCompile(`\A<\?xml .*\n<testsuites name="rangeprof"`),
		regexp.MustCompile(`</testsuites>\n\z`),
	},
}

// IsReport reports whether a file that starts with head and ends with tail is a
// profile's report, in any format, with nothing added around it.
func IsReport(head, tail []byte) bool {
	return slices.ContainsFunc(outlines, func(o outline) bool { return o.start.Match(head) && o.end.Match(tail) })
}
