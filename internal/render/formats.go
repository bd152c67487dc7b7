// Package render writes any command's report in the format that was asked for.
// A report fills a [Document], and the table in formats.go says what is made of it.
//
// Names and tokens come from models and prompts, and stay text in every format.
package render

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// A Report is what a command prints.
type Report interface {
	// Fill adds what the report says to people.
	Fill(*Document)
	// JSON returns what it says to programs.
	JSON() any
}

// Some formats need more of a report than a document, and are offered only for one that has it.
type (
	withRecords interface{ CSV() [][]string }
	withSuites  interface{ JUnit() Suites }
	withPicture interface{ SVG() ([]byte, error) }
)

// formats is every format of every command. The first is the default. The help and
// the errors of --format follow from it.
var formats = []format{
	newFormat("text", fromDocument(Style{Quote: Plain}, writeText)),
	newFormat("md", markdownOf),
	newFormat("json", func(r Report) ([]byte, error) { return encodeJSON(r.JSON()) }),
	newFormat("csv", func(r withRecords) ([]byte, error) { return encodeCSV(r.CSV()) }),
	newFormat("html", htmlOf),
	newFormat("svg", withPicture.SVG),
	newFormat("junit", func(r withSuites) ([]byte, error) { return encodeJUnit(r.JUnit()) }),
}

type format struct {
	name    string
	accepts func(Report) bool
	encode  func(Report) ([]byte, error)
}

// newFormat returns a format of the reports that have R's methods.
func newFormat[R any](name string, encode func(R) ([]byte, error)) format {
	return format{
		name:    name,
		accepts: func(r Report) bool { _, ok := r.(R); return ok },
		encode:  func(r Report) ([]byte, error) { return encode(r.(R)) },
	}
}

// fromDocument makes an encoder of any report from a writer of documents.
func fromDocument(style Style, write func(*Document) ([]byte, error)) func(Report) ([]byte, error) {
	return func(r Report) ([]byte, error) {
		d := &Document{Style: style}
		r.Fill(d)
		return write(d)
	}
}

// Formats lists the formats of a type of report, the default first. r may be empty.
func Formats(r Report) (names []string) {
	for _, f := range formats {
		if f.accepts(r) {
			names = append(names, f.name)
		}
	}
	return names
}

// CheckFormat refuses a name that is not among Formats(r).
func CheckFormat(r Report, name string) error {
	names := Formats(r)
	if !slices.Contains(names, name) {
		return fmt.Errorf("the formats are %s", strings.Join(names, ", "))
	}
	return nil
}

// Bytes returns a report in the named format.
func Bytes(r Report, name string) ([]byte, error) {
	if err := CheckFormat(r, name); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(formats, func(f format) bool { return f.name == name })
	return formats[i].encode(r)
}

// Write writes a report in the named format. It writes nothing of one that cannot be made.
func Write(w io.Writer, r Report, name string) error {
	text, err := Bytes(r, name)
	if err == nil {
		_, err = w.Write(text)
	}
	if err != nil {
		return fmt.Errorf("cannot write the report: %w", err)
	}
	return nil
}
