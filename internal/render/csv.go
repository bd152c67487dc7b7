package render

import (
	"bytes"
	"encoding/csv"
	"regexp"
)

var (
	// formulaStart matches where a spreadsheet would start a formula, or GitHub's
	// runner a command. Where the comma is the decimal mark, cells are cut at semicolons.
	formulaStart   = regexp.MustCompile(`(^|;)([\pZ"]*(?:[-=+@－＝＋＠]|::))`)
	negativeNumber = regexp.MustCompile(`^-\d+(\.\d+)?(e[-+]?\d+)?$`)
)

// encodeCSV escapes every cell, so reports quote nothing.
func encodeCSV(records [][]string) ([]byte, error) {
	escaped := Table{Rows: records}.withCells(func(_ int, cells []string) {
		for i, cell := range cells {
			if !negativeNumber.MatchString(cell) {
				// An apostrophe makes a spreadsheet read text as text.
				cells[i] = formulaStart.ReplaceAllString(Plain(cell), "$1'$2")
			}
		}
	})
	var b bytes.Buffer
	err := csv.NewWriter(&b).WriteAll(escaped.Rows)
	return b.Bytes(), err
}
