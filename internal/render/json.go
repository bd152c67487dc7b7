package render

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/rangeprof/rangeprof/profile"
)

func encodeJSON(v any) ([]byte, error) {
	text, err := json.MarshalIndent(v, "", "  ")
	return append(escapeInvisible(text), '\n'), err
}

// escapeInvisible escapes the controls that encoding/json lets through, such as
// U+009B, which starts a terminal's commands. They occur only within strings.
func escapeInvisible(text []byte) (out []byte) {
	for _, r := range strings.ReplaceAll(string(text), "##[", `##\u005b`) { // see Printable
		if r == '\n' || strconv.IsGraphic(r) {
			out = append(out, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

// NullIf returns &v, or nil if null is true.
func NullIf[T any](null bool, v T) *T {
	if null {
		return nil
	}
	return &v
}

// Finite returns nil for NaN or inf, which JSON cannot write.
func Finite(v float64) *float64 { return NullIf(math.IsNaN(v) || math.IsInf(v, 0), v) }

// VerdictValue is a verdict for programs: "pass", "fail", or "" if there is none.
func VerdictValue(v profile.Verdict) string {
	return [...]string{profile.Pass: "pass", profile.Unjudged: "", profile.Fail: "fail"}[v]
}

// VerdictJSON is VerdictValue, with null for none.
func VerdictJSON(v profile.Verdict) *string { return NullIf(v == profile.Unjudged, VerdictValue(v)) }

// An Outcome is what the JSON of a command with a verdict starts with.
type Outcome struct {
	Verdict *string `json:"verdict"`
	Reason  string  `json:"reason,omitempty"`
}

// NewOutcome gives a verdict only if something was gated.
func NewOutcome(v profile.Verdict, reason string, gated bool) Outcome {
	if !gated {
		return Outcome{Reason: reason}
	}
	return Outcome{VerdictJSON(v), reason}
}

// A Window is a window in JSON.
type Window struct {
	Prescale *float64 `json:"prescale"`
	Low      float64  `json:"low"`
	High     float64  `json:"high"`
	DType    string   `json:"dtype,omitempty"`
}

// WindowJSON gives a null prescale to a window that is none of f16.
func WindowJSON(w profile.Window) Window {
	return Window{NullIf(w.Prescale == 0, w.Prescale), w.Low, w.High, w.DType}
}
