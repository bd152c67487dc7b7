package reports

import (
	"encoding/csv"
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/rendertest"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

const markup = "=1+1;@name|`</title></script><script>window.ran=1</script><img src=x>]]>&\"\x1b[2J\n# z"

// marked has markup in every name that advice, a diff or a picture shows.
func marked() *sample {
	s := tooWide()
	s.plant(s.add(0, markup, "", 1), 14, 1e7)
	site := &s.run.Sites[len(s.run.Sites)-1]
	site.WeightType = markup
	site.Op = markup
	s.blocks[markup+"blk.0.x"] = &profile.Block{Site: len(s.run.Sites), Kind: profile.Input, Phase: profile.PhasePrompt,
		Position: []int32{0}, MaxAbs: []float32{1}, RMS: []float32{1}, Nonfinite: []int32{0},
	}
	s.run.Sites = append(s.run.Sites, profile.Site{Name: markup + "blk.0.x", Role: "x", WeightType: "f16"})
	r := &s.run
	r.Model.Name = markup
	r.Engine.Build = markup
	r.Excerpts[0].Text = markup
	r.Settings.CacheTypeK = markup
	r.Unused = []string{markup}
	return s
}

// svgElements parses a picture, and returns its elements and its text.
func svgElements(t *testing.T, picture string) (elements []xml.StartElement, text string) {
	t.Helper()
	for d := xml.NewDecoder(strings.NewReader(picture)); ; {
		token, err := d.Token()
		if errors.Is(err, io.EOF) {
			return elements, text
		}
		check(t, err)
		switch token := token.(type) {
		case xml.StartElement:
			elements = append(elements, token.Copy())
		case xml.CharData:
			text += string(token)
		}
	}
}

func attribute(e xml.StartElement, name string) string {
	i := slices.IndexFunc(e.Attr, func(a xml.Attr) bool { return a.Name.Local == name })
	if i >= 0 {
		return e.Attr[i].Value
	}
	return ""
}

func TestMarkupStaysTextInAnswersAndPictures(t *testing.T) {
	path := marked().save(t, "=name.arrow")
	elements, text := svgElements(t, reportIn(t, "svg", nil, path))
	if !strings.Contains(text, render.Printable(markup)) ||
		slices.ContainsFunc(elements, func(e xml.StartElement) bool {
			return e.Name.Local == "script" || e.Name.Local == "img"
		}) {
		t.Errorf("a name is not text in the SVG: %s", text)
	}
	page := reportIn(t, "html", nil, path)
	if strings.Count(page, "<script") != 2 || strings.Count(page, "</script") != 2 || strings.Contains(page, "<img") {
		t.Error("a name has made an element of the page")
	}
	table := reportIn(t, "csv", nil, path)
	records, err := csv.NewReader(strings.NewReader(table)).ReadAll()
	check(t, err)
	if regexp.MustCompile(`(?m)(^|[,;])"*[=@]`).MatchString(table) || records[1][0] != "'=name.arrow" {
		t.Errorf("a name is a formula:\n%s", table)
	}

	advice, _ := advise(t, marked(), newSample(1))
	cases := *advice
	check(t, cases.ShowTestCases())
	for _, a := range []render.Report{advice, &cases, compare(t, marked().plant("blk.0."+markup, 14, 1),
		marked(), withinTwo), compare(t, newSample(1), marked(), withinTwo)} {
		for _, format := range render.Formats(a) {
			got := rendertest.Render(t, a, format)
			if strings.Contains(got, "\x1b") || strings.Contains(got, "\n# z") || !strings.Contains(got, "@name") {
				t.Errorf("%s lets a control character through, or has no name:\n%s", format, got)
			}
		}
		for line := range strings.Lines(rendertest.Render(t, a, "md")) {
			if regexp.MustCompile("<script|@name|`").MatchString(outsideCodeSpans(line)) ||
				line[0] == '|' && strings.Contains(line, "@name|") {
				t.Errorf("Markdown has a name outside a code span, or a split cell: %s", line)
			}
		}
	}
	policy := t.TempDir() + "/policy.toml"
	_, _, err = advice.WritePolicy(t.Context(), policy)
	check(t, err)
	_, err = gate.ReadPolicy(policy)
	check(t, err)
}

func TestAPlotPutsEachExtremeOnItsSideOfTheBand(t *testing.T) {
	s := newSample(3).plant("blk.0.ffn_down", 1, 4192256).plant("blk.1.ffn_down", 1, 4192256.25).
		plant("blk.2.ffn_down", 1, 4e7).plant("blk.0.ffn_down", 2, 0x1p-8).plant("output", 1, 0x1p-9)
	elements, _ := svgElements(t, reportIn(t, "svg", new(profile.Prescaled(-6)), s.save(t, "p.arrow")))
	number := func(text string) float64 {
		v, err := strconv.ParseFloat(text, 64)
		check(t, err)
		return v
	}
	var top, height float64
	var outside []float64
	for _, e := range elements {
		class := attribute(e, "class")
		switch {
		case class == "band live":
			top = number(attribute(e, "y"))
			height = number(attribute(e, "height"))
		case strings.HasPrefix(class, "tip live"):
			v := number(attribute(e, "data-value"))
			y := number(strings.Fields(strings.TrimSuffix(attribute(e, "transform"), ")"))[1])
			want := top + height*math.Log(4192256/v)/math.Log(4192256/0x1p-8)
			if !(math.Abs(y-want) < 0.3) {
				t.Errorf("%v is at y = %v, want %.1f", v, y, want)
			}
			if strings.HasSuffix(class, " out") {
				outside = append(outside, v)
			}
		}
	}
	if want := []float64{4192256.25, 4e7, 0x1p-9}; !slices.Equal(outside, want) {
		t.Errorf("%v are marked, want %v", outside, want)
	}
}

func TestPicturesSayWhatWasNotSeen(t *testing.T) {
	nan := newSample(1)
	for i := range sampleTokens {
		nan.plant("output", i, 0).blocks["output"].Nonfinite[i] = 1
	}
	for want, s := range map[string]*sample{"Incomplete: interrupted": troubled(),
		"No input column was read": {}, "20 columns with NaN or inf": nan, "First result clamped": faulty()} {
		for _, format := range []string{"svg", "html"} {
			got := reportIn(t, format, &profile.Window{Low: 0, High: 1e300}, s.save(t, "p.arrow"))
			if !strings.Contains(got, want) || regexp.MustCompile(`="[^"]*(NaN|Inf|Zgotmpl)`).MatchString(got) {
				t.Errorf("a picture does not say %q, or has a coordinate that is no number", want)
			}
		}
	}
}

// The slider's verdicts come from histograms, and the gate's from a pass of its own.
func TestEachStopOfTheSliderAgreesWithTheGate(t *testing.T) {
	for _, s := range []*sample{troubled(), newSample(1).plant("output", 0, 65504).plant("output", 1, 0x1p-8)} {
		path := s.save(t, "p.arrow")
		var got live
		check(t, json.Unmarshal([]byte(regexp.MustCompile(`id="live">(.*?)</script>`).FindStringSubmatch(reportIn(t,
			"html", nil, path))[1]), &got))
		if len(got.Stops) < 17 || got.Stops[got.Start].Name != "f16" {
			t.Fatalf("the stops are %+v, from %d", got.Stops, got.Start)
		}
		for i, stop := range got.Stops {
			window := profile.Prescaled(-14 - math.Ilogb(stop.Low))
			summary, err := Summarize(t.Context(), []string{path},
				Options{Policy: gate.Policy{Rule: gate.RuleOf(window)}})
			check(t, err)
			w := summary.wording(0, render.Plain)
			word, _ := w.verdict(w.main())
			if !strings.Contains(got.Runs[0].Verdicts[i], "]: "+word) {
				t.Errorf("the page says %q, and the gate %s", got.Runs[0].Verdicts[i], word)
			}
			for row, r := range w.inputs() {
				below, above := w.outside(r)
				if got.Runs[0].Outside[i][row] != [2]int64{below, above} {
					t.Errorf("%v at %s: the page counts %v, and the gate %d and %d",
						r.Roles, stop.Name, got.Runs[0].Outside[i][row], below, above)
				}
			}
		}
	}
}

func TestAProfileThatIsReplacedMidwayIsRefused(t *testing.T) {
	path := newSample(1).save(t, "p.arrow")
	s, err := Summarize(t.Context(), []string{path}, Options{})
	check(t, err)
	check(t, os.Rename(newSample(2).save(t, "q.arrow"), path))
	_, err = s.SVG()
	if err == nil || !strings.Contains(err.Error(), "changed while it was read") {
		t.Errorf("got %v", err)
	}
}
