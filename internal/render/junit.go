package render

import (
	"encoding/xml"
	"fmt"
	"strings"
)

// Suites are a report's checks, for a CI server. Their text is quoted by [Plain].
type Suites struct {
	XMLName xml.Name `xml:"testsuites"`
	Name    string   `xml:"name,attr"`
	counts
	Suites []Suite `xml:"testsuite"`
}

// A Suite is a group of cases.
type Suite struct {
	Name string `xml:"name,attr"`
	counts
	Properties Properties `xml:"properties,omitempty"`
	Cases      []*Case    `xml:"testcase"`
	Output     string     `xml:"system-out,omitempty"`
}

// Properties are facts about a suite.
type Properties []Property

// A Property is one fact.
type Property struct {
	Name  string `xml:"name,attr"`
	Value string `xml:"value,attr"`
}

// MarshalXML implements xml.Marshaler. A tag of "properties>property" would write an empty parent.
func (p Properties) MarshalXML(e *xml.Encoder, start xml.StartElement) error {
	return e.EncodeElement(struct {
		All []Property `xml:"property"`
	}{p}, start)
}

// A Case is one check. A failure is what fails it, and an error is what keeps it from passing.
type Case struct {
	Name    string  `xml:"name,attr"`
	Class   string  `xml:"classname,attr"`
	Failure Reasons `xml:"failure,omitempty"`
	Error   Reasons `xml:"error,omitempty"`
	Output  string  `xml:"system-out,omitempty"`
}

// Reasons are lines, of which the first is the message.
type Reasons []string

// MarshalXML implements xml.Marshaler.
func (r Reasons) MarshalXML(e *xml.Encoder, start xml.StartElement) error {
	return e.EncodeElement(struct {
		Message string `xml:"message,attr"`
		Text    string `xml:",chardata"`
	}{r[0], strings.Join(r, "\n")}, start)
}

type counts struct {
	Tests    int `xml:"tests,attr"`
	Failures int `xml:"failures,attr"`
	Errors   int `xml:"errors,attr"`
}

func (n *counts) add(c *Case) {
	n.Tests++
	n.Failures += min(1, len(c.Failure))
	n.Errors += min(1, len(c.Error))
}

func encodeJUnit(all Suites) ([]byte, error) {
	for i := range all.Suites {
		for _, c := range all.Suites[i].Cases {
			all.Suites[i].add(c)
			all.add(c)
		}
	}
	text, err := xml.MarshalIndent(all, "", "  ")
	return fmt.Appendf(nil, "%s%s\n", xml.Header, text), err
}
