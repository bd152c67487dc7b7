package gate

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

var updateBackends = flag.Bool("update-backends", false, "write the table in docs/backends.md again")

const (
	backendsPage = "../../docs/backends.md"
	// backendsStart is the heading from which the page is made of the table.
	backendsStart = "### Every backend\n"
)

func TestTheManualHasTheBackendTable(t *testing.T) {
	page, err := os.ReadFile(backendsPage)
	ok(t, err)
	head, _, _ := strings.Cut(string(page), backendsStart)
	current := head + backendTables()
	if *updateBackends {
		ok(t, os.WriteFile(backendsPage, []byte(current), 0o666))
	} else if string(page) != current {
		t.Error("docs/backends.md is out of date; run go test ./profile/gate -run Manual -update-backends")
	}
}

func TestEveryRowSaysWhereItWasRead(t *testing.T) {
	for _, b := range Backends {
		for _, n := range b.Narrowings {
			if n.source == "" {
				t.Errorf("%s: %+v has no source", b.Name, n)
			}
		}
	}
}

func backendTables() string {
	sections := []string{
		backendsStart + "\n" + rowsTable(sharedRows),
		"### Matmuls that a GPU leaves to the CPU\n\n" + rowsTable(fallbackRows),
	}
	for _, b := range Backends {
		text := fmt.Sprintf("### %s\n\n`--backend %s`.", b.Name, strings.Join(b.Flags, "` or `"))
		if !b.Tested {
			text += " Only read from source."
		}
		if b.unsupported != nil {
			text += " It leaves " + typeNames(b.unsupported) + " to the CPU."
		}
		own := slices.DeleteFunc(slices.Clone(b.Narrowings), func(n Narrowing) bool {
			shared := slices.ContainsFunc(sharedRows, func(row Narrowing) bool { return row.Kind == n.Kind })
			return shared || n.OnCPU
		})
		sections = append(sections, text+"\n\n"+rowsTable(own))
	}
	return strings.Join(sections, "\n")
}

func rowsTable(rows []Narrowing) string {
	text := "| kind | limit | weights | tokens in a batch | when | read in |\n|---|---|---|---|---|---|\n"
	for _, n := range rows {
		limit := fmt.Sprintf("%.0f", n.Limit)
		if n.OverScale {
			limit += " / scale"
		}
		widths := widthsCell(n.Widths)
		if n.oldWidths != [2]int{} {
			widths += "; " + widthsCell(n.oldWidths) + " in old builds"
		}
		source := strings.ReplaceAll(n.source, ", ", "`, `")
		text += fmt.Sprintf("| `%s` | %s | %s | %s | %s | `%s` |\n",
			n.Kind, limit, weightsCell(n), widths, whenCell(n), source)
	}
	return text
}

func typeNames(types []string) string { return strings.ToUpper(strings.Join(types, ", ")) }

func weightsCell(n Narrowing) string {
	switch {
	case n.weights != nil:
		return typeNames(n.weights)
	case n.except != nil:
		return "all but " + typeNames(n.except)
	}
	return "all"
}

func widthsCell(widths [2]int) string {
	least, most := widths[0], widths[1]
	switch {
	case least > 0 && most > 0:
		return fmt.Sprintf("%d to %d", least, most)
	case least > 0:
		return fmt.Sprintf("from %d", least)
	case most > 0:
		return fmt.Sprintf("up to %d", most)
	}
	return "any"
}

func whenCell(n Narrowing) string {
	phrases := []string{strings.Join(n.Ops, ", "), n.Only, n.With}
	if n.Sites != nil {
		phrases = append(phrases, n.Sites.Text)
	}
	if n.unlessF32 {
		phrases = append(phrases, "unless f32")
	}
	if n.unlessEnv != nil {
		phrases = append(phrases, "unless `"+n.unlessEnv[0]+"`")
	}
	if n.earliest > 0 {
		phrases = append(phrases, fmt.Sprintf("from %d on a few GPUs", n.earliest))
	}
	if n.IsOld() {
		phrases = append(phrases, "old builds, before ggml "+n.until.String())
	}
	return strings.Join(slices.DeleteFunc(phrases, func(p string) bool { return p == "" }), "; ")
}
